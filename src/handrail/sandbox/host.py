"""No sandbox: commands run as the user, on this machine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from handrail.config.sandbox import SandboxSettings
from handrail.sandbox.cgroups import Cgroup
from handrail.sandbox.environment import local_environment
from handrail.sandbox.launcher import Launcher, Layout

_PRINT_SITE_FOLDERS = (
    "import site; print('\\n'.join(site.getsitepackages() + [site.getusersitepackages()]))"
)


class Host(Launcher):
    isolated = False
    writes_elsewhere = True
    memory_folders = ("/dev/shm", "/run", f"/run/user/{os.getuid()}")
    reads_bashrc = False  # the user's shell has read it already, and it may export keys

    def __init__(self, settings: SandboxSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self.top = str(layout.tree)
        self.control = str(layout.scratch)
        self.outputs_inside = str(self.outputs)
        self.writable = {self.tree: self.top, self.outputs: self.outputs_inside}
        self._cgroup = Cgroup(self.limits.memory, self.limits.processes)
        self._env = local_environment(settings, layout, network=True)
        if layout.tree != layout.origin:
            self._point_at_copy()

    def command(self, network: bool) -> tuple[list[str], dict[str, str]]:
        return self._cgroup.prefix, self._env

    def root_on_host(self) -> Path:
        return Path("/")

    def shared_folders(self) -> list[Path]:
        return [self.layout.origin, *map(Path, ("/tmp", "/var/tmp", self._env["HOME"]))]

    def close(self) -> None:
        self._cgroup.close()

    def _point_at_copy(self) -> None:
        """Make programs and imports come from the copy, where they came from the checkout."""
        env = self._env
        editable = [str(folder) for folder in self._editable_folders()]
        if editable:
            env["PYTHONPATH"] = ":".join(filter(None, [env.get("PYTHONPATH"), *editable]))
        for name in ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV"):
            if name in env:
                env[name] = ":".join(map(self._in_copy, env[name].split(":")))

    def _in_copy(self, path: str) -> str:
        if not Path(path).is_relative_to(self.layout.origin):
            return path
        copy = self.tree / Path(path).relative_to(self.layout.origin)
        return str(copy) if copy.exists() else path

    def _editable_folders(self) -> list[Path]:
        """The folders of the checkout that an editable install puts on Python's path."""
        python = shutil.which("python3", path=self._env["PATH"])
        if not python:
            return []
        answer = subprocess.run(
            [python, "-c", _PRINT_SITE_FOLDERS], capture_output=True, env=self._env, cwd="/"
        )
        inside = re.escape(str(self.layout.origin))
        folders: list[Path] = []
        for site in map(Path, os.fsdecode(answer.stdout).splitlines()):
            for file in site.glob("*.pth"):
                lines = os.fsdecode(file.read_bytes())
                folders += map(Path, re.findall(rf"(?m)^{inside}(?:/.*)?$", lines))
            # setuptools and hatch can also write an import hook, which names each package.
            for file in site.glob("_*editable*.py"):
                hook = os.fsdecode(file.read_bytes()).partition("NAMESPACES")[0]
                folders += (Path(p).parent for p in re.findall(rf"['\"]({inside}/[^'\"]*)", hook))
        return list(dict.fromkeys(folders))
