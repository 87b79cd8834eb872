"""What a setting is declared with. Its field's docstring is its sentence in help and the manual."""

import enum
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A group of settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True)
class Flag:
    """Gives a setting a flag, in every command that takes the flags of this group."""

    group: str
    name: str
    metavar: str | None = None  # a flag with none sets a boolean: true, or false after `--no-`
    short: str | None = None


class Obeyed(enum.Enum):
    """Who obeys a setting under [agent] or [limits]. Unmarked, only Handrail's own loop does."""

    BY_ALL = enum.auto()  # by MCP, sessions and `Workspace` too
    BY_CHECKS = enum.auto()  # wherever the project's tests are run
    # Only by the loop, and a user would be harmed by taking it to hold elsewhere.
    AS_SAFEGUARD = enum.auto()
