"""The `bash` tool: its schema, and the reading of its arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from handrail.aci.parameters import Parameter
from handrail.aci.results import CommandError
from handrail.messages import Tool

_PARAMETERS = (
    Parameter("command", str, True, description="The command, which may have several lines."),
    Parameter(
        "timeout", float, False, description="Seconds to allow, if fewer than the usual limit."
    ),
    Parameter("workdir", str, False, description="A directory for this command alone."),
)
_REMARK = "description"  # other agents' tools take one, and nothing depends on it

# For presets with no editor tool, whose results must stay comparable with other agents'.
BARE = Tool(
    "bash",
    "Run a command in the persistent shell.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)
DESCRIBED = replace(
    BARE, parameters={**BARE.parameters, "properties": {p.name: p.schema for p in _PARAMETERS}}
)


@dataclass(frozen=True)
class BashCall:
    command: str
    timeout: float
    workdir: str = ""


def read_call(arguments: Mapping[str, Any], most_seconds: float) -> BashCall:
    """Raises CommandError for an argument that cannot be honoured."""
    if not isinstance(arguments.get("command"), str):
        raise CommandError("The bash tool needs `command`, a string.")
    known = {parameter.name: parameter for parameter in _PARAMETERS}
    given = {name: value for name, value in arguments.items() if value and name != _REMARK}
    if unknown := given.keys() - known.keys():
        raise CommandError(
            f"Nothing was run: bash takes no `{min(unknown):.40}`, only {', '.join(known)}."
        )
    values: dict[str, Any] = {name: known[name].convert(value) for name, value in given.items()}
    if not (seconds := values.get("timeout", most_seconds)) > 0:
        raise CommandError("Nothing was run: TIMEOUT must be a number of seconds above 0.")
    call = BashCall(arguments["command"], min(seconds, most_seconds), values.get("workdir", ""))
    if "\0" in call.command + call.workdir:
        raise CommandError("Nothing was run: a command cannot hold a NUL character.")
    return call
