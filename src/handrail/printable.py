"""Makes text from a model, a repository or a run safe and short enough to print."""

import re
import sys
import unicodedata
from collections.abc import Sequence


def visible(text: str) -> str:
    """The text with its control characters as escapes, so that none can hide or reorder a part.

    Tabs, line feeds and spaces of every width are kept.
    """
    if text.replace("\n", "").replace("\t", "").isprintable():
        return text
    return "".join(c if _is_harmless(c) else ascii(c)[1:-1] for c in text)


def warn(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)


def plural(count: int, noun: str, suffix: str = "s") -> str:
    return f"{count} {noun}{'' if count == 1 else suffix}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Such as "a, b and 3 more"."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def title_of(issue: str) -> str:
    """The title in its front matter, or else its first line of text."""
    front = re.match(r"(?s)\s*(---|\+\+\+)[ \t]*\n(.*?\n)\1[ \t]*(\n|$)", issue)
    if front and (title := re.search(r"(?m)^title *[:=] *['\"]?(.*?\w.*?)['\"]? *$", front[2])):
        return title[1]
    text = issue[front.end() :] if front else issue
    return re.sub(r"^#+ ", "", text.strip().partition("\n")[0]).strip()


def first_rows(rows: Sequence[str], most: int) -> list[str]:
    """The first rows of a list, and one that counts the rest."""
    return [*rows[:most], f"and {len(rows) - most:,} more"] if len(rows) > most else list(rows)


def _is_harmless(character: str) -> bool:
    return character.isprintable() or character in "\t\n" or unicodedata.category(character) == "Zs"
