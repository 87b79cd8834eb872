"""Measures the time from launch to the first request, on each protocol and beside mini-swe-agent.

    python -m benchmarks.start DJANGO --handrail VENV [VENV ...] [--mini VENV]

The programs take turns. Processor time is that of the agent's own process, and moves less than the
clock on a busy machine. Linux only.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.contestants import Contestant, Handrail, Mini
from benchmarks.overhead import environment
from tests.scripting import model_flags
from tests.servers import Drop, ScriptedServer
from tests.support import git, make_repo


def one_start(contestant: Contestant, protocol: str, repo: Path) -> tuple[float, float]:
    """Seconds by the clock, and of processor time."""
    ticks = []

    def reply(_: object):
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        ticks.append(int(fields[11]) + int(fields[12]))
        process.kill()
        return Drop()

    record = Path(tempfile.mkdtemp(dir=repo.parent))
    with ScriptedServer(protocol, reply, check=False) as server:
        command, nothing = contestant.command(server.url, repo, record), subprocess.DEVNULL
        command += model_flags(server) if protocol != "chat" else []
        env = environment(contestant, repo.parent)
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=repo, env=env, stdin=nothing, stdout=nothing)
        process.wait()
    if not server.requests:
        raise SystemExit(f"{contestant.name} made no request")
    return server.requests[0].arrived - began, ticks[0] / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("django", type=Path, help="Django 5.2's unpacked source archive")
    parser.add_argument("--handrail", type=Path, nargs="+", required=True, metavar="VENV")
    parser.add_argument("--mini", type=Path, metavar="VENV")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    entries = [
        (Handrail(venv.absolute()), protocol)
        for protocol in ("chat", "responses", "messages")
        for venv in options.handrail
    ]
    entries += [(Mini(options.mini.absolute()), "chat")] if options.mini else []
    samples = [[] for _ in entries]
    with tempfile.TemporaryDirectory() as temporary:
        repo = make_repo(shutil.copytree(options.django, Path(temporary, "django")), {})
        git(repo, "gc", "-q")
        for _ in range(options.rounds):
            for entry, taken in zip(entries, samples, strict=True):
                taken.append(one_start(*entry, repo))
        print("| Medians | Protocol | Clock | Processor |\n|---|---|---|---|")
        for (contestant, protocol), taken in zip(entries, samples, strict=True):
            clock, processor = map(statistics.median, zip(*taken, strict=True))
            name = f"{contestant.name} ({contestant.venv.name})"
            print(f"| {name} | {protocol} | {clock:.2f} s | {processor:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
