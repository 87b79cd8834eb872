"""Keeps a private copy and the user's folder in step, for MCP, sessions and `Workspace`.

Before an action, the user's changes are pulled into the copy. After it, the action's diff is pushed
to the folder in one transaction. Nothing else that the model writes reaches the folder.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from handrail.errors import HandrailError
from handrail.printable import listed
from handrail.repository.checkpoints import Checkpoints
from handrail.repository.folder import DRAFT_PREFIX, LINK, File
from handrail.repository.listing import MOST_TRACKED_BYTES
from handrail.repository.merging import MergeConflict, merge
from handrail.repository.store import Entry, Store, TreeChange, Update
from handrail.repository.transaction import Conflicts
from handrail.repository.uncommitted import Trail
from handrail.repository.user_folder import UserFolder, WouldWipe
from handrail.site.copies import PrivateCopy
from handrail.site.ignored_files import IgnoredFiles
from handrail.site.tree import Tree
from handrail.site.undelivered import moved_out

_UNDONE = "None of this action's changes to the project's files were kept."


class Mirror:
    def __init__(self, tree: Tree, copy: PrivateCopy) -> None:
        """Create the mirror after the copy is filled, and before the set-up runs."""
        self._tree = tree
        self._copy = copy
        self._project = project = tree.project
        self._ours = ours = tree.checkpoints
        self._store = ours.store
        self._door = UserFolder(project.folder, run=self._store.folder.parent)
        index = ours.index.with_name("their-index")
        if ours.index.exists():
            shutil.copy2(ours.index, index)
        self._theirs = Checkpoints(self._store, project.folder, index, self._is_private)
        self._theirs.latest = self._delivered = ours.latest
        self._ignored = IgnoredFiles(
            self._theirs.folder, ours.folder, tree.is_masked, tree.surveyed_at
        )
        self._mounted = project.inside(copy.mounted)
        self._masked_since: set[str] = set()
        self._refs = self._read_refs()
        # The HEAD of each repository of the copy, as Handrail last set it.
        self._heads = {prefix: self._model_head(prefix) for prefix in self._refs}
        self._told_head = self._heads.get("")
        self._told_masked: set[str] = set()
        # Files that we wrote to one side since its last checkpoint. They must not be mistaken for
        # that side's own changes.
        self._pushed: dict[str, Entry | None] = {}
        self._pulled: dict[str, Entry | None] = {}
        self._set_up: dict[str, TreeChange] = {}  # what the set-up did, which stays in the copy
        self._too_large: set[str] = set()  # new files that no checkpoint holds
        self._warnings: list[str] = []
        self._pulled_at = tree.stamp()

    def leave_out_setup(self) -> None:
        changes = self._store.changes(self._delivered, self._ours.latest)
        self._set_up = {change.path: change for change in changes}
        self._delivered = self._ours.latest

    def is_current(self, name: str) -> bool:
        """Whether a file is the same on both sides. Checking this is much quicker than `pull`."""
        with contextlib.suppress(OSError):
            file = self._theirs.folder.read(name, MOST_TRACKED_BYTES)
            if file and file.mode != LINK:
                return file == self._ours.folder.read(name, MOST_TRACKED_BYTES)
        return False

    def pull(self) -> None:
        """Take in the user's changes."""
        before = self._theirs.latest
        after = self._theirs.take(self._pushed, quickly=True)
        if changes := _changes(self._store, before, after, self._pushed):
            self._project.note_changes(change.path for change in changes)
            updates = self._store.updates(changes)
            self._write_to_copy(updates, merging=True)
            self._pulled |= {c.path: c.after for c in changes if c.path not in self._set_up}
            self._door.work.note_their_edits(updates)
        self._pushed = {}
        has_followed = self._follow_git()
        self._ignored.refresh(self._copied_ignored_entries())
        self._pulled_at = self._tree.stamp()
        if changes or has_followed:
            self._tree.watch_uncommitted_files(self._project.committed(), after)

    def push(self, overlays: Callable[[], Mapping[str, Path]]) -> str | None:
        """Deliver the changes up to the copy's latest checkpoint, or undo them and say why."""
        trail = Trail(self._store, self._tree.take_passed())
        too_large = self._newly_too_large()
        if self._delivered == self._ours.latest and not (self._pulled or too_large):
            return None
        changes = _changes(self._store, self._delivered, self._ours.latest, self._pulled)
        changes = self._without_ignored(changes)
        updates = self._store.updates(changes)
        grown = self._store.entries(self._ours.latest, too_large) if too_large else {}
        refusal = self._why_undeliverable(updates, too_large, grown, overlays)
        if refusal := refusal or self._deliver(updates, trail):
            undoing = [TreeChange(path, after, before) for path, before, after in changes]
            undoing += (TreeChange(name, None, grown[name]) for name in too_large if name in grown)
            self._write_to_copy(self._store.updates(undoing), merging=False)
        else:
            self._pushed |= {c.path: c.after for c in changes if c.path not in self._set_up}
        self._too_large.update(name for name in too_large if name not in grown)
        self._delivered = self._ours.latest
        self._pulled = {}
        return refusal and f"{_UNDONE} {refusal}"

    def _newly_too_large(self) -> list[str]:
        """The files that the model, and not the user, has taken past what a checkpoint holds."""
        self._too_large &= self._ours.left_out
        return sorted(self._ours.left_out - self._too_large - self._theirs.left_out)

    def _why_undeliverable(
        self,
        updates: Mapping[str, Update],
        too_large: list[str],
        grown: Collection[str],
        overlays: Callable[[], Mapping[str, Path]],
    ) -> str | None:
        has_deleted = any(not update.after for update in updates.values())
        if too_large:
            cause = f"{listed(too_large)} is over 32 MB or unreadable, so the user cannot get it."
            if grown or has_deleted:
                return cause
            self._warnings.append(f"{cause} It stays in the sandbox.")
        if not has_deleted:
            return None
        moved = moved_out(updates, self._tree.unrecorded_writes(overlays(), self._pulled_at))
        if not moved:
            return None
        moves = listed([f"{name} to {path}" for name, path in sorted(moved.items())])
        return (
            f"They move {moves}, which git ignores or which lies outside the project. The user "
            "would lose the file and get nothing. Choose another place, or change .gitignore."
        )

    def new_warnings(self) -> list[str]:
        """Warnings about surprising effects of the model's last action. Each is given once."""
        warnings = self._warnings
        self._warnings = []
        head = self._model_head("")
        if head != self._told_head and head != self._heads.get("") and self._pushed:
            self._told_head = head
            warnings.append(
                "The user's folder now has the files that you checked out, though their git has "
                "not moved. Check out their branch again before you finish."
            )
        for name in {*self._project.inside(self._project.masked), *self._masked_since}:
            status = self._ours.folder.stat(name)
            if status and status.st_size and name not in self._told_masked:
                self._told_masked.add(name)
                warnings.append(
                    f"{name} holds the user's credentials, so your change stays in the sandbox."
                )
        return warnings

    def _deliver(self, changes: Mapping[str, Update], trail: Trail) -> str | None:
        if not (updates := dict(changes)):
            return None
        for path in updates.keys() & self._set_up.keys():
            if not self._set_up[path].before and not self._theirs.folder.stat(path):
                updates[path] = Update(None, updates[path].after)
        new = (path for path, change in changes.items() if not change.before)
        permissions = {path: self._ours.folder.permissions(path) for path in new}
        try:
            self._door.write(updates, trail, permissions=permissions)
        except WouldWipe as paths:
            return (
                f"They would wipe the user's uncommitted work in {paths}. You may edit their "
                "lines, but not revert, delete or wholly replace them, nor stash, reset or clean "
                "them. If that is needed, ask the user to do it."
            )
        except Conflicts as conflicts:
            return f"Meanwhile, in the user's folder, {conflicts}. Look, and try again."
        except HandrailError as error:
            return f"They could not be written to the user's folder: {error}."
        return None

    def _without_ignored(self, changes: list[TreeChange]) -> list[TreeChange]:
        """Drop the new files that the user's rules ignore, unless a .gitignore changes too."""
        added = [change.path for change in changes if not change.before]
        if not added or any(os.path.basename(c.path) == ".gitignore" for c in changes):
            return changes
        if ignored := set(self._theirs.ignores(added)):
            self._tree.exclusions.add(ignored)
            self._ours.forget(ignored)
        return [change for change in changes if change.path not in ignored]

    def _write_to_copy(self, updates: Mapping[str, Update], merging: bool) -> None:
        folder = self._ours.folder
        for path, update in sorted(updates.items(), key=lambda item: bool(item[1].after)):
            file: File | None = update.after
            # Keep what the set-up or a background job changed. In a conflict, the user's file wins.
            if merging:
                with contextlib.suppress(MergeConflict, OSError):
                    file = merge(folder.read(path, MOST_TRACKED_BYTES), update)
            # If the model's own files are in the way, the next push finds the conflict.
            with contextlib.suppress(NotADirectoryError, IsADirectoryError, FileExistsError):
                if file:
                    folder.write(path, file, permissions=self._theirs.folder.permissions(path))
                else:
                    folder.remove(path)
                    folder.prune(path)
        self._ours.add(updates)

    def _is_private(self, name: str) -> bool:
        if self._tree.exclusions.covers(name):
            return True
        if self._tree.is_masked(name):
            self._masked_since.add(name)
        return name in self._masked_since

    def _copied_ignored_entries(self) -> list[str]:
        entries: list[str] = []
        # Files that are too large for a checkpoint are copied like ignored ones.
        found = [*self._theirs.ignored(), *self._theirs.left_out]
        for name in sorted(found, key=lambda name: name.split("/")):
            if not (entries and name.startswith(f"{entries[-1]}/")):
                entries.append(name)
        run = self._store.folder.parent
        return [
            name
            for name in entries
            if not name.endswith(("__pycache__", ".pyc"))
            and DRAFT_PREFIX not in name
            and not run.is_relative_to(self._project.folder / name)
            and not _overlaps(name, self._mounted)
        ]

    def _model_head(self, prefix: str) -> File | None:
        with contextlib.suppress(OSError):
            return self._copy.folder.read(f"{prefix}.git/HEAD", MOST_TRACKED_BYTES)
        return None

    def _read_refs(self) -> dict[str, list[bytes]]:
        """For each repository: HEAD's commit, its branch, any merge, and every other ref."""
        refs = {}
        asked = ("HEAD", "--all", "--symbolic-full-name", "HEAD", "--all")
        for prefix, checkout in self._project.listing.checkouts.items():
            with contextlib.suppress(HandrailError):  # there is no commit yet
                lines = checkout.git("rev-parse", *asked).splitlines()
                is_merging = (checkout.git_dir / "MERGE_HEAD").exists()
                refs[prefix] = [lines[0], lines[len(lines) // 2], bytes(is_merging), *lines]
        return refs

    def _follow_git(self) -> bool:
        """Returns whether any of the user's refs has changed."""
        before = self._refs
        self._refs = self._read_refs()
        for prefix, refs in self._refs.items():
            if refs == before.get(prefix):
                continue
            has_moved = refs[:3] != before.get(prefix, [])[:3]
            with contextlib.suppress(OSError):  # the model has broken its own repository
                # If the model has checked out another commit or branch, leave its HEAD there.
                is_following = self._model_head(prefix) == self._heads.get(prefix)
                self._copy.follow_git(prefix, has_moved and is_following)
                if is_following:
                    self._heads[prefix] = self._model_head(prefix)
        return self._refs != before


def _changes(
    store: Store, before: str, after: str, received: Mapping[str, Entry | None]
) -> list[TreeChange]:
    """One side's changes between two checkpoints, without the files that it `received`."""
    changes = {change.path: change for change in store.changes(before, after)}
    now = store.entries(after, received) if received else {}
    changes |= {path: TreeChange(path, entry, now.get(path)) for path, entry in received.items()}
    return [change for change in changes.values() if change.before != change.after]


def _overlaps(name: str, others: Collection[str]) -> bool:
    return any(
        f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/") for other in others
    )
