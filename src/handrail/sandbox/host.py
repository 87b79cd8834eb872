"""No sandbox: commands run as the user, on this machine."""

import os
from pathlib import Path

from handrail.config.sandbox import SandboxSettings
from handrail.sandbox.cgroups import Cgroup
from handrail.sandbox.environment import local_environment, pointed_at_copy
from handrail.sandbox.launcher import Launcher, Layout


class Host(Launcher):
    isolated = False
    has_mounts = False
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
            self._env = pointed_at_copy(self._env, layout)

    def command(self, network: bool) -> tuple[list[str], dict[str, str]]:
        return self._cgroup.prefix, self._env

    def root_on_host(self) -> Path:
        return Path("/")

    def shared_folders(self) -> list[Path]:
        return [self.layout.origin, *map(Path, ("/tmp", "/var/tmp", self._env["HOME"]))]

    def close(self) -> None:
        self._cgroup.close()
