"""The record of a change to a user's folder, kept for as long as the change is under way."""

import base64
import contextlib
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from handrail.repository.folder import File
from handrail.repository.store import Update
from handrail.storage import journals_folder, replacing

# drafting: no file is replaced yet. swapping: every draft is written, and files may have been
# replaced. undoing: that failed, and they are being put back.
Phase = Literal["drafting", "swapping", "undoing"]


class Planned(NamedTuple):
    name: str
    update: Update
    draft: str  # the common prefix of its two drafts' names
    permissions: int | None  # of a new file, if not the usual ones
    is_exact: bool = False  # `permissions` hold for an old file too, and whatever the umask

    @property
    def old(self) -> str:
        return f"{self.draft}.old"

    @property
    def new(self) -> str:
        return f"{self.draft}.new"


class Receipt(NamedTuple):
    """A record that takes its final name if, and only if, the change is made."""

    pending: Path
    final: Path

    def sign(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # it was signed before a kill
            self.pending.rename(self.final)


@dataclass
class Journal:
    folder: Path
    plan: list[Planned]
    phase: Phase = "drafting"
    receipt: Receipt | None = None

    @classmethod
    def load(cls, folder: Path) -> "Journal | None":
        for phase in get_args(Phase):
            if (file := _file(folder, phase)).exists():
                _, rows, *more = map(json.loads, file.read_bytes().splitlines())
                plan = [
                    Planned(name, Update(_decode(before), _decode(after)), *rest)
                    for name, before, after, *rest in rows
                ]
                return cls(folder, plan, phase, Receipt(*map(Path, more)) if more else None)
        return None

    def save(self) -> None:
        rows = [[name, *map(_encode, update), *rest] for name, update, *rest in self.plan]
        journals_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(_file(self.folder, self.phase)) as draft, draft.open("w") as stream:
            for value in (str(self.folder), rows, *map(str, self.receipt or ())):
                print(json.dumps(value), file=stream)
            stream.flush()
            os.fsync(stream.fileno())

    def enter(self, phase: Phase) -> None:
        _file(self.folder, self.phase).rename(_file(self.folder, phase))
        self.phase = phase

    def remove(self) -> None:
        for phase in get_args(Phase):
            if os.path.lexists(file := _file(self.folder, phase)):
                file.unlink()


def folders_with_journals() -> list[Path]:
    folders = []
    for file in journals_folder().glob("[!.]*"):
        try:
            with file.open() as stream:
                folders.append(Path(json.loads(stream.readline())))
        except FileNotFoundError:  # the change has just ended
            continue
    return folders


def _file(folder: Path, phase: Phase) -> Path:
    name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]
    return journals_folder() / f"{name}.{phase}"


def _encode(file: File | None) -> list[str] | None:
    return [file.mode, base64.b64encode(file.data).decode()] if file else None


def _decode(fields: list[str] | None) -> File | None:
    return File(fields[0], base64.b64decode(fields[1])) if fields else None
