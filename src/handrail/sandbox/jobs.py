"""A sandbox's processes as the host sees them, sorted by the action or service that started them.

The host looks for itself, since a sandbox that is out of memory or processes cannot answer.
"""

import contextlib
import os
import re
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from handrail.sandbox.link import BOOTSTRAP
from handrail.sandbox.processes import EARLIER, ORPHANS, SHELL, UNLABELLED, Family, own_namespace
from handrail.sandbox.written_files import BLOCK

_GONE = (psutil.Error, OSError)
_FREEZE_ROUNDS = 50
_REAPING_SECONDS = 3
_TICK = 0.01  # to which Linux rounds the time at which a process began
_PRIVATE_MEMORY = re.compile(rb"(?m)^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)")
_SHARE_OF_MEMORY = re.compile(rb"(?m)^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)")


@dataclass
class Usage:
    memory: int = 0  # pages that several processes share are counted for each
    threads: int = 0
    written: int = 0  # the most room that its writes can have taken, and its ended children's


class Processes:
    """The processes of one start of a sandbox."""

    def __init__(self, root: int, tag: str, began: float) -> None:
        self._root = root
        self._tag = tag
        self._began = began
        self._namespace = own_namespace(root, "pid")  # a container's
        self._others: set[int] = set()
        self._killed: set[int] = set()
        self._members: dict[int, psutil.Process] = {}
        self.usage: dict[int, Usage] = {}

    def refresh(self) -> None:
        self._find()
        self.usage = {}
        for pid, process in self._members.items():
            with contextlib.suppress(*_GONE):
                usage = _usage(process)
                if pid in self._killed:  # no other job may be stopped for what it still holds
                    usage = Usage(written=usage.written)
                # A dead orphan only waits for the machine's first process to reap it.
                is_orphan = not usage.memory and process.ppid() not in self._members
                if not (is_orphan and process.status() == psutil.STATUS_ZOMBIE):
                    self.usage[pid] = usage

    def _find(self) -> None:
        """Only new processes are examined, so a look costs little on a busy machine."""
        pids = set(psutil.pids())
        self._others &= pids
        self._killed &= pids
        self._members = {pid: each for pid, each in self._members.items() if pid in pids}
        new: dict[int, psutil.Process] = {}
        parents = {}
        for pid in pids - self._others - self._members.keys():
            with contextlib.suppress(*_GONE):
                new[pid] = psutil.Process(pid)
                parents[pid] = new[pid].ppid()
        orphans = (pid for pid in parents if self._is_orphan_of_ours(new[pid]))
        ours = Family(parents).descendants([*self._members, self._root, *orphans])
        self._members |= {pid: new[pid] for pid in ours if pid in new}
        self._others |= new.keys() - self._members.keys()

    def _is_orphan_of_ours(self, process: psutil.Process) -> bool:
        # An engine starts the supervisor from outside, and a new shell has no label at first.
        if self._namespace and own_namespace(process.pid, "pid") == self._namespace:
            return True
        with contextlib.suppress(*_GONE):
            # A start time is known only to the second.
            if process.create_time() > self._began - 2:
                return os.getsid(process.pid) == self._root or bool(self._own_label(process))
        return False

    def _own_label(self, process: psutil.Process) -> str:
        with contextlib.suppress(*_GONE):
            tag, _, label = process.environ().get("HANDRAIL_ACTION", "").partition(".")
            if tag == self._tag:
                return label.rstrip(".")
        return UNLABELLED

    def supervisor(self) -> int | None:
        """The host's id of a process that lasts as long as this start, and is inside it."""
        parents = {}
        for process in self._members.values():
            with contextlib.suppress(*_GONE):
                if tuple(process.cmdline()) == BOOTSTRAP:
                    parents[process.pid] = process.ppid()
        return next(iter(Family(parents).eldest), None)

    def jobs(self, shell: int, shell_label: str, action: str, since: float) -> dict[str, list[int]]:
        """The processes by label. `shell` is the id that the model's shell has inside.

        A job is a whole tree below the shell, so that a loop ends along with its latest command.
        A tree of subshells shows no label, and is `action`'s if it began `since` that time.
        """
        parents = {}
        labels = {}
        for pid, process in self._members.items():
            with contextlib.suppress(*_GONE):
                parents[pid] = process.ppid()
                labels[pid] = self._own_label(process)
        family = Family(parents)
        jobs = defaultdict(list)
        waiting = [(pid, UNLABELLED) for pid in family.eldest]
        while waiting:
            pid, inherited = waiting.pop()
            if labels[pid] == SHELL and not inherited and _inner_id(pid) == shell:
                jobs[shell_label].append(pid)
                waiting += [(child, SHELL) for child in family.children[pid]]
            elif labels[pid] or inherited:
                tree = family.descendants([pid])
                named = (labels[each] for each in tree if labels[each] not in (SHELL, UNLABELLED))
                label = next(named, None)
                if labels[pid] == SHELL and not inherited:
                    label = ORPHANS
                elif not label and self._began_before(pid, since):
                    label = EARLIER
                jobs[label or action] += tree
            else:
                jobs[UNLABELLED].append(pid)
                waiting += [(child, UNLABELLED) for child in family.children[pid]]
        return jobs

    def _began_before(self, pid: int, moment: float) -> bool:
        with contextlib.suppress(*_GONE):
            began = self._members[pid].create_time()
            if sys.platform == "linux":  # psutil counts from a time of boot that is rounded
                began += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
            return bool(began + _TICK < moment)
        return False

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Hold every command still, so that none forks or writes while it is being judged.

        The supervisor goes on, since it must clean up if Handrail is killed meanwhile.
        """
        seen: set[int] = set()
        stopped: list[int] = []
        try:
            for _ in range(_FREEZE_ROUNDS):
                self._find()
                jobs = self.jobs(0, SHELL, SHELL, 0)
                self.send(signal.SIGCONT, jobs.pop(UNLABELLED, []))
                found = [pid for job in jobs.values() for pid in job if pid not in seen]
                if not found:
                    break
                seen.update(found)
                running = [pid for pid in found if self._is_running(pid)]
                stopped += running
                self.send(signal.SIGSTOP, running)
            self.refresh()
            yield
        finally:
            self.send(signal.SIGCONT, stopped)

    def _is_running(self, pid: int) -> bool:
        with contextlib.suppress(*_GONE):
            return bool(self._members[pid].status() != psutil.STATUS_STOPPED)
        return False

    def send(self, number: int, pids: Iterable[int]) -> None:
        for pid in pids:
            with contextlib.suppress(KeyError, *_GONE):
                self._members[pid].send_signal(number)

    def kill(self, pids: Collection[int]) -> None:
        self._killed.update(pids)
        self.send(signal.SIGKILL, pids)

    def kill_all(self) -> None:
        """The first process is spared, so that it can clean up."""
        self.kill(self._members.keys() - {self._root})

    def kill_labelled(self) -> None:
        """End all that actions and services have started, and spare the supervisor."""
        jobs = self.jobs(0, SHELL, SHELL, 0)
        self.kill([pid for label, pids in jobs.items() if label != UNLABELLED for pid in pids])

    def wait_until_reaped(self, pids: list[int]) -> None:
        """Until then they count against a cgroup's limit, and the next command could not start."""
        deadline = time.monotonic() + _REAPING_SECONDS
        allowed = len(pids) // 2  # the shell reaps its own children only when it next runs
        while sum(map(psutil.pid_exists, pids)) > allowed and time.monotonic() < deadline:
            time.sleep(0.01)

    def cpu_seconds(self, pids: Iterable[int]) -> float:
        seconds = 0.0
        for pid in pids:
            with contextlib.suppress(*_GONE):
                seconds += sum(self._members[pid].cpu_times()[:4])
        return seconds

    def exact_memory(self) -> dict[int, int]:
        """Each process's memory, with shared pages divided among those that share them."""
        shares = {}
        for pid in self.usage.keys() - self._killed:
            shares[pid] = self.usage[pid].memory
            with contextlib.suppress(OSError):
                rollup = Path(f"/proc/{pid}/smaps_rollup").read_bytes()
                if b"Pss_Anon" in rollup:
                    shares[pid] = sum(map(int, _SHARE_OF_MEMORY.findall(rollup))) << 10
        return shares


def _usage(process: psutil.Process) -> Usage:
    if not psutil.LINUX:
        return Usage(process.memory_info().rss, process.num_threads())
    # Unlike the resident size, this leaves out mapped files and includes what is swapped.
    status = Path(f"/proc/{process.pid}/status").read_bytes()
    usage = Usage(sum(map(int, _PRIVATE_MEMORY.findall(status))) << 10)
    usage.threads = int(status.partition(b"\nThreads:")[2].split()[0])
    with contextlib.suppress(AttributeError, *_GONE):
        counters = process.io_counters()
        usage.written = max(
            counters.write_chars, counters.write_bytes, counters.write_count * BLOCK
        )
    return usage


def _inner_id(pid: int) -> int:
    """The id that a process has in its own namespace."""
    with contextlib.suppress(OSError):
        if found := re.search(rb"\nNSpid:.*\s(\d+)\n", Path(f"/proc/{pid}/status").read_bytes()):
            return int(found[1])
    return pid


def spare_memory() -> int:
    """What the machine can still give, swap included."""
    return int(psutil.virtual_memory().available + psutil.swap_memory().free)
