"""The `bash` tool: its arguments, the script that they stand for, and whether that only reads."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from handrail.aci.command import Parameter
from handrail.aci.context import CommandError
from handrail.bash.commands import Redirect, SimpleCommand, Word, plain_commands, simple_commands
from handrail.bash.texts import BLOCK_END, Passage, passages
from handrail.messages import Tool

_PARAMETERS = (
    Parameter("command", str, True, description="The command, which may have several lines."),
    Parameter(
        "timeout", float, False, description="Seconds to allow, in place of the usual limit."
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

_UNENDED = f"Nothing was run: end the text with a line that holds only {BLOCK_END}."
_STRAY_END = (
    f"Nothing was run: there is an extra {BLOCK_END} line, so it is unclear where the text begins "
    "or ends. To write that line into a file, use a here-document: edit 1:2 <<'EOF'"
)

_TAKE_PROSE = ("submit", "ask")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"', re.DOTALL)
_MEANT = re.compile(r'"\$(\(|\w+"|\{\w+\}")')  # such as "$(cat notes.txt)"

# No argument makes these write a file or run a program.
_READERS = frozenset(
    "cat cd cut diff du echo egrep false fgrep grep head ls nl pwd sleep stat tail tr true wc "
    "which".split()
)
# These read, unless they are given one of these options. `test -v` evaluates a subscript.
_WRITING_OPTIONS = {
    "find": re.compile(r"-(delete|exec|ok|fprint|fls)"),
    "git": re.compile(r"-\w*O|--(op|ou|ext)"),
    "rg": re.compile(r"--(pre|hostname)"),
    "sed": re.compile(r"-"),
    "test": re.compile(r"-[vR]"),
}
_GIT_READERS = frozenset("blame diff grep log ls-files show status".split())
_PRINTING_SED = re.compile(r"\d+(,(\d+|\$))?p")


@dataclass(frozen=True)
class BashCall:
    command: str
    timeout: float
    workdir: str = ""


def read_call(arguments: Mapping[str, Any], usual_seconds: float, most_seconds: float) -> BashCall:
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
    if not (seconds := values.get("timeout", usual_seconds)) > 0:
        raise CommandError("Nothing was run: TIMEOUT must be a number of seconds above 0.")
    call = BashCall(arguments["command"], min(seconds, most_seconds), values.get("workdir", ""))
    if "\0" in call.command + call.workdir:
        raise CommandError("Nothing was run: a command cannot hold a NUL character.")
    return call


def blocks_as_heredocs(action: str, names: Collection[str]) -> str:
    """Rewrite each `edit 1:2 … end_of_edit` for bash. `names` are the commands with blocks."""
    if not names or not any(word in action for word in (*names, BLOCK_END)):
        return action
    if action.strip() in names:  # with no arguments and no text, the command prints its usage
        return action
    lines: list[str] = []
    after_heredoc = False
    for passage in passages(action, names):
        # After a stray end marker, the lines above were meant as text and must not run. A marker
        # that only repeats a here-document's end is harmless.
        if passage.is_stray_end and not after_heredoc:
            raise CommandError(_STRAY_END)
        lines += _with_heredocs(passage)
        after_heredoc = bool(passage.texts) and passage.texts[-1].delimiter != BLOCK_END
    return "\n".join(lines)


def _with_heredocs(passage: Passage) -> list[str]:
    code = passage.code
    lines: list[str] = []
    for text in passage.texts:
        if text.is_block and text.end is None:
            raise CommandError(_UNENDED)
        lines += text.lines
        if text.end is not None:
            lines.append(BLOCK_END if text.is_block else text.end)
    for text in reversed(passage.texts):
        if text.is_block:
            code = f"{code[: text.index]} <<'{BLOCK_END}'{code[text.index :].rstrip()}"
    return [code, *lines]


def with_prose_literal(script: str) -> str:
    """In `submit "Fix `tag`, for $5"`, keep bash from expanding the backticks and the dollar."""
    for call in reversed(list(re.finditer(rf'\b({"|".join(_TAKE_PROSE)}) +(?=")', script))):
        quoted = _QUOTED.match(script, call.end())
        if not quoted or not re.search("[`$]", quoted[1]):
            continue
        if not _MEANT.match(quoted[0]) and _is_command(script[: call.end()]):
            text = re.sub(r"\\.|([`$])", lambda m: f"\\{m[1]}" if m[1] else m[0], quoted[1])
            script = f'{script[: call.end()]}"{text}"{script[quoted.end() :]}'
    return script


def _is_command(before: str) -> bool:
    """Whether the text ends with the name of a command, and not in a string or a file's text."""
    commands = simple_commands(f"{before}HANDRAIL_WORDS")
    words = [word.source for word in commands[-1].words] if commands else []
    return words[1:] == ["HANDRAIL_WORDS"] and words[0] in _TAKE_PROSE


def only_reads(action: str, commands: Collection[str]) -> bool:
    """Whether an action is sure to change nothing, given that `commands` change nothing."""
    found = plain_commands(action)
    return found is not None and all(_reads(command, commands) for command in found)


def only_calls(script: str, commands: Collection[str]) -> bool:
    """Whether a script runs nothing but these commands, with literal arguments and input."""
    found = plain_commands(script)
    if not found:
        return False
    return all(
        command.words[0].value in commands
        and not any(word.is_pattern for word in command.words)
        and all(redirect.operator == "<<" for redirect in command.redirects)
        for command in found
    )


def _reads(command: SimpleCommand, commands: Collection[str]) -> bool:
    if not all(map(_is_harmless, command.redirects)):
        return False
    match [word.value for word in command.words]:
        case ["git", verb, *_]:
            return verb in _GIT_READERS and _lacks_writing_options("git", command.words[2:])
        case ["sed", "-n", script, *_] if _PRINTING_SED.fullmatch(script):
            return _lacks_writing_options("sed", command.words[3:])
        case ["find" | "rg" | "test" as name, *_]:
            return _lacks_writing_options(name, command.words[1:])
        case [name, *_]:
            return name in _READERS or name in commands
    return False


def _lacks_writing_options(name: str, arguments: list[Word]) -> bool:
    for word in arguments:
        # A glob can match a file that is named like an option.
        may_become_option = word.is_pattern and word.value.startswith(("-", "*", "?", "["))
        if may_become_option or _WRITING_OPTIONS[name].match(word.value):
            return False
    return True


def _is_harmless(redirect: Redirect) -> bool:
    if re.fullmatch(r"\d?>&", redirect.operator):
        return redirect.target in ("1", "2")
    if re.fullmatch(r"\d?>>?", redirect.operator):
        return redirect.target == "/dev/null"
    return redirect.operator == "<<"
