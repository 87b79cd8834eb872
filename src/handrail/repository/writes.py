"""The record of every write to a user's folder, from which it can be undone.

It is kept apart from the runs, so that deleting a run cannot delete what its write replaced.
"""

import contextlib
import hashlib
import json
import os
import stat
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from handrail.errors import InputError
from handrail.repository.folder import File, Folder, parents
from handrail.repository.journal import Receipt
from handrail.repository.store import Entry, Store, Update
from handrail.storage import make_private_folder, replacing, writes_folder


@dataclass(frozen=True)
class Write:
    """One change to a folder. Its files are in a store beside the record."""

    folder: str
    run: str
    time: int = field(default_factory=time.time_ns)
    # For each name, the mode and id before and after. None means that there is no file.
    files: dict[str, list[list[str] | None]] = field(default_factory=dict)
    # Those of the changed files, and of the folders that held them.
    permissions: dict[str, int] = field(default_factory=dict)
    # For each name, what the user's git had for it. It is absent where that was not looked at.
    tracked: dict[str, str] = field(default_factory=dict)
    patch: str | None = None  # the digest of the run's patch, if that is what was written
    commit: str | None = None  # the commit that was made with it

    @property
    def _home(self) -> Path:
        return _home_of(self.folder)

    @property
    def _file(self) -> Path:
        return self._home / f"{self.time}.json"

    def with_changes(self, changes: Mapping[str, Update]) -> "Write":
        """Store both sides of changes that are about to be made."""
        store = Store(self._home / "store")
        make_private_folder(store.objects)

        def keep(file: File | None) -> list[str] | None:
            return list(store.add(file)) if file else None

        files = {name: [keep(file) for file in update] for name, update in changes.items()}
        permissions = {}
        for name in {*changes, *(parent for each in changes for parent in parents(each))}:
            status = Folder(Path(self.folder)).stat(name)
            if status and not stat.S_ISLNK(status.st_mode):
                permissions[name] = status.st_mode
        return replace(self, files=files, permissions=permissions)

    def prepare(self) -> Receipt:
        """Write the record under a name that does not count until the change has been made."""
        pending = self._home / "pending"
        self._save(pending)
        return Receipt(pending, self._file)

    def save(self) -> None:
        self._save(self._file)

    def _save(self, file: Path) -> None:
        make_private_folder(self._home)
        with replacing(file) as draft:
            draft.write_text(json.dumps(asdict(self)))

    @property
    def undoing(self) -> Receipt:
        return Receipt(self._file, self._file.with_suffix(".undone"))

    def changes(self) -> dict[str, Update]:
        store = Store.create(self._home / "store")
        entries = {name: [e and Entry(*e) for e in pair] for name, pair in self.files.items()}
        wanted = {entry for pair in entries.values() for entry in pair if entry}
        files = store.read(wanted)
        if len(files) < len(wanted):
            raise InputError(f"nothing was changed, since {store.folder} has lost some files")
        return {
            name: Update(files[before] if before else None, files[after] if after else None)
            for name, (before, after) in entries.items()
        }


def latest_write(folder: Path | None, run: Path | None) -> Write | None:
    """The last write that has not been undone: at or below this folder, and by this run."""
    found = []
    for home in writes_folder().glob("*"):
        for write in _standing(home):
            if folder and not Path(write.folder).is_relative_to(folder):
                break
            if not run or write.run == str(run):
                found.append(write)
                break
    return max(found, key=lambda write: write.time, default=None)


def writes_by(run: Path, folder: Path) -> Iterator[Write]:
    """A run's writes to a folder that have not been undone, the earliest first."""
    yield from reversed([each for each in _standing(_home_of(str(folder))) if each.run == str(run)])


def _home_of(folder: str) -> Path:
    return writes_folder() / hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]


def _standing(home: Path) -> Iterator[Write]:
    """One folder's writes, the latest first."""
    for file in sorted(home.glob("[0-9]*.json"), reverse=True):
        with contextlib.suppress(FileNotFoundError):  # it has just been undone
            try:
                yield Write(**json.loads(file.read_bytes()))
            except (ValueError, TypeError):
                raise InputError(f"{file} is damaged; move it away, and try again") from None
