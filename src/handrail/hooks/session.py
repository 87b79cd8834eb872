"""Answers the events of one session of an agent, and remembers what it must between them.

An agent stops at every turn, so a stop with no change loads neither the settings nor the checks.
"""

import contextlib
import hashlib
import json
import os
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from handrail.hooks.watch import Watch
from handrail.repository.folder import locked
from handrail.repository.locating import repository_top
from handrail.repository.removal import remove_tree
from handrail.storage import hooks_folder, make_private_folder, replacing

_MOST_BLOCKS_IN_A_ROW = 3
_KEPT_SECONDS = 7 * 24 * 3600


class Answer(NamedTuple):
    for_user: str = ""
    for_agent: str = ""  # it blocks the stop


@dataclass
class _Record:
    folder: str
    overrides: dict[str, object]  # the project's settings, as they were at the start
    start: str  # the tree at the start
    checked: str  # the tree at the last check
    deleted: list[str] = field(default_factory=list)
    handed_back: list[str] = field(default_factory=list)
    blocks_in_a_row: int = 0
    untold: str = ""  # the last check's line for the user, if that check blocked
    other_folders: list[str] = field(default_factory=list)  # that the user knows are unchecked


def on_start(session_id: str, cwd: Path) -> Answer:
    """A session that is resumed or compacted keeps its first start."""
    if not (folder := repository_top(cwd)):
        return Answer(f"{cwd} is not in a git repository, so changes there are not checked.")
    state = _state_folder(session_id)
    with locked(state):
        _remove_old_sessions()
        record = _load(state)
        if record and record.folder == str(folder):
            return Answer()
        return Answer(_begin(folder, state))


def on_stop(session_id: str, cwd: Path, follows_block: bool) -> Answer:
    state = _state_folder(session_id)
    with locked(state):
        if record := _load(state):
            if not follows_block:
                record.blocks_in_a_row = 0
            answer = _review(record, state)
            if elsewhere := _news_of_other_folder(record, cwd):
                answer = answer._replace(for_user=f"{answer.for_user} {elsewhere}".lstrip())
            _save(record, state)
            return answer
        if not (folder := repository_top(cwd)):
            return Answer()
        warning = _begin(folder, state)
    late = "this session's start was not seen, so only changes from now on will be checked."
    return Answer(f"{late} {warning}".rstrip())


def _begin(folder: Path, state: Path) -> str:
    """Returns what the user should know about the project's settings."""
    from handrail.hooks.settings import project_overrides

    (state / "record.json").unlink(missing_ok=True)
    remove_tree(state / "watch")
    overrides, warning = project_overrides(folder)
    tree = Watch(folder, state / "watch").begin()
    _save(_Record(str(folder), overrides, start=tree, checked=tree), state)
    return warning


def _review(record: _Record, state: Path) -> Answer:
    watch = Watch(Path(record.folder), state / "watch")
    tree = watch.look(record.deleted)
    untold = record.untold
    record.untold = ""
    if tree == record.checked:
        return Answer(untold)
    changes = watch.store.changes(record.start, tree)
    record.checked = tree
    record.deleted = [change.path for change in changes if not change.after]
    if not changes:
        record.handed_back = []
        return Answer()

    from handrail.hooks import checking

    evidence = checking.check(Path(record.folder), record.overrides, watch.store, changes)
    if not evidence:
        return Answer()
    objections = evidence.objections
    was_blocked = bool(record.handed_back)
    if not (evidence.cause or evidence.left_out):
        # What was mended and is later broken again is a new finding.
        record.handed_back = sorted(objections.intersection(record.handed_back))
    line = checking.line_for_user(evidence)
    if was_blocked and not (objections or record.handed_back):
        line = f"{line} What was sent back no longer shows."
    if objections <= set(record.handed_back) or record.blocks_in_a_row >= _MOST_BLOCKS_IN_A_ROW:
        return Answer(line)
    record.handed_back = sorted(objections.union(record.handed_back))
    record.blocks_in_a_row += 1
    record.untold = line
    return Answer(f"sent back to the agent. {line}", checking.text_for_agent(evidence))


def _news_of_other_folder(record: _Record, cwd: Path) -> str:
    """Says so, once, if the agent has gone to another repository or work tree."""
    folder = repository_top(cwd)
    if not folder or str(folder) in (record.folder, *record.other_folders):
        return ""
    if folder.is_relative_to(record.folder) and not _is_linked_work_tree(folder):
        return ""  # a submodule is checked with its parent
    record.other_folders.append(str(folder))
    return f"This session began in {record.folder}, so changes in {folder} are not checked."


def _is_linked_work_tree(folder: Path) -> bool:
    link = folder / ".git"
    return link.is_file() and b"/worktrees/" in link.read_bytes()


def _state_folder(session_id: str) -> Path:
    digest = hashlib.sha256(session_id.encode("utf-8", "replace")).hexdigest()
    state = hooks_folder() / digest[:32]
    make_private_folder(state)
    os.utime(state)
    return state


def _load(state: Path) -> _Record | None:
    """A damaged record counts as none, so that the session can begin again."""
    try:
        return _Record(**json.loads((state / "record.json").read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def _save(record: _Record, state: Path) -> None:
    with replacing(state / "record.json") as draft:
        draft.write_text(json.dumps(asdict(record)))


def _remove_old_sessions() -> None:
    for state in hooks_folder().iterdir():
        with contextlib.suppress(OSError):  # another session may have removed it
            if time.time() - state.stat().st_mtime > _KEPT_SECONDS:
                remove_tree(state)
