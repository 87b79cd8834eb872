"""What a run tells its reader. Each event has a `type` and a `time`; ignore a type that is new."""

from dataclasses import dataclass, field
from time import time as now
from typing import Literal

from handrail.runs.events import Acting as Acting
from handrail.runs.events import Checked as Checked
from handrail.runs.events import Event as LoggedEvent
from handrail.runs.events import Observed as Observed
from handrail.runs.events import Replied as Replied
from handrail.runs.events import Started as Started
from handrail.runs.events import Stopped as Stopped
from handrail.runs.events import Told as Told
from handrail.runs.events import Verified as Verified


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
