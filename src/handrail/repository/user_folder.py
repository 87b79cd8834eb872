"""The one door into a user's folder. No write wipes their work unasked, and each can be undone."""

import contextlib
import os
import stat
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from handrail.errors import InputError
from handrail.printable import listed
from handrail.repository import transaction
from handrail.repository.folder import Folder
from handrail.repository.journal import Receipt
from handrail.repository.store import Update
from handrail.repository.uncommitted import Finding, Trail, UncommittedWork
from handrail.repository.writes import Write


class WouldWipe(InputError):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(listed(paths, 10))


class UserFolder:
    """Keep one for as long as the writes belong together: what it wrote is not the user's work."""

    def __init__(self, path: Path, run: Path) -> None:
        self.path = path
        self.work = UncommittedWork(path, run)
        self._run = run

    def write(
        self,
        updates: Mapping[str, Update],
        trail: Trail,
        *,
        force: bool = False,
        permissions: Mapping[str, int | None] | None = None,
        patch: str | None = None,
    ) -> Write | None:
        """Merge in all of the updates or none. Returns None if they were there already.

        Raises WouldWipe unless forced, and whatever `transaction.change_folder` raises.
        """
        write = Write(str(self.path), str(self._run), patch=patch)
        finding: Finding | None = None

        def approve(changes: Mapping[str, Update]) -> Receipt:
            nonlocal finding, write
            if not force:
                finding = self.work.judge(changes, trail)
                if finding.wiped:
                    raise WouldWipe(finding.wiped)
                # A later round must take a moved file for the user's, under its new name too.
                moved = set(finding.moved.values())
                tracked = {
                    name: each for name, each in finding.tracked.items() if name not in moved
                }
                write = replace(write, tracked=tracked)
            write = write.with_changes(changes)
            return write.prepare()

        if not (changes := transaction.change_folder(self.path, updates, permissions, approve)):
            return None
        if finding:
            self.work.note_our_changes(changes, finding)
        return write


def undo_files(write: Write) -> list[str]:
    """Take a write back, and keep the edits made since. Returns the files that changed.

    Raises whatever `transaction.change_folder` raises.
    """
    folder = Folder(Path(write.folder))
    updates = {name: Update(after, before) for name, (before, after) in write.changes().items()}
    # Where the write kept a file's mode, a later chmod of the user's stands.
    permissions = {
        name: write.permissions.get(name)
        for name, (written, former) in updates.items()
        if former and (not written or written.mode != former.mode)
    }
    parents = {name: mode for name, mode in write.permissions.items() if stat.S_ISDIR(mode)}
    present = {name: status.st_mode for name in parents if (status := folder.stat(name))}
    changes = transaction.change_folder(
        folder.path, updates, permissions, lambda _: write.undoing, exact=True
    )
    if not changes:
        write.undoing.sign()
    for name in sorted(parents):
        mode = present[name] if stat.S_ISDIR(present.get(name, 0)) else parents[name]
        _restore_folder(folder, name, stat.S_IMODE(mode))
    return sorted(changes)


def _restore_folder(folder: Folder, name: str, permissions: int) -> None:
    """A folder goes with its last file, even one that stood empty before the write."""
    with contextlib.suppress(OSError), folder.parent(name) as (parent, last):
        with contextlib.suppress(FileExistsError):
            os.mkdir(last, dir_fd=parent)
        status = os.lstat(last, dir_fd=parent)
        if stat.S_ISDIR(status.st_mode) and stat.S_IMODE(status.st_mode) != permissions:
            os.chmod(last, permissions, dir_fd=parent)
