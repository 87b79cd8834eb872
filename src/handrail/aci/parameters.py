"""A command's parameter: its JSON schema, and the checking of its value. Pydantic does both."""

import contextlib
import functools
import re
from dataclasses import dataclass
from typing import Annotated, Any, NewType, get_origin

from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from handrail.aci.results import CommandError


def _two_numbers(value: object) -> object:
    if not (numbers := re.fullmatch(r"\W*?(\d{1,9})\W+?(-?\d{1,9})\W*", str(value))):
        raise ValueError("Input should be two numbers")
    return numbers.groups()


# In the shell, a parameter of this type is read from standard input.
Text = NewType("Text", str)
# In the shell, it is all of the words that follow, as a command line.
CommandLine = NewType("CommandLine", str)
Pair = Annotated[list[int], BeforeValidator(_two_numbers)]

_LENIENT = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
_LEFT_OUT = ("$defs", "title")


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Any  # its type, without None; a bool is a --flag in the shell
    required: bool
    named: bool = False  # keyword-only, and so `--name VALUE` in the shell
    description: str = ""

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.kind, config=_LENIENT)

    @property
    def schema(self) -> dict[str, Any]:
        schema = self._adapter.json_schema()
        plain: dict[str, Any] = _inlined(schema, schema.get("$defs", {}))
        return plain | {"description": self.description} if self.description else plain

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def is_list(self) -> bool:
        """In the shell, a list takes all of the words that are left."""
        return get_origin(self.kind) is list

    def convert(self, value: object) -> object:
        if self.is_list and not isinstance(value, list):
            value = [value]
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            # The shell has only text, so a value such as Literal[1] comes as JSON.
            with contextlib.suppress(ValidationError):
                return self._adapter.validate_json(str(value))
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            cause = cause.removeprefix("Input ").partition(", unable to")[0]
            raise CommandError(f"{self.name.upper()} {cause}, not {value!r:.80}.") from None


def _inlined(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """The schema with no references and no titles, which some providers refuse."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    plain = {key: schema[key] for key in sorted(schema, reverse=True) if key not in _LEFT_OUT}
    if "items" in plain:
        plain["items"] = _inlined(plain["items"], definitions)
    return plain
