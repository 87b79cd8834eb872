"""Keeps a provider's own account: it obeys each request's cap, and bills what it writes."""

import json
from dataclasses import replace

from handrail.messages import Usage
from tests.servers.turns import Broken, Events

_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def cap_of(body):
    return max((body[name] for name in _CAPS if body.get(name)), default=None)


class Billing:
    def __init__(self, input=0, output=0):
        self.prices = {"input": input, "output": output}
        self.bills = []

    @property
    def total(self):
        return sum(self.bills)

    def reply(self, body, say, output, input=None):
        """The model would write `output` tokens, and is cut off at the cap."""
        cap = cap_of(body) or output
        usage = self._bill(body, min(output, cap), input)
        return replace(say, usage=usage, cut_off=cap < output)

    def broken(self, body, say, then):
        """A stream that stops after its first word."""
        return Broken(replace(say, usage=self._bill(body, 1)), then)

    def error(self, body, output, input=None):
        """A chat stream that is written and counted, and then ends in an error."""
        usage = self._bill(body, min(output, cap_of(body) or output), input)
        choice = {"delta": {"content": "Hm"}, "finish_reason": "error"}
        counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output}
        return Events([{"choices": [choice], "usage": counts}])

    def _bill(self, body, output, input=None):
        input = input or len(json.dumps(body)) // 4
        self.bills.append((input * self.prices["input"] + output * self.prices["output"]) / 1e6)
        return Usage(input=input, output=output)
