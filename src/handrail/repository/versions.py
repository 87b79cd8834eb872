"""Reads the versions of a file that the user's git holds: committed, staged and earlier ones."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from handrail.repository.checkouts import STRICT, Checkout
from handrail.repository.folder import LINK, REGULAR, File
from handrail.repository.git import GitError, names
from handrail.repository.locating import repository_top
from handrail.repository.store import SUBMODULE, Entry, Store

_MOST_ARGUMENTS = 1000  # a command line is limited
_VERSIONS_AT_ONCE = 20


class Tracked(NamedTuple):
    """What git has for a file."""

    head: Entry | None = None
    staged: Entry | None = None
    sides: tuple[Entry, ...] = ()  # of a conflict
    is_watched: bool = False  # false under skip-worktree and assume-unchanged


class Versions:
    """Names are relative to the folder. Each is looked up in the nearest repository above it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._top = repository_top(folder) or folder
        self._checkouts: dict[Path, Checkout] = {}
        self._stores: dict[Path, Store] = {}
        self._histories: dict[tuple[str, Tracked], list[Entry]] = {}

    def _locate(self, name: str) -> tuple[Checkout, str] | None:
        path = self._folder / name
        for top in path.parents[: len(path.relative_to(self._top).parts)]:
            if not os.path.lexists(top / ".git"):
                continue
            if checkout := self._checkouts.get(top) or Checkout.at(top):
                self._checkouts[top] = checkout
                return checkout, str(path.relative_to(top))
        return None

    def _store(self, checkout: Checkout) -> Store:
        """The user's own git would try to download what a partial clone lacks."""
        if checkout.folder not in self._stores:
            folder = Path(tempfile.mkdtemp(prefix="handrail-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            store = Store.create(folder, checkout.object_format)
            store.borrow(checkout.object_folders())
            self._stores[checkout.folder] = store
        return self._stores[checkout.folder]

    def tracked(self, wanted: Collection[str]) -> dict[str, Tracked]:
        found = dict.fromkeys(wanted, Tracked())
        groups: dict[Path, dict[str, str]] = defaultdict(dict)
        for name in wanted:
            if located := self._locate(name):
                checkout, path = located
                groups[checkout.folder][path] = name
        for top, group in groups.items():
            for path, tracked in _read_tracked(self._checkouts[top], group).items():
                found[group[path]] = tracked
        return found

    def as_checked_out(self, name: str, entry: Entry | None, current: File | None) -> File | None:
        """A version with the line ends and encoding that git would give it. No filter runs."""
        if not (entry and (located := self._locate(name))):
            return None
        if current and current.blob_id() == entry.id:
            return File(entry.mode, current.data)
        checkout, path = located
        stored = self._store(checkout).read([entry]).get(entry)
        if not stored or stored.mode == LINK:
            return stored
        if current and _is_lfs_pointer(stored.data, to=current.data):
            return File(entry.mode, current.data)
        data = checkout.unfiltered("cat-file", "--filters", f"--path={path}", entry.id)
        return File(entry.mode, data)

    def is_clean(self, name: str, tracked: Tracked) -> bool:
        """Whether git takes the file to be as committed, though a filter may have changed it."""
        if not (tracked.is_watched and tracked.head == tracked.staged):
            return False
        if not (located := self._locate(name)):
            return False
        checkout, path = located
        return not checkout.unfiltered(*STRICT, "diff-files", "--name-only", "--", path)

    def keeps_modes(self, name: str) -> bool:
        """False on a disk where every file looks executable, so git ignores modes."""
        located = self._locate(name)
        return not located or located[0].config.get("core.filemode") != "false"

    def history(self, name: str, tracked: Tracked) -> Iterator[bytes]:
        """Every version of the file in any commit, even one that the user has since reset."""
        if not (located := self._locate(name)):
            return
        checkout, path = located
        if (name, tracked) not in self._histories:
            commits = ("--all", "--reflog")
            options = ("--full-history", "-c", "--raw", "--no-abbrev", "--no-renames")
            plain = ("--format=", "--no-show-signature", "--no-follow", "--root")
            log = checkout.unfiltered("log", *commits, *options, *plain, "--", path)
            ids = dict.fromkeys(re.findall(rb"(?m)^:.* (\w{40,}) [A-Z]+\t", log))
            self._histories[name, tracked] = [Entry(REGULAR, id.decode()) for id in ids]
        entries = self._histories[name, tracked]
        for start in range(0, len(entries), _VERSIONS_AT_ONCE):
            files = self._store(checkout).read(entries[start : start + _VERSIONS_AT_ONCE])
            yield from (file.data for file in files.values())


def _is_lfs_pointer(stored: bytes, to: bytes) -> bool:
    line = f"\noid sha256:{hashlib.sha256(to).hexdigest()}\n"
    return stored.startswith(b"version ") and line.encode() in stored


def _read_tracked(checkout: Checkout, paths: Collection[str]) -> dict[str, Tracked]:
    found = dict.fromkeys(paths, Tracked())
    narrowing = list(paths) if len(paths) <= _MOST_ARGUMENTS else []
    with contextlib.suppress(GitError):  # there may be no commit yet
        for row in names(checkout.unfiltered("ls-tree", "-rz", "HEAD", "--", *narrowing)):
            facts, path = row.split("\t", 1)
            mode, _, id = facts.split()
            if path in found and mode != SUBMODULE:
                found[path] = Tracked(head=Entry(mode, id))
    for row in names(checkout.unfiltered("ls-files", "-z", "-v", "--stage", "--", *narrowing)):
        facts, path = row.split("\t", 1)
        tag, mode, id, stage = facts.split()
        if path not in found or mode == SUBMODULE:
            continue
        if stage == "0":
            found[path] = found[path]._replace(staged=Entry(mode, id), is_watched=tag == "H")
        else:
            found[path] = found[path]._replace(sides=(*found[path].sides, Entry(mode, id)))
    return found
