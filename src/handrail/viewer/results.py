"""How one of Handrail's own runs ended, for the top of its page."""

import contextlib
from pathlib import Path
from typing import Any

from handrail.analysis.readers.own import read_own
from handrail.analysis.transcript import Transcript
from handrail.checks.evidence import LISTS, Evidence
from handrail.checks.report import HEADINGS, headline
from handrail.errors import InputError
from handrail.runs.events import Attempt
from handrail.runs.folder import RunFolder

Json = dict[str, Any]


def result(run: Transcript, file: Path) -> Json:
    choice = run.choice
    return _outcome(run) | {
        "detail": run.detail,
        "winner": choice and choice.winner,
        "reason": choice and choice.reason,
        "attempts": [_attempt(each, file) for each in choice.attempts] if choice else [],
    }


def _outcome(run: Transcript) -> Json:
    return {"summary": run.summary, "evidence": run.evidence and _evidence(run.evidence)}


def _attempt(attempt: Attempt, file: Path) -> Json:
    with contextlib.suppress(InputError):  # a workflow uploads none of their folders
        run = read_own(RunFolder(file.parent).attempt(attempt.number).path)
        return vars(attempt) | _outcome(run) | {"patch": run.patch, "model": run.model}
    return vars(attempt) | {"patch": None, "model": ""}


def _evidence(evidence: Evidence) -> Json:
    def test(id: str) -> Json:
        return {"id": id} | (vars(evidence.details[id]) if id in evidence.details else {})

    return {
        "verdict": evidence.verdict,
        "headline": headline(evidence),
        "command": evidence.command,
        "tests_run": evidence.tests_run,
        "left_out": evidence.left_out,
        "notes": evidence.notes,
        "lists": [
            {"key": key, "heading": HEADINGS[key], "tests": list(map(test, ids))}
            for key in LISTS
            if (ids := getattr(evidence, key))
        ],
    }
