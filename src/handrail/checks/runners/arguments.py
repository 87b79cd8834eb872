"""Takes apart a runner's command, so that the user's own words and quoting are kept."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from handrail.bash.commands import Word, simple_commands


class Argument(NamedTuple):
    name: str  # of an option, or "" for an operand
    value: str
    source: str  # as it was written


def arguments(words: Sequence[Word], with_values: Collection[str]) -> list[Argument]:
    """The options named in `with_values` take the next word, unless they have an `=`."""
    found = []
    waiting = iter(words)
    for word in waiting:
        name, equals, value = word.value.partition("=")
        if not name.startswith("-"):
            found.append(Argument("", word.value, word.source))
        elif name in with_values and not equals and (following := next(waiting, None)):
            found.append(Argument(name, following.value, f"{word.source} {following.source}"))
        else:
            found.append(Argument(name, value, word.source))
    return found


def written(found: Sequence[Argument], without: Collection[str] = ()) -> str:
    return " ".join(each.source for each in found if each.name not in without)


def split_at(command: str, name: str) -> tuple[str, list[Word]]:
    """The text of a single command up to and with the word `name`, and the words after it."""
    words = simple_commands(command)[0].words
    at = [word.value for word in words].index(name)
    return command[: words[at].start + len(words[at].source)], words[at + 1 :]
