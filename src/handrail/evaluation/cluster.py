"""The driver of a Dask cluster: sends jobs to workers, and answers their reports of spending."""

import contextlib
import pickle
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from handrail import extras
from handrail.errors import Cancelled, HandrailError, InputError
from handrail.evaluation import worker
from handrail.evaluation.batch import Runner
from handrail.evaluation.control import Control
from handrail.evaluation.jobs import ATTEMPTS, Job, within_cost_limit
from handrail.evaluation.results import TaskResult, write_lines
from handrail.evaluation.spending import Expense
from handrail.evaluation.task import CODE_VERSION, digest
from handrail.evaluation.worker import pack_run, unpack_run

_CONNECT_SECONDS = 10
_ANSWERING_THREADS = 32  # an answer to a dead worker holds one for the length of a lease


class Cluster(Runner):
    def __init__(self, control: Control, address: str, out: Path) -> None:
        super().__init__(control)
        extras.require("distributed", "cluster", "--cluster")
        from distributed import Client

        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            kind = InputError if isinstance(error, ValueError) else HandrailError
            raise kind(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._has_started: dict[str, bool] = {}  # for each job that is awaited, by its key
        self._lock = threading.Lock()  # so that nothing is held for a job that has ended
        self._has_interrupted = False
        self._answering = ThreadPoolExecutor(_ANSWERING_THREADS)
        self._topic = _topic(out)
        self._client.subscribe_topic(
            self._topic, lambda event: self._answering.submit(self._answer, event[1])
        )
        # The scheduler keeps the reports that came after an earlier driver was killed.
        for _, report in self._client.get_events(self._topic):
            self._count(report)

    def threads(self) -> int:
        return sum(self._client.nthreads().values())

    def perform(self, job: Job, folder: Path) -> TaskResult:
        reason = ""
        for _ in range(ATTEMPTS):
            try:
                limited = within_cost_limit(job, folder, self.control)
                result = self._send(limited, folder)
                if result.status != "stopped" or self.control.reason:
                    return result
                reason = "its worker died, or lost touch with this machine"
            except HandrailError as error:
                return TaskResult(job.task.id, "error", str(error))
            except Exception as error:  # Dask raises many types
                reason = f"the cluster failed: {error!r:.400}"
            if self.control.reason:
                return TaskResult(job.task.id, "stopped")
        return TaskResult(job.task.id, "error", reason)

    def _send(self, job: Job, folder: Path) -> TaskResult:
        key = f"handrail-{secrets.token_hex(8)}"
        terms = worker.LeaseTerms(key, self._topic, str(folder), worker.LEASE_SECONDS)
        arguments = (CODE_VERSION, pickle.dumps((job, terms)), pack_run(folder))
        self._has_started[key] = False
        try:
            result: TaskResult
            result, archive = self._client.submit(worker.run_job, *arguments, key=key).result()
        finally:
            with self._lock:
                del self._has_started[key]
                self.control.release(folder)
        unpack_run(archive, folder)
        return result

    def _count(self, report: worker.Report) -> None:
        # The scheduler may still hold the reports of an earlier release, which have no kind.
        if report.get("kind") in ("running", "charge"):
            self.control.charge(Path(report["run"]), Expense(**report["details"]))

    def _decide(self, report: worker.Report) -> worker.Answer:
        key = report["key"]
        if key not in self._has_started:
            return "stop"
        if report["kind"] == "start":
            # Refuse Dask's own restart of a dead worker's job, which would ignore the lost cost.
            if self._has_started[key] or self.control.reason:
                return "stop"
            self._has_started[key] = True
        elif report["kind"] == "run out":
            self.control.run_out()
        elif report["kind"] == "hold":
            try:
                held = self.control.hold(Path(report["run"]), **report["details"])
            except Cancelled:
                return "stop"
            return "wait" if held is None else held
        return 0

    def _answer(self, report: worker.Report) -> None:
        self._count(report)
        if report["kind"] == "running":
            return
        with self._lock:
            answer = self._decide(report)
        self._client.run(
            worker.answer,
            report["key"],
            answer,
            workers=[report["worker"]],
            on_error="ignore",
            callback_timeout=worker.LEASE_SECONDS,
        )

    def pass_on_interrupt(self) -> None:
        if not self._has_interrupted:
            self._has_interrupted = True
            with contextlib.suppress(OSError):  # the scheduler may be what failed
                self._client.run(worker.interrupt, list(self._has_started), on_error="ignore")

    def close(self) -> None:
        self._client.close()
        self._answering.shutdown()


def _topic(out: Path) -> str:
    """The name under which workers report. It is the same at each start of one batch."""
    file = out / ".cluster-id"
    if not file.exists():
        write_lines(file, [secrets.token_hex(8)])
    return f"handrail-{digest([file.read_text(), str(out)])}"
