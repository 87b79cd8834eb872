"""The interface that every model implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal

from handrail.config.model import Prices
from handrail.messages import Delta, Message, Reply, Tool
from handrail.models.meter import Meter

Family = Literal["anthropic", "openai", "other"]


class Model(ABC):
    """Messages and tools in, a reply out. One instance serves one conversation at a time."""

    name: str
    family: Family = "other"  # decides the edit dialect
    prices: Prices | None = None  # None where unknown
    assumes_prices: bool = False  # it is a paid model of unknown price, so costs are estimates
    context_window: int | None = None
    # Whether the provider refuses replayed reasoning once an earlier message has changed.
    binds_reasoning: bool = False
    # Called before each retry, with one line for the user.
    on_retry: Callable[[str], None] = staticmethod(lambda line: None)
    # Called with each piece of a streamed reply, on the thread that called `complete`.
    on_delta: Callable[[Delta], None] = staticmethod(lambda delta: None)
    meter: Meter  # there is no default, so nothing can be sent until the caller has set one
    known_prompt_tokens = 0  # the size of a resumed conversation, as its server last counted it
    # Polled from another thread while `complete` waits. Once it is true, that raises Cancelled.
    should_stop: Callable[[], bool] = staticmethod(lambda: False)

    def prepare(self) -> None:  # noqa: B027 (optional)
        """Do the slow part of starting ahead of the first request. Safe from another thread."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Release connections."""

    @abstractmethod
    def complete(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Reply:
        """The next assistant turn. Raises Cancelled, LimitReached or a ProviderError."""
