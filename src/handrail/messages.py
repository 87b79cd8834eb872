"""A conversation with a model, in no provider's format."""

import json
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, Literal

Json = dict[str, Any]
CHARACTERS_A_TOKEN = 4  # an estimate, where no provider has counted


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    # A provider that has this tool built in sends its own type in place of the schema.
    builtin: Literal["text_editor", "apply_patch"] | None = None


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, which may be malformed


@dataclass(frozen=True)
class Native:
    """An assistant turn as its provider sent it, so that reasoning goes back untouched."""

    protocol: str
    items: list[dict[str, Any]]


@dataclass(frozen=True)
class Usage:
    input: int = 0  # includes cached and written
    cached: int = 0
    written: int = 0
    output: int = 0  # includes reasoning
    reasoning: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""  # for people to read; `native` is what goes back
    native: Native | None = None
    usage: Usage | None = None  # None where the server reported none
    cost: float | None = None  # US dollars; None where the price is unknown
    estimated: bool = False  # the usage or the price was missing, and is a cautious estimate
    cut_off: bool = False  # ended at the output limit
    refusal: str | None = None  # the provider's category and reason, if it refused to go on
    bad_call: str | None = None  # the server's complaint, if it could not read the model's call
    served: str | None = None  # the model that the server says it used
    # prompt_token_ids, completion_token_ids and logprobs, where the server gave them
    sampling: dict[str, Any] | None = None


@dataclass(frozen=True)
class Delta:
    """A piece of a reply that is still being written."""

    text: str
    is_reasoning: bool = False


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: tuple[ToolCall, ...] = ()  # only from the assistant
    native: Native | None = None  # assistant; without it the turn is rebuilt from text and calls
    call_id: str = ""  # only in a tool's result
    failed: bool = False  # only in a tool's result
    images: tuple[Image, ...] = ()  # only from the user
    cache_mark: bool = False  # a cache breakpoint follows this message


def shared_start(old: Sequence[Message], new: Sequence[Message]) -> int:
    """How many messages at the start of two conversations are the same."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((n for n, (a, b) in pairs if a is not b and a != b), min(len(old), len(new)))


def parse_arguments(text: str) -> dict[str, Any] | None:
    """A call's arguments, or None where they are not a JSON object."""
    try:
        arguments = json.loads(text or "{}", strict=False)
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """A call's arguments. A malformed call has none."""
    return parse_arguments(call.arguments) or {}


def bash_call(command: str, id: str = "") -> ToolCall:
    return ToolCall(id, "bash", json.dumps({"command": command}))


def describe(call: ToolCall) -> str:
    """An action as a person would like to read it."""
    arguments = parse_arguments(call.arguments)
    if arguments is None:
        return f"{call.name} {call.arguments}"
    if call.name == "bash" and "command" in arguments:
        return str(arguments["command"])
    parts = (f"\n{k}:\n{v}" if "\n" in str(v) else f" {k}={v!r}" for k, v in arguments.items())
    return call.name + "".join(sorted(parts, key=lambda part: part[0] == "\n"))


def contained(tag: str, text: str) -> str:
    """The text, made unable to close the tag that holds it."""
    return re.sub(rf"(?i)<(\s*/\s*{tag}\s*>)", r"&lt;\1", text)


def tagged(tag: str, text: str) -> str:
    return f"<{tag}>\n{contained(tag, text)}\n</{tag}>"
