"""Decides which processes belong to an action, so that a timeout ends those and no others."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

# A process carries the label of the action or the service that started it, or else one of these.
SHELL = "shell"  # the model's shell and its subshells; see supervisor.sh
EARLIER = "earlier"  # subshells that earlier actions left in the background
ORPHANS = "orphans"  # subshells whose parents have ended, as a fork bomb's do
UNLABELLED = ""  # the supervisor, and any orphan that has dropped its environment

_JOB = re.compile(r"^(?:\[\d+\])?[ +|-]*(\d+) ", re.MULTILINE)
_PROCESS = re.compile(r"^ *(\d+) (?:\(.*\) \S )? *(\d+)\b", re.MULTILINE)  # /proc/*/stat, or ps


def action_processes(listing: str, shell: int) -> set[int]:
    """The shell and what the action started, from the supervisor's `processes` listing."""
    jobs, tagged, table = listing.split("\n--\n", 2)
    earlier_jobs = {int(pid) for pid in _JOB.findall(jobs)}
    return family([shell, *map(int, tagged.split())], table, earlier_jobs)


def tagged_processes(listing: str) -> set[int]:
    """The processes that carry the listing's tag, and their descendants."""
    _, tagged, table = listing.split("\n--\n", 2)
    return family(map(int, tagged.split()), table)


def family(ancestors: Iterable[int], table: str, left_out: Collection[int] = ()) -> set[int]:
    """These processes and their descendants, but for those `left_out` and theirs."""
    children = defaultdict(list)
    for pid, parent in _PROCESS.findall(table):
        children[int(parent)].append(int(pid))
    found: set[int] = set()
    waiting = list(ancestors)
    while waiting:
        pid = waiting.pop()
        if pid not in found and pid not in left_out:
            found.add(pid)
            waiting += children[pid]
    return found
