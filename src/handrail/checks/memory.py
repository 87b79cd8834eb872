"""Remembers, between checks, the units in which every test passed on the starting files.

A unit is spared its run there only if each of its tests has the same result with the patch. So
what is remembered is never the ground of a reported difference.
"""

import contextlib
import hashlib
import json
import os
from collections import defaultdict

from handrail import storage
from handrail.checks.results import Outcome, Results, TestResult
from handrail.site.site import Site
from handrail.version import __version__

_MOST_FILES = 200
_FINE = (Outcome.PASSED, Outcome.SKIPPED, Outcome.XFAILED)
# The programs, and the folders in which an install of a dependency shows.
_FINGERPRINT = """
shopt -s nullglob
python=$(command -v python || command -v python3)
ls -lLid --time-style=full-iso $(command -v python python3 node go cargo rustc ruby java cc) \
    "${python%/bin/*}"/lib/python*/site-packages node_modules/.[a-z]* |
    sed 's/^ *[0-9]* //' | grep -v '/[.]\\(cache\\|vite\\)'
"""


class Memory:
    def __init__(self, site: Site, command: str, tree: str) -> None:
        self._file = None
        self._units: dict[str, tuple[str, float]] = {}  # a digest of the results, and the seconds
        settings = site.settings
        # What comes from a server or a registry may have changed without a trace.
        if settings.reaches_network or settings.services or settings.setup:
            return
        installed = site.run(f"({_FINGERPRINT})", 30, 1 << 16, may_write=False).output
        key = [__version__, tree, command, installed, settings.model_dump_json()]
        self._file = storage.results_folder() / _digest(key)
        with contextlib.suppress(OSError, ValueError):
            self._units = json.loads(self._file.read_bytes())

    @property
    def seconds(self) -> dict[str, float]:
        """How long each remembered unit took."""
        return {unit: seconds for unit, (_, seconds) in self._units.items()}

    def unchanged(self, now: Results) -> set[str]:
        """The units whose results are those of the starting files."""
        return {
            unit
            for unit, (digest, _) in _summary(now).items()
            if unit in self._units and self._units[unit][0] == digest
        }

    def keep(self, before: Results) -> None:
        if not self._file or not (units := self._units | _summary(before)):
            return
        with contextlib.suppress(OSError):  # the next check will only be slower
            storage.make_private_folder(self._file.parent)
            with storage.replacing(self._file) as draft:
                draft.write_text(json.dumps(units))
            for old in sorted(self._file.parent.iterdir(), key=os.path.getmtime)[:-_MOST_FILES]:
                old.unlink()


def _summary(results: Results) -> dict[str, tuple[str, float]]:
    """For each unit that ran to its end with no failure."""
    tests: dict[str, dict[str, TestResult]] = defaultdict(dict)
    for id, result in results.tests.items():
        tests[result.unit][id] = result
    return {
        unit: (
            _digest(sorted((id, result.outcome) for id, result in own.items())),
            sum(result.seconds for result in own.values()),
        )
        for unit, own in tests.items()
        if results.of_unit(unit) and all(result.outcome in _FINE for result in own.values())
    }


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
