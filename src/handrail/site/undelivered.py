"""Finds what an action changed that no patch can hold, where leaving it out would lose a file."""

import contextlib
import posixpath
from collections.abc import Iterable, Mapping

from handrail.repository.folder import File, Folder
from handrail.repository.listing import MOST_TRACKED_BYTES
from handrail.repository.store import Update
from handrail.repository.wiping import is_replaced

_MOST_COMPARED = 20  # beyond this many pairs of files, only equal names or bytes are looked for


def moved_out(
    updates: Mapping[str, Update], written: Iterable[tuple[str, Folder, str]]
) -> dict[str, str]:
    """The deleted files that went to a path that is not delivered, each with that path.

    `written` has each such path that the action wrote, and a folder and a name to read it by.
    """
    arrived = {update.after.data for update in updates.values() if update.after}
    deleted = {
        name: before
        for name, (before, after) in updates.items()
        if before and not after and before.data not in arrived
    }
    if not deleted:
        return {}
    by_name = {posixpath.basename(name): name for name in deleted}
    by_content = {file.data: name for name, file in deleted.items() if file.data}
    candidates = list(written)
    is_few = len(candidates) * len(deleted) <= _MOST_COMPARED
    moved = {}
    for path, folder, inner in candidates:
        file = _read(folder, inner)
        if file and file.data in by_content:
            moved[by_content[file.data]] = path
        elif name := by_name.get(posixpath.basename(path)):
            moved[name] = path
        elif file and is_few:
            moved |= {name: path for name, old in deleted.items() if _is_alike(old, file)}
    return moved


def _is_alike(old: File, new: File) -> bool:
    return bool(old.data) and not (is_replaced(old, new) or is_replaced(new, old))


def _read(folder: Folder, name: str) -> File | None:
    with contextlib.suppress(OSError):
        return folder.read(name, MOST_TRACKED_BYTES)
    return None
