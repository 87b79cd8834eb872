"""What a script can make the server do."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from handrail.messages import Usage


@dataclass
class Say:
    """A reply. A call is (name, arguments); arguments given as a string are sent as they are."""

    text: str = ""
    calls: Sequence[tuple[str, dict | str]] = ()
    thinking: str = ""
    usage: Usage | None = None  # by default, a token for every four characters
    cut_off: bool = False
    delay: float = 0
    served: str | None = None  # the model that the answer names, if not the one asked for


@dataclass
class Broken:
    """A stream that stops after the first word of the reply's text.

    Then it does as `then` says: "drop" the connection, "end" cleanly, "stall", "ping" or send
    "empty" events for ever, or send that dict as an event. A `threading.Event` holds the rest of
    the reply until it is set.
    """

    say: Say
    then: object = "drop"


@dataclass
class Events:
    """A stream of exactly these events. A string is sent as it is."""

    events: Iterable[dict | str]


class Empty(Say):
    """A reply with nothing in it, which is still billed."""


@dataclass
class Status:
    """An error in the provider's format."""

    code: int
    headers: dict[str, str] = field(default_factory=dict)
    message: str = "The script asked for this error."


@dataclass
class Raw:
    """Any body; what is not a string or bytes is sent as JSON."""

    body: object
    code: int = 200
    content_type: str = "application/json"


class Drop:
    """The connection closes with no answer."""


class Overflow:
    """The provider's own error for a prompt that is too long."""


class Violation(Exception):
    """The request breaks a rule for which the provider answers 400."""


def require(condition, message):
    if not condition:
        raise Violation(message)


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def as_json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def pieces(text):
    """Words, as a model writes them; a long text in a few large pieces, to keep tests quick."""
    if len(text) > 400:
        return [text[:200], text[200:-200], text[-200:]]
    return re.findall(r"\s*\S+\s*|\s+", text)
