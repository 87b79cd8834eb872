"""Replaces a string in a script, quoting the new one as each place requires."""

import re
import shlex

from handrail.bash.grammar import node_at, parse
from handrail.bash.texts import BLOCK_COMMANDS, passages


def substitute(script: str, pattern: re.Pattern[str], new: str) -> str:
    """Replace each match with text that bash reads as `new`. A match must lie within one line."""
    if shlex.quote(new) == new or not pattern.search(script):
        return pattern.sub(lambda _: new, script)
    parts = list(passages(script, BLOCK_COMMANDS))
    root = parse("\n".join(part.code for part in parts))
    lines = []
    offset = 0
    for part in parts:
        code = part.code
        for match in reversed(list(pattern.finditer(code))):
            quoted = _quoted(new, node_at(root, offset + match.start()).type)
            code = code[: match.start()] + quoted + code[match.end() :]
        lines.append(code)
        offset += len(part.code) + 1
        for text in part.texts:
            written = re.sub(r"[$`\\]", r"\\\g<0>", new) if text.expands else new
            lines += (written.join(pattern.split(line)) for line in text.lines)
            if text.end is not None:
                lines.append(text.end)
    return "\n".join(lines)


def _quoted(text: str, place: str) -> str:
    match place:
        case "raw_string":
            return text.replace("'", "'\\''")
        case "ansi_c_string":
            return re.sub(r"['\\]", r"\\\g<0>", text)
        case "string" | "string_content":
            return re.sub(r'[$`"\\]', r"\\\g<0>", text)
    return shlex.quote(text)
