"""Sees which version of a file the model's git last wrote, even if the action then edited it.

After `git checkout a.py; echo new >> a.py`, the file alone cannot show whether the user's last
line was edited or thrown away. Git runs a smudge filter whenever it writes a file, however it was
started, so a filter that keeps a copy shows it.
"""

import contextlib
import re
from collections.abc import Collection, Iterable

from handrail.repository.folder import REGULAR, File, Folder
from handrail.repository.listing import MOST_TRACKED_BYTES

_COPIES = ".git/checked-out"
_FILTER = rf"""
[filter "handrail"]
    smudge = "f={_COPIES}/%f; mkdir -p \"${{f%%/*}}\" 2>/dev/null && exec tee \"$f\"; exec cat"
""".encode()
_MOST_NAMED = 200  # git tries every rule on every file, so beyond this one rule covers all


class CheckedOut:
    """Names are relative to the top of the copy, whose repositories are at `prefixes`."""

    def __init__(self, copy: Folder, prefixes: Iterable[str]) -> None:
        self._copy = copy
        self._prefixes = sorted(prefixes, reverse=True)  # so that the nearest one comes first

    def watch(self, names: Collection[str]) -> None:
        paths: dict[str, list[str]] = {}
        for name in names:
            prefix = next(prefix for prefix in self._prefixes if name.startswith(prefix))
            paths.setdefault(prefix, []).append(name.removeprefix(prefix))
        for prefix, inside in paths.items():
            patterns = map(_pattern, inside) if len(inside) <= _MOST_NAMED else ["*"]
            rules = [f"{pattern} filter=handrail\n".encode() for pattern in patterns]
            with contextlib.suppress(OSError):  # the model has broken its own repository
                if self._copy.stat(f"{prefix}.git/config"):
                    self._append(f"{prefix}.git/config", [_FILTER])
                    self._append(f"{prefix}.git/info/attributes", rules)

    def _append(self, name: str, parts: list[bytes]) -> None:
        file = self._copy.read(name, MOST_TRACKED_BYTES)
        data = file.data if file else b""
        if missing := [part for part in parts if part not in data]:
            self._copy.write(name, File(REGULAR, data + b"".join(missing)))

    def take(self) -> dict[str, bytes]:
        """What git has written to the watched files since this was last called."""
        written = {}
        for prefix in self._prefixes:
            copies = prefix + _COPIES
            for name, _ in list(self._copy.walk(copies)):
                with contextlib.suppress(OSError):
                    if file := self._copy.read(name, MOST_TRACKED_BYTES):
                        written[prefix + name.removeprefix(f"{copies}/")] = file.data
                    self._copy.remove(name)
                    self._copy.prune(name)
        return written


def _pattern(path: str) -> str:
    """A pattern that needs no quoting. It may match a few more files, which does no harm."""
    return "/" + re.sub(r"[^A-Za-z0-9_./-]+", "*", path)
