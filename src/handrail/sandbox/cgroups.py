"""The kernel's limits on memory and processes, where the user may make a cgroup."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from handrail.sandbox.link import new_key

_ROOT = Path("/sys/fs/cgroup")
# Moving one thread, unlike a whole process, does not wait for every processor.
_JOIN = 'echo 0 >"$0/tasks"; exec "$@"'
_GROUP_PREFIX = "handrail-"
_ABANDONED_SECONDS = 600
_HAS_LIMITS = 'cd "/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)" && ls memory.max pids.max'
# The files that count how often the kernel enforced a limit, under cgroup v1 and v2.
_COUNTERS = {"memory": ("memory.oom_control", "memory.events"), "pids": ("pids.events",)}
_COUNT = {
    "memory": re.compile(rb"(?m)^(?:memory\S+:)?oom_kill (\d+)"),
    "pids": re.compile(rb"(?m)^(?:pids\S+:)?max (\d+)"),
}


class Cgroup:
    """A command that starts with `prefix` runs within the limits, if a cgroup can be had."""

    def __init__(self, memory: int, processes: int) -> None:
        self.prefix: list[str] = []
        self._groups: list[Path] = []
        self._add_group("memory", "memory.limit_in_bytes", memory)
        self._add_group("pids", "pids.max", processes)
        if not self.prefix:
            self.prefix = list(_scope(memory, processes))

    def _add_group(self, controller: str, file: str, value: int) -> None:
        """cgroup v1: a child of the group that we are in."""
        parent = _folder("self", controller)
        if not parent or not (parent / "tasks").exists():
            return
        with contextlib.suppress(OSError):
            group = parent / (_GROUP_PREFIX + new_key())
            group.mkdir()
            self._groups.append(group)
            (group / file).write_text(str(value))
            self.prefix += ["sh", "-c", _JOIN, str(group)]
            _remove_abandoned(parent)

    def close(self) -> None:
        deadline = time.monotonic() + 2
        for group in self._groups:
            # It is busy until the kernel has reaped the last process.
            while group.exists() and time.monotonic() < deadline:
                try:
                    group.rmdir()
                except OSError:
                    time.sleep(0.002)
        self._groups.clear()


def _remove_abandoned(parent: Path) -> None:
    """A killed Handrail leaves its groups. The kernel refuses to remove one that is in use."""
    for group in parent.glob(f"{_GROUP_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - group.stat().st_mtime > _ABANDONED_SECONDS:
                group.rmdir()


@functools.cache
def _scope(memory: int, processes: int) -> tuple[str, ...]:
    """cgroup v2: a scope of the user's systemd, if that has been given the controllers."""
    runtime = f"/run/user/{os.getuid()}"
    program = shutil.which("systemd-run")
    if not program or not os.path.exists(f"{runtime}/systemd"):
        return ()
    # The sandbox's environment is bare, and systemd-run needs this to find the user's systemd.
    scope = ("env", f"XDG_RUNTIME_DIR={runtime}", program, "--user", "--scope", "--quiet")
    scope_with_limits = (
        *scope,
        f"--property=MemoryMax={memory}",
        f"--property=TasksMax={processes}",
    )
    # A new systemd would end the scope with its first killed process; an old one lacks the option.
    for command in ((*scope_with_limits, "--property=OOMPolicy=continue"), scope_with_limits):
        if not subprocess.run([*command, "sh", "-c", _HAS_LIMITS], capture_output=True).returncode:
            return command
    return ()


def _folder(pid: int | str, controller: str) -> Path | None:
    """The cgroup in which this controller holds a process."""
    try:
        lines = os.fsdecode(Path(f"/proc/{pid}/cgroup").read_bytes()).splitlines()
    except OSError:
        return None
    unified = None
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return _ROOT / controller / path.lstrip("/")
        if not controllers:
            unified = _ROOT / path.lstrip("/")
    return unified


def own_memory_limits() -> Iterator[int]:
    """The limits of the cgroups around Handrail itself."""
    if folder := _folder("self", "memory"):
        for group in (folder, *folder.parents):
            for name in ("memory.limit_in_bytes", "memory.max"):
                with contextlib.suppress(OSError, ValueError):  # no limit reads as "max"
                    yield int((group / name).read_text())


class Enforcements:
    """Notices when the kernel kills a process for memory, or refuses a new one."""

    def __init__(self) -> None:
        self._files: dict[str, Path] = {}  # by controller
        self._counts: dict[str, int] = {}  # by where they were read

    def follow(self, pid: int) -> None:
        """Read the cgroups of this process, unless they are Handrail's own too."""
        self._files = {}
        for controller, names in _COUNTERS.items():
            folder = _folder(pid, controller)
            if folder and folder != _folder("self", controller):
                for name in names:
                    if os.access(folder / name, os.R_OK):
                        self._files[controller] = folder / name

    def new(self, counters: bytes | None = None) -> set[str]:
        """The controllers that have enforced their limit since the last call.

        `counters` is what the supervisor's `cgroup_counters` printed, where the host cannot look.
        """
        if counters is not None:
            return {each for each in _COUNT if self._has_risen(each, each, counters)}
        return set(filter(self.is_new, self._files))

    def is_new(self, controller: str) -> bool:
        with contextlib.suppress(KeyError, OSError):
            file = self._files[controller]
            with open(file, "rb", buffering=0) as stream:
                return self._has_risen(controller, str(file), stream.read(4096))
        return False

    def _has_risen(self, controller: str, source: str, text: bytes) -> bool:
        found = _COUNT[controller].search(text)
        if not found or int(found[1]) <= self._counts.get(source, 0):
            return False
        self._counts[source] = int(found[1])
        return True
