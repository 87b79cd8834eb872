"""The tools that MCP offers, and what each answers."""

import threading
from typing import Any, NamedTuple

from mcp import types

from handrail import diffs
from handrail.aci import catalogue
from handrail.aci.computer import every_tool
from handrail.aci.own_commands import own_commands
from handrail.checks.report import for_model
from handrail.config.settings import Settings
from handrail.episode.episode import Episode
from handrail.messages import Tool
from handrail.printable import listed
from handrail.sandbox.output import readable

_DIFF = Tool(
    "diff",
    "Show every change to the project since this server started, as a patch.",
    {"type": "object", "properties": {}},
)
_CHECK = Tool(
    "check",
    "Run the project's tests on a clean copy, with and without the changes since this server "
    "started, and say which tests the changes fix, break or loosen.",
    {"type": "object", "properties": {}},
)
_OUTPUT = {
    "type": "object",
    "properties": {"output": {"type": "string"}, "exit_code": {"type": "integer"}},
    "required": ["output", "exit_code"],
}
_ONLY_ADD = ("create",)
_MOST_DIFF_CHARACTERS = 40_000
_MOST_NAMED = 50
_NO_CHANGE = "Nothing has changed."


class Answer(NamedTuple):
    output: str
    exit_code: int = 0


def describe(settings: Settings) -> list[types.Tool]:
    """It needs no sandbox. The client decides when the work is done, so there is no `submit`."""
    own = own_commands(settings.interface.own_commands)
    commands = catalogue.choose(settings.interface) | own
    has_network = settings.sandbox.network or settings.sandbox.kind == "host"

    def described(tool: Tool) -> types.Tool:
        reads = tool is _DIFF or (tool.name in commands and commands[tool.name].read_only)
        hints = types.ToolAnnotations(
            read_only_hint=reads,
            destructive_hint=not reads and tool.name not in _ONLY_ADD,
            open_world_hint=has_network if tool.name in ("bash", "check") else tool.name in own,
        )
        return types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema=tool.parameters,
            output_schema=_OUTPUT,
            annotations=hints,
        )

    tools = (*every_tool(settings.interface, commands), _DIFF, _CHECK)
    return [described(tool) for tool in tools if tool.name != "submit"]


def call(episode: Episode, name: str, arguments: dict[str, Any], cancel: threading.Event) -> Answer:
    if name == _DIFF.name:
        return Answer(_diff(episode))
    if name == _CHECK.name:
        return Answer(_check(episode, cancel))
    seen = episode.call(name, arguments, cancel)
    return Answer(readable(seen.text.encode("utf-8", "replace")), seen.exit_code)


def _diff(episode: Episode) -> str:
    patch = episode.redact(episode.site.diff().decode("utf-8", "replace"))
    if len(patch) <= _MOST_DIFF_CHARACTERS:
        return patch or _NO_CHANGE
    names = diffs.paths(patch)
    cut = episode.site.bound(patch, _MOST_DIFF_CHARACTERS)
    files = f"Its files ({len(names)}): {listed(names, _MOST_NAMED)}"
    return f"The patch is too long to show whole. {files}\n\n{cut}"


def _check(episode: Episode, cancel: threading.Event) -> str:
    site = episode.site
    agent = episode.settings.agent
    with site.turn(cancel):
        if not site.diff():
            return _NO_CHANGE
        checker = episode.computer.checker
        tree = site.checkpoint().tree
        return for_model(checker.evidence(tree, agent.tests, agent.check_time, cancel))
