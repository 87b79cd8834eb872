"""Turns all that a run reports into one stream of events."""

from collections.abc import Callable
from dataclasses import replace

from handrail import events
from handrail.episode.listener import Listener
from handrail.messages import Delta
from handrail.runs.events import Event
from handrail.runs.state import RunState, Spent


class Feed(Listener):
    def __init__(self, emit: Callable[[events.Event], None]) -> None:
        super().__init__()
        self._emit = emit
        self._states: dict[int, RunState] = {}  # the run's own, and its attempts'

    @property
    def cost(self) -> float | None:
        states = list(self._states.values())
        reviews = [Spent.on(review.reply) for state in states for review in state.reviews]
        return sum([*(state.charged for state in states), *reviews], Spent()).cost

    def see(self, event: Event, state: RunState) -> None:
        self._emit(self._completed(event, state))

    def see_attempt(self, number: int, event: Event, state: RunState) -> None:
        self._emit(events.OfAttempt(number=number, event=self._completed(event, state)))

    def _completed(self, event: Event, state: RunState) -> Event:
        self._states[id(state)] = state
        if isinstance(event, events.Acting):
            return replace(event, action=state.pending[0])
        return event

    def stream(self, delta: Delta) -> None:
        self._emit(events.Writing(text=delta.text, is_reasoning=delta.is_reasoning))

    def note(self, line: str) -> None:
        self._emit(events.Note(text=line))

    def status(self, line: str) -> None:
        self.note(line)
