"""Decides when a sandbox has written too much, and gives the room back."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from handrail.sandbox.launcher import Launcher
from handrail.sandbox.limits import size
from handrail.sandbox.written_files import BLOCK, Census, File, files_being_written

_ABSOLUTE_PATH = re.compile(r"""(?<![\w./])/[^\s"'`;&|<>()\0]+""")
_CLOCK_SLACK = 0.02  # files are stamped by a coarser clock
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


class DiskLimit:
    """A sandbox may write `sandbox.disk_mb`, and may not fill a disk or a folder in memory.

    Others write to the same disks, so a falling gauge only leads to a count of the sandbox's own
    files. A period begins with each action, and after each stop.
    """

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._limits = launcher.limits
        self._began = time.time() - _CLOCK_SLACK
        self._period = self._began
        self._disks = disk_gauges([*launcher.writable, *launcher.shared_folders()])
        self._memory_folders: list[Gauge] = []
        self._allowed = self._limits.disk
        self._until_census = self._limits.disk  # the room that may go before files are counted
        self._written_before: Mapping[int, int] = {}  # by each process, when the period began
        self._hidden_before = 0
        self._unlisted = 0  # the most that the files which cannot be listed held at the last count
        self._written_at_count = 0
        self._lost_at_count = 0
        self._emptied: set[tuple[int, int]] = set()
        self._action = ""  # the text of the one that began the period

    def find_memory_folders(self, root: Path | None) -> None:
        """`root` is the sandbox's own, as the host reaches it, once that is known."""
        self._memory_folders = []
        if not root:
            return
        launcher = self._launcher
        for name in launcher.memory_folders:
            path = root / name.lstrip("/")
            with contextlib.suppress(OSError):
                if path.stat().st_dev not in (root.stat().st_dev, launcher.tree.stat().st_dev):
                    most = self._limits.memory_folder
                    self._memory_folders.append(MemoryFolder(path, name, most, launcher.isolated))

    @property
    def _gauges(self) -> list[Gauge]:
        return [*self._disks, *self._memory_folders]

    @property
    def room(self) -> int:
        """How much could be written at the last reading. Below zero, `judge` is due."""
        return min([self._until_census, *(gauge.free - gauge.floor for gauge in self._gauges)])

    def update(self) -> None:
        self._until_census -= sum(gauge.update() for gauge in self._disks)
        for gauge in self._memory_folders:
            gauge.update()

    def begin_period(self, written: Mapping[int, int], action: str = "") -> None:
        self._action = action
        self._period = time.time() - _CLOCK_SLACK
        self._written_before = written
        for gauge in self._gauges:
            gauge.begin_period()

    def judge(self, written: Mapping[int, int]) -> tuple[Census, str | None]:
        """Count the files, and name any limit that they pass. `written` is by each process."""
        self.update()
        low = next((gauge for gauge in self._gauges if gauge.free < gauge.floor), None)
        if isinstance(low, MemoryFolder):
            census = self._count_memory_folder(low, written)
        else:
            census = self._count_disks(written)
        cause = None
        if low and self._is_to_blame(census, low):
            cause = self._name(low)
        elif census.total > self._allowed and not isinstance(low, MemoryFolder):
            cause = self._limits.name_disk()
        if low:
            low.lower_floor()
            low.share /= 2  # several sandboxes may be filling it together
        if not isinstance(low, MemoryFolder):
            self._allow_more(census.total)
        return census, cause

    def _allow_more(self, total: int) -> None:
        """A sandbox at its limit keeps some room, for the commands that tidy up."""
        self._allowed = max(self._limits.disk, total + self._limits.disk // 16)
        self._until_census = self._allowed - total

    def _count_disks(self, written: Mapping[int, int]) -> Census:
        launcher = self._launcher
        census = Census(self._began, self._period)
        is_in_place = launcher.tree == launcher.layout.origin
        # A file counts as it is first found, and in the user's own folder only an open one is ours.
        for file in files_being_written(written) if is_in_place else ():
            if file.name.startswith(f"{launcher.top}/"):
                census.add(file)
        for folder, name in launcher.writable.items():
            census.add_folder(folder, name)
        for file in files_being_written(written):
            if launcher.writes_elsewhere or not file.status.st_nlink:
                census.add(file)
        for file in self._files_made_by_name():
            census.add(file)
        if launcher.writes_elsewhere or not census.is_complete:
            disks = [gauge for gauge in self._disks if not isinstance(gauge, InodeGauge)]
            self._update_unlisted(disks, sum(written.values()))
            census.total = max(census.total, self._unlisted)
            self._add_recent_unlisted(census, disks, written)
        hidden = launcher.hidden_bytes()
        census.total += hidden
        census.recent += max(0, hidden - self._hidden_before)
        self._hidden_before = hidden
        return census

    def _count_memory_folder(self, folder: MemoryFolder, written: Mapping[int, int]) -> Census:
        census = Census(self._began, self._period)
        if folder.is_private:
            census.add_folder(folder.path, folder.name)
        for file in (*files_being_written(written), *self._files_made_by_name()):
            if file.name.startswith(f"{folder.name}/"):
                census.add(file)
        census.total = max(census.total, min(sum(written.values()), folder.first - folder.free))
        self._add_recent_unlisted(census, [folder], written)
        return census

    def _files_made_by_name(self) -> Iterator[File]:
        """The files that the action names, and that are no older than it.

        In a folder that others use too, nothing else shows whose a closed file is.
        """
        if not (root := self._launcher.root_on_host()):
            return
        for name in set(_ABSOLUTE_PATH.findall(self._action)):
            path = os.path.normpath(name).lstrip("/")
            with contextlib.suppress(OSError, ValueError):
                file = File(root, path, name, (root / path).lstat())
                if file.status.st_ctime >= self._period and file.was_made_after(self._period):
                    yield file

    def _update_unlisted(self, disks: list[Gauge], written: int) -> None:
        """Such files have grown by at most what was written, and at most what the disks lost.

        Both are measured from the last count, or a sandbox that once wrote much to a pipe would be
        blamed for all that others write later.
        """
        lost = sum(gauge.first - gauge.free for gauge in disks)
        growth = min(max(0, written - self._written_at_count), lost - self._lost_at_count)
        self._unlisted = max(0, self._unlisted + growth)
        self._written_at_count = written
        self._lost_at_count = lost

    def _add_recent_unlisted(
        self, census: Census, gauges: list[Gauge], written: Mapping[int, int]
    ) -> None:
        lost = sum(gauge.at_start - gauge.free for gauge in gauges)
        census.recent = max(census.recent, min(self._written_lately(written, written), lost))

    def _written_lately(self, pids: Iterable[int], written: Mapping[int, int]) -> int:
        return sum(
            written[pid] - self._written_before.get(pid, 0) for pid in pids if pid in written
        )

    def _is_to_blame(self, census: Census, low: Gauge) -> bool:
        if isinstance(low, MemoryFolder) and low.is_private:
            return True
        if isinstance(low, InodeGauge) and self._launcher.writes_elsewhere:
            return True  # nothing shows who made an empty file in a shared folder
        is_main_writer = census.recent >= low.share * (low.at_start - low.free)
        return is_main_writer and census.total >= low.free // 4

    def _name(self, low: Gauge) -> str:
        if isinstance(low, MemoryFolder):
            return (
                f"The sandbox reached its limit on {low.name}, which is kept in memory and holds "
                f"{size(low.size)} (at most a quarter of sandbox.memory_mb)."
            )
        left = f"only {size(low.free)} free"
        if isinstance(low, InodeGauge):
            left = "room for few more files"
        return f"The sandbox reached its limit on disk: the disk was nearly full, with {left}."

    def weigh(self, pids: list[int], written: Mapping[int, int], census: Census) -> int:
        """How much these processes have written lately, or 0 if that is no real part of it all."""
        weight = max(self.largest_open(pids), self._written_lately(pids, written))
        return weight if weight >= census.real_part else 0

    def largest_open(self, pids: list[int]) -> int:
        files = files_being_written(pids)
        return max((each.size for each in files if each.status.st_ctime >= self._period), default=0)

    def make_room(self, census: Census, job_began: float | None) -> str:
        """Give back most of what was just taken, so that the run and the user's programs can go on.

        Returns what the model should know of that.
        """
        wanted = census.recent * 3 // 4
        freed = 0
        done = []
        for file in sorted(census.large, key=lambda file: -file.size):
            if file.size < census.real_part or freed > wanted:
                break
            if not file.status.st_nlink:  # it goes with its process
                freed += file.size
            elif self._is_own(file, job_began or self._period) and file.empty():
                self._emptied.add(file.identity)
                freed += file.size
                done.append(f"{file.name} was emptied")
        for crowd in sorted(census.crowds, key=lambda crowd: -crowd.size):
            if crowd.size < census.real_part or freed > wanted:
                break
            if count := crowd.remove(self._period, partial(self._is_users, crowd.top)):
                freed += crowd.size
                done.append(f"{count} new files in {crowd.name} were removed")
        self._allowed = max(self._limits.disk, self._allowed - freed)
        self._unlisted -= freed
        self._lost_at_count -= freed
        self.update()
        if not done:
            return "Remove the files that you do not need."
        return f"To make room, {', and '.join(done)}."

    def _is_own(self, file: File, job_began: float) -> bool:
        if file.status.st_nlink > 1:
            return False
        if not file.path:
            # It is among the user's files, so it must be one that the job itself made.
            is_emptied = file.identity in self._emptied and file.was_made_after(self._began)
            return is_emptied or file.was_made_after(job_began - _CLOCK_SLACK)
        return not self._is_users(file.top, file.path)

    def _is_users(self, top: Path, path: str) -> bool:
        layout = self._launcher.layout
        return top == layout.tree and os.path.lexists(layout.origin / path)
