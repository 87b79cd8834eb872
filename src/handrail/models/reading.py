"""Follows one request for the meter, from before it is sent until it ends."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from handrail.messages import Reply, Usage
from handrail.models import estimates
from handrail.models.meter import Allowance, Charge, Meter
from handrail.models.watchdog import Watchdog
from handrail.models.wire import MISSHAPEN, Wire

_LONGEST_REPLY = 1_000_000  # bytes; a model that loops would otherwise stream for ever
_TOKENS_AHEAD = 500  # how far the recorded cost stays ahead of the reply


@dataclass
class Reading:
    meter: Meter
    allowance: Allowance
    prompt_tokens: int
    wire: Wire
    watchdog: Watchdog
    priced: Callable[[Reply], Reply]

    def __post_init__(self) -> None:
        self.stream = self.wire.stream()
        self.is_overdrawn = False  # its silence has used up all that the limits would pay for
        self._recorded: Usage | None = None

    @property
    def was_sent(self) -> bool:
        return bool(self._recorded) and self.watchdog.was_sent

    @property
    def has_begun(self) -> bool:
        return self.stream.has_begun or bool(self.stream.usage)

    @property
    def counted(self) -> Usage:
        """What the server has counted so far."""
        with suppress(*MISSHAPEN):
            return self.wire.usage(self.stream.usage)
        return Usage()

    @property
    def is_too_long(self) -> bool:
        """Whether the server is streaming past the cap, or without end."""
        cap = self.allowance.cap
        return self.stream.size > _LONGEST_REPLY or bool(cap and self._least_output > cap)

    @property
    def _least_output(self) -> int:
        return estimates.least_output(self.stream.size, self.stream.pieces)

    def begin(self) -> None:
        self._record_ahead(Usage(input=self.prompt_tokens))

    def keep_up(self) -> None:
        """Called often, from another thread, while the request is on its way."""
        usage = self._usage_so_far()
        recorded = self._recorded or Usage()
        if usage.input != recorded.input or usage.output > recorded.output:
            with suppress(OSError):  # the request's own thread meets that failure at the end
                self._record_ahead(usage)
        hidden = estimates.unfinished_output(0, self.watchdog.seconds_of_silence)
        if not self.stream.is_whole and self._least_output + hidden > self.allowance.affordable:
            self.is_overdrawn = True

    def unfinished(self, reply: Reply) -> Reply:
        """The reply, with the usage that is known or estimated for a request that has no end."""
        if counted := self._final_count():
            return replace(reply, usage=counted)
        usage = self._usage_so_far()
        written = estimates.with_usage(reply, usage.input).usage or Usage()
        usage = replace(usage, output=max(usage.output, written.output))
        return replace(reply, usage=usage, estimated=True)

    def is_cut_by_limit(self, reply: Reply) -> bool:
        allowance = self.allowance
        if not (reply.cut_off and reply.usage and allowance.cap):
            return False
        # A filter also cuts a reply off, but seldom so near the cap.
        is_at_cap = reply.usage.output >= 0.9 * allowance.cap
        return self.is_overdrawn or (allowance.is_lowered and is_at_cap)

    def end(self, status: Literal["replied", "lost", "free"], reply: Reply) -> None:
        bill = Reply(usage=reply.usage, cost=reply.cost, estimated=reply.estimated)
        self.meter.record(Charge(self.allowance.request, bill, status))

    def _final_count(self) -> Usage | None:
        """The server's own count, if it has ended the reply and counted it."""
        counted = self.counted
        has_ended = self.stream.is_whole or not self.stream.has_begun
        return counted if has_ended and counted.input and counted.output else None

    def _usage_so_far(self) -> Usage:
        counted = self.counted
        likely = estimates.unfinished_output(self.stream.size, self.watchdog.seconds_since_sent)
        output = max(counted.output, self._least_output, self._within_cap(likely))
        return replace(counted, input=counted.input or self.prompt_tokens, output=output)

    def _record_ahead(self, usage: Usage) -> None:
        output = max(usage.output, self._within_cap(usage.output + _TOKENS_AHEAD))
        usage = replace(usage, output=output)
        bill = self.priced(Reply(usage=usage, estimated=True))
        self.meter.record(Charge(self.allowance.request, bill, "running"))
        self._recorded = usage

    def _within_cap(self, tokens: int) -> int:
        return min(tokens, self.allowance.cap or tokens)
