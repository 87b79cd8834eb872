"""A model's family and abilities, as far as its name tells them."""

import re
from typing import Literal

from handrail.models.base import Family

_CLAUDE_VERSION = re.compile(r"claude\D*(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?", re.IGNORECASE)
_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?", re.IGNORECASE)
# Not gpt-oss, gpt2 or gpt-neox, which are open models that know no dialect.
_OPENAI = re.compile(r"(?:^|[/.])(?:(?:chat)?gpt-\d|o\d(?:-|$)|codex-)", re.IGNORECASE)
_NEWEST = (99, 0)


def family(name: str) -> Family:
    if "claude" in name.lower():
        return "anthropic"
    return "openai" if _OPENAI.search(name) else "other"


def binds_reasoning(name: str) -> bool:
    """Whether its reasoning is lost, or refused, once an earlier message has changed."""
    if family(name) != "anthropic":
        return _is_gpt_from(name, (6, 2))
    return (_version(_CLAUDE_VERSION, name) or _NEWEST) >= (5, 1)


def is_early_claude(name: str) -> bool:
    return family(name) == "anthropic" and (_version(_CLAUDE_VERSION, name) or _NEWEST) < (4, 7)


def has_text_editor(name: str) -> bool:
    return family(name) == "anthropic" and (_version(_CLAUDE_VERSION, name) or _NEWEST) >= (4, 0)


def thinking(name: str) -> Literal["adaptive", "budgeted"] | None:
    version = _version(_CLAUDE_VERSION, name) or _NEWEST
    if family(name) != "anthropic" or version < (4, 5):
        return None
    return "adaptive" if version >= (4, 6) else "budgeted"


def has_summaries(name: str) -> bool:
    return _is_gpt_from(name, (5, 0)) or bool(re.match(r"o[3-9]", name))


def has_apply_patch(name: str) -> bool:
    return _is_gpt_from(name, (5, 1))


def has_explicit_breakpoints(name: str) -> bool:
    return _is_gpt_from(name, (5, 6))


def _is_gpt_from(name: str, first: tuple[int, int]) -> bool:
    return (_version(_GPT_VERSION, name) or (0, 0)) >= first


def _version(pattern: re.Pattern[str], name: str) -> tuple[int, int] | None:
    found = pattern.search(name)
    return (int(found[1]), int(found[2] or 0)) if found else None
