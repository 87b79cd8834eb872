"""How much memory, how many processes and how much disk one sandbox may take."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from handrail.config.sandbox import SandboxSettings
from handrail.sandbox import cgroups

_LEAST_PROCESSES = 4096
_PROCESSES_PER_CPU = 128


@dataclass(frozen=True)
class Limits:
    memory: int  # in bytes
    processes: int  # threads count too, as they do for the kernel
    disk: int  # in bytes

    @classmethod
    def of(cls, settings: SandboxSettings) -> "Limits":
        megabytes = settings.memory_mb or (machine_memory() * 3 // 4) >> 20
        processes = max(_LEAST_PROCESSES, _PROCESSES_PER_CPU * (os.cpu_count() or 1))
        return cls(megabytes << 20, settings.max_processes or processes, settings.disk_mb << 20)

    @property
    def memory_folder(self) -> int:
        """The size of each folder whose files are kept in memory, such as /dev/shm."""
        return self.memory // 4

    def most_tasks_of_user(self) -> int:
        """For `ulimit -u`, which also counts what the user runs outside the sandbox."""
        return (machine_tasks() or _LEAST_PROCESSES) + self.processes + _LEAST_PROCESSES // 2

    def name_memory(self) -> str:
        return f"The sandbox reached its limit on memory, {size(self.memory)} (sandbox.memory_mb)."

    def name_processes(self) -> str:
        return (
            f"The sandbox reached its limit on processes and threads, {self.processes} "
            "(sandbox.max_processes)."
        )

    def name_disk(self) -> str:
        return f"The sandbox reached its limit on disk, {size(self.disk)} (sandbox.disk_mb)."


@functools.cache
def machine_memory() -> int:
    """The machine's memory, or that of the container in which Handrail runs."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *cgroups.own_memory_limits()])


def machine_tasks() -> int:
    """The processes and threads on this machine, or 0 where that is not known at once."""
    try:
        return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    except (OSError, IndexError, ValueError):
        return 0


def size(count: int) -> str:
    if count >= 10 << 30:
        return f"{count >> 30} GB"
    if count >= 1 << 20:
        return f"{count >> 20} MB"
    return f"{count >> 10} kB"
