"""Notices when the user changes a folder that is mounted under a throwaway layer.

The kernel caches lookups in such a mount, so the change shows only after it is mounted again.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from handrail.repository.folder import signature

_DEEPEST = 3  # lib/python3.x/site-packages
_MOST_ENTRIES = 100
_CACHES = ("__pycache__", ".cache", ".vite", ".vite-temp", ".tmp")


class MountedFolders:
    def __init__(self, top: Path, names: Iterable[str]) -> None:
        self._top = top
        self._samples = {name: _sample(top / name) for name in names}

    def changed(self) -> list[str]:
        """The folders that have changed since they were last mounted. Empty if one is missing."""
        samples = {name: _sample(self._top / name) for name in self._samples}
        if not all(samples.values()):  # a missing one cannot be mounted
            return []
        return [name for name, sample in samples.items() if sample != self._samples[name]]

    def mark_mounted(self) -> None:
        self._samples = {name: _sample(self._top / name) for name in self._samples}


def _sample(path: Path) -> list[tuple[int, ...]]:
    """The signatures of a folder's top files and first subfolders, which an install changes."""
    waiting = [(str(path), 0)]
    found = []
    for entry, depth in waiting:
        with contextlib.suppress(OSError):
            found.append(signature(os.lstat(entry)))
            if depth < _DEEPEST and (room := _MOST_ENTRIES - len(waiting)) > 0:
                with os.scandir(entry) as entries:
                    inner = [
                        each.path
                        for each in entries
                        if each.name not in _CACHES
                        and (not depth or each.is_dir(follow_symlinks=False))
                    ]
                waiting += ((each, depth + 1) for each in sorted(inner)[:room])
    return found
