"""Suggests existing paths that resemble a missing one."""

import posixpath
from difflib import SequenceMatcher, get_close_matches

from handrail.sandbox.files import FileError, Files

_MOST_SUGGESTED = 3


def nearest_paths(files: Files, root: str, missing: str) -> list[str]:
    try:
        paths = set(files.walk(root))
    except FileError:
        return []
    wanted = posixpath.relpath(missing, root)
    name = posixpath.basename(missing)
    folders = paths
    while folders := {posixpath.dirname(path) for path in folders} - {""}:
        paths = paths | folders
    paths.discard(wanted)  # git still lists a file that was deleted
    names = {posixpath.basename(path) for path in paths}
    alike = [name] if name in names else get_close_matches(name, names, _MOST_SUGGESTED, 0.75)
    found = sorted(path for path in paths if posixpath.basename(path) in alike)[:1000]
    found.sort(key=lambda path: -SequenceMatcher(None, path, wanted).ratio())
    return [posixpath.join(root, path) for path in found[:_MOST_SUGGESTED]]
