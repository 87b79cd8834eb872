"""Jest."""

from collections.abc import Sequence

from handrail.bash.commands import Word
from handrail.checks.runners.arguments import arguments, written

PROGRAMS = ("jest", "jest.js")
_WITH_VALUES = ("-w", "--maxWorkers", "--max-workers", "--reporters", "--testSequencer")
_DROPPED = (
    *_WITH_VALUES,
    *"-u --updateSnapshot --update-snapshot --ci --no-ci --watch --watchAll -b --bail".split(),
    *"-i --runInBand --coverage --collectCoverage -o --onlyChanged --forceExit".split(),
    *"--passWithNoTests --watchman --no-watchman".split(),
)
_ADDED = (
    "--ci --runInBand --bail=0 --coverage=false --watchman=false --forceExit --passWithNoTests "
    '--testSequencer="$HANDRAIL_REPORTERS/javascript/jest-sequencer.cjs" '
    '--reporters="$HANDRAIL_REPORTERS/javascript/jest.cjs"'
)


def adapted(words: Sequence[Word], units: Sequence[str]) -> str | None:
    given = arguments(words, _WITH_VALUES)
    if any(each.name in ("--clearCache", "--version", "--listTests") for each in given):
        return None
    # `--reporters` takes a list, so another option must follow it.
    return f"{_ADDED} --colors=false {written(given, _DROPPED)}"
