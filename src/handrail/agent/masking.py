"""Decides when old observations are hidden from the model, and which."""

from collections.abc import Callable
from dataclasses import dataclass

from handrail.config.agent import AgentSettings
from handrail.config.model import Prices
from handrail.messages import CHARACTERS_A_TOKEN, Message
from handrail.printable import plural
from handrail.runs.events import Rewritten
from handrail.runs.state import History

_NEARLY_FULL = 0.85
# Masking must earn back its cache writes within this many steps, a typical run's remainder.
_PAYBACK_STEPS = 20
_SHORTEST_CLIP = 1000


def size(message: Message) -> int:
    return len(message.text) + sum(len(call.arguments) for call in message.calls)


@dataclass(frozen=True)
class Masking:
    settings: AgentSettings
    prices: Prices | None
    context_window: int | None
    binds_reasoning: bool
    file_of: Callable[[int], str]  # where the model can read a hidden message, by its number

    def before_request(
        self, history: History, prompt_tokens: int = 0, steps_left: int | None = None
    ) -> Rewritten | None:
        """The masking to do now, if any. `prompt_tokens` is the size at the last reply."""
        if self.settings.history == "full":
            return None
        if self.settings.history == "last":
            return self._slide(history)
        nearly_full = self._nearly_full(history, prompt_tokens)
        # Mask to save money only if prices are known and the model keeps its reasoning.
        if not nearly_full and (self.binds_reasoning or not self.prices):
            return None
        plan = self._mask(history, self.settings.keep_observations)
        return plan if plan and (nearly_full or self._pays(history, plan, steps_left)) else None

    def after_overflow(self, history: History) -> Rewritten | None:
        """The smallest cut that has not been tried.

        The task stays, and every call keeps a result.
        """
        return (
            self._mask(history, self.settings.keep_observations)
            or self._mask(history, 1)
            or self._clip_last(history)
            or self._drop_turns(history)
        )

    def _slide(self, history: History) -> Rewritten | None:
        """As in the paper: old observations become one line, and only the first bad reply stays."""
        old = history.observations[: -self.settings.keep_observations]
        replace = {
            number: f"[Old output: {_lines(history.messages[number].text)} left out.]"
            for number in old
            if number >= history.settled and number in history.messages
        }
        latest = history.observations[-1] if history.observations else 0
        corrected = (n for each in history.rejections[1:] if each.stop <= latest for n in each)
        remove = tuple(number for number in corrected if number in history.messages)
        if not replace and not remove:
            return None
        return self._rewrite(replace, remove, settled=max(replace, default=0) + 1)

    def _mask(self, history: History, keep: int) -> Rewritten | None:
        # Results that the model has not seen yet stay, however many calls it made.
        last_reply = _last_reply(history)
        replace = {}
        for number in history.observations[:-keep]:
            if history.settled <= number < last_reply and number in history.messages:
                text = history.messages[number].text
                note = f"[Old output hidden: {_lines(text)}, in {self.file_of(number)}]"
                if len(text) > 2 * len(note):
                    replace[number] = note
        return self._rewrite(replace, settled=max(replace) + 1) if replace else None

    def _pays(self, history: History, plan: Rewritten, steps_left: int | None) -> bool:
        """Whether masking saves more in cache reads than it costs to cache the rest again."""
        assert self.prices
        read = self.prices.input if self.prices.cached is None else self.prices.cached
        write = self.prices.written or self.prices.input
        messages = history.messages
        hidden = sum(size(messages[n]) - len(note) for n, note in plan.replace.items())
        cached = range(history.settled, _last_reply(history))
        kept = sum(size(messages[n]) for n in cached if n in messages) - hidden
        steps = min(_PAYBACK_STEPS, steps_left or _PAYBACK_STEPS)
        is_batch = len(plan.replace) >= self.settings.keep_observations
        return is_batch and (write - read) * kept < read * hidden * steps

    def _nearly_full(self, history: History, prompt_tokens: int) -> bool:
        if not self.context_window:
            return False
        since = _last_reply(history) + 1 if prompt_tokens else 0
        new = sum(size(message) for n, message in history.messages.items() if n >= since)
        return prompt_tokens + new / CHARACTERS_A_TOKEN > _NEARLY_FULL * self.context_window

    def _clip_last(self, history: History) -> Rewritten | None:
        replace = {}
        for number in history.observations:
            message = history.messages.get(number)
            if message and len(text := message.text) > _SHORTEST_CLIP:
                part = len(text) // 8
                note = f"[Cut to fit the context. All of it is in {self.file_of(number)}]"
                if len(clipped := f"{text[:part]}\n{note}\n{text[-part:]}") < len(text):
                    replace[number] = clipped
        return self._rewrite(replace) if replace else None

    def _drop_turns(self, history: History) -> Rewritten | None:
        turns = [n for n, message in history.messages.items() if message.role == "assistant"]
        if len(turns) < 2:
            return None
        dropped = range(turns[0], turns[len(turns) // 2])
        return self._rewrite({}, tuple(number for number in dropped if number in history.messages))

    def _rewrite(
        self, replace: dict[int, str], remove: tuple[int, ...] = (), settled: int = 0
    ) -> Rewritten:
        drop = self.binds_reasoning
        return Rewritten(replace=replace, remove=remove, settled=settled, drop_reasoning=drop)


def _last_reply(history: History) -> int:
    numbers = (n for n in reversed(history.messages) if history.messages[n].role == "assistant")
    return next(numbers, 0)


def _lines(text: str) -> str:
    return plural(text.count("\n") + 1, "line")
