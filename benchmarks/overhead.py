"""Measures the cost of the harness: Handrail and any installed peer, in turn, on Django's source.

    python -m benchmarks.overhead DJANGO --handrail VENV [--mini VENV] [--swe-agent VENV SOURCE]

Each VENV holds one agent and nothing else. A scripted server holds each reply for 200 ms, and a
step's overhead runs from the reply being sent to the next request arriving. Linux only.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from benchmarks.contestants import FILE, Contestant, Earlier, Handrail, Mini, SweAgent, plain_action
from tests.servers import ScriptedServer
from tests.support import make_repo

HOLD = 0.2
# A row's name, its kind of action, its steps, and what the answer must hold for step n.
STEPS = [
    ("`echo hi`, steps 1-10", "echo", range(1, 11), "hi {n}"),
    ("View 100 lines", "view", range(11, 21), "class BaseIterable"),
    ("Search the repository", "search", range(21, 31), "models/query.py"),
    ("A guarded edit", "edit", range(31, 41), "MAX_GET_RESULTS = {n}"),
    ("`echo hi`, steps 400-410", "echo", range(400, 411), "hi {n}"),
]
START, MEMORY = "Start to first request", "Peak memory at step 50"
WRITTEN, SIZE = "Bytes written to the record by step 400", "Installed size"
Samples = dict[str, list[float]]


def family(pid: int) -> list[Path]:
    """The folders in /proc of a process and its descendants."""
    found = [Path(f"/proc/{pid}")]
    for process in found:
        for children in process.glob("task/*/children"):
            with contextlib.suppress(OSError):
                found += (Path(f"/proc/{child}") for child in children.read_text().split())
    return found


def total(files: list[Path], field: str) -> int:
    amount = 0
    for file in files:
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            amount += int(file.read_text().partition(field)[2].split()[0])
    return amount


def size(folder: Path) -> int:
    return sum(file.lstat().st_size for file in folder.rglob("*") if not file.is_dir())


def environment(contestant: Contestant, scratch: Path) -> dict[str, str]:
    return {
        "PATH": f"{contestant.venv}/bin:/usr/bin:/bin",
        "HOME": tempfile.mkdtemp(dir=scratch),
        "OPENAI_API_KEY": "none",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "MSWEA_CONFIGURED": "true",
    }


def one_run(contestant: Contestant, repo: Path, steps: int, samples: Samples) -> None:
    record, written_at_start = Path(tempfile.mkdtemp(dir=repo.parent)), 0
    kinds = {step: kind for _, kind, span, _ in STEPS for step in span}

    def reply(_: object):
        nonlocal written_at_start
        step = len(server.requests)
        # All that the agent's own process writes, so a little more than its record.
        written = total(list(Path(f"/proc/{process.pid}").glob("task/*/io")), "wchar:")
        if step == 1:
            written_at_start = written
        elif step == 51:
            peaks = total([each / "status" for each in family(process.pid)], "VmHWM:")
            samples[MEMORY].append(peaks * 1024 / 1e6)
        elif step == 401:
            samples[WRITTEN].append(
                (written - written_at_start + size(record / "checkpoints")) / 1e6
            )
        action = contestant.action(kinds.get(step, "echo"), step)
        return replace(
            contestant.say(action if step <= steps else contestant.last_action), delay=HOLD
        )

    env = environment(contestant, repo.parent)
    with ScriptedServer("chat", reply, check=False) as server:
        command, nothing = contestant.command(server.url, repo, record), subprocess.DEVNULL
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=repo, env=env, stdin=nothing, stdout=nothing)
        process.wait()
    requests = server.requests
    if len(requests) != steps + 1:
        raise SystemExit(f"{contestant.name} made {len(requests)} requests, not {steps + 1}")
    samples[START].append((requests[0].arrived - began) * 1000)
    for row, _, span, expected in STEPS:
        for step in (step for step in span if step <= steps):
            answer = json.dumps(requests[step].body["messages"][-1])
            if expected.format(n=step) not in answer:
                raise SystemExit(f"{contestant.name} failed at step {step}: {answer[:500]}")
            samples[row].append((requests[step].arrived - requests[step - 1].answered) * 1000)
    subprocess.run(["git", "checkout", "-q", FILE], cwd=repo, check=True)
    shutil.rmtree(record)


def floor(repo: Path) -> Samples:
    samples = defaultdict(list)
    for row, kind, span, _ in STEPS:
        for step in span:
            began = time.perf_counter()
            subprocess.run(["bash", "-c", plain_action(kind, step)], cwd=repo, capture_output=True)
            samples[row].append((time.perf_counter() - began) * 1000)
    subprocess.run(["git", "checkout", "-q", FILE], cwd=repo, check=True)
    return samples


def installed_size(contestant: Contestant) -> float:
    entries = contestant.venv.glob("lib/*/site-packages/*")
    seeds = ("pip", "setuptools", "pkg_resources", "wheel")
    packages = sum(size(e) or e.lstat().st_size for e in entries if e.name not in seeds)
    return (packages + size(contestant.venv / "bin")) / 1e6


def cell(row: str, samples: Samples, ours: Samples | None = None) -> str:
    if not (values := sorted(samples.get(row, []))):
        return ""
    median, high = statistics.median(values), values[round(0.95 * (len(values) - 1))]
    digits = 1 if median < 100 else 0
    text = f"{median:,.{digits}f}"
    text += " MB" if row in (MEMORY, WRITTEN, SIZE) else f" ({high:,.{digits}f}) ms"
    return text + f", **{median / statistics.median(ours[row]):.1f}x**" if ours else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("django", type=Path, help="Django 5.2's unpacked source archive")
    parser.add_argument("--handrail", type=Path, required=True, metavar="VENV")
    parser.add_argument("--earlier", type=Path, metavar="VENV", help="another release of it")
    parser.add_argument("--mini", type=Path, metavar="VENV")
    parser.add_argument("--swe-agent", type=Path, nargs=2, metavar=("VENV", "SOURCE"))
    parser.add_argument(
        "--rounds", type=int, default=3, help="the first is long, the rest 50 steps"
    )
    options = parser.parse_args()
    contestants = [Handrail(options.handrail.absolute())]
    contestants += [Earlier(options.earlier.absolute())] if options.earlier else []
    contestants += [Mini(options.mini.absolute())] if options.mini else []
    contestants += [SweAgent(*map(Path.absolute, options.swe_agent))] if options.swe_agent else []
    results = {each.name: defaultdict(list, {SIZE: [installed_size(each)]}) for each in contestants}
    with tempfile.TemporaryDirectory() as temporary:
        repo = make_repo(shutil.copytree(options.django, Path(temporary, "django")), {})
        subprocess.run(["git", "gc", "-q"], cwd=repo, check=True)  # packed, as a clone is
        bare = floor(repo)
        for number in range(options.rounds):
            for each in contestants:
                os.sync()  # so that nobody pays for another's writes
                one_run(each, repo, 50 if number else each.most_steps, results[each.name])
    ours, *peers = results.values()
    print("Medians (95th percentiles), and how many times Handrail's each peer's median is.\n")
    print(f"| | {' | '.join(results)} | Bare command |\n|{'---|' * (len(results) + 2)}")
    for row in [*(row for row, *_ in STEPS), START, MEMORY, WRITTEN, SIZE]:
        cells = [cell(row, ours), *(cell(row, peer, ours) for peer in peers), cell(row, bare)]
        print(f"| {row} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
