"""Takes secrets out of what is shown to a model, logged or exported."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, Self

from handrail.config.settings import Settings
from handrail.secrets.searching import secrets_of_credentials
from handrail.secrets.shapes import Span, find_shapes
from handrail.secrets.values import Secret, is_distinctive, secrets_of_variable

MARK = "[redacted]"
# A mark can expose a token that was joined to the secret before it, so a changed text is read
# again. The number is bounded to keep the time linear.
_MOST_PASSES = 4
_SURROUNDINGS = 8192  # characters on each side of a cut; a private key fits in them
_WORD_GOES_ON = re.compile(r"[\w(]|[.-]\w")
# Punctuation, a type, a line's number or the word `value`.
_BETWEEN_NAME_AND_VALUE = re.compile(r"(?:\\n|[\W\d]|value|string|str|or|[rbu](?=\W))+", re.I)


class Private(Protocol):
    """The secrets of a user's folder. See `site/private_secrets.py`."""

    def find(self, text: str) -> list[tuple[Secret, Span]]: ...

    def wait(self) -> None: ...

    def note_changes(self, files: Iterable[Path]) -> None: ...


class Redactor:
    """Replaces each secret in a text with MARK, and keeps the number of lines.

    It knows the secrets of the process's environment and of `variables`, those of the files that
    it has learned, those of the folders in `private`, and those with a recognisable shape.
    `key_variable` names a variable that holds a secret whatever it is called.
    """

    def __init__(self, key_variable: str | None = None, variables: Mapping[str, str] = {}) -> None:
        # These two are replaced, never mutated, so that one thread can learn while another redacts.
        self._anywhere: frozenset[str] = frozenset()
        self._beside_name: dict[Secret, re.Pattern[str]] = {}
        self.private: dict[Path, Private] = {}
        self._typed: list[str] = []  # the model's actions
        for name, value in [*os.environ.items(), *variables.items()]:
            self.learn_secrets(secrets_of_variable(name, value, is_key=name == key_variable))

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.model.api_key_env, settings.sandbox.env)

    def learn(self, data: bytes) -> None:
        """From now on, redact the values in this credentials file that look like secrets."""
        self.learn_secrets(secrets_of_credentials(data))

    def learn_values(self, values: Iterable[str]) -> None:
        self.learn_secrets(Secret("", value) for value in values)

    @property
    def values(self) -> frozenset[str]:
        """The learned secrets that are redacted wherever they stand."""
        return self._anywhere

    def before_action(self, typed: str) -> None:
        """Give the search for private secrets time to end, and note what the model has typed."""
        for private in self.private.values():
            private.wait()
        self.note_typed([typed])

    def note_typed(self, actions: Iterable[str]) -> None:
        self._typed += actions

    def was_typed(self, secret: Secret) -> bool:
        """Whether the model wrote this itself. Such a value is no secret from it."""
        return is_typed_in(self._typed, secret)

    def __call__(self, text: str) -> str:
        for _ in range(_MOST_PASSES):
            spans = [*self._find_known(text), *find_shapes(text)]
            if not spans or (redacted := _replace(text, spans)) == text:
                break
            text = redacted
        return text

    def part(self, text: str, start: int, end: int) -> str:
        """`text[start:end]`, with a whole mark for any secret that lies in it or across an end."""
        offset = max(0, start - _SURROUNDINGS)
        rest = text[offset : end + _SURROUNDINGS]
        found = set[Span]()
        for _ in range(_MOST_PASSES):
            if not (new := {*self._find_known(rest), *find_shapes(rest)} - found):
                break
            found |= new
            for first, last in new:  # as a mark would, but with no change of position
                rest = rest[:first] + "]" * (last - first) + rest[last:]
        part = text[start:end]
        shift = start - offset
        spans = ((max(0, first - shift), min(len(part), last - shift)) for first, last in found)
        return _replace(part, [(first, last) for first, last in spans if first < last])

    def learn_secrets(self, secrets: Iterable[Secret]) -> None:
        anywhere = set()
        beside_name = {}
        for secret in secrets:
            if is_distinctive(secret.value):
                # The second form is how it stands in a tool call's arguments.
                anywhere |= {secret.value, json.dumps(secret.value)[1:-1]}
            elif secret.name and secret.name != secret.value:  # `password=password` is code
                beside_name[secret] = _assignment_pattern(secret)
        self._anywhere |= anywhere
        self._beside_name = self._beside_name | beside_name

    def _find_known(self, text: str) -> Iterator[Span]:
        for value in self._anywhere:
            yield from _occurrences(text, value)
        for pattern in self._beside_name.values():
            yield from (match.span(1) for match in pattern.finditer(text))
        for private in list(self.private.values()):
            yield from (span for _, span in private.find(text))


class JsonRedactor:
    """Redacts every string of a JSON value. `found` says whether any has held a secret."""

    def __init__(self, redactor: Redactor) -> None:
        self.found = False
        self._redactor = redactor
        self._seen: dict[str, str] = {}  # prompts repeat their messages

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return {self(key): self(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self(each) for each in value]
        return value

    def _text(self, text: str) -> str:
        if text not in self._seen:
            redacted = self._redactor(text)
            self.found |= redacted != text
            # Half of a surrogate pair, left by a byte that is not UTF-8, breaks readers of JSON.
            self._seen[text] = redacted.encode("utf-8", "replace").decode()
        return self._seen[text]


def is_typed_in(actions: Iterable[str], secret: Secret) -> bool:
    """A plain word counts only together with its name."""
    name = "" if is_distinctive(secret.value) else secret.name
    return any(secret.value in action and name in action for action in actions)


def appearances(text: str, secret: Secret, counts_alone: bool) -> Iterator[Span]:
    """Where a secret stands in a text: anywhere if it `counts_alone`, or else after its name."""
    for start, end in _occurrences(text, secret.value):
        is_whole_word = not _WORD_GOES_ON.match(text, end)
        if counts_alone and (is_whole_word or is_distinctive(secret.value)):
            yield start, end
        elif secret.name and is_whole_word:
            before = text[max(0, start - 200) : start]
            _, name, between = before.rpartition(secret.name)
            if name and _BETWEEN_NAME_AND_VALUE.fullmatch(between):
                yield start, end


def _assignment_pattern(secret: Secret) -> re.Pattern[str]:
    """Matches a word-like value only where it follows its name, or its user in a URL."""
    name = re.escape(secret.name)
    value = re.escape(secret.value)
    if secret.name.startswith("://"):
        return re.compile(f"{name}:({value})@")
    quote = r"""\\?["']?"""
    return re.compile(rf"{name}{quote}(?: {{0,8}}[=:>] {{0,8}}| ){quote}({value})(?![\w(.-])")


def _occurrences(text: str, value: str) -> Iterator[Span]:
    start = text.find(value)
    while start >= 0:
        yield start, start + len(value)
        start = text.find(value, start + len(value))


def _replace(text: str, spans: list[Span]) -> str:
    """Spans that overlap each other, or a mark that is there already, become one mark."""
    parts = []
    position = 0
    for start, end in sorted([*spans, *_occurrences(text, MARK)]):
        if start >= position:
            parts += [text[position:start], MARK]
        parts.append("\n" * text.count("\n", max(start, position), end))
        position = max(position, end)
    return "".join([*parts, text[position:]])
