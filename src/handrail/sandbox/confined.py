"""A sandbox with no mounts, for where bubblewrap cannot run. The copy has a path of its own."""

import os
from collections.abc import Mapping
from pathlib import Path

from handrail.config.sandbox import SandboxSettings
from handrail.sandbox import machine, toolchains
from handrail.sandbox.cgroups import Cgroup
from handrail.sandbox.environment import local_environment, pointed_at_copy
from handrail.sandbox.launcher import Launcher, Layout
from handrail.sandbox.policy import Policy


class Confined(Launcher):
    has_mounts = False
    reads_bashrc = False
    memory_folders = ()

    def __init__(self, settings: SandboxSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self.top = str(layout.tree)
        self.outputs_inside = str(self.outputs)
        self.control = str(self.scratch_folder("control"))
        self.tmp = str(self.scratch_folder("tmp"))
        self._cgroup = Cgroup(self.limits.memory, self.limits.processes)
        env = local_environment(settings, layout, network=True)
        self._home = Path(env["HOME"])
        views = machine.toolchain_views(env, layout.origin, has_layers=False)
        self._views = views
        self._homes = layout.scratch / "homes"
        if not self._homes.exists():  # later, the sandbox may have put links in the way
            self._make_homes(views)
        self._write = [self.tree, Path(self.control), Path(self.tmp), self._homes]
        self.writable = {folder: str(folder) for folder in (*self._write, self.outputs)}
        self._shown = [path for path, view in views.items() if view != "empty"]
        self._shown += [*self.user_folders(), *layout.objects, self.outputs]
        self._private = [self._home, layout.origin, *layout.checkouts]
        self._hidden = [*map(Path, machine.SECRETS)]
        self._hidden += machine.installed_packages(settings.hide_packages, views)
        if settings.mask_env_files:
            covered = [*self.user_folders(), layout.origin, *self._hidden]
            self._hidden += machine.credentials_in_view(env, views, covered)
        self._starts: dict[bool, tuple[list[str], dict[str, str]]] = {}

    def _make_homes(self, views: Mapping[Path, machine.View]) -> None:
        """Each folder that a tool may write has an empty stand-in, with links to what is shown."""
        for path, view in views.items():
            stand_in = self._stand_in(path)
            if view == "empty":
                stand_in.mkdir(parents=True, exist_ok=True)
            elif stand_in != path:
                stand_in.parent.mkdir(parents=True, exist_ok=True)
                stand_in.symlink_to(path)

    def _stand_in(self, path: Path) -> Path:
        """Where the sandbox has a path. Only those in an empty view move."""
        if any(self._views.get(each) == "empty" for each in (path, *path.parents)):
            return self._homes / path.relative_to("/")
        return path

    def command(self, network: bool) -> tuple[list[str], dict[str, str]]:
        if network not in self._starts:
            policy = Policy.of(self._shown, self._private, self._hidden, self._write, network)
            prefix = policy.prefix(self.layout.scratch / f"policy-{int(network)}")
            env = self._environment(network)
            self._starts[network] = (prefix, pointed_at_copy(env, self.layout, prefix))
        prefix, env = self._starts[network]
        return [*self._cgroup.prefix, *prefix], env

    def _environment(self, network: bool) -> dict[str, str]:
        env = local_environment(self.settings, self.layout, network)
        for name in toolchains.variable_names().intersection(env):
            path = Path(env[name])
            is_shown = any(map(path.is_relative_to, [self.layout.origin, *self._shown]))
            if name == "HOME" or not (is_shown or os.pathsep in env[name]):
                env[name] = str(self._stand_in(path)) if path.is_absolute() else env[name]
        return env | {"TMPDIR": self.tmp}

    def close(self) -> None:
        self._cgroup.close()
