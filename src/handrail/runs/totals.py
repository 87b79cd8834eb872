"""All that a run has cost, however it ended."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from handrail.errors import InputError
from handrail.runs.log import read_events
from handrail.runs.state import RunState, Spent


def total_spent(run: Path, state: RunState) -> Spent:
    """With the cost of every attempt and review, under `agent.best_of`."""
    if state.chosen and state.chosen.choice.winner:  # the log has become the winner's
        return state.spent + Spent.on(state.chosen)
    if attempts := sorted(run.glob("attempts/[0-9]*")):
        return state.spent + spent_by_attempts(attempts)
    return Spent.on(state.chosen) if state.chosen else state.spent


def spent_by_attempts(folders: Iterable[Path]) -> Spent:
    """Read from their logs, which a kill cannot leave behind their spending."""
    spent = Spent()
    for folder in folders:
        state = RunState()
        with contextlib.suppress(InputError):  # it has not begun, or its log is damaged
            for event in read_events(folder):
                state.apply(event)
        spent += state.spent
    return spent
