"""Copies the user's changes to ignored files into a site. Nothing is ever copied back."""

import contextlib
from collections.abc import Callable, Collection
from itertools import islice

from handrail.repository.folder import REGULAR, File, Folder, signature
from handrail.site.copies import COPIED_FOR_A_SANDBOX, COPIED_FOR_THE_HOST

Signatures = dict[str, tuple[int, ...]]


class IgnoredFiles:
    def __init__(
        self, theirs: Folder, ours: Folder, is_masked: Callable[[str], bool], copied_at: int
    ) -> None:
        """A file that has not changed since `copied_at`, in nanoseconds, is in the copy already."""
        self._theirs = theirs
        self._ours = ours
        self._is_masked = is_masked
        self._copied_at: int | None = copied_at
        self._samples: dict[str, Signatures] = {}
        self._copied: Signatures = {}

    def refresh(self, entries: Collection[str]) -> None:
        """Copy the ignored files and folders in `entries` that have changed.

        To stay quick, only the first files of a large folder are checked for a change.
        """
        samples = {entry: self._scan(entry, COPIED_FOR_A_SANDBOX[0]) for entry in entries}
        for entry in samples.keys() | self._samples.keys():
            if samples.get(entry) != self._samples.get(entry):
                self._remove_deleted(entry)
                if entry in samples:
                    self._copy_changed(entry)
        self._samples = samples
        self._copied_at = None

    def _scan(self, entry: str, most_files: int) -> Signatures:
        found = islice(self._theirs.walk(entry), most_files)
        return {name: signature(status) for name, status in found}

    def _remove_deleted(self, entry: str) -> None:
        for name in [name for name in self._copied if f"{name}/".startswith(f"{entry}/")]:
            with contextlib.suppress(OSError):
                if not self._theirs.stat(name):
                    del self._copied[name]
                    self._ours.remove(name)

    def _copy_changed(self, entry: str) -> None:
        most_files, room = COPIED_FOR_THE_HOST
        for name, status in islice(self._theirs.walk(entry), most_files):
            is_old = self._copied_at is not None and status.st_ctime_ns < self._copied_at
            if not is_old and self._copied.get(name) != signature(status):
                if (room := room - status.st_size) < 0:
                    return
                with contextlib.suppress(OSError):  # unreadable, or the model has a folder there
                    file = File(REGULAR, b"") if self._is_masked(name) else self._theirs.read(name)
                    if file:
                        self._ours.write(name, file)
            self._copied[name] = signature(status)
