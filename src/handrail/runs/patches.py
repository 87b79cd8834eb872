"""Reads a run's patch, and applies it to the user's folder."""

import os
from collections.abc import Mapping
from pathlib import Path

from handrail.errors import InputError
from handrail.repository import transaction
from handrail.repository.conversion import as_checked_out
from handrail.repository.locating import existing_folder, surrounding_checkout
from handrail.repository.patches import read_patch
from handrail.repository.store import Store, Update
from handrail.repository.uncommitted import Trail
from handrail.repository.user_folder import UserFolder, WouldWipe
from handrail.repository.writes import Write
from handrail.runs import applied, checkpoints
from handrail.runs.folders import STORE_NAME, existing_run
from handrail.runs.log import read_events, read_start
from handrail.runs.state import RunState

PATCH_NAME = "patch.diff"


def patch_at(run: Path, step: int | None = None) -> bytes:
    """The patch after `step`. With no step, the run's final patch, or its latest so far."""
    run = existing_run(run)
    state = RunState(read_events(run))
    if step is None:
        return final_patch(run, state)
    check_step(step, state)
    return _diff(run, state.baseline_at(step), state.tree_at(step))


def check_step(step: int, state: RunState) -> None:
    if not 0 <= step <= state.step:
        raise InputError(f"there is no step {step}: the run has steps 0 to {state.step}")


def final_patch(run: Path, state: RunState) -> bytes:
    tree = state.final_tree
    if tree and not Store(run / STORE_NAME).has(tree) and (run / PATCH_NAME).exists():
        return (run / PATCH_NAME).read_bytes()  # as when a workflow uploads the run
    return _diff(run, state.baseline, tree)


def _diff(run: Path, baseline: str | None, tree: str | None) -> bytes:
    if not baseline or not tree:
        return b""
    if not (run / STORE_NAME).is_dir():
        raise InputError(f"{run} has lost its {STORE_NAME} folder")
    return Store(run / STORE_NAME).diff(baseline, tree)


def saved_patch(run: Path, state: RunState) -> bytes:
    """The run's patch.diff, which the user may have trimmed, or else its latest patch so far."""
    has_file = state.stopped and (run / PATCH_NAME).exists()
    return (run / PATCH_NAME).read_bytes() if has_file else final_patch(run, state)


def earlier_patch_file(run: Path, number: int) -> Path:
    """Where the patch of a round is kept, once a follow-up has begun. The first is 1."""
    return run / f"patch-{number}.diff"


def taken_back(run: Path, state: RunState) -> list[str]:
    """The files in which the run's patch undoes the user's uncommitted work."""
    first = state.first_checkpoint
    if state.stopped and first and first.committed is not None:
        return list(state.stopped.takes_back)
    return checkpoints.taken_back(Store(run / STORE_NAME), state, state.final_tree)


def apply_patch(patch: bytes, run: Path, repo: str | os.PathLike[str], force: bool) -> bool:
    """Merge all of the patch into `repo`, or none of it. Returns False if it is there already."""
    folder = existing_folder(repo)
    transaction.recover([folder])
    write = write_patch(patch, updates_for(patch, run, folder), run, folder, force)
    checkout = surrounding_checkout(folder)
    head = checkout.resolve("HEAD") if checkout else None
    applied.record(run, applied.digest(patch), applied.Application(str(folder), head))
    return bool(write)


def write_patch(
    patch: bytes, updates: Mapping[str, Update], run: Path, folder: Path, force: bool
) -> Write | None:
    state = RunState(read_events(run))
    trail = Trail(Store(run / STORE_NAME), checkpoints.way_to(state.final_tree, state))
    try:
        return UserFolder(folder, run).write(
            updates, trail, force=force, patch=applied.digest(patch)
        )
    except WouldWipe as paths:
        raise InputError(
            f"nothing was changed, since the patch takes back your uncommitted work in {paths}. "
            "Read it with handrail diff; to apply it anyway, use handrail apply --force"
        ) from None
    except transaction.Conflicts as conflicts:
        raise InputError(
            f"nothing was changed, since the patch conflicts with {folder}: {conflicts}. If you "
            "applied it before those changes, there is nothing to do. If not, undo or stash them "
            f"and apply again, or remove those files from {run / PATCH_NAME} and make their "
            "changes by hand"
        ) from None


def updates_for(patch: bytes, run: Path, folder: Path) -> dict[str, Update]:
    if not patch.strip():
        raise InputError("the patch is empty, so there is nothing to apply")
    updates = read_patch(patch, folder, Store(run / STORE_NAME))
    # A published base was checked out without the user's settings.
    return as_checked_out(folder, updates) if read_start(run).base else updates


def was_taken(patch: bytes, run: Path, folder: Path, updates: Mapping[str, Update]) -> bool:
    """Whether it was applied there, and has been edited at most: not stashed or thrown away."""
    found = [each for each in applied.applications(run, patch) if each.place == str(folder)]
    if not found:
        return False
    checkout = surrounding_checkout(folder)
    if checkout and found[0].head and not checkout.is_ancestor(found[0].head):
        return False  # it was applied on another branch
    undoing = {name: Update(after, before) for name, (before, after) in updates.items()}
    return not _holds(folder, undoing)


def _holds(folder: Path, updates: Mapping[str, Update]) -> bool:
    """Whether the folder has all of these updates already."""
    try:
        return not transaction.pending_changes(folder, updates)
    except transaction.Conflicts:
        return False


def is_kept_elsewhere(patch: bytes, run: Path, repo: str) -> bool:
    """Whether the checkout has it, or some branch has the commit that `apply` made of it."""
    folder = existing_folder(repo)
    checkout = surrounding_checkout(folder)
    for each in applied.applications(run, patch):
        if checkout and each.head and each.is_committed and checkout.refs_with(each.head):
            return True
    updates = updates_for(patch, run, folder)
    return was_taken(patch, run, folder, updates) or _holds(folder, updates)
