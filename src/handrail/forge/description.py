"""A run's patch in words, for a draft and for a job's summary."""

from handrail.checks.report import as_markdown
from handrail.forge.inert import MOST_BYTES, as_block, defused
from handrail.runs.result import Result, ending
from handrail.secrets.redaction import Redactor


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
        if len(evidence.encode()) > MOST_BYTES // 2:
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
