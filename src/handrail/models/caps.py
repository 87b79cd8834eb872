"""Reads and lowers a request's cap on output, whichever of its fields holds that."""

import re

from handrail.messages import Json

USUAL = 64_000  # for a request that a limit must bound, and that has no cap of its own
_USEFUL = 512  # a short thought and a command
_CHAT_FIELDS = ("max_tokens", "max_completion_tokens")
_FIELDS = (*_CHAT_FIELDS, "max_output_tokens")
# Anthropic's field and OpenRouter's. Each must stay below the cap.
_THINKING_BUDGETS = (("thinking", "budget_tokens"), ("reasoning", "max_tokens"))
_LEAST_THINKING = 1024
_ABOUT_THE_CAP = re.compile(r"max[a-z]*[ _]?((completion|output|new)[ _]?)?tokens", re.IGNORECASE)


def own(fields: Json) -> int | None:
    """The cap that the settings or the protocol have set."""
    return min((fields[name] for name in _FIELDS if _is_count(fields.get(name))), default=None)


def least(fields: Json) -> int:
    """The smallest cap that is worth a request."""
    return 2 * _LEAST_THINKING if _thinking_budgets(fields) else _USEFUL


def replies(fields: Json) -> int:
    """How many replies the request asks for. Each may reach the cap."""
    return int(fields["n"]) if _is_count(fields.get("n")) else 1


def lowered(fields: Json, usual_field: str, cap: int) -> Json:
    """The fields, with this cap in each that a server might read it from."""
    names = {name for name in _FIELDS if name in fields}
    # A chat server that is sent max_completion_tokens may refuse to get max_tokens too.
    if not (usual_field in _CHAT_FIELDS and names.intersection(_CHAT_FIELDS)):
        names.add(usual_field)
    changes: Json = dict.fromkeys(sorted(names), cap)
    if cap != own(fields):
        for table, key in _thinking_budgets(fields):
            budget = min(fields[table][key], max(cap // 2, _LEAST_THINKING))
            changes[table] = fields[table] | {key: budget}
    return fields | changes


def after_refusal(cap: int, reason: str) -> int | None:
    """The next cap to try, if the server says that this one is more than the model can write."""
    is_blamed = _ABOUT_THE_CAP.search(reason) or re.search(rf"(?<![\d.:]){cap}\b", reason)
    smaller = 1 << ((cap - 1).bit_length() - 1) if cap > 1 else 0  # as most models' own limits are
    return smaller if is_blamed and smaller >= 2 * _LEAST_THINKING else None


def _thinking_budgets(fields: Json) -> list[tuple[str, str]]:
    return [
        (table, key)
        for table, key in _THINKING_BUDGETS
        if isinstance(fields.get(table), dict) and _is_count(fields[table].get(key))
    ]


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value > 0
