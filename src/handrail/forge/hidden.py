"""Drops the text of a post that a person who reads it on the forge does not see."""

import re

from markdown_it import MarkdownIt
from markdown_it.token import Token

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)|<[!?][^>]*>?", re.DOTALL)
# Tag characters and variation selectors can spell out whole sentences, and have no glyphs.
_INVISIBLE = re.compile("[\U000e0000-\U000e01ef]")


def without_hidden(markdown: str) -> str:
    """A comment within code is shown by the forge, so it stays."""
    lines = re.split(r"\r\n?|\n", markdown)
    tokens = MarkdownIt("commonmark", {"inline_definitions": True}).parse("\n".join(lines))
    children = [child for token in tokens for child in token.children or []]
    targets = {child.attrs.get("href") or child.attrs.get("src") for child in children}
    for token in reversed(tokens):
        if token.map and (shown := _shown(token, targets)) is not None:
            lines[token.map[0] : token.map[1]] = [shown] if shown.strip() else []
    return _INVISIBLE.sub("", "\n".join(lines)).strip("\n")


def _shown(token: Token, targets: set[str | int | float | None]) -> str | None:
    """What is left of a block, or None if it hides nothing."""
    if token.type == "definition":
        label = token.meta["label"]
        url = token.meta["url"]
        if label.startswith("^"):  # a footnote
            return None
        return f"[{label}]: {url}" if url in targets and url != "#" else ""
    text = _COMMENT.sub("", token.content) if token.type == "html_block" else token.content
    for child in token.children or []:
        if child.type == "html_inline" and _COMMENT.match(child.content):
            text = text.replace(child.content, "")
    return None if text == token.content else text.rstrip()
