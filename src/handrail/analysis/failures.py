"""Puts an unresolved run in one of the paper's categories of failure, by rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from handrail.analysis.operations import Operation
from handrail.analysis.transcript import Patch, is_near, modified, same_file
from handrail.stop_reasons import INFRASTRUCTURE_FAILURES, StopReason

CATEGORIES = {
    "edit_recovery": "Failed edit recovery",
    "file_never_seen": "Right file never seen",
    "wrong_place": "Right file, wrong place",
    "out_of_budget": "Out of budget",
    "gave_up": "Gave up",
    "cut_short": "Cut short by an error",
    "incorrect": "Incorrect fix (model-labelled)",
    "overly_specific": "Overly specific fix (model-labelled)",
    "unknown": "Unknown",
}
# The strings are parts of the exit statuses of SWE-agent and mini-swe-agent.
_LIMITS = (
    StopReason.COST_LIMIT,
    StopReason.STEP_LIMIT,
    StopReason.TOKEN_LIMIT,
    StopReason.TIME_LIMIT,
    StopReason.CONTEXT_OVERFLOW,
    *"exit_cost exit_context exit_total_execution_time".split(),
    *"LimitsExceeded TimeExceeded ContextWindowExceededError".split(),
)
_ERRORS = (
    *INFRASTRUCTURE_FAILURES,
    StopReason.INTERRUPTED,
    StopReason.OUT_OF_REPLIES,
    StopReason.REFUSED,
    *"early_exit exit_api exit_error exit_environment_error Error Exception Timeout".split(),
)


@dataclass(frozen=True)
class Failure:
    category: str
    reason: str = ""
    steps: tuple[int, ...] = ()  # the evidence
    judge: str | None = None  # the model that chose the category, if no rule did


def steps_showing(operations: Sequence[Sequence[Operation]], paths: Sequence[str]) -> list[int]:
    return [
        number
        for number, step in enumerate(operations, 1)
        if any(same_file(file, path) for op in step for file in op.files for path in paths)
    ]


def categorise(
    operations: Sequence[Sequence[Operation]],
    stop_reason: str | None,
    patch: Patch | None,
    gold: Patch,
) -> Failure:
    """Why an unresolved run failed. The first rule that holds decides."""
    last = (len(operations),) if operations else ()
    stop = stop_reason or ""
    wanted = modified(gold)
    at_limit = any(word in stop for word in _LIMITS)
    if not stop:
        return Failure("cut_short", "The record ends before the run stopped.", last)
    if not at_limit and stop != "RepeatedFormatError" and any(word in stop for word in _ERRORS):
        return Failure("cut_short", f"It stopped with {stop}.", last)
    edits = [
        (n, op.outcome) for n, step in enumerate(operations, 1) for op in step if op.kind == "edit"
    ]
    applied = [i for i, (_, outcome) in enumerate(edits) if outcome in (None, "applied")]
    since = edits[applied[-1] + 1 :] if applied else edits
    stuck = tuple(number for number, outcome in since if outcome == "rejected")
    if len(stuck) >= 2:
        reason = f"Its last {len(stuck)} edits were rejected, and none was applied after them."
        return Failure("edit_recovery", reason, stuck)
    if stuck and not applied:
        return Failure("edit_recovery", "Its only edit of the code was rejected.", stuck)
    seen = steps_showing(operations, wanted)
    touched = [path for path in wanted if path in (patch or ())]
    if wanted and not seen and not touched:
        looks = [n for n, step in enumerate(operations, 1) if any(op.kind == "view" for op in step)]
        reason = f"It never opened {' or '.join(wanted)}{'' if looks else ', nor any other file'}."
        return Failure("file_never_seen", reason, tuple(looks))
    if at_limit:
        return Failure("out_of_budget", f"It stopped at a limit: {stop}.", last)
    if patch is None:
        return Failure("unknown")
    # A patch can hold scratch files, and changes that setting up the task made.
    idle = not applied and not (touched if wanted else patch)
    if "forfeit" in stop or (idle and stop.lower() == StopReason.SUBMITTED):
        return Failure("gave_up", "It ended the run without a fix to the code.", last)
    if wanted and applied and modified(patch) and not is_near(patch, gold):
        places = ", ".join(f"{path}:{gold[path].lines[0]}" for path in wanted if gold[path].lines)
        reason = f"It saw the right file, but changed nothing near {places}."
        steps = {*seen[:1], *(edits[i][0] for i in applied)}
        return Failure("wrong_place", reason, tuple(sorted(steps)))
    return Failure("unknown")
