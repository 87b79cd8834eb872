"""What a user's git holds: its history, the versions of a file, and the objects outside both."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from handrail.errors import HandrailError
from handrail.repository import programs
from handrail.repository.checkouts import STRICT, Checkout
from handrail.repository.checkpoints import KnownFiles
from handrail.repository.folder import LINK, REGULAR, File
from handrail.repository.git import (
    GitError,
    git,
    git_variables,
    if_able,
    names,
    read_objects,
    rows,
)
from handrail.repository.locating import repository_top
from handrail.repository.store import SUBMODULE, Entry, Store, narrowing, tree_entries

# A partial clone must not fetch what it lacks.
_OFFLINE = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
# The ids of a large repository are many, so they are compared outside this process.
_STRAY_OBJECTS = """
{
    git cat-file --batch-all-objects --batch-check='%(objectname)'
    git rev-list --objects --no-object-names --missing=allow-any --branches --tags --remotes "$@"
} | sort | uniq -u | git cat-file --batch-check
"""
_BATCH_BYTES = 8 << 20
_MOST_BLOB_BYTES = 32 << 20
_VERSIONS_AT_ONCE = 20


class History:
    """A checkout's history, with HEAD as it was at first. A model may be able to commit there."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._head = checkout.resolve("HEAD")
        self._object_times: list[int] = []
        self._read_strays: set[str] = set()

    def _git(self, *arguments: str, input: bytes = b"") -> bytes:
        return git(*arguments, cwd=self._checkout.folder, input=input, env=_OFFLINE)

    @cached_property
    def _blobs(self) -> dict[str, str]:
        entries = tree_entries(self._git, self._head) if self._head else {}
        return {name: entry.id for name, entry in entries.items()}

    def tracks(self, name: str) -> bool:
        return name in self._blobs

    def is_unchanged(self, name: str, data: bytes) -> bool:
        """Judged by the bytes, since the index can be told to overlook a change."""
        return self._blobs[name] == File(REGULAR, data).blob_id(self._checkout.object_format)

    def unchanged_files(self) -> dict[str, int]:
        """The files that are as HEAD has them, if they have these sizes. None of them is read."""
        known = KnownFiles(self._checkout, self._git).hashes()
        return {name: size for name, (id, size) in known.items() if id == self._blobs.get(name)}

    def read(self, name: str) -> bytes:
        return if_able(self._git, "cat-file", "blob", self._blobs[name]) or b""

    def ignores(self, name: str) -> bool:
        return bool(if_able(self._git, "check-ignore", "--", f"./{name}"))

    def held(self, values: Collection[str]) -> set[str]:
        """The values that some file of HEAD has in it."""
        found = self._grep(values, "-h").decode("utf-8", "replace")
        return {value for value in values if value and "\n" not in value and value in found}

    def files_with(self, values: Collection[str]) -> list[str]:
        """The files of HEAD that have any of these values in them."""
        return [name.partition(":")[2] for name in names(self._grep(values, "-lz"))]

    def _grep(self, values: Collection[str], form: str) -> bytes:
        lines = [value for value in values if value and "\n" not in value]
        if lines and self._head:
            asked = ("grep", "--no-color", "--no-recurse-submodules", form, "-aF", "-f-")
            patterns = "\n".join(lines).encode("utf-8", "replace")
            with contextlib.suppress(HandrailError):  # it found none, or the folder has gone
                return self._git(*asked, self._head, input=patterns)
        return b""

    def new_stray_blobs(self) -> Iterator[tuple[str, bytes]]:
        """The files that no branch or tag holds: stashed, staged or abandoned. Each comes once."""
        folders = self._checkout.object_folders()
        times = [entry.stat().st_mtime_ns for folder in folders for entry in os.scandir(folder)]
        if times == self._object_times:
            return
        script = ["nice", "sh", "-c", _STRAY_OBJECTS, "sh", *filter(None, [self._head])]
        listing = programs.run(
            script, b"", git_variables() | _OFFLINE, self._checkout.folder
        ).stdout
        batches = defaultdict(list)
        total = 0
        for id, kind, *size in map(str.split, listing.decode().splitlines()):
            if kind == "blob" and id not in self._read_strays and int(size[0]) <= _MOST_BLOB_BYTES:
                batches[total // _BATCH_BYTES].append(id)
                total += int(size[0])
        for batch in batches.values():
            yield from read_objects(self._git, batch).items()
            self._read_strays.update(batch)
        self._object_times = times


class Tracked(NamedTuple):
    """What git has for a file."""

    head: Entry | None = None
    staged: Entry | None = None
    sides: tuple[Entry, ...] = ()  # of a conflict
    is_watched: bool = False  # false under skip-worktree and assume-unchanged


class Versions:
    """The committed, staged and earlier versions of a folder's files.

    Names are relative to the folder. Each is looked up in the nearest repository above it.
    """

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
    with contextlib.suppress(GitError):  # there may be no commit yet
        for path, entry in tree_entries(checkout.unfiltered, "HEAD", paths).items():
            if path in found and entry.mode != SUBMODULE:
                found[path] = Tracked(head=entry)
    index = checkout.unfiltered("ls-files", "-z", "-v", "--stage", "--", *narrowing(paths))
    for path, (tag, mode, id, stage) in rows(index):
        if path not in found or mode == SUBMODULE:
            continue
        if stage == "0":
            found[path] = found[path]._replace(staged=Entry(mode, id), is_watched=tag == "H")
        else:
            found[path] = found[path]._replace(sides=(*found[path].sides, Entry(mode, id)))
    return found
