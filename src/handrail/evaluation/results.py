"""Each task's result, and the file that stores them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from handrail.evaluation.jsonl import AppendOnlyFile
from handrail.runs.folder import RunFolder

# "error" is a failure of the infrastructure. It and "stopped" are tried again at the next start.
Status = Literal["resolved", "unresolved", "error", "stopped", "sound", "broken"]


@dataclass(frozen=True, slots=True)
class TaskResult:
    id: str
    status: Status
    reason: str = ""
    patch: str | None = None  # its digest; "" for an empty one, None where there is none yet
    stop_reason: str | None = None
    steps: int = 0
    cost: float | None = None  # US dollars; None where unknown
    attempts: tuple[bool, ...] = ()  # under agent.best_of, whether each one is resolved
    record: str | None = None  # for a check, the task's fingerprint at the time
    tampering: str = ""  # how the patch interferes with its tests
    tokens: int | None = None  # sent and received
    served_models: tuple[str, ...] = ()
    version: str | None = None  # of the Handrail that gave this result

    @property
    def is_final(self) -> bool:
        return self.status not in ("error", "stopped")

    @property
    def is_graded(self) -> bool:
        return self.status in ("resolved", "unresolved")


class ResultsFile:
    """results.jsonl, in which a task's last line is its result."""

    def __init__(self, path: Path) -> None:
        self._file = AppendOnlyFile(path, TaskResult, "a task's result")
        self.latest = {result.id: result for result in self._file.read()}

    def add(self, result: TaskResult) -> None:
        self._file.append(result)
        self.latest[result.id] = result


def paid_run(folder: Path) -> RunFolder | None:
    """The run in this folder, if it has had a reply."""
    run = RunFolder(folder)
    if not run.log_file.is_file() or b"\n" not in run.log_file.read_bytes():
        return None
    if run.state.replies or run.state.step or run.has_reply():
        return run
    return None
