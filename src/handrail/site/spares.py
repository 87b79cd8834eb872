"""Keeps the untouched files of a large project's copy, so that the next site need not copy them.

A spare never holds anything that a sandbox wrote. A file is kept only if its ctime, which no
process can set, is from before the sandbox ran anything, and its bytes are still the user's. The
bytes are compared because some writes leave no ctime, as through a memory map on tmpfs.
"""

import contextlib
import hashlib
import json
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from pathlib import Path

from handrail import storage
from handrail.repository.folder import Folder, signature
from handrail.repository.removal import remove_tree

FEWEST_FILES = 5000  # fewer are copied in a moment
MOST_SPARES = 4  # a run leaves two: its own copy, and that of its checks
MOST_SECONDS = 7 * 24 * 3600
_ROOM_LEFT = 4  # the disk must have room for this many more copies

Signatures = Mapping[str, tuple[int, ...]]  # of the user's files, by name


class Spares:
    """Moves files between the spares of the user's folder `top` and its copy `tree`.

    A spare comes and goes by one rename, so no two sites get the same one, and a killed run leaves
    none half made. What is left over is removed with `scratch`.
    """

    def __init__(self, top: Path, tree: Path, scratch: Path) -> None:
        self._top = top
        self._tree = tree
        self._claimed = scratch / "claimed-spare"
        self._draft = scratch / "new-spare"
        self._folder = storage.spares_folder()
        # The mode of the copy's folders depends on the umask.
        key = os.fsencode(f"{tree.stat().st_mode} {top}")
        self._key = hashlib.sha256(key).hexdigest()[:16]

    def take(self, wanted: Signatures, fixed: Collection[str]) -> dict[str, os.stat_result]:
        """Move in the wanted files that the user has not changed, and return their statuses.

        The `fixed` folders of the copy are not replaced, since the sandbox mounts them.
        """
        if not self._claim():
            return {}
        spare = Folder(self._claimed / "tree")
        try:
            sources, statuses = self._verify()
            for name, source in sources.items():
                if tuple(source) != wanted.get(name):
                    spare.remove(name)
                    spare.prune(name)
                    del statuses[name]
        except (OSError, ValueError, LookupError, TypeError):  # the spare is damaged
            return {}
        waiting = os.listdir(spare.path)
        for name in waiting:
            if name in fixed:
                waiting += (f"{name}/{inner}" for inner in os.listdir(spare.path / name))
            else:
                _move(name, spare.path, self._tree)
                if name in statuses:  # moving a file changes its ctime
                    statuses[name] = os.lstat(self._tree / name)
        return statuses

    def _claim(self) -> bool:
        for spare in self._folder.glob(f"{self._key}-*"):
            with contextlib.suppress(OSError):  # another site has it, or it is on another disk
                spare.rename(self._claimed)
                return True
        return False

    def _verify(self) -> tuple[dict[str, list[int]], dict[str, os.stat_result]]:
        """The signature of each file's source, and the file's own status.

        Raises ValueError if anything in the claimed spare has changed since it was made.
        """
        manifest = json.loads((self._claimed / "manifest.json").read_bytes())
        sources = manifest["sources"]
        tree = f"{self._claimed}/tree"
        statuses = {name: os.lstat(f"{tree}/{name}") for name in sources}
        folders = (os.lstat(f"{tree}/{name}") for name in manifest["folders"])
        if max(each.st_ctime_ns for each in chain(folders, statuses.values())) > manifest["made"]:
            raise ValueError("the spare has been changed")
        if any(statuses[name].st_size != size for name, (_, size, *_) in sources.items()):
            raise ValueError("the spare was cut short, as by a power failure")
        return sources, statuses

    def keep(self, files: Signatures, filled_at: int) -> None:
        """Make a spare of those of these files that are untouched. Nothing may be running."""
        with contextlib.suppress(OSError):
            if self._is_worth_keeping(files):
                self._keep(files, filled_at)
        with contextlib.suppress(OSError):
            self._remove_old()

    def _is_worth_keeping(self, files: Signatures) -> bool:
        if len(files) < FEWEST_FILES or self._folder.resolve().is_relative_to(self._top):
            return False
        storage.make_private_folder(self._folder)
        needed = _ROOM_LEFT * sum(size for _, size, *_ in files.values())
        is_same_disk = self._folder.stat().st_dev == self._tree.stat().st_dev
        return is_same_disk and shutil.disk_usage(self._folder).free > needed

    def _keep(self, files: Signatures, filled_at: int) -> None:
        def is_as_source(name: str, status: os.stat_result) -> bool:
            path = f"{self._top}/{name}"
            source = os.lstat(path)
            # A file that has only just changed could change again, and keep its signature.
            if signature(source) != files[name] or source.st_ctime_ns >= filled_at:
                return False
            if status.st_nlink > 1 or _facts(status) != _facts(source):
                return False
            return _read(f"{self._tree}/{name}", status) == _read(path, source)

        self._draft.mkdir(mode=0o700)
        sources: dict[str, tuple[int, ...]] = {}
        for entry, inside in _untouched(self._tree, files, filled_at, is_as_source).items():
            _move(entry, self._tree, self._draft / "tree")
            sources.update((name, files[name]) for name in inside)
        with storage.open_private(self._draft / "manifest.json") as file:
            made = os.fstat(file.fileno()).st_ctime_ns
            manifest = {"made": made, "sources": sources, "folders": [*_folders_of(sources)]}
            file.write(json.dumps(manifest))
        self._draft.rename(self._folder / f"{self._key}-{secrets.token_hex(4)}")

    def _remove_old(self) -> None:
        made = {spare: spare.lstat().st_mtime for spare in self._folder.iterdir()}
        for number, spare in enumerate(sorted(made, key=made.__getitem__, reverse=True)):
            if number >= MOST_SPARES or made[spare] < time.time() - MOST_SECONDS:
                remove_tree(spare.rename(self._draft.with_name(f"old-{spare.name}")))


def _untouched(
    tree: Path, files: Collection[str], before: int, is_good: Callable[[str, os.stat_result], bool]
) -> dict[str, list[str]]:
    """The largest entries that hold only good `files`, each with those files. No link is followed.

    Whatever has changed since `before` is left out. So is such a folder itself, with any mode or
    attribute that it was given, though not what is in it.
    """
    folders = _folders_of(files)
    groups: dict[str, list[str]] = {}

    def files_in(name: str, entry: os.DirEntry[str]) -> list[str]:
        """Empty unless the entry can move as a whole."""
        status = entry.stat(follow_symlinks=False)
        is_old = status.st_ctime_ns < before
        if not stat.S_ISDIR(status.st_mode):
            return [name] if is_old and name in files and is_good(name, status) else []
        return sift(f"{name}/", is_old) if name in folders else []

    def sift(prefix: str, may_move: bool) -> list[str]:
        found = {}
        for entry in list(os.scandir(f"{tree}/{prefix}")):
            name = prefix + entry.name
            try:
                found[name] = files_in(name, entry)
            except OSError:  # it is unreadable, or the user has deleted it
                found[name] = []
        if may_move and all(found.values()):
            return [name for inside in found.values() for name in inside]
        groups.update((name, inside) for name, inside in found.items() if inside)
        return []

    sift("", may_move=False)
    return groups


def _folders_of(files: Iterable[str]) -> set[str]:
    folders = {""}
    for name in files:
        while (name := name.rpartition("/")[0]) not in folders:
            folders.add(name)
    return folders


def _move(name: str, source: Path, target: Path) -> None:
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    (source / name).rename(target / name)


def _facts(status: os.stat_result) -> tuple[int, ...]:
    """What a copy has in common with its source. Tar keeps only whole seconds."""
    return status.st_mode, status.st_size, status.st_mtime_ns // 10**9


def _read(path: str, status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(os.fsencode(path))
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
        return file.readall()
