"""How a run ended, and the files that say so."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from handrail import diffs
from handrail.atomic import replacing
from handrail.checks.evidence import Evidence
from handrail.config.model import REPLAY
from handrail.messages import Usage
from handrail.repository.test_paths import is_test
from handrail.runs import patches
from handrail.runs.events import FORMAT, Choice
from handrail.runs.state import RunState
from handrail.runs.totals import total_spent
from handrail.stop_reasons import StopReason

RESULT_NAME = "result.json"


@dataclass(frozen=True)
class Result:
    run: Path
    patch: bytes
    stop_reason: str
    detail: str
    steps: int
    cost: float | None  # US dollars; None where a price is unknown
    usage: Usage
    seconds: float
    model: str
    served_models: list[str]  # as the server named them
    replayed: bool
    preset: str
    repo: str
    files: list[str]
    touched_tests: bool
    verified_before: bool | None
    verified_after: bool | None
    attempts: int
    estimated: bool  # some of the cost or the usage is a cautious estimate
    takes_back: list[str]  # files in which the patch undoes the user's uncommitted work
    evidence: Evidence | None  # None unless it was gathered for this very patch
    best_of: Choice | None
    summary: str  # the model's own account, or empty

    def apply(self, repo: str | os.PathLike[str] | None = None, force: bool = False) -> bool:
        """Merge the whole patch into the repository, or raise an error and change nothing.

        Returns False if it was there already. A patch that `takes_back` work needs `force`.
        """
        return patches.apply_patch(self.patch, self.run, repo or self.repo, force)


def as_json(result: Result) -> dict[str, object]:
    """What result.json holds."""
    fields = {"format": FORMAT} | asdict(result)
    return {key: value for key, value in fields.items() if key not in ("run", "patch")}


def write_result(run: Path, state: RunState) -> Result:
    """Write patch.diff and result.json for a run that has stopped."""
    result = _result(run, state)
    with replacing(run / patches.PATCH_NAME) as draft:
        draft.write_bytes(result.patch)
    with replacing(run / RESULT_NAME) as draft:
        draft.write_text(json.dumps(as_json(result), indent=2) + "\n")
    return result


def finished_result(run: Path, state: RunState) -> Result:
    """The result of a run that stopped earlier. Its files are written only if one is missing."""
    if all((run / name).exists() for name in (patches.PATCH_NAME, RESULT_NAME)):
        return _result(run, state)
    return write_result(run, state)


def _result(run: Path, state: RunState) -> Result:
    stopped = state.stopped
    assert stopped
    patch = patches.final_patch(run, state)
    files = diffs.paths(os.fsdecode(patch))
    model = state.settings["model"]["name"]
    spent = total_spent(run, state)
    chosen = state.chosen
    return Result(
        run=run,
        patch=patch,
        stop_reason=str(stopped.reason),
        detail=stopped.detail,
        steps=state.step,
        cost=spent.cost and round(spent.cost, 8),
        usage=spent.usage,
        seconds=round(state.seconds, 2),
        model=model,
        served_models=sorted(state.served),
        replayed=model.startswith(REPLAY),
        preset=state.settings["preset"],
        repo=state.started.repo,
        files=files,
        touched_tests=any(map(is_test, files)),
        verified_before=state.verified_before,
        verified_after=_verdict(state),
        attempts=len(chosen.choice.attempts) if chosen else len(state.abandoned) + 1,
        estimated=spent.estimated,
        evidence=state.evidence,
        best_of=chosen.choice if chosen else None,
        summary=state.summary,
        takes_back=patches.taken_back(run, state),
    )


def _verdict(state: RunState) -> bool | None:
    """Whether the check passed. Only a check of exactly the patch's files counts."""
    assert state.stopped
    if not state.verifications:
        return None
    last = state.verifications[-1]
    was_submitted = state.stopped.reason in (StopReason.SUBMITTED, StopReason.VERIFY_FAILED)
    if not was_submitted and (last.tree is None or last.tree != state.stopped.tree):
        return None
    return last.passed and last.tree in (None, state.stopped.tree)
