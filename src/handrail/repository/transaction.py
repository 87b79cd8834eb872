"""Changes all of a folder's files, or none. For a user's folder, `user_folder.py` calls it.

The new and the old contents of each file are first written beside it, as drafts. Then the new
ones are renamed into place. If that fails, the old ones are renamed back.
After a kill, `recover` finishes or undoes the work, from a journal in the user's state folder.
"""

import contextlib
import os
import secrets
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from handrail.errors import HandrailError, InputError, SandboxError
from handrail.printable import first_rows
from handrail.repository.folder import (
    DRAFT_PREFIX,
    EXECUTABLE,
    LINK,
    File,
    Folder,
    folded,
    inherit_owner,
    locked,
    parents,
)
from handrail.repository.journal import Journal, Planned, Receipt
from handrail.repository.merging import MergeConflict, merge
from handrail.repository.store import Update

_TRIES = 5


class Conflicts(InputError):
    def __init__(self, causes: Mapping[str, str]) -> None:
        self.causes = causes
        rows = [f"{path} {cause}" for path, cause in causes.items()]
        super().__init__("; ".join(first_rows(rows, 10)))


class _ChangedMeanwhile(Exception):
    """Somebody wrote to a file after it was read."""


class _Respelled(Folder):
    """A folder in which a change spells some paths in two ways, such as `Docs` and `docs`.

    A disk that ignores case would answer for both with one file. Here only its own name finds it.
    """

    def __init__(self, path: Path, names: Collection[str]) -> None:
        super().__init__(path)
        spellings = defaultdict(set)
        for name in names:
            for each in (*parents(name), name):
                spellings[folded(each)].add(each)
        self._twins = {each for group in spellings.values() if len(group) > 1 for each in group}

    def has_twin(self, name: str) -> bool:
        return not self._twins.isdisjoint((*parents(name), name))

    def is_alias(self, name: str) -> bool:
        """Whether the name leads to something that is spelled another way."""
        plain = Folder(self.path)
        return self.has_twin(name) and bool(plain.stat(name)) and not plain.is_spelled(name)

    def read(self, name: str, most_bytes: int | None = None) -> File | None:
        return None if self.is_alias(name) else super().read(name, most_bytes)


def pending_changes(path: Path, updates: Mapping[str, Update]) -> dict[str, Update]:
    """What `change_folder` would do, from the files as they are now. Raises Conflicts."""
    folder = _Respelled(path, updates)
    changes = {}
    causes = {}
    for name, update in updates.items():
        if ".git" in name.lower().split("/"):
            raise InputError(f"{name} is inside .git, which no patch may change")
        try:
            current = folder.read(name)
            if (merged := merge(current, update)) != current:
                changes[name] = Update(current, merged)
        except MergeConflict as conflict:
            causes[name] = str(conflict)
        except OSError as error:
            raise InputError(f"cannot read {name} in {path}: {error.strerror}") from None
    removed = {name for name, change in changes.items() if not change.after}
    freed = set(map(folded, removed))
    for name, change in changes.items():
        if change.before:
            continue
        if folder.is_alias(name):
            if folded(name) not in freed:
                causes[name] = "exists already, under another spelling"
        elif obstacle := _obstacle(folder, name, removed):
            causes[name] = f"has {obstacle} in its way"
    if causes:
        raise Conflicts(causes)
    return changes


def change_folder(
    path: Path,
    updates: Mapping[str, Update],
    permissions: Mapping[str, int | None] | None = None,
    approve: Callable[[Mapping[str, Update]], Receipt] | None = None,
    exact: bool = False,
) -> dict[str, Update]:
    """Merge the updates into the folder, and return the changes that this made.

    `permissions` are for new files, and the umask narrows them, unless they are `exact`.
    `approve` sees the changes just before they are made, and may raise to stop them.
    Raises Conflicts, or SandboxError if it cannot write, and has then changed nothing.
    """
    with locked(path):
        _recover(path)
        for _ in range(_TRIES):
            if not (changes := pending_changes(path, updates)):
                return {}
            journal = Journal(path, _plan(path, changes, permissions or {}, exact))
            try:
                journal.receipt = approve(changes) if approve else None
            except OSError as error:
                raise _cannot_write("its record", error, path) from error
            try:
                _carry_out(journal)
            except _ChangedMeanwhile:
                continue
            return changes
    raise SandboxError(f"the files in {path} keep changing, so nothing was changed")


def recover(folders: Iterable[Path]) -> list[str]:
    """Finish or undo the changes that were cut short in these folders. Returns what to report."""
    reports = []
    for path in folders:
        try:
            with locked(path):
                reports += _recover(path)
        except FileNotFoundError:  # the folder may be on a disk that is not mounted
            continue
        except (OSError, HandrailError) as error:
            reports.append(f"A change to {path} was cut short, and is still half done: {error}")
    return reports


def _obstacle(folder: Folder, name: str, removed: set[str]) -> str | None:
    """The file that blocks creating `name`: one where a parent folder must go, or one below it."""
    for parent in parents(name):
        if (status := folder.stat(parent)) and not stat.S_ISDIR(status.st_mode):
            return None if parent in removed else parent
    return next((inner for inner, _ in folder.walk(name) if inner not in removed), None)


def _plan(
    path: Path, changes: Mapping[str, Update], permissions: Mapping[str, int | None], exact: bool
) -> list[Planned]:
    """Order the changes and name their drafts.

    Deletions go first, since they may make room for a folder or a file of the same name.
    """
    folder = _Respelled(path, changes)
    token = secrets.token_hex(4)
    plan = []
    for number, name in enumerate(sorted(changes, key=lambda name: bool(changes[name].after))):
        beside = ""  # the nearest folder that exists both before and after
        for parent in parents(name):
            status = folder.stat(parent)
            is_folder = status and stat.S_ISDIR(status.st_mode)
            if parent in changes or folder.has_twin(parent) or not is_folder:
                break
            beside = f"{parent}/"
        draft = f"{beside}{DRAFT_PREFIX}-{token}-{number}"
        plan.append(Planned(name, changes[name], draft, permissions.get(name), exact))
    return plan


def _carry_out(journal: Journal, recovering: bool = False) -> None:
    """Write the drafts and swap them in.

    While `recovering`, the stored journal is left as it is.
    """
    folder = _folder_of(journal)
    plan = journal.plan
    swapped: list[Planned] = []
    where = "its journal"
    try:
        if not recovering:
            journal.save()
        deleted = {each.update.before: each.name for each in plan if not each.update.after}
        for each in plan:
            where = each.name
            before, after = each.update
            if after:  # a moved file keeps its permissions too
                like = each.name if before else deleted.get(after)
                _draft(folder, each.new, after, like, each.permissions)
                if each.is_exact and each.permissions is not None and after.mode != LINK:
                    with folder.parent(each.new) as (parent, last):
                        os.chmod(last, stat.S_IMODE(each.permissions), dir_fd=parent)
            if before:
                _draft(folder, each.old, before, like=each.name, keep_times=True)
        if not recovering:
            journal.enter("swapping")
        for each in plan:
            where = each.name
            if folder.read(each.name) != each.update.before:
                raise _ChangedMeanwhile
            if folder.is_alias(each.name):
                raise Conflicts({each.name: "exists already, under another spelling"})
            swapped.append(each)
            _swap(folder, each.name, each.new if each.update.after else None)
        if journal.receipt:
            where = "its record"
            journal.receipt.sign()
    except BaseException as error:
        _swap_back(journal, swapped, recovering)
        _clean_up(journal, recovering, pruning=[e for e in swapped if not e.update.before])
        if isinstance(error, OSError):
            raise _cannot_write(where, error, folder.path) from error
        raise
    _clean_up(journal, recovering, pruning=[each for each in plan if not each.update.after])


def _folder_of(journal: Journal) -> _Respelled:
    return _Respelled(journal.folder, [each.name for each in journal.plan])


def _cannot_write(what: str, error: OSError, path: Path) -> SandboxError:
    return SandboxError(f"cannot write {what} ({error.strerror}), so nothing in {path} was changed")


def _swap_back(journal: Journal, swapped: list[Planned], recovering: bool) -> None:
    """Put the old files back. This needs no disk space, except to recreate a replaced folder."""
    folder = _folder_of(journal)
    try:
        if swapped and not recovering:
            journal.enter("undoing")
        for each in reversed(swapped):
            if folder.read(each.name) == each.update.after:
                _swap(folder, each.name, each.old if each.update.before else None)
    except OSError as error:
        raise SandboxError(
            f"the change to {folder.path} is half done ({error.strerror}). Nothing is lost: "
            "once the cause is fixed, the next handrail command finishes it"
        ) from error


def _swap(folder: _Respelled, name: str, draft: str | None) -> None:
    if draft:
        folder.move(draft, name)
    else:
        folder.remove(name)
        if folder.has_twin(name):  # a folder must go before it can come back with another spelling
            folder.prune(name)


def _clean_up(journal: Journal, recovering: bool, pruning: list[Planned]) -> None:
    folder = Folder(journal.folder)
    _remove_drafts(journal)
    for each in pruning:
        folder.prune(each.name)
    if not recovering:
        journal.remove()


def _remove_drafts(journal: Journal) -> None:
    for each in journal.plan:
        for draft in (each.old, each.new):
            with contextlib.suppress(OSError):  # its folder may be unwritable
                Folder(journal.folder).remove(draft)


def _draft(
    folder: Folder,
    draft: str,
    file: File,
    like: str | None,
    permissions: int | None = None,
    keep_times: bool = False,
) -> None:
    """Write a draft with the owner, permissions and extended attributes of the file `like`."""
    status = folder.stat(like) if like else None
    is_copy = status is not None and stat.S_ISREG(status.st_mode) and file.mode != LINK
    private = 0o700 if file.mode == EXECUTABLE else 0o600
    folder.create(draft, file, private if is_copy else permissions)
    with folder.parent(draft) as (parent, last):
        if status or os.geteuid() == 0:
            inherit_owner(parent, last, status or os.fstat(parent))
        if file.mode == LINK:
            return
        with open(os.open(last, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=parent), "rb") as stream:
            if is_copy and status and like:
                _copy_attributes(folder.path / like, stream.fileno())
                os.fchmod(stream.fileno(), _permissions(status, file))
                if keep_times:
                    os.utime(stream.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            os.fsync(stream.fileno())


def _permissions(old: os.stat_result, file: File) -> int:
    """The old file's permissions.

    If the patch makes it executable, whoever can read it can run it.
    """
    permissions = stat.S_IMODE(old.st_mode)
    if bool(permissions & stat.S_IXUSR) == (file.mode == EXECUTABLE):
        return permissions
    if file.mode == EXECUTABLE:
        return permissions | stat.S_IXUSR | (permissions & 0o044) >> 2
    return permissions & ~0o111


def _copy_attributes(source: Path, target: int) -> None:
    """Copy extended attributes, such as access lists. Python supports them only on Linux."""
    with contextlib.suppress(OSError, AttributeError):
        for name in os.listxattr(source):
            with contextlib.suppress(OSError):
                os.setxattr(target, name, os.getxattr(source, name))


def _recover(path: Path) -> list[str]:
    if not (journal := Journal.load(path)):
        return []
    folder = _folder_of(journal)
    done = [each for each in journal.plan if _was_swapped(folder, journal, each)]
    swapped = {each.name for each in done}
    left = {each.name: each.update for each in journal.plan if each.name not in swapped}
    reports = []
    outcome = "finished" if done else "undone"
    if done and left:
        try:
            changes = pending_changes(path, left)
        except Conflicts:  # the user has edited a file that was still to be changed
            changes = {}
            outcome = "undone"
            for each in done:
                # If the user has edited this file too, it stays as they left it.
                with contextlib.suppress(MergeConflict):
                    current = folder.read(each.name)
                    undone = merge(current, Update(each.update.after, each.update.before))
                    changes[each.name] = Update(current, undone)
            if len(changes) < len(done):
                edited = ", ".join(each.name for each in done if each.name not in changes)
                outcome += f", except in {edited}, which you have edited since"
        # The retry reuses the drafts' names, so the stored journal covers it too.
        plan = [e._replace(update=changes[e.name]) for e in journal.plan if e.name in changes]
        retry = Journal(path, plan if outcome == "finished" else plan[::-1])
        _remove_drafts(retry)
        try:
            _carry_out(retry, recovering=True)
        except _ChangedMeanwhile:
            raise SandboxError("its files keep changing") from None
        reports.append(f"A change to {path} was cut short. It has now been {outcome}.")
    if journal.receipt and outcome == "finished":
        journal.receipt.sign()
    _clean_up(journal, recovering=False, pruning=[each for each in done if not each.update.after])
    return reports


def _was_swapped(folder: Folder, journal: Journal, each: Planned) -> bool:
    current = folder.read(each.name)
    if journal.phase == "drafting" or current == each.update.before:
        return False
    if current == each.update.after:
        return True
    # The user has edited the file since. A swap consumes its draft, so see which draft is missing.
    if journal.phase == "undoing" and each.update.before and not folder.stat(each.old):
        return False
    return bool(each.update.after) and not folder.stat(each.new)
