"""Takes back the last write to a user's folder, and the commit that was made with it."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from handrail.errors import InputError
from handrail.repository import transaction
from handrail.repository.committing import Committer
from handrail.repository.locating import existing_folder, surrounding_checkout
from handrail.repository.user_folder import undo_files
from handrail.repository.writes import Write, latest_write
from handrail.runs.folder import Application, RunFolder


class Undone(NamedTuple):
    write: Write
    files: list[str]  # those that changed
    is_uncommitted: bool  # the write's commit was taken back too


def undo(folder: Path | None, run: Path | None) -> Undone:
    """Take back the last write at or below `folder` that `run` made. Either may be left out."""
    if not (write := latest_write(folder, run)):
        who = "this run has" if run else "Handrail has"
        where = f" to {folder}" if folder else ""
        raise InputError(f"there is nothing to undo: {who} made no write{where} that still stands")
    place = existing_folder(write.folder)
    with tempfile.TemporaryDirectory() as scratch:
        parent = None
        if _can_uncommit(place, write.commit):
            committer = Committer(place, Path(scratch))
            parent = committer.go_to_parent()
            rows = committer.index_rows()
        try:
            files = undo_files(write)
        except transaction.Conflicts as conflicts:
            raise InputError(
                f"nothing was changed, since undoing the last write to {write.folder} would lose "
                f"your later edits: {conflicts}. Set those edits aside, and undo again"
            ) from None
        if parent:
            committer.advance(parent, rows, "handrail apply --undo")
    if write.patch:
        # A write that only committed leaves the patch in the files, where an earlier one put it.
        application = Application(write.folder, parent, is_undone=bool(write.files))
        RunFolder(Path(write.run)).record_application(write.patch, application)
    return Undone(write, files, is_uncommitted=bool(parent))


def _can_uncommit(folder: Path, commit: str | None) -> bool:
    """A commit that has been built on or pushed is history, and no longer ours to take back."""
    if not (commit and (checkout := surrounding_checkout(folder))):
        return False
    return checkout.resolve("HEAD") == commit and not checkout.refs_with(commit, "refs/remotes")
