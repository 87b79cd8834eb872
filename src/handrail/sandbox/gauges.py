"""The room on the file systems that a sandbox writes to."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

BLOCK = 4096  # the least that a file counts for, so that empty ones are limited too
_KEPT_FREE = 1 << 30
_LEAST_STEP = 64 << 10


class Gauge:
    """The free bytes of one file system. Reading it takes microseconds.

    It cannot say who took the room, so it only says when the sandbox's files are worth counting.
    """

    kept_free = _KEPT_FREE

    def __init__(self, path: Path) -> None:
        self.path = path
        self.free = self._read()
        self.first = self.free
        self.floor = 0
        self.begin_period()

    def _read(self) -> int:
        status = os.statvfs(self.path)
        return status.f_bavail * status.f_frsize

    def update(self) -> int:
        """Returns how much room has gone since the last reading."""
        before = self.free
        with contextlib.suppress(OSError):
            self.free = self._read()
        return max(0, before - self.free)

    def begin_period(self) -> None:
        self.at_start = self.free
        self.share = 0.5  # of the room lost in this period, from which the sandbox is to blame
        # A disk that is nearly full still lends half of what it has.
        self.floor = max(self.floor, min(self.kept_free, self.free // 2))

    def lower_floor(self) -> None:
        """Leave room for the commands that tidy up."""
        self.floor = min(self.floor, self.free - max(abs(self.free) // 4, _LEAST_STEP))


class InodeGauge(Gauge):
    """The files that can still be made, each as one block."""

    def _read(self) -> int:
        return os.statvfs(self.path).f_favail * BLOCK


class MemoryFolder(Gauge):
    """A folder whose files are kept in memory. It counts as no larger than `size`."""

    def __init__(self, path: Path, name: str, size: int, is_private: bool) -> None:
        status = os.statvfs(path)
        # A private one began empty, however late it is first read.
        room = (status.f_blocks if is_private else status.f_bavail) * status.f_frsize
        self.name = name
        self.is_private = is_private
        self.size = min(size, room)
        self.kept_free = self.size // 8
        self._excess = room - self.size
        super().__init__(path)
        self.first = self.size
        self.at_start = self.size
        self.floor = self.kept_free

    def _read(self) -> int:
        return super()._read() - self._excess


def disk_gauges(folders: Iterable[Path]) -> list[Gauge]:
    """For each file system that holds one of these folders."""
    by_device: dict[int, list[Gauge]] = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            by_device.setdefault(folder.stat().st_dev, [Gauge(folder), InodeGauge(folder)])
    # Some file systems report no number of files, and some no size.
    return [gauge for pair in by_device.values() for gauge in pair if gauge.first]
