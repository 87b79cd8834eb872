"""Finds changes to the repository around the folder that is worked in. No patch holds them."""

import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path

from handrail.repository.folder import Folder
from handrail.repository.git import git, names, private_env
from handrail.repository.listing import ALWAYS_IGNORED, MOST_TRACKED_BYTES
from handrail.repository.store import Store
from handrail.site.project import Project


class Surroundings:
    def __init__(self, project: Project, copy: Path, store: Store, ready: Path) -> None:
        """`ready` is a file that is touched once the copy has been set up."""
        self._prefix = project.prefix
        self._listing = project.listing
        self._theirs = Folder(project.top)
        self._ours = Folder(copy)
        self._store = store
        self._ready = ready

    def changed(self) -> list[str]:
        """The changed, new and deleted files that are not ignored. Each path starts with `..`."""
        if not self._prefix or not self._ready.exists():
            return []
        since = self._ready.stat().st_ctime_ns
        candidates = {*self._listing.files, *self._new_files()} - self._listing.huge
        return sorted(
            posixpath.relpath(f"/{name}", f"/{self._prefix}")
            for name in candidates
            if not name.startswith(self._prefix)
            and self._changed_at(name) > since
            and self._differs(name)
        )

    def _new_files(self) -> Iterator[str]:
        ignored = tuple(f"{name}/" for name in self._listing.excluded)
        rules = ["--exclude-per-directory=.gitignore", *(f"-x{rule}" for rule in ALWAYS_IGNORED)]
        for at in self._listing.checkouts:
            if at.startswith(self._prefix) or (at and not self._is_folder(at.rstrip("/"))):
                continue
            # With an index that does not exist, git lists every file that no rule ignores.
            folder = self._ours.path / at
            env = private_env(self._store.folder, folder)
            env["GIT_INDEX_FILE"] = str(self._ready.with_name("no-index"))
            for name in names(git("ls-files", "-z", "-o", *rules, cwd=folder, env=env)):
                is_known = at + name in self._listing.files
                if not (is_known or name.endswith("/") or f"{at}{name}/".startswith(ignored)):
                    yield at + name

    def _is_folder(self, name: str) -> bool:
        return bool((status := self._ours.stat(name)) and stat.S_ISDIR(status.st_mode))

    def _changed_at(self, name: str) -> int:
        """When a file last changed. For a missing one, when the nearest folder above it did."""
        try:
            return os.lstat(f"{self._ours.path}/{name}").st_ctime_ns
        except OSError:
            return self._changed_at(posixpath.dirname(name)) if name else 0

    def _differs(self, name: str) -> bool:
        try:
            ours, theirs = (f.read(name, MOST_TRACKED_BYTES) for f in (self._ours, self._theirs))
        except OSError:  # huge or unreadable
            return os.path.lexists(self._ours.path / name)
        return ours != theirs
