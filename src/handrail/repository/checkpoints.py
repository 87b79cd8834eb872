"""Takes checkpoints of a folder with a git index of our own. The folder's .git is never used."""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from handrail.repository.folder import DRAFT_PREFIX, REGULAR, File, Folder, folded
from handrail.repository.git import GitError, as_input, git, line, names, private_env
from handrail.repository.known_files import write_index
from handrail.repository.listing import MOST_TRACKED_BYTES
from handrail.repository.store import NO_OBJECT, Store


class Checkpoints:
    """The checkpoints of one folder. It is not thread-safe."""

    def __init__(
        self, store: Store, folder: Path, index: Path, is_excluded: Callable[[str], bool]
    ) -> None:
        """No new file for which `is_excluded` holds is recorded, whatever .gitignore says."""
        self.store = store
        self.folder = Folder(folder)
        self.index = index
        self.latest = ""
        self.left_out: set[str] = set()  # too large, or unreadable
        self._is_excluded = is_excluded
        self._env = private_env(store.folder, folder) | {"GIT_INDEX_FILE": str(index)}
        # Files that were recorded and then deleted. One that comes back is recorded even if
        # ignored.
        self._deleted: set[str] = set()
        self._unlock()

    def _git(self, *arguments: str, input: bytes = b"") -> bytes:
        # On a disk that ignores case, git would otherwise overlook a name's new spelling.
        exact = ("-c", "core.ignorecase=false")
        return git(*exact, *arguments, cwd=self.folder.path, input=input, env=self._env)

    def _unlock(self) -> None:
        """Remove the lock that a killed git left."""
        Path(f"{self.index}.lock").unlink(missing_ok=True)

    def begin(self, files: Mapping[str, os.stat_result], hashes: Mapping[str, str]) -> str:
        """Take the first checkpoint, of these files.

        Git itself reads the files whose hashes are not given, so call this only before the model
        acts.
        """
        write_index(self.index, hashes, files)
        unknown = [name for name in files if name not in hashes]
        try:
            if unknown:
                adding = ("update-index", "--add", "--replace", "-z", "--stdin")
                self._git(*adding, input=as_input(unknown))
        except GitError:  # a file has vanished, or is unreadable
            self._unlock()
            self._record(unknown)
        self.latest = line(self._git("write-tree"))
        return self.latest

    def take(self, also: Iterable[str] = (), quickly: bool = False) -> str:
        """Record every change, and the files in `also` even if they are ignored.

        With `quickly`, git trusts the folders' modification times, which is several times faster.
        """
        changed, new = self._status() if quickly else self._look()
        while nested := [name for name in new if name.endswith("/")]:
            # Git looks inside another repository only once the index has a path there.
            empty = self.store.add(File(REGULAR, b""))
            self._update_index(f"{REGULAR} {empty.id}\t{name}{DRAFT_PREFIX}" for name in nested)
            changed, new = self._look()
        self.left_out = set()
        return self._finish([*also, *changed], new)

    def take_only(self, paths: Collection[str]) -> str:
        """Record the changes to these files alone."""
        if paths or not self.latest:  # with a reused index, there is no checkpoint yet
            return self._finish(*self._look(*paths))
        return self.latest

    def add(self, paths: Iterable[str]) -> str:
        """Record these files as they are, even if they are ignored."""
        return self._finish(list(paths), [])

    def forget(self, paths: Iterable[str]) -> str:
        """Leave these files out of the next checkpoint, though they stay in the folder."""
        self._update_index(f"0 {NO_OBJECT}\t{name}" for name in paths)
        self.latest = line(self._git("write-tree"))
        return self.latest

    def restore(self, tree: str) -> None:
        """Go to another checkpoint. Git writes the files, so the model must not be at work."""
        if tree != self.latest:
            changes = self.store.changes(self.latest, tree)
            self._deleted.update(change.path for change in changes if not change.after)
            self._git("read-tree", "--reset", "-u", tree)
            self.latest = tree

    def ignored(self) -> list[str]:
        """The ignored files, with each ignored folder as one name."""
        found = self._git("ls-files", "-z", "-o", "-i", "--exclude-standard", "--directory")
        return [name.removesuffix("/") for name in names(found)]

    def ignores(self, paths: Iterable[str]) -> list[str]:
        """The paths among these that an ignore rule matches."""
        env = self._env | {"GIT_LITERAL_PATHSPECS": "0"}  # check-ignore refuses literal pathspecs
        request = as_input(f"./{name}" for name in paths)
        with contextlib.suppress(GitError):  # check-ignore fails when nothing matches
            found = git(
                "check-ignore", "-z", "--stdin", cwd=self.folder.path, input=request, env=env
            )
            return [name.removeprefix("./") for name in names(found)]
        return []

    def _look(self, *among: str) -> tuple[list[str], list[str]]:
        """The known files that may have changed, and the new ones."""
        # diff-files, unlike `ls-files --modified`, reads no file whose size or time has changed.
        known = self._git("diff-files", "-z", "--name-only", "--", *among)
        new = self._git("ls-files", "-z", "-o", "--exclude-standard", "--", *among)
        return names(known), [name for name in names(new) if not self._is_excluded(name)]

    def _status(self) -> tuple[list[str], list[str]]:
        cache = ("-c", "core.untrackedCache=true", "-c", "status.showUntrackedFiles=all")
        try:
            status = b"\0" + self._git(*cache, "status", "--porcelain", "-z", "--no-renames")
        except GitError:  # git status can crash on a file that is being rewritten
            self._unlock()
            return self._look()
        known = map(os.fsdecode, re.findall(rb"\0.[^ ?] ([^\0]+)", status))
        new = map(os.fsdecode, re.findall(rb"\0\?\? ([^\0]+)", status))
        return list(known), [name for name in new if not self._is_excluded(name)]

    def _finish(self, changed: list[str], new: list[str]) -> str:
        returned = [name for name in self._deleted if os.path.lexists(self.folder.path / name)]
        has_changed = self._record([*changed, *new, *returned])
        if old_spellings := self._old_spellings(new):
            return self.forget(old_spellings)
        if has_changed or not self.latest:
            self.latest = line(self._git("write-tree"))
        return self.latest

    def _old_spellings(self, new: Collection[str]) -> list[str]:
        """Recorded names that now lead to one of these new files, on a disk that ignores case."""
        if not (renamed := {folded(name) for name in new if self._answers_to_other_case(name)}):
            return []
        recorded = (name for name in names(self._git("ls-files", "-z")) if folded(name) in renamed)
        return [name for name in recorded if not self.folder.is_spelled(name)]

    def _answers_to_other_case(self, name: str) -> bool:
        return name != name.swapcase() and os.path.lexists(self.folder.path / name.swapcase())

    def _record(self, paths: Iterable[str]) -> bool:
        removed = []
        added = []
        for name in dict.fromkeys(paths):
            try:
                file = self.folder.read(name, MOST_TRACKED_BYTES)
            except OSError:
                self.left_out.add(name)
                continue
            self.left_out.discard(name)
            if file:
                self._deleted.discard(name)
                added.append(f"{file.mode} {self.store.add(file).id}\t{name}")
            else:
                self._deleted.add(name)
                removed.append(f"0 {NO_OBJECT}\t{name}")
        if removed or added:
            self._update_index(removed + added)
        return bool(removed or added)

    def _update_index(self, rows: Iterable[str]) -> None:
        self._git("update-index", "--replace", "-z", "--index-info", input=as_input(rows))
