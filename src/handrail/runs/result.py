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
from handrail.runs.events import FORMAT, Choice
from handrail.runs.folder import RunFolder
from handrail.runs.state import RunState
from handrail.stop_reasons import StopReason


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
    driver: str | None = None  # what made the calls, such as "mcp"; `model` is then empty

    def apply(self, repo: str | os.PathLike[str] | None = None, force: bool = False) -> bool:
        """Merge the whole patch into the repository, or raise an error and change nothing.

        Returns False if it was there already. A patch that `takes_back` work needs `force`.
        """
        return RunFolder(self.run).apply(self.patch, repo or self.repo, force)

    @staticmethod
    def write(run: RunFolder) -> "Result":
        """Write patch.diff and result.json for a run that has stopped."""
        result = _result(run)
        with replacing(run.patch_file) as draft:
            draft.write_bytes(result.patch)
        with replacing(run.result_file) as draft:
            draft.write_text(json.dumps(as_json(result), indent=2) + "\n")
        return result

    @staticmethod
    def read(run: RunFolder) -> "Result":
        """That of a run that stopped earlier. Its files are written only if one is missing."""
        if run.patch_file.exists() and run.result_file.exists():
            return _result(run)
        return Result.write(run)


def as_json(result: Result) -> dict[str, object]:
    """What result.json holds."""
    fields = {"format": FORMAT} | asdict(result)
    return {key: value for key, value in fields.items() if key not in ("run", "patch")}


def _result(run: RunFolder) -> Result:
    state = run.state
    stopped = state.stopped
    assert stopped
    patch = run.patch()
    files = diffs.paths(os.fsdecode(patch))
    model = state.settings["model"]["name"] or ""
    spent = run.spent()
    chosen = state.chosen
    takes_back = list(stopped.takes_back)
    if not state.first_checkpoint or state.first_checkpoint.committed is None:
        takes_back = run.taken_back(stopped.tree)  # version 0.1 did not log it
    return Result(
        run=run.path,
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
        takes_back=takes_back,
        driver=None if model else state.started.driver,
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
