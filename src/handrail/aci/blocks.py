"""Rewrites an `edit 1:2 … end_of_edit` block as a here-document, so that bash can run it."""

from collections.abc import Collection

from handrail.aci.results import CommandError
from handrail.bash.texts import BLOCK_END, Passage, passages

_UNENDED = f"Nothing was run: end the text with a line that holds only {BLOCK_END}."
_STRAY_END = (
    f"Nothing was run: there is an extra {BLOCK_END} line, so it is unclear where the text begins "
    "or ends. To write that line into a file, use a here-document: edit 1:2 <<'EOF'"
)


def to_bash(action: str, names: Collection[str]) -> str:
    """`names` are the commands that take a block of text. Raises CommandError."""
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
