"""Decides which processes belong to an action, so that a timeout ends those and no others."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

# A process carries the label of the action or the service that started it, or else one of these.
SHELL = "shell"  # the model's shell and its subshells; see supervisor.sh
EARLIER = "earlier"  # subshells that earlier actions left in the background
ORPHANS = "orphans"  # subshells whose parents have ended, as a fork bomb's do
UNLABELLED = ""  # the supervisor, and any orphan that has dropped its environment

_JOB = re.compile(r"^(?:\[\d+\])?[ +|-]*(\d+) ", re.MULTILINE)
_PROCESS = re.compile(r"^ *(\d+) (?:\(.*\) \S )? *(\d+)\b", re.MULTILINE)  # /proc/*/stat, or ps


def listed_processes(listing: str, shell: int = 0) -> set[int]:
    """What an action or a service started, and any `shell`, from the supervisor's `processes`."""
    jobs, tagged, table = listing.split("\n--\n", 2)
    earlier_jobs = {int(pid) for pid in _JOB.findall(jobs)} if shell else set()
    parents = {int(pid): int(parent) for pid, parent in _PROCESS.findall(table)}
    ancestors = filter(None, [shell, *map(int, tagged.split())])
    return set(Family(parents).descendants(ancestors, earlier_jobs))


def own_namespace(pid: int, kind: str) -> str | None:
    """A process's namespace of this kind, unless that is Handrail's too."""
    with contextlib.suppress(OSError):
        namespace = os.readlink(f"/proc/{pid}/ns/{kind}")
        if namespace != os.readlink(f"/proc/self/ns/{kind}"):
            return namespace
    return None


class Family:
    """Processes by their parents."""

    def __init__(self, parents: Mapping[int, int]) -> None:
        self.eldest = [pid for pid, parent in parents.items() if parent not in parents]
        self.children: dict[int, list[int]] = defaultdict(list)
        for pid, parent in parents.items():
            self.children[parent].append(pid)

    def descendants(self, ancestors: Iterable[int], left_out: Collection[int] = ()) -> list[int]:
        """These processes and then their descendants, but for those `left_out` and theirs."""
        found: dict[int, None] = {}
        waiting = list(ancestors)
        for pid in waiting:
            if pid not in found and pid not in left_out:
                found[pid] = None
                waiting += self.children[pid]
        return list(found)
