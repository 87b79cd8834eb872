"""Connects the checkpoints in a run's log with those in its store."""

import contextlib
from pathlib import Path

from handrail.errors import SandboxError
from handrail.repository.checkouts import Checkout
from handrail.repository.locating import repository_top
from handrail.repository.store import Store
from handrail.repository.uncommitted import committed_trees, wiped_by_run
from handrail.runs.events import Checkpointed
from handrail.runs.state import RunState
from handrail.site.blueprint import Checkpoint, Start


def first_checkpoint(start: Start) -> Checkpointed:
    first = start.before_setup
    return Checkpointed(
        step=0,
        tree=start.baseline,
        git=first.git,
        before_setup=first.tree if first.tree != start.baseline else None,
        committed=dict(start.committed),
    )


def start_of(state: RunState) -> Start | None:
    if not (first := state.first_checkpoint):
        return None
    committed = first.committed
    if committed is None:  # version 0.1 did not log the user's commits
        committed = _committed_now(Path(state.started.repo))
    return Start(first.tree, Checkpoint(first.before_setup or first.tree, first.git), committed)


def _committed_now(folder: Path) -> dict[str, str]:
    if not ((top := repository_top(folder)) and (checkout := Checkout.at(top))):
        return {}
    return committed_trees({"": checkout}, "" if top == folder else f"{folder.relative_to(top)}/")


def taken_back(store: Store, state: RunState, tree: str | None) -> list[str]:
    """The files in which the patch that leads to `tree` undoes the user's uncommitted work."""
    if not (tree and (start := start_of(state)) and store.has(tree)):
        return []
    if not (trees := way_to(tree, state)):
        return []
    folder = Path(state.started.repo)
    return wiped_by_run(folder, store, start.before_setup.tree, start.baseline, trees)


def way_to(tree: str | None, state: RunState) -> list[str]:
    """The checkpoints from the user's files to `tree`. A run on published files has no such way."""
    if not tree or state.started.base:
        return []
    trees = state.trees
    if tree in trees:  # those after it may belong to a later attempt
        trees = trees[: trees.index(tree)]
    return [*trees, tree]


def make_independent(store: Store, state: RunState) -> None:
    """Copy into the store what the run's diffs need, and what the user had not committed.

    After that, the run's diffs no longer depend on the user's repository.
    """
    start = start_of(state)
    # On a failure the pinned objects stay, so nothing is lost.
    with contextlib.suppress(SandboxError):
        if start and start.committed:
            uncommitted = [start.baseline, start.before_setup.tree]
            uncommitted += (f"^{tree}" for tree in start.committed.values())
            store.keep(start.baseline, state.trees, uncommitted)
        store.unpin()
