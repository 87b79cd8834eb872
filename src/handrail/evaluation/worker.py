"""A cluster's worker: runs a job only for as long as the driver renews its lease.

The worker sends no request until the driver has set aside its cost. So a driver that has died, or
has spent its budget, pays for no further request.
"""

import contextlib
import io
import pickle
import queue
import re
import tarfile
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

from handrail.errors import Cancelled, HandrailError
from handrail.evaluation.control import Control
from handrail.evaluation.jobs import perform
from handrail.evaluation.results import TaskResult
from handrail.evaluation.sources import unpack
from handrail.evaluation.spending import Expense
from handrail.evaluation.task import CODE_VERSION
from handrail.repository.removal import remove_tree, scratch_folder

LEASE_SECONDS = 20  # how long a worker waits for the driver's answer


# The dollars that are set aside, "wait" to ask for them again, or "stop".
Answer = float | Literal["wait", "stop"]
Kind = Literal["start", "hold", "running", "charge", "run out"]


class Report(TypedDict):
    kind: Kind
    key: str  # the job's key in Dask
    worker: str  # its address
    run: str  # the run's folder on the driver
    details: dict[str, Any]  # the arguments of `Control.hold`, or the fields of an `Expense`


class LeaseTerms(NamedTuple):
    key: str
    topic: str  # where the reports go
    run: str
    seconds: float


_leases: dict[str, "_Lease"] = {}  # of the jobs that are running here, by key


class _Lease:
    """The batch's account, as a worker reaches it."""

    poll_seconds = 0.5

    def __init__(self, terms: LeaseTerms) -> None:
        from distributed import get_worker

        self.control = Control()
        self.answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._terms = terms
        self._has_ended = False
        self._latest_request: str | None = None
        self._worker = get_worker()

    def hold(self, run: Path, request: str, least: float, most: float) -> float | None:
        answer = self.renew("hold", {"request": request, "least": least, "most": most})
        if answer == "stop":
            raise Cancelled
        return None if answer == "wait" else answer

    def charge(self, run: Path, expense: Expense) -> None:
        details = asdict(expense) | {"run": Path(self._terms.run).name}
        # The driver must know of a request before it is sent, in case this worker dies.
        is_new = expense.id != self._latest_request
        self._latest_request = expense.id
        if expense.is_final or is_new:
            self.renew("charge", details)
        else:  # waiting for an answer would hold up the reply
            self._report("running", details)

    def run_out(self) -> None:
        self.renew("run out", {})

    def renew(self, kind: Kind, details: dict[str, Any]) -> Answer:
        self._report(kind, details)
        answer: Answer = "stop"
        with contextlib.suppress(queue.Empty):
            if not self._has_ended:
                answer = self.answers.get(timeout=self._terms.seconds)
        if answer == "stop":
            self._has_ended = True
            self.control.stop("its lease has ended")
        return answer

    def _report(self, kind: Kind, details: dict[str, Any]) -> None:
        terms = self._terms
        address = self._worker.address
        report = Report(kind=kind, key=terms.key, worker=address, run=terms.run, details=details)
        self._worker.log_event(terms.topic, report)


def run_job(version: str, pickled: bytes, archive: bytes) -> tuple[TaskResult, bytes]:
    """The job comes pickled, since another version's classes may fail to load."""
    if version != CODE_VERSION:
        raise HandrailError(f"a worker has Handrail {CODE_VERSION}, and this machine {version}")
    job, terms = pickle.loads(pickled)
    lease = _leases[terms.key] = _Lease(terms)
    try:
        with scratch_folder() as scratch:
            unpack_run(archive, scratch / "run")
            lease.renew("start", {})
            result = perform(job, scratch / "run", lease.control, lease)
            return result, pack_run(scratch / "run")
    finally:
        _leases.pop(terms.key, None)


def answer(key: str, answer: Answer) -> None:
    if lease := _leases.get(key):
        lease.answers.put(answer)


def interrupt(keys: list[str]) -> None:
    for lease in filter(None, map(_leases.get, keys)):
        lease.control.interrupt()


def pack_run(folder: Path) -> bytes:
    """A run's folder, to travel between the driver and a worker, which share no file system."""
    if not folder.exists():
        return b""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz", compresslevel=1) as archive:
        archive.add(folder, ".", filter=_without_copies)
    return data.getvalue()


def _without_copies(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Leaves out a killed run's copy of the repository, which its checkpoints can rebuild."""
    return None if re.fullmatch(r"\./(attempts/\d+/)?work", entry.name) else entry


def unpack_run(data: bytes, folder: Path) -> None:
    if not data:
        return
    draft = folder.with_name(f".{folder.name}.draft")
    remove_tree(draft)
    draft.mkdir(parents=True)
    with tempfile.NamedTemporaryFile() as archive:  # tarfile is unsafe before Python 3.11.4
        archive.write(data)
        archive.flush()
        unpack(Path(archive.name), draft)
    remove_tree(folder)
    draft.rename(folder)
