"""Reads and writes the files of a folder without ever following a symbolic link out of it.

The model can replace any folder of its tree with a link, at any moment. So each part of a path is
opened relative to the one before it.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import secrets
import stat
import unicodedata
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

# These are git's modes.
REGULAR = "100644"
EXECUTABLE = "100755"
LINK = "120000"
DRAFT_PREFIX = ".handrail-draft"
_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)
_NO_SUCH_PATH = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class File(NamedTuple):
    """What git records of a file. The data of a link is its target."""

    mode: str
    data: bytes

    @property
    def as_blob(self) -> bytes:
        return b"blob %d\0%s" % (len(self.data), self.data)

    def blob_id(self, object_format: str = "sha1") -> str:
        return hashlib.new(object_format, self.as_blob, usedforsecurity=False).hexdigest()


class Folder:
    """Every name is a relative path, with slashes."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextlib.contextmanager
    def parent(self, name: str, create: bool = False) -> Iterator[tuple[int, str]]:
        """Yields a descriptor of the folder that holds `name`, and the name's last part."""
        *folders, last = parts = name.split("/")
        if {"", ".", ".."} & set(parts):
            raise OSError(errno.EINVAL, "the path leads out of the folder", name)
        descriptor = os.open(self.path, _FOLDER)
        try:
            for folder in folders:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=descriptor)
                        inherit_owner(descriptor, folder, os.fstat(descriptor))
                outer = descriptor
                descriptor = os.open(folder, _FOLDER, dir_fd=descriptor)
                os.close(outer)
            yield descriptor, last
        finally:
            os.close(descriptor)

    def stat(self, name: str) -> os.stat_result | None:
        with _unless_absent(), self.parent(name) as (folder, last):
            return os.lstat(last, dir_fd=folder)
        return None

    def is_spelled(self, name: str) -> bool:
        """Whether a path exists with exactly these letters, which a disk may not insist on."""
        if not self.stat(name):
            return False
        while name:
            with self.parent(name) as (folder, last):
                if last not in _list(folder, "."):
                    return False
            name = os.path.dirname(name)
        return True

    def permissions(self, name: str) -> int | None:
        """A regular file's permissions, or None for anything else."""
        status = self.stat(name)
        return status.st_mode & 0o777 if status and stat.S_ISREG(status.st_mode) else None

    def read(self, name: str, most_bytes: int | None = None) -> File | None:
        """Read a file or a link, or else return None.

        Raises OSError if it is unreadable or too large.
        """
        with _unless_absent(), self.parent(name) as (folder, last):
            status = os.lstat(last, dir_fd=folder)
            if stat.S_ISLNK(status.st_mode):
                return File(LINK, os.readlink(os.fsencode(last), dir_fd=folder))
            if not stat.S_ISREG(status.st_mode):
                return None
            if most_bytes and status.st_size > most_bytes:
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), name)
            # Without O_NONBLOCK, a pipe that took the file's place would never open.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(last, flags, dir_fd=folder), "rb") as file:
                mode = EXECUTABLE if status.st_mode & stat.S_IXUSR else REGULAR
                return File(mode, file.read(most_bytes and status.st_size) or b"")
        return None

    def create(self, name: str, file: File, permissions: int | None = None) -> None:
        """Make a file that does not exist yet, and its folders."""
        with self.parent(name, create=True) as (folder, last):
            if file.mode == LINK:
                os.symlink(file.data, os.fsencode(last), dir_fd=folder)
                return
            if permissions is None or bool(permissions & stat.S_IXUSR) != (file.mode == EXECUTABLE):
                permissions = 0o777 if file.mode == EXECUTABLE else 0o666
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(last, flags, permissions, dir_fd=folder), "wb") as stream:
                stream.write(file.data)

    def write(
        self, name: str, file: File, modified: float | None = None, permissions: int | None = None
    ) -> None:
        """Put a file in place in one step. `modified` is its time, which is otherwise now."""
        draft = os.path.join(os.path.dirname(name), f"{DRAFT_PREFIX}-{secrets.token_hex(6)}")
        try:
            self.create(draft, file, permissions)
            if modified is not None:
                with self.parent(draft) as (folder, last):
                    os.utime(last, (modified, modified), dir_fd=folder, follow_symlinks=False)
            self.move(draft, name)
        except BaseException:
            self.remove(draft)
            raise

    def move(self, source: str, name: str) -> None:
        """Rename a file over `name`, which may be a folder that holds only empty folders."""
        if (status := self.stat(name)) and stat.S_ISDIR(status.st_mode):
            with self.parent(name) as (folder, last):
                for _, inner, _, descriptor in os.fwalk(last, topdown=False, dir_fd=folder):
                    for each in inner:
                        os.rmdir(each, dir_fd=descriptor)
                os.rmdir(last, dir_fd=folder)
        with self.parent(source) as (old, first), self.parent(name, create=True) as (new, last):
            os.rename(first, last, src_dir_fd=old, dst_dir_fd=new)

    def remove(self, name: str) -> None:
        with _unless_absent(), self.parent(name) as (folder, last):
            os.unlink(last, dir_fd=folder)

    def prune(self, name: str) -> None:
        """Remove the folders above `name`, as far as they are empty."""
        with contextlib.suppress(OSError):
            while name := os.path.dirname(name):
                with _unless_absent(), self.parent(name) as (folder, last):
                    os.rmdir(last, dir_fd=folder)

    def walk(self, name: str) -> Iterator[tuple[str, os.stat_result]]:
        """Every file and link at or below `name`, with its status. The shallowest come first."""
        waiting = [name]
        for entry in waiting:
            with contextlib.suppress(OSError), self.parent(entry) as (folder, last):
                status = os.lstat(last, dir_fd=folder)
                if stat.S_ISDIR(status.st_mode):
                    waiting += (f"{entry}/{inner}" for inner in _list(folder, last))
                elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    yield entry, status


@contextlib.contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Lock a folder against other processes. Yields False if that fails, as it does on NFS."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        has_lock = False
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            has_lock = True
        yield has_lock
    finally:
        os.close(descriptor)


def parents(name: str) -> list[str]:
    """The folders above a file, from the outermost."""
    parts = name.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def is_below(name: str, entries: Container[str]) -> bool:
    """Whether a path is one of the entries, or lies in one."""
    while name and name not in entries:
        name = name.rpartition("/")[0]
    return bool(name)


def folded(name: str) -> str:
    """One form for all the spellings that some disks take for the same name."""
    return unicodedata.normalize("NFC", name).casefold()


def signature(status: os.stat_result | None) -> tuple[int, ...]:
    """A value that changes whenever the file does."""
    if status is None:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def inherit_owner(folder: int, name: str, like: os.stat_result) -> None:
    """Give a new file the owner and group of another, as far as this user may."""
    with contextlib.suppress(OSError):
        owner = like.st_uid if os.geteuid() == 0 else -1
        os.chown(name, owner, like.st_gid, dir_fd=folder, follow_symlinks=False)


def _list(folder: int, name: str) -> list[str]:
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        return sorted(os.listdir(descriptor))
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_SUCH_PATH:
            raise
