"""What a run tells its reader. Each event has a `type` and a `time`; ignore a type that is new."""

from dataclasses import dataclass, field
from time import time as now
from typing import Literal

from handrail.runs.events import (
    Acting,
    Checked,
    Observed,
    Replied,
    Started,
    Stopped,
    Told,
    Verified,
)
from handrail.runs.events import Event as LoggedEvent

__all__ = [
    "Acting",
    "Checked",
    "Event",
    "Note",
    "Observed",
    "OfAttempt",
    "Replied",
    "Started",
    "Stopped",
    "Told",
    "Verified",
    "Writing",
]


@dataclass(frozen=True, kw_only=True)
class Writing:
    """A piece of a reply that is still being written."""

    type: Literal["writing"] = "writing"
    time: float = field(default_factory=now)
    text: str
    is_reasoning: bool


@dataclass(frozen=True, kw_only=True)
class Note:
    """Something for the user, which the model is not told."""

    type: Literal["note"] = "note"
    time: float = field(default_factory=now)
    text: str


@dataclass(frozen=True, kw_only=True)
class OfAttempt:
    """An event of one of the attempts that `agent.best_of` runs side by side."""

    type: Literal["attempt"] = "attempt"
    time: float = field(default_factory=now)
    number: int
    event: LoggedEvent


Event = LoggedEvent | Writing | Note | OfAttempt
