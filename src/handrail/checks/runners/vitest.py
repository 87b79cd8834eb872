"""Vitest."""

from collections.abc import Sequence

from handrail.bash.commands import Word
from handrail.checks.runners.arguments import arguments, written

PROGRAMS = ("vitest", "vitest.mjs")
_WITH_VALUES = ("--reporter", "--bail")
_DROPPED = (*_WITH_VALUES, "-u", "--update", "-w", "--watch", "--run", "--ui", "--passWithNoTests")
_ADDED = (
    "--coverage.enabled=false --no-file-parallelism --bail=0 --passWithNoTests=true "
    '--reporter="$HANDRAIL_REPORTERS/javascript/vitest.mjs"'
)


def adapted(words: Sequence[Word], units: Sequence[str]) -> str | None:
    if words and words[0].value in ("bench", "list", "typecheck", "related"):
        return None
    words = words[1:] if words and words[0].value in ("run", "watch", "dev") else words
    given = [e for e in arguments(words, _WITH_VALUES) if not e.name.startswith("--coverage")]
    return f"run {_ADDED} {written(given, _DROPPED)}"
