"""The files that a sandbox has written, as the host finds them."""

import contextlib
import os
import stat
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

BLOCK = 4096  # the least that a file counts for, so that empty ones are limited too
_LARGE = 1 << 20
_CROWD = 500


@contextlib.contextmanager
def _opened(top: Path, path: str, flags: int) -> Iterator[int]:
    """The sandbox may have put a link in the way, so none is followed below `top`."""
    parts = Path(path).parts
    with contextlib.ExitStack() as stack:
        opened = os.open(top, os.O_RDONLY if parts else flags)
        stack.callback(os.close, opened)
        for number, part in enumerate(parts, 1):
            how = flags if number == len(parts) else os.O_DIRECTORY
            opened = os.open(part, how | os.O_NOFOLLOW, dir_fd=opened)
            stack.callback(os.close, opened)
        yield opened


@dataclass(frozen=True)
class File:
    top: Path  # a folder that the sandbox cannot replace, or the link in /proc of an open file
    path: str  # below `top`, and empty for such a link
    name: str  # as the sandbox knows it
    status: os.stat_result

    @property
    def size(self) -> int:
        return max(BLOCK, self.status.st_blocks * 512)

    @property
    def identity(self) -> tuple[int, int]:
        return self.status.st_dev, self.status.st_ino

    def empty(self) -> bool:
        flags = os.O_WRONLY | os.O_NONBLOCK
        with contextlib.suppress(OSError), _opened(self.top, self.path, flags) as file:
            if os.path.samestat(os.fstat(file), self.status):
                os.ftruncate(file, 0)
                return True
        return False

    def was_made_after(self, moment: float) -> bool:
        """Python does not give a file's time of birth on Linux. It is 0 where it is unknown."""
        with contextlib.suppress(OSError, ValueError):
            command = ["stat", "-L", "-c", "%.3W", str(self.top / self.path)]
            born = subprocess.run(command, capture_output=True, env={"PATH": os.defpath}).stdout
            return float(born) >= moment
        return False


@dataclass(frozen=True)
class Crowd:
    """A folder that has gained very many files."""

    top: Path
    path: str
    name: str
    size: int  # of those files

    def remove(self, since: float, is_kept: Callable[[str], bool]) -> int:
        """Remove the files written since then, unless their paths are kept. Returns how many."""
        count = 0
        with contextlib.suppress(OSError), _opened(self.top, self.path, os.O_DIRECTORY) as folder:
            for name in os.listdir(folder):
                status = os.lstat(name, dir_fd=folder)
                if _is_written(status, since) and not is_kept(os.path.join(self.path, name)):
                    os.unlink(name, dir_fd=folder)
                    count += 1
        return count


def _is_written(status: os.stat_result, since: float) -> bool:
    """A file that was only moved has a new ctime, but holds what it held before."""
    return stat.S_ISREG(status.st_mode) and min(status.st_mtime, status.st_ctime) >= since


@dataclass
class Census:
    """The files that a sandbox has written."""

    began: float  # files that have not changed since are not the sandbox's
    period: float  # those that have changed since are recent
    total: int = 0
    recent: int = 0
    large: list[File] = field(default_factory=list)  # and recent
    crowds: list[Crowd] = field(default_factory=list)
    is_complete: bool = True
    _seen: set[tuple[int, int]] = field(default_factory=set)

    @property
    def real_part(self) -> int:
        """The size from which a file or a job is a real part of what was written lately."""
        return self.recent // 16

    def add(self, file: File) -> None:
        if file.status.st_ctime < self.began or file.identity in self._seen:
            return
        self._seen.add(file.identity)
        self.total += file.size
        if file.status.st_ctime >= self.period:
            self.recent += file.size
            if file.size >= _LARGE and _is_written(file.status, self.period):
                self.large.append(file)

    def add_folder(self, top: Path, name: str) -> None:
        waiting = [""]
        while waiting:
            folder = waiting.pop()
            try:
                waiting += self._add_entries(top, folder, name)
            except FileNotFoundError:
                continue
            except OSError:
                self.is_complete = False

    def _add_entries(self, top: Path, folder: str, name: str) -> list[str]:
        """Returns the folders among them."""
        folders = []
        written = 0
        recent_before = self.recent
        with os.scandir(top / folder) as entries:
            for entry in entries:
                path = os.path.join(folder, entry.name)
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    self.add(File(top, path, os.path.join(name, path), status))
                    written += _is_written(status, self.period)
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(path)
        if written >= _CROWD:
            size = self.recent - recent_before
            self.crowds.append(Crowd(top, folder, os.path.join(name, folder), size))
        return folders


def files_being_written(pids: Iterable[int]) -> Iterator[File]:
    """The files that these processes hold open for writing, deleted ones included."""
    if sys.platform != "linux":
        return
    for pid in pids:
        with contextlib.suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    # The link's own permissions say how the file was opened.
                    if link.lstat().st_mode & stat.S_IWUSR and link.is_file():
                        yield File(link, "", os.readlink(link), link.stat())
