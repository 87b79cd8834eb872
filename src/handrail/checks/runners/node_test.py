"""`node --test`."""

import re
import shlex
from collections.abc import Sequence

from handrail.bash.commands import Word
from handrail.checks.runners.arguments import arguments, written

PROGRAMS = ("node", "tsx")
_REPLACED = ("--test-reporter", "--test-reporter-destination", "--test-concurrency")
_WITH_VALUES = (*_REPLACED, "-r", "--require", "--import", "--loader", "--env-file")
_DROPPED = (*_REPLACED, "--test-update-snapshots", "--watch", "--experimental-test-coverage")
_ADDED = (
    '--test-concurrency=1 --require="$HANDRAIL_REPORTERS/javascript/node-preload.cjs" '
    '--test-reporter="$HANDRAIL_REPORTERS/javascript/node.cjs"'
)
_FOUND_BY_NODE = re.compile(r"(^|/)(test/.*|test|test-[^/]*|[^/]*[._-]test)\.[cm]?js$")


def adapted(words: Sequence[Word], units: Sequence[str]) -> str | None:
    given = arguments(words, _WITH_VALUES)
    if not any(each.name == "--test" for each in given):
        return None
    # Naming the files only saves time: one that was not selected exits as soon as it starts.
    can_name = all(each.name for each in given) and all(map(_FOUND_BY_NODE.search, units))
    named = [f"./{unit}" for unit in units] if can_name else []
    return f"{_ADDED} {written(given, _DROPPED)} {shlex.join(named)}"
