"""Finds the files in which a change would wipe work that the user has not committed.

To wipe is to delete or wholly replace what only they have, or to put a hunk of theirs back to any
committed text. What the change was made with, or meant to do, plays no part.
"""

import contextlib
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from handrail.repository.checkouts import Checkout
from handrail.repository.folder import LINK, File
from handrail.repository.git import GitError
from handrail.repository.history import Tracked, Versions
from handrail.repository.merging import MergeConflict, merge
from handrail.repository.store import EMPTY_TREE, Store, Update
from handrail.repository.wiping import Fate, Work, is_replaced
from handrail.repository.writes import writes_by


class Trail(NamedTuple):
    """The checkpoints that a change passed through on the way to its result."""

    store: Store
    trees: Sequence[str]

    def versions(self, wanted: Collection[str]) -> dict[str, list[File | None]]:
        listings = {}
        for tree in set(self.trees) if wanted and self.store.objects.is_dir() else ():
            with contextlib.suppress(GitError):  # an uploaded run lacks some checkpoints, or all
                listings[tree] = self.store.entries(tree, wanted)
        found = [listings[tree] for tree in self.trees if tree in listings]
        files = self.store.read(listing.get(name) for listing in found for name in wanted)
        return {
            name: [files.get(listing[name]) if name in listing else None for listing in found]
            for name in wanted
        }


_MOST_EDITS = 50  # the most of the user's latest edits to one file that are remembered
_MOST_CANDIDATES = 20  # the most new files that are searched for a moved and edited one


class Finding(NamedTuple):
    # The user's changes to each file, with the numbers of their parts that still stand.
    at_risk: dict[str, dict[Work, set[int]]]
    wiped: list[str]
    moved: dict[str, str]  # the new name of each such file that was moved whole
    tracked: dict[str, str]  # what the user's git has for each file


class UncommittedWork:
    """The user's work in a folder. What the same run wrote there earlier is not theirs."""

    def __init__(self, folder: Path, run: Path) -> None:
        self._versions = Versions(folder)
        self._unread = writes_by(run, folder)  # the records are read only if a change is judged
        # Each file that the run wrote: what git had then, and the change from the user's version.
        self._ours: dict[str, tuple[str, Update]] = {}
        self._edits: dict[str, deque[Update]] = defaultdict(partial(deque, maxlen=_MOST_EDITS))

    def note_their_edits(self, updates: Mapping[str, Update]) -> None:
        """The model may have committed the files as they were before, and could go back there."""
        for name, update in updates.items():
            self._edits[name].append(update)

    def note_our_changes(self, changes: Mapping[str, Update], finding: Finding) -> None:
        self._note_write(changes, finding.tracked)
        for name, new_name in finding.moved.items():
            works = finding.at_risk[name]
            self._edits[new_name].extend(Update(work.before, work.after) for work in works)

    def _note_write(self, changes: Mapping[str, Update], tracked: Mapping[str, str]) -> None:
        for name, (before, after) in changes.items():
            if name in tracked:
                theirs = self._without_ours(name, tracked[name], before)
                self._ours[name] = (tracked[name], Update(theirs, after))
            else:
                self._ours.pop(name, None)

    def judge(self, changes: Mapping[str, Update], trail: Trail) -> Finding:
        """Each change starts from the file as the user has it."""
        for write in self._unread:
            self._note_write(write.changes(), write.tracked)
        finding = Finding({}, [], {}, {})
        for name, tracked in self._versions.tracked(changes).items():
            current = changes[name].before
            finding.tracked[name] = repr(tracked)
            theirs = self._without_ours(name, repr(tracked), current)
            if parts := self._parts(name, tracked, theirs, current):
                finding.at_risk[name] = parts
        passed = trail.versions(finding.at_risk)
        created = {name: each.after for name, each in changes.items() if not each.before}
        by_content = {file: name for name, file in created.items()}
        for name, parts in sorted(finding.at_risk.items()):
            current, result = changes[name]
            if not result and (new_name := _new_name(parts, current, created, by_content)):
                finding.moved[name] = new_name
            elif _wipes(parts, current, [*passed[name], result]):
                finding.wiped.append(name)
        return finding

    def _without_ours(self, name: str, tracked: str, current: File | None) -> File | None:
        """Once the user stages or commits a file, or edits our lines, all of it is theirs."""
        if name in self._ours and self._ours[name][0] == tracked:
            theirs, written = self._ours[name][1]
            with contextlib.suppress(MergeConflict):
                return merge(current, Update(written, theirs))
        return current

    def _parts(
        self, name: str, tracked: Tracked, theirs: File | None, current: File | None
    ) -> dict[Work, set[int]]:
        read = partial(self._versions.as_checked_out, name, current=theirs)
        history = partial(self._versions.history, name, tracked)
        head = self._with_their_mode(name, read(tracked.head), theirs)
        sides = [file for file in map(read, tracked.sides) if file]
        is_clean = theirs == head or theirs in sides
        if not is_clean and theirs == current and self._versions.is_clean(name, tracked):
            is_clean = True
        works = []
        if not is_clean:
            works.append(Work(head, theirs, history, sides))
        elif head:
            self._edits.pop(name, None)
        if tracked.staged not in (None, tracked.head) and not is_clean:
            staged = self._with_their_mode(name, read(tracked.staged), theirs)
            works.append(Work(staged, theirs, history))
        parts = {work: _numbers(work, current, but=Fate.WIPED) for work in works}
        for before, after in self._edits.get(name, ()):
            work = Work(before, after, history, sides)
            uncommitted = _numbers(work, head, but=Fate.KEPT)
            parts[work] = uncommitted & _numbers(work, current, but=Fate.WIPED)
        return {work: numbers for work, numbers in parts.items() if numbers}

    def _with_their_mode(self, name: str, file: File | None, theirs: File | None) -> File | None:
        if not (file and theirs) or LINK in (file.mode, theirs.mode):
            return file
        return file if self._versions.keeps_modes(name) else File(theirs.mode, file.data)


def _numbers(work: Work, version: File | None, but: Fate) -> set[int]:
    return {number for number, fate in enumerate(work.fates(version)) if fate != but}


def _keeps(parts: Mapping[Work, set[int]], version: File | None) -> bool:
    return not any(parts[work] & _numbers(work, version, but=Fate.KEPT) for work in parts)


def _new_name(
    parts: Mapping[Work, set[int]],
    current: File | None,
    created: Mapping[str, File | None],
    by_content: Mapping[File | None, str],
) -> str | None:
    """The new file that holds all of the user's work in a deleted one, if there is such a file."""
    if current in by_content:
        return by_content[current]
    for name, file in islice(created.items(), _MOST_CANDIDATES):
        if not (is_replaced(current, file) or is_replaced(file, current)) and _keeps(parts, file):
            return name
    return None


def _wipes(
    parts: Mapping[Work, set[int]], current: File | None, versions: Sequence[File | None]
) -> bool:
    result = versions[-1]
    for work, numbers in parts.items():
        if _lost(work, current, versions) & numbers:
            return True
        is_rewritten = is_replaced(current, result) and is_replaced(work.after, result)
        if is_rewritten and not _keeps({work: numbers}, result):
            return True
    return False


def _lost(work: Work, current: File | None, versions: Iterable[File | None]) -> set[int]:
    """The parts that some version wiped and no later one brought back.

    Without the versions on the way, new lines where theirs were stashed would pass for an edit.
    """
    lost: set[int] = set()
    known: dict[File | None, set[int]] = {current: set()}
    for version in versions:
        if version not in known:
            fates = work.fates(version)
            wiped = {number for number, fate in enumerate(fates) if fate == Fate.WIPED}
            known[version] = wiped | {number for number in lost if fates[number] != Fate.KEPT}
        lost = known[version]
    return lost


def wiped_by_run(
    folder: Path, store: Store, start: str, baseline: str, trees: Sequence[str]
) -> list[str]:
    """The files in which a run's patch wipes the user's uncommitted work.

    The run began with the files `start`. Its patch leads from `baseline` to the last of `trees`.
    """
    patched = {change.path for change in store.changes(baseline, trees[-1])}
    changes = store.updates([c for c in store.changes(start, trees[-1]) if c.path in patched])
    if not (changes and folder.is_dir()):
        return []
    work = UncommittedWork(folder, run=store.folder.parent)
    return work.judge(changes, Trail(store, trees[:-1])).wiped


def committed_trees(checkouts: Mapping[str, Checkout], prefix: str) -> dict[str, str]:
    """HEAD's tree for the folder at `prefix`, and for each repository below it.

    The keys are "" for the folder itself, and "path/" for the others.
    """
    trees = {}
    for at, checkout in checkouts.items():
        if at.startswith(prefix) or prefix.startswith(at):
            inner = prefix[len(at) :].removesuffix("/")
            trees[at[len(prefix) :]] = checkout.resolve(f"HEAD:{inner}") or EMPTY_TREE
    return trees
