"""Says where each of the user's runs stands, and deletes those that are safe to lose."""

import contextlib
import fcntl
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from handrail.errors import HandrailError
from handrail.repository.removal import remove_tree
from handrail.runs import catalogue
from handrail.runs.folders import ATTEMPTS_NAME, OWN_NAMES, WORK_NAME
from handrail.runs.log import LOG_NAME, is_being_written, read_events
from handrail.runs.patches import earlier_patch_file, is_kept_elsewhere, saved_patch
from handrail.runs.state import RunState
from handrail.runs.totals import total_spent
from handrail.site.tree import was_left_live
from handrail.state_folders import runs_folder

_DAY = 24 * 3600


@dataclass(frozen=True)
class Standing:
    folder: Path
    repo: Path
    issue: str
    written: float
    size: int
    is_live: bool
    outcome: str
    patch: Literal["none", "applied", "not applied"] = "not applied"
    verdict: str | None = None
    cost: float | None = None


def standing(folder: Path) -> Standing:
    is_live, state = is_being_written(folder), RunState()
    written, outcome = (folder / LOG_NAME).stat().st_mtime, "damaged"
    with contextlib.suppress(HandrailError):
        for event in read_events(folder):
            state.apply(event)
        outcome = "live" if is_live else state.stopped.reason if state.stopped else "killed"
    return Standing(
        folder,
        Path(state.started.repo),
        state.started.issue,
        written,
        _size(folder),
        is_live,
        outcome,
        "not applied" if outcome == "damaged" else _patch_status(folder, state),
        state.evidence.verdict if state.evidence else None,
        total_spent(folder, state).cost,
    )


def _patch_status(folder: Path, state: RunState) -> Literal["none", "applied", "not applied"]:
    is_undecided = (folder / ATTEMPTS_NAME).exists() and not state.baseline
    if is_undecided or was_left_live(folder / WORK_NAME):  # each may hold work that no patch has
        return "not applied"
    with contextlib.suppress(HandrailError, OSError):
        # A follow-up that changed nothing leaves the patch before it as the run's latest.
        patches = [saved_patch(folder, state), *reversed(_earlier_patches(folder, state))]
        if not (latest := next((patch for patch in patches if patch.strip()), None)):
            return "none"
        if is_kept_elsewhere(latest, folder, state.started.repo):
            return "applied"
    return "not applied"


def _earlier_patches(folder: Path, state: RunState) -> list[bytes]:
    numbers = range(1, len(state.rounds) + 1)
    return [earlier_patch_file(folder, number).read_bytes() for number in numbers]


def _has_only_copy(run: Standing) -> bool:
    """Whether deleting the run would lose a patch, or the work of the user's that one took back."""
    if run.patch == "not applied":
        return True
    try:
        state = RunState(read_events(run.folder))
        if state.stopped and state.stopped.takes_back:
            return True
        attempts = (run.folder / ATTEMPTS_NAME).glob("*/")
        patches = _earlier_patches(run.folder, state)
        for attempt in attempts:
            if was_left_live(attempt / WORK_NAME):
                return True
            patches.append(saved_patch(attempt, RunState(read_events(attempt))))
        wanted = {patch for patch in patches if patch.strip()}
        return not all(is_kept_elsewhere(patch, run.folder, str(run.repo)) for patch in wanted)
    except (HandrailError, OSError):
        return True


def _size(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # a live run's files come and go
                size += os.lstat(f"{parent}/{name}").st_size
    return size


def prunable(runs: Sequence[Standing], are_named: bool, days: int) -> list[Standing]:
    """`runs` has the latest first."""
    latest = {run.repo: run for run in reversed(runs)}.values()
    old = [run for run in runs if not run.is_live and run.written < time.time() - days * _DAY]
    if are_named:
        return old
    usual = [run for run in old if run.folder.parent == runs_folder().resolve()]
    return [run for run in usual if run not in latest and not _has_only_copy(run)]


def delete(run: Standing) -> bool:
    """False if it has been resumed since it was shown. Files that the user put there stay."""
    with (run.folder / LOG_NAME).open("rb") as log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        if os.fstat(log.fileno()).st_mtime != run.written:
            return False
        for path in (path for pattern in OWN_NAMES for path in run.folder.glob(pattern)):
            if path.name == WORK_NAME and run.outcome != "killed" and not was_left_live(path):
                continue  # the run removed its own when it stopped
            if path.is_dir() and not path.is_symlink():
                remove_tree(path)
            else:
                path.unlink()
    with contextlib.suppress(OSError):
        run.folder.rmdir()
    catalogue.forget(run.folder)
    return True
