"""Decides how much each request may write, and records what it costs. No request goes round it."""

import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NoReturn, Protocol

from handrail.config.agent import Limits
from handrail.errors import HandrailError
from handrail.messages import Reply
from handrail.stop_reasons import StopReason


class LimitReached(HandrailError):
    """What is left of a limit does not pay for a whole reply."""

    def __init__(self, reason: StopReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Quote:
    """What a request would cost at most, in US dollars."""

    prompt_tokens: int
    prompt_cost: float
    token_cost: float  # for each token of output
    least: int  # the fewest tokens of output that are worth asking for
    most: int

    def cost(self, output: int) -> float:
        return self.prompt_cost + output * self.token_cost

    def output_for(self, dollars: float) -> float:
        """The tokens of output that this sum pays for, after the prompt."""
        if dollars < self.prompt_cost:
            return 0
        if not self.token_cost:
            return math.inf
        return round((dollars - self.prompt_cost) / self.token_cost, 6)


@dataclass(frozen=True)
class Allowance:
    """The meter's leave to send one request."""

    request: str  # its id
    cap: int | None  # tokens of output; None where no limit depends on them
    affordable: float  # the tokens of output that the limits would pay for
    is_lowered: bool  # a limit, and not the model's settings, decided the cap
    limit: StopReason | None  # the nearest limit; None for the shared budget


@dataclass(frozen=True)
class Charge:
    """What one request has cost. It replaces any earlier charge for that request.

    A request is `running` from before it is sent, so that a kill cannot hide its cost. It ends as
    `replied`, as `lost` if it was billed with no reply to use, or as `free` if it was not billed.
    """

    request: str
    bill: Reply  # only its usage, cost and estimated
    status: Literal["running", "replied", "lost", "free"]


class SharedBudget(Protocol):
    """Money that several meters draw on at once."""

    def hold(self, request: str, least: float, most: float) -> float:
        """Set aside between `least` and `most` dollars until the request ends.

        It may wait for other requests to end. Raises Cancelled if this one must not be sent.
        """

    def record(self, charge: Charge) -> None: ...

    def run_out(self) -> NoReturn:
        """Raise Cancelled, because a reply has outgrown the last of the money."""


class Meter:
    """Keeps what is spent within the limits, as far as a prompt can be counted beforehand.

    It serves one request at a time.
    """

    def __init__(
        self,
        limits: Limits,
        record: Callable[[Charge], None] = lambda charge: None,
        cost: float = 0,
        tokens: int = 0,
        shared: SharedBudget | None = None,
    ) -> None:
        """`cost` and `tokens` are what has been spent already."""
        self.cost = cost
        self.tokens = tokens
        self.last_quote: Quote | None = None
        self._limits = limits
        self._record = record
        self._shared = shared

    def allow(self, quote: Quote) -> Allowance:
        """Raises LimitReached if the limits do not pay for a useful reply."""
        self.last_quote = quote
        request = secrets.token_hex(8)
        limit: StopReason | None = StopReason.COST_LIMIT
        affordable = math.inf
        if self._limits.cost:
            affordable = quote.output_for(self._limits.cost - self.cost)
        if self._limits.tokens:
            tokens_left = self._limits.tokens - self.tokens - quote.prompt_tokens
            if tokens_left < affordable:
                limit = StopReason.TOKEN_LIMIT
                affordable = tokens_left
        if affordable < quote.least:
            raise self._shortfall(limit, quote)
        cap = int(min(affordable, quote.most))
        if self._shared:
            held = self._shared.hold(request, quote.cost(quote.least), quote.cost(cap))
            if held < quote.cost(cap):
                limit = None
                affordable = cap = int(quote.output_for(held))
        is_bounded = affordable < math.inf or bool(self._shared and quote.token_cost)
        return Allowance(request, cap if is_bounded else None, affordable, cap < quote.most, limit)

    def record(self, charge: Charge) -> None:
        if charge.status != "running" and (usage := charge.bill.usage):
            self.cost += charge.bill.cost or 0
            self.tokens += usage.input + usage.output
        try:
            self._record(charge)
        finally:
            if self._shared:
                self._shared.record(charge)

    def run_out(self, allowance: Allowance) -> NoReturn:
        """Raise, because a reply has outgrown its allowance."""
        if allowance.limit:
            raise LimitReached(allowance.limit, "a reply was cut short at the limit, and not used")
        assert self._shared
        self._shared.run_out()

    def _shortfall(self, limit: StopReason | None, quote: Quote) -> LimitReached:
        if limit == StopReason.TOKEN_LIMIT:
            needed = quote.prompt_tokens + quote.least
            return LimitReached(limit, f"another request may take {needed:,} tokens or more")
        dollars = quote.cost(quote.least)
        amount = f"${dollars:.2f}" if dollars >= 0.1 else f"${dollars:.2g}"
        return LimitReached(StopReason.COST_LIMIT, f"another request may cost {amount} or more")
