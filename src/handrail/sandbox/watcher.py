"""Holds a sandbox to its limits, by looking at it from a thread of the host."""

import contextlib
import functools
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from handrail.sandbox.cgroups import Enforcements
from handrail.sandbox.disk_limit import DiskLimit
from handrail.sandbox.launcher import Launcher
from handrail.sandbox.limits import machine_memory, machine_tasks
from handrail.sandbox.processes import SHELL, UNLABELLED
from handrail.sandbox.written_files import Census

if TYPE_CHECKING:
    from handrail.sandbox.jobs import Processes

_FASTEST_GROWTH = 4 << 30  # in bytes a second; the next look comes before this could pass a limit
_SHORTEST_WAIT = 0.005
_SHORTEST_SCAN_WAIT = 0.05
_LONGEST_SCAN_WAIT = 0.25
_NO_ACTION = "idle"
_JOBS = "handrail.sandbox.jobs"


@dataclass(frozen=True)
class Breach:
    message: str
    is_of_action: bool = False  # the running action was stopped for it


class Watcher:
    """Stops the job that takes a sandbox past a limit, and keeps the news until it is taken.

    A cgroup, where there is one, also holds between two looks.
    """

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._limits = launcher.limits
        self._lock = threading.Lock()
        self._is_over = threading.Event()
        self._thread: threading.Thread | None = None
        self._enforcements = Enforcements()
        self._breaches: list[Breach] = []
        self._known_processes: Processes | None = None
        self.has_killed_all = False  # so the sandbox must be started again
        self.is_out_of_sight = False  # as a container in a virtual machine is
        self._next_scan = 0.0
        self._other_tasks = 0  # on the machine, at the last scan
        self._action = _NO_ACTION
        self._began: dict[str, float] = {}  # each action, by its key
        self._shell_label = SHELL  # the action's key, while the shell runs it
        self.shell = 0  # its id inside the sandbox
        self.killed_shell = 0  # the id of the one that was stopped with the running action

    def start(self, pid: int, tag: str, started: float) -> None:
        """Watch the sandbox whose command has this id, unless it is being watched already."""
        if self._thread:
            return
        self._sandbox = (pid, tag, started)
        self._known_processes = None
        self.has_killed_all = False
        self._disk.find_memory_folders(None if self._launcher.isolated else Path("/"))
        self._next_scan = time.monotonic() + _SHORTEST_SCAN_WAIT
        self._other_tasks = machine_tasks()
        self._is_over.clear()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if thread := self._thread:
            self._thread = None
            self._is_over.set()
            thread.join()
            self._check_cgroup()  # the kernel may be why the sandbox has ended
            if sys.platform == "darwin":  # there, the supervisor cannot find its daemons
                self._scan().kill_labelled()
        self._action = _NO_ACTION
        self._shell_label = SHELL

    def begin_action(self, key: str, text: str) -> None:
        with self._lock:
            self._look()
            self._disk.begin_period(self._written(), text)
            self._action = key
            self._began[key] = time.time()
            self._shell_label = key
            self.killed_shell = 0

    def end_action(self, has_failed: bool) -> None:
        """Look once more, since a quick command can pass a limit between two looks."""
        self._shell_label = SHELL  # at once, so that a stop that is under way spares the shell
        with self._lock:
            if has_failed and not self._known_processes:
                self._scan()
            self._look()
            self._action = _NO_ACTION

    def read_counters(self, counters: bytes) -> None:
        """Learn from the sandbox itself what the kernel did, if it `is_out_of_sight`."""
        with self._lock:
            self._tell_of(self._enforcements.new(counters))

    def take_breaches(self) -> list[Breach]:
        with self._lock:
            breaches = self._breaches
            self._breaches = []
        return list(dict.fromkeys(breaches))

    @functools.cached_property
    def _disk(self) -> DiskLimit:
        """It counts from the first watch, and through a restart, since the files last."""
        return DiskLimit(self._launcher)

    def _watch(self) -> None:
        # Neither an action nor a look at the disk waits while psutil loads.
        loader = threading.Thread(target=importlib.import_module, args=[_JOBS])
        while not self._is_over.wait(self._seconds_to_next_look()):
            if not (loader.ident or _JOBS in sys.modules):
                loader.start()
            with self._lock:
                self._look()
                if loader.is_alive():
                    continue
                if machine_tasks() - self._other_tasks > self._limits.processes:
                    with self._halted():
                        self._check_processes()
                elif time.monotonic() >= self._next_scan:
                    self._check_processes()

    def _seconds_to_next_look(self) -> float:
        seconds = min(self._disk.room / _FASTEST_GROWTH, self._next_scan - time.monotonic())
        return max(seconds, _SHORTEST_WAIT)

    def _look(self) -> None:
        """The checks that take microseconds while all is well."""
        self._check_cgroup()
        self._disk.update()
        if self._disk.room < 0:
            with self._halted():
                self._check_files()

    def _scan(self) -> "Processes":
        if self._known_processes:
            self._known_processes.refresh()
            return self._known_processes
        from handrail.sandbox.jobs import Processes  # psutil would slow the start

        pid, tag, started = self._sandbox
        keeper = self._launcher.keeper()
        processes = self._known_processes = Processes(keeper or pid, tag, started)
        processes.refresh()
        self.is_out_of_sight = self._launcher.may_run_as_real_root and not keeper
        if inside := keeper or processes.supervisor():
            self._enforcements.follow(inside)
            if self._launcher.isolated:
                self._disk.find_memory_folders(Path(f"/proc/{inside}/root"))
        return processes

    def _written(self) -> dict[int, int]:
        if not self._known_processes:
            return {}
        return {pid: usage.written for pid, usage in self._known_processes.usage.items()}

    def _check_cgroup(self) -> None:
        enforced = self._enforcements.new()
        self._tell_of(enforced - {"pids"})
        if "pids" in enforced:
            self._stop_most_threads(self._limits.processes // 2)

    def _tell_of(self, enforced: set[str]) -> None:
        """The kernel has enforced the limits of these controllers."""
        if "memory" in enforced:
            message = f"{self._limits.name_memory()} Its largest process was killed."
            self._breaches.append(Breach(message))
        if "pids" in enforced:
            self._breaches.append(Breach(self._limits.name_processes()))

    @contextlib.contextmanager
    def _halted(self) -> Iterator[None]:
        """A scan takes time, which a runaway would use. One signal halts its process group."""
        group = self._sandbox[0]
        try:
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGSTOP)
            yield
        finally:
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGCONT)

    def _check_processes(self) -> None:
        from handrail.sandbox.jobs import spare_memory

        usage = self._scan().usage.values()
        memory = sum(each.memory for each in usage)
        seconds = (self._limits.memory - memory) / _FASTEST_GROWTH
        seconds = min(max(seconds, _SHORTEST_SCAN_WAIT), _LONGEST_SCAN_WAIT)
        self._next_scan = time.monotonic() + seconds
        threads = sum(each.threads for each in usage)
        self._other_tasks = machine_tasks() - threads
        if threads > self._limits.processes:
            self._stop_most_threads(self._limits.processes)
        elif memory > self._limits.memory:
            self._stop_largest(self._limits.memory, self._limits.name_memory())
        elif memory > machine_memory() // 8 and spare_memory() < machine_memory() // 32:
            # Other programs, or other sandboxes, hold what this one's limit would allow it.
            cause = "The sandbox reached its limit on memory: the machine had almost none left."
            self._stop_largest(machine_memory() // 8, cause)

    def _stop_largest(self, allowed: int, cause: str) -> None:
        processes = self._scan()
        began = time.monotonic()
        if sum(processes.exact_memory().values()) <= allowed:
            self._next_scan += 4 * (time.monotonic() - began)  # the exact count is slow
            return
        with processes.frozen():
            shares = processes.exact_memory()  # the job may have ended since the count
            if sum(shares.values()) > allowed:
                self._stop(self._heaviest(lambda pids: sum(shares.get(p, 0) for p in pids)), cause)

    def _stop_most_threads(self, allowed: int) -> None:
        processes = self._scan()

        def threads(pids: Iterable[int]) -> int:
            return sum(processes.usage[pid].threads for pid in pids if pid in processes.usage)

        killed: list[int] = []
        with processes.frozen():
            if threads(processes.usage) > allowed:
                label = self._heaviest(threads)
                killed = self._jobs().get(label, [])
                self._stop(label, self._limits.name_processes())
            else:  # the command has ended by itself
                self._tell_of({"pids"})
        processes.wait_until_reaped(killed)
        self._enforcements.is_new("pids")  # the refusals up to now were that job's

    def _check_files(self) -> None:
        processes = self._scan()
        with processes.frozen():
            census, cause = self._disk.judge(self._written())
            if not cause:
                return
            label = self._writer(processes, census)
            self._stop(label, cause, self._disk.make_room(census, self._began.get(label)))
        if self.has_killed_all:  # the job could not be frozen, and has written on since the count
            self._disk.judge({})
        self._disk.update()
        self._disk.begin_period(self._written())

    def _writer(self, processes: "Processes", census: Census) -> str:
        """The label of the job that fills the disk. When in doubt, it is the running action."""
        jobs = self._jobs()
        unlabelled = jobs.pop(UNLABELLED, [])
        written = self._written()
        if self._shell_label == SHELL:  # what it has written, its ended commands wrote
            jobs.pop(SHELL, None)
        weights = {label: self._disk.weigh(pids, written, census) for label, pids in jobs.items()}
        if any(weights.values()):
            return max(weights, key=lambda label: weights[label])
        # The supervisor passes on all that is printed, so only its open files are telling.
        if self._disk.largest_open(unlabelled) > census.real_part:
            return UNLABELLED
        if self._action != _NO_ACTION:
            return self._action
        return max(jobs, key=lambda label: processes.cpu_seconds(jobs[label]), default=_NO_ACTION)

    def _jobs(self, shell_label: str = "") -> dict[str, list[int]]:
        assert self._known_processes
        began = self._began.get(self._action, 0)
        shell_label = shell_label or self._shell_label
        return self._known_processes.jobs(self.shell, shell_label, self._action, began)

    def _heaviest(self, weigh: Callable[[list[int]], int]) -> str:
        jobs = self._jobs()
        return max(jobs, key=lambda label: weigh(jobs[label]), default=UNLABELLED)

    def _stop(self, label: str, cause: str, advice: str = "") -> None:
        assert self._known_processes
        shell_label = self._shell_label  # read once, since the action may end meanwhile
        jobs = self._jobs(shell_label)
        is_of_action = self._action != _NO_ACTION and label == self._action
        if label == UNLABELLED or jobs.keys() <= {UNLABELLED}:
            # The job cannot be told from the supervisor, or an engine keeps it out of our reach.
            self._known_processes.kill_all()
            self._launcher.kill_inside()
            self.has_killed_all = True
            is_of_action = self._action != _NO_ACTION
            what = "All its processes were stopped."
        else:
            self._known_processes.kill(jobs.get(label, []))
            if label == shell_label:
                self.killed_shell = self.shell
            what = _describe(label, is_of_action, label in jobs)
        self._breaches.append(Breach(" ".join(filter(None, [cause, what, advice])), is_of_action))


def _describe(label: str, is_of_action: bool, was_running: bool) -> str:
    if not was_running:
        return ""
    if is_of_action:
        return "The command was stopped."
    if label.startswith("service-"):
        return "A service was stopped."
    return "A background job was stopped."
