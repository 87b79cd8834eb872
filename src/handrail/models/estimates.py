"""Cautious estimates that keep the limits working where a price or a token count is missing."""

import ipaddress
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from handrail.config.model import Prices
from handrail.messages import Message, Reply, Usage
from handrail.models import traits

# At or above the rates of all but the dearest few models in the price table.
ASSUMED_PRICES = Prices(input=15, output=75, cached=1.5, written=18.75)
ESTIMATE_NOTE = (
    "Costs are cautious estimates where a price or a token count is missing. Without model.prices, "
    f"an unlisted model is taken to cost ${ASSUMED_PRICES.input:g} for a million input tokens and "
    f"${ASSUMED_PRICES.output:g} for a million output tokens."
)
UNPRICED_NOTE = (
    "The cost is unknown, and counts against no limit: a model on this machine or a private "
    "network has no price unless model.prices is set."
)
_BYTES_A_TOKEN = 3  # code and English average about 4
_MOST_BYTES_A_TOKEN = 6
_TOKENS_AN_IMAGE = 5000
_TOKENS_A_SECOND = 50
_PRIVATE_DOMAINS = (
    ".localhost",
    ".local",
    ".localdomain",
    ".internal",
    ".lan",
    ".home.arpa",
    ".svc",
)


def is_self_hosted(model: str, url: str | None) -> bool:
    """Whether an open model is served from this machine or a private network.

    Names are not resolved, since proxies and private links give paid services private addresses.
    """
    if not url or traits.family(model) != "other":
        return False
    try:
        host = (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        return False
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)


def prompt_tokens(size: int, messages: Sequence[Message]) -> int:
    """For a request of `size` bytes. An image is billed by its area, so its bytes do not count."""
    images = [image for message in messages for image in message.images]
    text_bytes = max(0, size - sum(len(image.base64) for image in images))
    return _tokens(text_bytes) + _TOKENS_AN_IMAGE * len(images)


def corrected(estimate: int, earlier_estimate: int, earlier_count: int) -> int:
    """A prompt's tokens, given what the server counted for an earlier one."""
    if estimate >= earlier_estimate:
        return earlier_count + estimate - earlier_estimate
    return max(estimate, earlier_count * estimate // earlier_estimate)


def with_usage(reply: Reply, prompt: int) -> Reply:
    """The reply, with its token counts estimated if the server left them out or at zero."""
    usage = reply.usage or Usage()
    if usage.input and usage.output:
        return reply
    written = "".join([reply.text, reply.reasoning, *(c.name + c.arguments for c in reply.calls)])
    output = usage.output or _tokens(len(written.encode("utf-8", "replace")))
    filled = replace(usage, input=usage.input or prompt, output=output)
    return replace(reply, usage=filled, estimated=filled != usage)


def unfinished_output(size: int, seconds: float) -> int:
    """The tokens of a reply that stopped after `size` bytes. Only time shows hidden thinking."""
    return max(_tokens(size), int(seconds * _TOKENS_A_SECOND))


def least_output(size: int, pieces: int) -> int:
    """The tokens that a stream has certainly had."""
    return max(pieces, size // _MOST_BYTES_A_TOKEN)


def _tokens(size: int) -> int:
    return -(-size // _BYTES_A_TOKEN)
