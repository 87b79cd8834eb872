"""Saves a folder that a sandbox can write, and puts it back as it was."""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from handrail.errors import Cancelled
from handrail.repository.folder import signature
from handrail.repository.removal import remove_tree


class SavedFolder:
    """A folder as it was at one moment. Use it only while nothing runs in the sandbox.

    No process can set a file's ctime, so a file with the same status has not been touched. Only
    the others are copied back. No link is followed.
    """

    def __init__(
        self,
        folder: Path,
        backup: Path,
        is_cancelled: Callable[[], bool],
        stored: Collection[str] = (),
    ) -> None:
        """The files in `stored` are not backed up, since the caller can write them again."""
        self._folder = folder
        self._backup = backup
        self._is_cancelled = is_cancelled
        self._stored = stored
        self._statuses: dict[str, os.stat_result] = {}
        self._children: dict[str, list[str]] = {}
        self._attributes: dict[str, dict[str, bytes]] = {}
        self._save("")

    def restore(self, may_stay: Callable[[Path], bool]) -> dict[str, int]:
        """Undo every change, except for the new entries that `may_stay`.

        Returns the permissions of each stored file that is now missing.
        """
        missing: dict[str, int] = {}
        self._restore("", may_stay, missing)
        return missing

    def _save(self, name: str) -> None:
        path = f"{self._folder}{name}"
        status = os.lstat(path)
        self._statuses[name] = status
        if stat.S_ISDIR(status.st_mode):
            if self._is_cancelled():
                raise Cancelled
            with _unlocked(path, status.st_mode):
                self._attributes[name] = _attributes(path)
                self._children[name] = os.listdir(path)
                for child in self._children[name]:
                    self._save(f"{name}/{child}")
        elif name[1:] not in self._stored:
            backup = f"{self._backup}{name}"
            os.makedirs(os.path.dirname(backup), exist_ok=True)
            with contextlib.suppress(PermissionError):  # it matters only if a check changes it
                _copy(path, backup, status)

    def _restore(
        self, name: str, may_stay: Callable[[Path], bool], missing: dict[str, int]
    ) -> None:
        path = f"{self._folder}{name}"
        saved = self._statuses[name]
        status = _status(path)
        if not stat.S_ISDIR(saved.st_mode):
            if signature(status) == signature(saved):
                return
            _remove(path)
            if name[1:] in self._stored:
                missing[name[1:]] = saved.st_mode & 0o777
            else:
                _copy(f"{self._backup}{name}", path, saved)
                self._statuses[name] = os.lstat(path)
            return
        if not (status and stat.S_ISDIR(status.st_mode)):
            _remove(path)
            os.mkdir(path)
        with _unlocked(path, saved.st_mode):
            if signature(status) != signature(saved):
                _set_attributes(path, self._attributes[name])
            for child in set(os.listdir(path)).difference(self._children[name]):
                if not may_stay(Path(path, child)):
                    _remove(f"{path}/{child}")
            for child in self._children[name]:
                self._restore(f"{name}/{child}", may_stay, missing)


@contextlib.contextmanager
def _unlocked(folder: str, final_mode: int) -> Iterator[None]:
    """Let us read and write a folder for a while, whatever its permissions are."""
    mode = os.lstat(folder).st_mode
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        mode |= stat.S_IRWXU
        os.chmod(folder, stat.S_IMODE(mode))
    yield
    if mode != final_mode:
        os.chmod(folder, stat.S_IMODE(final_mode))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _remove(path: str) -> None:
    if not (status := _status(path)):
        return
    if not stat.S_ISDIR(status.st_mode):
        os.unlink(path)
        return
    os.chmod(path, stat.S_IRWXU)
    remove_tree(Path(path))
    if os.path.lexists(path):
        raise OSError(f"cannot remove {path}")


def _copy(source: str, target: str, status: os.stat_result) -> None:
    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        shutil.copy2(source, target, follow_symlinks=False)
    elif stat.S_ISFIFO(status.st_mode):
        os.mkfifo(target, stat.S_IMODE(status.st_mode))
    else:  # a socket, or the device by which an overlay marks a deleted file
        os.mknod(target, status.st_mode, status.st_rdev)


def _attributes(folder: str) -> dict[str, bytes]:
    """An overlay marks a replaced folder with an extended attribute. Only Linux has either."""
    with contextlib.suppress(AttributeError, OSError):
        names = [name for name in os.listxattr(folder) if name.startswith("user.")]
        return {name: os.getxattr(folder, name) for name in names}
    return {}


def _set_attributes(folder: str, wanted: dict[str, bytes]) -> None:
    if (present := _attributes(folder)) != wanted:
        for name in present:
            os.removexattr(folder, name)
        for name, value in wanted.items():
            os.setxattr(folder, name, value)
