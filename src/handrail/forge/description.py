"""A run in words, for a draft and a job's summary, written so that a forge acts on none of them."""

import re
import textwrap

from handrail.checks.report import as_markdown
from handrail.printable import visible
from handrail.runs.result import Result, ending
from handrail.secrets.redaction import Redactor

_MOST_BYTES = 60_000  # GitHub takes 65,536 characters, and GitLab more
_MOST_QUOTED_CHARACTERS = 8000
_WORD_JOINER = "\u2060"
# Setting it as code is not enough: GitLab finds closing keywords in the raw text, as bots do
# their commands, and a squashed commit may take the description as its message.
_ACTIVE = re.compile(
    r"@(?=\w)|#(?=\d)|^ *(?=/)"
    r"|\b(?:clos|fix|resolv|implement)[a-z]{0,3}(?=:?\s+(?:issues?\s+)?\S{0,300}\d)",
    re.IGNORECASE | re.MULTILINE,
)


def outcome(result: Result | None, draft_url: str | None, is_unpublished: bool) -> list[str]:
    """Paragraphs on how the run ended. `is_unpublished` means that a draft was wanted in vain."""
    parts = [f"**Handrail:** {ending(result) if result else 'Stopped with no result.'}"]
    if draft_url:
        parts.append(f"The draft is at {draft_url}")
    if is_unpublished and result and result.patch:
        parts.append("This patch is in no draft, for a reason that the log gives.")
    return parts


def account(result: Result, redact: Redactor) -> list[str]:
    """Paragraphs with the model's summary and the evidence."""
    parts = []
    if result.summary.strip():
        parts += ["**The model says:**", as_block(redact(result.summary))]
    if result.evidence:
        evidence = as_markdown(result.evidence)
        if len(evidence.encode()) > _MOST_BYTES // 2:
            evidence = as_markdown(result.evidence, most=3)
        parts.append(defused(redact(evidence)).rstrip())
    return parts


def introduction(result: Result, was_checked_anew: bool, is_shared: bool) -> str:
    author = "a replay of a recorded run" if result.replayed else "a language model"
    lines = [f"Handrail made this patch with {author}. Review it with care."]
    if was_checked_anew:
        lines.append(f"The check passes {'with the patch' if is_shared else 'on this branch'}.")
    elif result.verified_after:
        before = "passed" if result.verified_before else "failed"
        lines.append(f"The check {before} before the change, and passes after it.")
    elif not result.evidence:
        lines.append("No check was run on it.")
    if result.touched_tests:
        lines.append("It changes tests.")
    if is_shared:
        lines.append("The branch also holds commits by others. Nothing was run with those.")
    return "\n".join(lines)


def defused(text: str) -> str:
    """Breaks each mention, closing keyword and quick action with a character of no width."""
    return _ACTIVE.sub(rf"\g<0>{_WORD_JOINER}", visible(text))


def as_block(text: str) -> str:
    """An indented code block, which no text can end early. Put it after a paragraph."""
    if len(text) > _MOST_QUOTED_CHARACTERS:
        text = f"{text[:_MOST_QUOTED_CHARACTERS]}\n(cut short)"
    rows = (textwrap.fill(row, 100, break_on_hyphens=False) for row in visible(text).split("\n"))
    return textwrap.indent(defused("\n".join(rows)), "    ")


def within_limit(markdown: str) -> str:
    """Cuts between lines, so that no code span is left open."""
    if len(data := markdown.encode()) <= _MOST_BYTES:
        return markdown
    return data[:_MOST_BYTES].rpartition(b"\n")[0].decode() + "\n\nThe rest is left out."
