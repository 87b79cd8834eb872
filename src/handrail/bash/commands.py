"""The simple commands of a script."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from tree_sitter import Node

from handrail.bash.grammar import parse, unquote
from handrail.bash.texts import code_of, passages

_REDIRECTS = ("file_redirect", "herestring_redirect")
_COMMANDS = ("command", "declaration_command", "unset_command")
_JOINERS = ("program", "list", "pipeline", "redirected_statement")
_SEPARATORS = (";", "&&", "||", "|")
# A word in which bash expands nothing but globs and `~`.
_PLAIN_WORD = re.compile(
    r"""(?!#)(?:[^ \t\n\\'"$`{}<>()|&;]|\\.|'[^']*'|"(?:[^"\\$`]|\\.)*\$?")+"""
)
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*\"""")


@dataclass(frozen=True)
class Word:
    source: str  # as it was written
    start: int = field(default=0, compare=False)  # its place in a script with no here-document

    @property
    def value(self) -> str:
        return unquote(self.source)

    @property
    def is_pattern(self) -> bool:
        """Whether a glob or a `~` in it may become something else."""
        return bool(re.search(r"[*?[~]", _QUOTED.sub("", self.source)))


@dataclass(frozen=True)
class Redirect:
    operator: str  # with its descriptor, as in `2>`. That of a here-document is `<<`.
    target: str


@dataclass
class SimpleCommand:
    words: list[Word] = field(default_factory=list)  # without the assignments before them
    redirects: list[Redirect] = field(default_factory=list)
    piped: bool = False  # it reads the output of the command before


def simple_commands(script: str, block_commands: Collection[str] = ()) -> list[SimpleCommand]:
    """The simple commands of a script, in order. Broken syntax can hide or invent some."""
    code = code_of(script, block_commands)
    found: list[SimpleCommand] = []
    _collect(parse(code), code, found)
    return [command for command in found if command.words]


def plain_commands(script: str) -> list[SimpleCommand] | None:
    """Everything that a script runs, or None if that is not certain.

    It is certain for simple commands joined by line ends, `;`, `&&`, `||` and `|`, with no
    assignment, and no expansion other than globs and `~`.
    """
    parts = list(passages(script))
    for text in (text for part in parts for text in part.texts):
        if text.end is None or (text.expands and re.search(r"[$`\\]", "".join(text.lines))):
            return None
    code = "\n".join(part.code for part in parts)
    root = parse(code)
    if root.has_error or not _is_plain(root, code):
        return None
    found: list[SimpleCommand] = []
    _collect(root, code, found)
    heredocs = sum(redirect.operator == "<<" for each in found for redirect in each.redirects)
    is_consistent = heredocs == sum(len(part.texts) for part in parts)
    return found if is_consistent and all(command.words for command in found) else None


def _collect(root: Node, code: str, found: list[SimpleCommand]) -> None:
    waiting = [root]  # a stack, since a long list is a deep tree
    piped = False
    while waiting:
        node = waiting.pop()
        kind = node.type
        if kind in _COMMANDS:
            found.append(SimpleCommand(piped=piped))
            for child in node.children:
                if child.type in _REDIRECTS:
                    _add_redirect(found[-1], child, code)
                elif child.type != "variable_assignment" or found[-1].words:
                    found[-1].words.append(_word(child, code))
            piped = False
        elif kind in _REDIRECTS:
            if not found or not node.prev_sibling:  # it has no command
                found.append(SimpleCommand())
            _add_redirect(found[-1], node, code)
        elif kind in ("|", "|&"):
            piped = True
        else:
            waiting += reversed(node.children)


def _word(node: Node, code: str) -> Word:
    return Word(code[node.start_byte : node.end_byte], node.start_byte)


def _add_redirect(command: SimpleCommand, node: Node, code: str) -> None:
    targets = [child for child in node.named_children if child.type != "file_descriptor"]
    words = [_word(child, code) for child in targets]
    operator = code[node.start_byte : targets[0].start_byte if targets else node.end_byte].strip()
    command.redirects.append(Redirect(operator.removesuffix("-"), words[0].value if words else ""))
    command.words += words[1:]  # the grammar takes the arguments after a target for more targets


def _is_plain(root: Node, code: str) -> bool:
    """Checks the text between the nodes too, so that bash cannot split it in another way."""
    waiting = [root]
    position = 0
    previous = ""
    while waiting:
        node = waiting.pop()
        parent = node.parent.type if node.parent else ""
        if node.type in (*_JOINERS, "command", *_REDIRECTS):
            waiting += reversed(node.children)
            if node.type not in _JOINERS and not _is_one_line(node, code):
                return False
            continue
        gap = code[position : node.start_byte]
        source = code[node.start_byte : node.end_byte]
        if node.type == "comment":
            kind = "comment"
            is_known = bool(gap) or not position
        elif parent in _JOINERS:
            kind = "operator"
            is_known = node.type in _SEPARATORS
        elif not node.is_named:
            kind = "operator"
            is_known = parent in _REDIRECTS
        else:
            kind = "word"
            is_known = node.type != "variable_assignment" and bool(_PLAIN_WORD.fullmatch(source))
            is_known = is_known and (bool(gap) or previous != "word")
        if previous == "operator":
            gap = gap.removeprefix("<").removeprefix("-") if code[position - 1] == "<" else gap
        if not is_known or not _is_blank(gap):
            return False
        position = node.end_byte
        previous = kind
    return _is_blank(code[position:])


def _is_one_line(node: Node, code: str) -> bool:
    return "\n" not in _QUOTED.sub("", code[node.start_byte : node.end_byte].replace(" \\\n", " "))


def _is_blank(gap: str) -> bool:
    return not gap.replace(" \\\n", " ").strip(" \t\n")
