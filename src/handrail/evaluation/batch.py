"""Runs many jobs at once, and stores each result as it arrives."""

import queue
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from handrail.config.settings import Settings
from handrail.errors import HandrailError, SandboxError
from handrail.evaluation.control import Control
from handrail.evaluation.jobs import Job, perform, within_cost_limit
from handrail.evaluation.results import ResultsFile, TaskResult
from handrail.evaluation.series import Series
from handrail.evaluation.task import Task, fingerprint_of
from handrail.evaluation.tasks.own import OwnTask

_MOST_ERRORS_IN_A_ROW = 10
_GRACE_SECONDS = 10  # after an interrupt, for replies that are being paid for

_WITH_STORAGE = ("docker", "podman")
_ENGINE_SECONDS = 120


@dataclass(frozen=True)
class PlannedSeries:
    """A series to run: with a model, or with patches that are only to be graded."""

    series: Series
    settings: Settings
    patches: Mapping[str, bytes] | None = None  # None where a model is to write them


@dataclass(frozen=True, slots=True)
class _Work:
    job: Job
    folder: Path
    results: ResultsFile
    name: str


_Finished = queue.SimpleQueue[tuple[_Work, TaskResult] | None]  # None when a thread has ended


class Runner:
    """Runs jobs on this machine. `Cluster` runs them elsewhere."""

    def __init__(self, control: Control) -> None:
        self.control = control

    def perform(self, job: Job, folder: Path) -> TaskResult:
        try:
            job = within_cost_limit(job, folder, self.control)
        except HandrailError as error:
            return TaskResult(job.task.id, "error", str(error))
        try:
            return perform(job, folder, self.control, self.control)
        finally:
            self.control.release(folder)

    def pass_on_interrupt(self) -> None:
        """Called repeatedly once the batch is interrupted."""


@dataclass
class Batch:
    entries: Sequence[PlannedSeries]
    tasks: Sequence[Task]
    runner: Runner
    workers: int
    on_result: Callable[[str, TaskResult], None]
    removes_images: bool = False

    def run(self, checks: Path, in_full: bool) -> None:
        """First tries the empty patch on own tasks or, `in_full`, it and the gold one on all."""
        try:
            self._check(checks, in_full)
            # Task by task, so that a batch that stops early can still be compared in pairs.
            self._work(
                _Work(job, each.series.run_folder(task.id), each.series.results, each.series.label)
                for task in self.tasks
                for each in self.entries
                if (job := _job(each, task))
            )
        finally:
            for entry in self.entries:
                entry.series.write_reports()

    def _check(self, checks: Path, in_full: bool) -> None:
        by_sandbox: dict[str, list[PlannedSeries]] = {}
        for entry in self.entries:
            by_sandbox.setdefault(fingerprint_of(entry.settings.sandbox), []).append(entry)
        for key, entries in by_sandbox.items():
            tasks = [
                task
                for task in self.tasks
                if in_full or (isinstance(task, OwnTask) and any(_job(e, task) for e in entries))
            ]
            if not tasks:
                continue
            (folder := checks / key).mkdir(parents=True, exist_ok=True)
            results = ResultsFile(folder / "results.jsonl")
            settings = entries[0].settings
            jobs = (Job(task, settings, check="both" if in_full else "empty") for task in tasks)
            names = entries[0].series.config.folder_names
            self._work(
                _Work(job, folder / names[job.task.id], results, "check")
                for job in jobs
                if not _is_checked(results.latest.get(job.task.id), job)
            )
            latest = results.latest
            found = {task.id: latest[task.id] for task in tasks if task.id in latest}
            for id, each in found.items():
                for entry in entries:
                    _apply_check(entry.series, id, each)
            failed = {id for id, each in found.items() if each.status == "error"}
            self.tasks = [task for task in self.tasks if task.id not in failed]

    def _work(self, works: Iterable[_Work]) -> None:
        # Tasks that failed before go last, or ten in a row would stop every later start too.
        waiting = sorted(works, key=_failed_before)[::-1]
        done = _Finished()
        images = _ImageRemover(work.job for work in waiting) if self.removes_images else None

        def serve() -> None:
            try:
                while not self.runner.control.reason:
                    try:
                        work = waiting.pop()
                    except IndexError:
                        break
                    result = self.runner.perform(work.job, work.folder)
                    done.put((work, result))
                    if images and result.is_final:
                        images.finish(work.job)
            finally:
                done.put(None)

        threads = min(self.workers, len(waiting))
        for _ in range(threads):
            # Daemons, since nothing can stop one that waits for a provider.
            threading.Thread(target=serve, daemon=True).start()
        try:
            self._collect(done, threads)
        except BaseException:
            self.runner.control.interrupt()
            raise

    def _collect(self, done: _Finished, threads: int) -> None:
        control = self.runner.control
        errors = 0
        deadline = float("inf")
        while threads and time.monotonic() < deadline:
            if control.interrupted:
                self.runner.pass_on_interrupt()
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            try:
                finished = done.get(timeout=0.2)
            except queue.Empty:
                continue
            if finished is None:
                threads -= 1
                continue
            work, result = finished
            if work.job.check:
                result = replace(result, record=_record(work.job))
            if (spent := control.spent_on(work.folder)) > (result.cost or 0):
                # Include the cost of steps that a dead worker lost.
                result = replace(result, cost=spent)
            # Or tasks that can never be checked would keep every start from reaching the others.
            is_known = work.job.check and _failed_before(work)
            work.results.add(result)
            if result.reason or work.job.check != "empty":
                self.on_result(work.name, result)
            errors = errors + 1 if result.status == "error" and not is_known else 0
            if errors >= _MOST_ERRORS_IN_A_ROW:
                control.stop(f"{errors} tasks in a row ended in an error")


def _failed_before(work: _Work) -> bool:
    earlier = work.results.latest.get(work.job.task.id)
    return bool(earlier and earlier.status == "error")


def _job(entry: PlannedSeries, task: Task) -> Job | None:
    """The job for this task, or None if it is finished or has no prediction."""
    earlier = entry.series.results.latest.get(task.id)
    if earlier and earlier.is_final:
        return None
    if entry.patches is None:
        return Job(task, entry.settings)
    return Job(task, entry.settings, entry.patches[task.id]) if task.id in entry.patches else None


def _record(job: Job) -> str:
    return job.task.fingerprint + (" empty" if job.check == "empty" else "")


def _is_checked(found: TaskResult | None, job: Job) -> bool:
    """Whether the task was checked at least so far, and its record has not changed since."""
    return bool(found and found.is_final and found.record in (job.task.fingerprint, _record(job)))


def _apply_check(series: Series, task_id: str, found: TaskResult) -> None:
    own = series.results.latest.get(task_id) or TaskResult(task_id, "stopped")
    if found.status == own.status == "broken":
        return
    if found.status == "broken" or (found.status == "error" and not own.is_final):
        series.results.add(replace(own, status=found.status, reason=found.reason))
    elif found.status == "sound" and own.status == "broken":  # its record has been fixed
        series.results.add(replace(own, status="stopped", reason=""))


def check_engine(engine: str) -> None:
    if engine in _WITH_STORAGE and (problem := _failure_of(engine, "info")):
        raise SandboxError(f"{engine} does not answer: {problem}")


def _failure_of(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_ENGINE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = " ".join((done.stderr or done.stdout).split())[-300:]
    return (said or "it failed") if done.returncode else ""


class _ImageRemover:
    """Removes an image after the last job that needs it, unless the user has named it."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._needed = Counter(map(_image, jobs))
        self._lock = threading.Lock()

    def finish(self, job: Job) -> None:
        kind = _image(job)
        with self._lock:
            self._needed[kind] -= 1
            is_last = not self._needed[kind]
        engine, _, image = kind.partition(":")
        if engine in _WITH_STORAGE and is_last:
            _failure_of(engine, "rmi", "--", image)  # refused while another batch uses it


def _image(job: Job) -> str:
    wanted = job.settings.sandbox
    if isinstance(job.task, OwnTask) or not wanted.kind.endswith(("auto", ":{image}")):
        return ""
    return job.task.sandbox(wanted).kind
