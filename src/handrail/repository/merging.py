"""Merges a change into a file that may have changed since, three ways."""

from handrail.repository.folder import LINK, File
from handrail.repository.git import GitError, loose_files
from handrail.repository.store import Update


class MergeConflict(Exception):
    """A file cannot be merged. The message completes a sentence that starts with its name."""


def merge(current: File | None, update: Update) -> File | None:
    """The file's contents once the update is merged in. Raises MergeConflict."""
    before, after = update
    if current == before:
        return after
    if after in (current, before):
        return current
    if current is None:
        raise MergeConflict("has been deleted")
    if before is None:
        if after and after.data == current.data:
            return current
        raise MergeConflict("exists already, with other contents")
    if after is None:
        raise MergeConflict("has changed, and is to be deleted")
    if LINK in (current.mode, before.mode, after.mode):
        raise MergeConflict("has changed, and is or was a symbolic link")
    mode = current.mode if before.mode == after.mode else after.mode
    return File(mode, _merge_contents(current.data, before.data, after.data))


def _merge_contents(current: bytes, before: bytes, after: bytes) -> bytes:
    if current == before:
        return after
    if after in (current, before):
        return current
    if b"\0" in current[:8000] + before[:8000] + after[:8000]:  # git's rule
        raise MergeConflict("is binary, and has changed")
    with loose_files(current=current, before=before, after=after) as git:
        try:
            return git("merge-file", "-p", "current", "before", "after")
        except GitError as error:
            if 0 < error.status < 128:  # the number of conflicts
                raise MergeConflict("has changed in or next to the same lines") from None
            raise
