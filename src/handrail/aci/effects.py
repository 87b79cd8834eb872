"""Distinguishes the actions that certainly change nothing from those that might."""

import re
from collections.abc import Collection

from handrail.bash.commands import Redirect, SimpleCommand, Word, plain_commands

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
