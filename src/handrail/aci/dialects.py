"""Chooses which dialect of editing a model is shown. All of them work in the shell."""

from collections.abc import Mapping
from dataclasses import replace

from handrail.aci.command import Command
from handrail.config.interface import InterfaceSettings
from handrail.messages import Tool

# The first command of each is its native tool.
_COMMANDS = {
    "lines": ("edit", "insert", "create"),
    "str_replace": ("str_replace_based_edit_tool", "str_replace_editor"),
    "apply_patch": ("apply_patch",),
}
_OF_FAMILY = {"anthropic": "str_replace", "openai": "apply_patch"}
_EDIT_TOOL = (
    'Replace `lines`, given as "START:END", of the open file or of `path` with `text`, indented '
    "exactly as it should be."
)


def _dialect(settings: InterfaceSettings, family: str) -> str:
    wanted = _OF_FAMILY.get(family, "lines") if settings.dialect == "auto" else settings.dialect
    offered = [d for d in (wanted, *_COMMANDS) if _COMMANDS[d][0] in settings.commands]
    return offered[0] if offered else "lines"


def listed(
    commands: Mapping[str, Command], settings: InterfaceSettings, family: str, native: bool
) -> list[Command]:
    """The commands to list in the prompt, without those that a native tool already describes."""
    dialect = _dialect(settings, family)
    hidden = {name for other, names in _COMMANDS.items() if other != dialect for name in names}
    if dialect != "lines" and native and settings.editor_tool:
        hidden.update(_COMMANDS[dialect])
    hidden.add("str_replace_based_edit_tool")  # in the shell it goes by its shorter name
    return [command for name, command in commands.items() if name not in hidden]


def editor_tools(
    commands: Mapping[str, Command], settings: InterfaceSettings, family: str
) -> list[Tool]:
    dialect = _dialect(settings, family)
    command = commands.get(_COMMANDS[dialect][0])
    if not command or not settings.editor_tool:
        return []
    if dialect == "lines":
        return [replace(command.tool, description=_EDIT_TOOL)]
    if dialect == "apply_patch":
        return [replace(command.tool, builtin="apply_patch")]
    return [replace(command.tool, builtin="text_editor")]
