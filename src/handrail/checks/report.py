"""The evidence in words: for a terminal, for Markdown, and for a model."""

import re

from handrail.checks.evidence import LISTS, Evidence

MEANINGS = {
    "unknown": "the tests could not be run",
    "regresses": "tests that passed before now fail",
    "silences": "tests that would now fail were deleted, skipped or loosened",
    "rewrites": "the patch changes what existing tests expect",
    "fixes": "tests that fail without the patch pass with it",
    "unproven": "no test shows that the patch fixes anything",
}
HEADINGS = {
    "regressed": "Regressed: passed before, and fail now",
    "silenced": "Silenced: their old text would now fail",
    "rewritten": "Rewritten: their old text would now fail, and their new text needs the patch",
    "fixed": "Fixed: fail without the patch, and pass with it",
    "tests_new_code": "Test new code: cannot load without the patch",
    "passes_anyway": "Pass anyway: new, and pass without the patch too",
    "removed": "Removed: deleted, renamed or skipped, though they still pass",
    "failing": "Failing: fail now, and did not pass before",
    "flaky": "Flaky: neither blamed nor credited",
}
_WITH_LINES = ("regressed", "silenced", "rewritten", "fixed", "failing")
_SCREEN_LINES = 18  # for the lists


def headline(evidence: Evidence) -> str:
    meaning = MEANINGS[evidence.verdict]
    if evidence.verdict == "unknown":
        meaning = evidence.cause or meaning
    elif evidence.verdict == "unproven" and evidence.fixed:
        meaning = "some tests are fixed, but a new one fails"
    if left := len(evidence.left_out):
        files = "1 test file was" if left == 1 else f"{left} test files were"
        meaning = f"{meaning.removesuffix('.')} ({files} left out or cut short)"
    return f"{evidence.verdict}: {meaning}."


def as_text(evidence: Evidence, width: int = 100) -> list[str]:
    """The lines under the headline. They fit one screen, however many tests there are."""
    keys = [key for key in LISTS if getattr(evidence, key)]
    room = _SCREEN_LINES - len(keys)
    lines = []
    weights = [3 if key in _WITH_LINES else 1 for key in keys]
    for number, key in enumerate(keys):
        ids = getattr(evidence, key)
        rows = list[str]()
        shown = 0
        share = min(room, max(2, room * weights[number] // sum(weights[number:])))
        for id in ids[:5]:
            detail = evidence.details.get(id) if key in _WITH_LINES else None
            more = [f"  {id}", f"    {detail.line}"] if detail else [f"  {id}"]
            if len(rows) + len(more) <= share:
                rows = rows + more
                shown = shown + 1
        room -= len(rows)
        name, _, meaning = HEADINGS[key].partition(":")
        count = len(ids) if shown == len(ids) else f"{len(ids)}, {shown} shown"
        lines += [f"{name} ({count}):{meaning}", *rows]
    clipped = (line.replace("\n", " ") for line in lines)
    lines = [line if len(line) <= width else f"{line[: width - 1]}…" for line in clipped]
    return [*lines, *_closing(evidence)]


def _closing(evidence: Evidence) -> list[str]:
    lines = list(evidence.notes)
    if evidence.cause and evidence.verdict != "unknown":
        lines.append(f"Not run: {evidence.cause}.")
    if left := evidence.left_out:
        more = f" and {len(left) - 1} more" if len(left) > 1 else ""
        lines.append(f"Left out or cut short: {left[0]}{more}. --check-time allows more.")
    if evidence.tests_run:
        tests = "1 test" if evidence.tests_run == 1 else f"{evidence.tests_run} tests"
        lines.append(f"Ran {tests} in {evidence.seconds:.1f} s, with: {evidence.command}")
    return lines


def as_markdown(evidence: Evidence, most: int = 20) -> str:
    """Whatever comes from the project is set as code, so that a forge acts on none of it."""
    verdict, _, meaning = headline(evidence).partition(": ")
    meaning = _code(meaning) if evidence.verdict == "unknown" else meaning
    parts = [f"**Evidence: {verdict}**: {meaning}"]
    for key in LISTS:
        if ids := getattr(evidence, key):
            rows = []
            for id in ids[:most]:
                detail = evidence.details.get(id)
                rows.append(f"- {_code(id)}: {_code(detail.line)}" if detail else f"- {_code(id)}")
            if len(ids) > most:
                rows.append(f"- and {len(ids) - most} more")
            name, _, meaning = HEADINGS[key].partition(":")
            parts += [f"**{name}** ({len(ids)}):{meaning}", "\n".join(rows)]
    parts += map(_code, _closing(evidence))
    return "\n\n".join(parts) + "\n"


def _code(text: str) -> str:
    text = " ".join(text[:400].split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def for_model(evidence: Evidence) -> str:
    """The findings, with the output of the first tests that regressed or were silenced."""
    parts = ["\n".join([f"Evidence: {headline(evidence)}", *as_text(evidence, 300)])]
    for id in [*evidence.regressed, *evidence.silenced][:3]:
        if (detail := evidence.details.get(id)) and detail.after:
            lines = detail.after.strip().splitlines()[-25:]
            parts.append("\n".join([f"Output of {id}:", *(line[:300] for line in lines)]))
    return "\n\n".join(parts)
