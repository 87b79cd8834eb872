"""Commits a run's patch, and takes back the last write to a user's folder with its commit."""

import re
import tempfile
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from handrail.errors import InputError, SandboxError
from handrail.printable import title_of, visible
from handrail.repository import transaction
from handrail.repository.committing import Committer
from handrail.repository.folder import Folder
from handrail.repository.git import GitError
from handrail.repository.locating import existing_folder, surrounding_checkout
from handrail.repository.merging import MergeConflict, merge
from handrail.repository.store import Update
from handrail.repository.user_folder import undo_files
from handrail.repository.writes import Write, latest_write
from handrail.runs.folder import Application, RunFolder, digest
from handrail.runs.state import Round

_MOST_SUBJECT_CHARACTERS = 72
_WIDTH = 72
_QUESTION = re.compile(r"(?m)(^|(?<=\.) )[A-Z][^.?\n]*\?$")


class Commit(NamedTuple):
    id: str
    subject: str
    base: str  # the branch that it was made on top of


def commit_run(
    run: RunFolder,
    folder: Path,
    force: bool,
    branch: str | None = None,
    reword: Callable[[str], str] = lambda message: message,
) -> Commit | None:
    """None if HEAD has the patch already. With no `branch`, the checkout gets the patch too."""
    transaction.recover([folder])
    state = run.state
    patch = run.saved_patch()
    patch_id = digest(patch)
    updates = run.updates_for(patch, folder)
    with tempfile.TemporaryDirectory() as scratch:
        committer = Committer(folder, Path(scratch))
        ref = committer.new_branch(branch) if branch is not None else None
        summaries = _add_earlier_rounds(committer, run, folder)
        committer.add(updates, may_filter=not state.rounds and _is_untouched(folder, updates))
        if not committer.has_changes:
            return None
        message = reword(_message([*summaries, state.account_of_changes], state.started.issue))
        commit = Commit(committer.write(message), message.partition("\n")[0], committer.branch)
        if ref:
            committer.create(ref, commit.id)
            run.record_application(patch_id, Application(ref, commit.id, is_committed=True))
            return commit
        rows = committer.index_rows()
        if run.was_taken(patch, folder, updates):
            updates = {name: each for name, each in updates.items() if _fits(folder, name, each)}
        write = run.write_updates(patch, updates, folder, force)
        run.record_application(patch_id, Application(str(folder), committer.head))
        try:
            committer.advance(commit.id, rows, "handrail apply --commit")
        except GitError as error:
            raise SandboxError(f"the patch is applied, but not committed: {error}") from error
        run.record_application(patch_id, Application(str(folder), commit.id, is_committed=True))
        replace(write or Write(str(folder), str(run.path), patch=patch_id), commit=commit.id).save()
        return commit


def _is_untouched(folder: Path, updates: Mapping[str, Update]) -> bool:
    """Whether every file is still the one that its update starts from."""
    try:
        return all(Folder(folder).read(name) == each.before for name, each in updates.items())
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def _fits(folder: Path, name: str, update: Update) -> bool:
    """False where the user has gone on to edit the patch's own lines, which must stay."""
    try:
        merge(Folder(folder).read(name), update)
    except MergeConflict:
        return False
    return True


def _add_earlier_rounds(committer: Committer, run: RunFolder, folder: Path) -> list[str]:
    """Adds those that are applied and not committed. Returns the summaries for the commit."""
    summaries = []
    carried = []  # a round that was not applied is part of the next one's patch
    for number, earlier in enumerate(run.state.rounds, 1):
        carried.append(earlier.summary)
        if earlier.is_in_checkout:
            text = run.round_patch_file(number).read_bytes()
            updates = run.updates_for(text, folder) if text.strip() else {}
            if _is_uncommitted(committer, earlier, updates):
                committer.add(updates, may_filter=False)
                summaries += carried
            carried = []
    return summaries + carried


def _is_uncommitted(committer: Committer, earlier: Round, updates: Mapping[str, Update]) -> bool:
    """Whether no commit has touched the files of an earlier round since that round began."""
    try:
        head = f"{committer.head}:{committer.prefix}"
        changes = committer.store.changes(earlier.committed[""], head)
    except (GitError, KeyError):
        return False
    return bool(updates) and not any(change.path in updates for change in changes)


def _for_whole_patch(summaries: list[str]) -> str:
    """What the latest summary has before its `---`. The rest of it speaks to the user.

    After a follow-up, a summary with no such line covers only its own round, and what the earlier
    ones say may no longer be true. So only their titles are kept.
    """
    if not summaries:
        return ""
    message, *reply = re.split(r"(?m)^---\s*$", summaries[-1], maxsplit=1)
    if not reply and len(summaries) > 1:
        titles = (each.partition("\n")[0] for each in summaries)
        return "\n\n".join(title for title in titles if not re.search(r"[.?!]( |$)", title))
    return _QUESTION.sub("", message).strip()


def _message(summaries: list[str], issue: str) -> str:
    """A subject and a body, with nothing that a terminal would obey in `git log`."""
    text = _for_whole_patch(list(filter(None, summaries))) or f"Fix: {title_of(issue)}"
    first, _, rest = visible(text).partition("\n")
    if len(first) > _MOST_SUBJECT_CHARACTERS:
        sentence, stop, others = first.partition(". ")
        if stop and len(sentence) <= _MOST_SUBJECT_CHARACTERS:
            first = sentence
            rest = f"{others}\n{rest}"
        else:
            rest = f"{first}\n{rest}"
            first = textwrap.shorten(first, _MOST_SUBJECT_CHARACTERS, placeholder="...")
    wrap = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False).fill
    body = "\n".join(map(wrap, rest.strip().split("\n")))
    return f"{first}\n\n{body}".strip() + "\n"


class Undone(NamedTuple):
    write: Write
    files: list[str]  # those that changed
    is_uncommitted: bool  # the write's commit was taken back too


def undo(folder: Path | None, run: Path | None) -> Undone:
    """Take back the last write at or below `folder` that `run` made. Either may be left out."""
    if not (write := latest_write(folder, run)):
        who = "this run has" if run else "Handrail has"
        where = f" to {folder}" if folder else ""
        raise InputError(f"there is nothing to undo: {who} made no write{where} that still stands")
    place = existing_folder(write.folder)
    with tempfile.TemporaryDirectory() as scratch:
        parent = None
        if _can_uncommit(place, write.commit):
            committer = Committer(place, Path(scratch))
            parent = committer.go_to_parent()
            rows = committer.index_rows()
        try:
            files = undo_files(write)
        except transaction.Conflicts as conflicts:
            raise InputError(
                f"nothing was changed, since undoing the last write to {write.folder} would lose "
                f"your later edits: {conflicts}. Set those edits aside, and undo again"
            ) from None
        if parent:
            committer.advance(parent, rows, "handrail apply --undo")
    if write.patch:
        # A write that only committed leaves the patch in the files, where an earlier one put it.
        application = Application(write.folder, parent, is_undone=bool(write.files))
        RunFolder(Path(write.run)).record_application(write.patch, application)
    return Undone(write, files, is_uncommitted=bool(parent))


def _can_uncommit(folder: Path, commit: str | None) -> bool:
    """A commit that has been built on or pushed is history, and no longer ours to take back."""
    if not (commit and (checkout := surrounding_checkout(folder))):
        return False
    return checkout.resolve("HEAD") == commit and not checkout.refs_with(commit, "refs/remotes")
