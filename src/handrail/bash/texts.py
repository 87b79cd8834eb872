"""Separates a script's code from the texts in it: here-documents and blocks.

A block is the text that follows a command such as `edit 1:2`, up to a line `end_of_edit`. It is
not bash, so the grammar is shown the code one line at a time, and never a text.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from tree_sitter import Node

from handrail.bash.grammar import HEREDOC, node_at, parse, unquote

BLOCK_END = "end_of_edit"
BLOCK_COMMANDS = ("edit", "insert")
_DELIMITER = re.compile(r"""[ \t]*((?:[^ \t\n;&|<>()'"\\]|\\.|'[^']*'|"[^"]*")+)""")
# Added after a line, this is a comment, unless the line leaves a quote open, which it then closes.
_PROBE = "\n#'\"\n"


@dataclass(frozen=True)
class InputText:
    index: int  # in the passage's code: where the operator, or the name of a block's command, ends
    delimiter: str
    is_block: bool = False
    expands: bool = False  # whether bash expands `$` and backticks in it
    strips_tabs: bool = False
    lines: tuple[str, ...] = ()
    end: str | None = None  # the line that ends it, or None if the script ends first


@dataclass(frozen=True)
class Passage:
    """A line of code and the texts that follow it.

    A line that begins a text is joined with the lines that continue it.
    """

    code: str
    texts: tuple[InputText, ...] = ()
    is_stray_end: bool = False  # it is `end_of_edit`, where bash would run that as a command


def passages(script: str, block_commands: Collection[str] = ()) -> Iterator[Passage]:
    """Split a script into passages, which together hold all of its lines in order."""
    lines = script.split("\n")
    position = 0
    names = "".join(rf"|(?<![\w./-]){re.escape(name)}(?![\w./-])" for name in block_commands)
    openers = re.compile(HEREDOC.pattern + names)
    context = ""  # the code since the last point at which every statement was complete
    while position < len(lines):
        code = lines[position]
        position += 1
        is_end = code.strip() == BLOCK_END
        if not is_end and not openers.search(code):
            context += code + "\n"
            yield Passage(code)
            continue
        while True:
            source = context + code
            root = parse(source + _PROBE)
            found = (_text(root, source, each) for each in openers.finditer(source, len(context)))
            texts = [replace(text, index=text.index - len(context)) for text in found if text]
            if not texts or position == len(lines) or _is_line_end(root, source):
                break
            code += "\n" + lines[position]
            position += 1
        for number, text in enumerate(texts):
            texts[number] = _with_lines(text, lines, position)
            position += len(texts[number].lines) + 1
        is_stray = is_end and _is_line_end(root, source) and not context.endswith("\\\n")
        context = "" if not root.has_error and _is_line_end(root, source) else source + "\n"
        yield Passage(code, tuple(texts), is_stray)


def code_of(script: str, block_commands: Collection[str] = ()) -> str:
    """The script without the lines of its texts."""
    if "\n" not in script:
        return script
    return "\n".join(passage.code for passage in passages(script, block_commands))


def awaits_text(script: str) -> bool:
    """Whether the script ends inside a here-document or a block."""
    texts = (text for passage in passages(script, BLOCK_COMMANDS) for text in passage.texts)
    return any(text.end is None for text in texts)


def _is_line_end(root: Node, source: str) -> bool:
    """Whether the end of `source` is neither inside quotes nor continued by a backslash."""
    if node_at(root, len(source) + 1).type != "comment":
        return False
    backslashes = len(source) - len(source.rstrip("\\"))
    return backslashes % 2 == 0 or node_at(root, len(source) - 1).type == "comment"


def _text(root: Node, source: str, opener: re.Match[str]) -> InputText | None:
    """The text that a `<<` or a command's name begins, if it begins one."""
    node = node_at(root, opener.start())
    parent = node.parent or root
    if opener[0].startswith("<"):
        word = _DELIMITER.match(source, opener.end())
        if not word or node.type != "<" or parent.type not in ("file_redirect", "ERROR"):
            return None
        delimiter = unquote(word[1])
        return InputText(
            opener.end(), delimiter, expands=delimiter == word[1], strips_tabs=opener[0] == "<<-"
        )
    is_name = parent.type == "command_name" and parent.byte_range == opener.span()
    if is_name and not _has_input(parent.parent or root):
        return InputText(opener.end(), BLOCK_END, is_block=True)
    return None


def _has_input(command: Node) -> bool:
    """Whether a pipe or a redirection feeds this command."""
    node: Node | None = command
    is_last = True  # the grammar hangs a command's redirections on the whole list that it ends
    while node and node.type != "ERROR":
        if node.prev_sibling and node.prev_sibling.type in ("|", "|&"):
            return True
        if is_last and any(map(_redirects_input, node.children)):
            return True
        if node.parent and node.parent.type in ("list", "pipeline") and node.next_sibling:
            is_last = False
        elif node.type in ("compound_statement", "subshell", "do_group"):
            is_last = True
        node = node.parent
    return False


def _redirects_input(node: Node) -> bool:
    is_redirect = node.type in ("file_redirect", "herestring_redirect")
    return is_redirect and node.children[0].type in ("<", "<&", "<<<")


def _with_lines(text: InputText, lines: Sequence[str], start: int) -> InputText:
    rest = range(start, len(lines))
    if text.is_block:
        # An indented `end_of_edit` is part of the text, unless nothing else ends the block.
        ends = (
            n for strip in (str.rstrip, str.strip) for n in rest if strip(lines[n]) == BLOCK_END
        )
    else:
        tabs = "\t" if text.strips_tabs else ""
        ends = (n for n in rest if lines[n].lstrip(tabs) == text.delimiter)
    end = next(ends, None)
    return replace(text, lines=tuple(lines[start:end]), end=None if end is None else lines[end])
