"""Warns the model of its changes outside the folder that is worked in, which are not kept."""

import posixpath
import time
from collections.abc import Iterable

from handrail.printable import listed
from handrail.site.site import Site

_SLOW_SECONDS = 1  # beside a command this slow, a look at the whole repository costs little
_MOST_LISTED = 10


class OutsideEdits:
    """Looks only after an action that is likely to have made one. `submit` finds the rest."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.known: list[str] = []  # the changed files, at the last look
        self._began = 0.0
        self._cwd = site.root

    def begin_action(self) -> None:
        self._began = time.monotonic()
        self._cwd = self._site.cwd

    def after_script(self, script: str) -> list[str]:
        site = self._site
        if site.top == site.root:
            return []
        names_outside = ".." in script or site.top in script.replace(f"{site.root}/", "")
        is_slow = time.monotonic() - self._began > _SLOW_SECONDS
        if names_outside or is_slow or self._is_outside(self._cwd) or self._is_outside(site.cwd):
            return self._warnings()
        return []

    def after_edits(self, paths: Iterable[str]) -> list[str]:
        return self._warnings() if any(map(self._is_outside, paths)) else []

    def _is_outside(self, path: str) -> bool:
        path = f"{posixpath.normpath(path)}/"
        site = self._site
        return path.startswith(f"{site.top}/") and not path.startswith(f"{site.root}/")

    def _warnings(self) -> list[str]:
        before = set(self.known)
        self.known = self._site.changed_outside()
        if not (new := [name for name in self.known if name not in before]):
            return []
        return [
            f"Only changes in {self._site.root} are kept, so the user will not get your changes "
            f"to: {listed(new, _MOST_LISTED)}"
        ]
