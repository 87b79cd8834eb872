"""Measures what a user waits for, and how that grows with the repository.

    python -m benchmarks.latency DJANGO [--earlier PROGRAM]

The large repository is ten copies of Django's source, with an ignored folder of 1 GB.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from benchmarks.contestants import FILE, LINE, TERM
from handrail import Workspace
from handrail.checks.checker import Checker
from handrail.config.settings import load_settings
from handrail.repository.copying import copy_entries
from handrail.repository.git import names
from handrail.repository.removal import remove_tree
from handrail.site.site import open_site
from tests.scripting import bash, model_flags
from tests.servers import ScriptedServer
from tests.support import git, make_repo, write

HANDRAIL = str(Path(sys.executable).with_name("handrail"))


def median_ms(action: Callable[[], object], times: int = 21) -> str:
    took = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        took.append(time.perf_counter() - began)
    return f"{statistics.median(took) * 1000:.1f} ms"


def handrail(*arguments: object) -> str:
    return subprocess.check_output([HANDRAIL, *map(str, arguments)], text=True).strip()


def calls(repo: Path) -> None:
    print(f"| `handrail --help` | {median_ms(lambda: handrail('--help'))} |")
    for preset in ("default", "paper"):
        with Workspace(repo, preset, "bwrap") as ws:
            took = median_ms(lambda: ws.run(f"open {FILE} 500"), 101)
            print(f'| `Workspace.run("open …")`, `{preset}` | {took} |')
    id = handrail("session", "start", "--repo", repo, "--out", repo.with_name("session"))
    took = median_ms(lambda: handrail("session", "run", id, f"open {FILE} 500"))
    handrail("session", "stop", id)
    print(f"| `handrail session run ID 'open …'` | {took} |")


def fix(repo: Path, protocol: str, script: list, *flags: str, program: str = HANDRAIL):
    with (
        ScriptedServer(protocol, script) as server,
        tempfile.TemporaryDirectory() as out,
    ):
        command = [program, "fix", "An issue.", f"--repo={repo}", f"--out={out}", *flags]
        began = time.perf_counter()
        env = os.environ | {"PYTHONPATH": ""}  # or another release would load this one's code
        subprocess.run([*command, *model_flags(server)], stdout=subprocess.DEVNULL, env=env)
    return began, server.requests


def growth(name: str, repo: Path, protocol: str) -> None:
    rows = [
        [f"echo hi {n}" for n in range(9)],
        [f"open {FILE} {n + 1}" for n in range(9)],
        [f"search_dir '{TERM}' .{'/' * n}" for n in range(9)],
        [f"edit {LINE}:{LINE}\nMAX_GET_RESULTS = {n}\nend_of_edit" for n in range(9)],
        [f"touch {FILE} # {n}" for n in range(9)],
    ]
    script = [bash(action, delay=0.2) for row in rows for action in row]
    os.sync()
    began, requests = fix(repo, protocol, script, f"--max-steps={len(script)}")
    gaps = [after.arrived - before.answered for before, after in zip(requests, requests[1:])]  # noqa: B905, RUF007
    steps = " | ".join(
        f"{statistics.median(gaps[n : n + 9]) * 1000:.0f} ms" for n in range(0, 45, 9)
    )
    print(
        f"| {name} | {requests[0].arrived - began:.1f} s | {gaps[0]:.1f} s | {steps} |", flush=True
    )


def clean_trees(repo: Path) -> None:
    """From the request for a clean site at another checkpoint until it can run a command."""
    settings = load_settings("default", {"sandbox.kind": "bwrap"})
    took = []
    with open_site(repo, settings, is_clean=False) as site:
        checker = Checker(site, settings)
        for number in range(10):
            site.run(f"echo '# {number}' >> {FILE}", 60, 100)
            tree, began = site.checkpoint().tree, time.perf_counter()
            with checker.clean_site(tree) as clean:
                assert clean.run(f"tail -1 {FILE}", 60, 100).output == f"# {number}\n"
                took.append((time.perf_counter() - began) * 1000)
    print(f"| A run's first clean site | {took[0]:.0f} ms |")
    print(f"| A clean site at another checkpoint | {statistics.median(took[1:]):.0f} ms |")


def first_action(repo: Path, programs: list[str], rounds: int) -> None:
    """The programs take turns. Each runs twice, so the second run finds the first's spare copy."""
    times = defaultdict(list)
    copies = []
    script = [bash(f"wc -l {FILE}", delay=0.2), bash("submit")]
    for _ in range(rounds):
        copies.append(bare_copy(repo))
        for program in programs:
            remove_tree(Path(os.environ["XDG_CACHE_HOME"]))
            for run in ("first run", "second run"):
                os.sync()
                began, (first, second) = fix(repo, "chat", script, program=program)
                waited = second.arrived - first.answered
                times[program, run].append((waited, second.arrived - began))
    print("\n| | The first action waits | From launch to its result |")
    for (program, run), pairs in times.items():
        waits, totals = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {program}, {run} | {waits:.1f} s | {totals:.1f} s |", flush=True)
    print(f"| Copying the files, and nothing else | {statistics.median(copies):.1f} s | |")
    print(f"\nThe load over the last five minutes was {os.getloadavg()[1]:.1f}.")


def bare_copy(repo: Path) -> float:
    files = names(subprocess.check_output(["git", "ls-files", "-z"], cwd=repo))
    with tempfile.TemporaryDirectory() as temporary:
        os.sync()
        began = time.perf_counter()
        copy_entries(repo, Path(temporary), files, [], ())
        return time.perf_counter() - began


def enlarge(repo: Path, django: Path) -> None:
    for n in range(9):
        shutil.copytree(django, repo / f"copy{n}")
    git(write(repo, {".gitignore": "/ignored/\n"}), "add", "-A")
    git(repo, "commit", "-qm", "Ten times the files")
    git(repo, "gc", "-q")
    write(repo, {f"ignored/{n % 100}/{n}": os.urandom(50_000) for n in range(20_000)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("django", type=Path, help="Django 5.2's unpacked source archive")
    parser.add_argument("parts", nargs="*", default=["calls", "growth", "first"])
    parser.add_argument("--earlier", metavar="PROGRAM", help="another release's handrail")
    parser.add_argument("--rounds", type=int, default=5, help="of the part `first`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_CACHE_HOME"] = f"{temporary}/cache"  # for the spare copies
        repo = make_repo(shutil.copytree(options.django, Path(temporary, "django")), {})
        git(repo, "gc", "-q")
        if "calls" in options.parts:
            calls(repo)
            clean_trees(repo)
        if "growth" in options.parts:
            print("\n| | Start | First step | `echo` | `open` | `search_dir` | `edit` | `touch` |")
            for protocol in ("chat", "responses", "messages"):
                growth(f"Django, {protocol}", repo, protocol)
        if options.parts != ["calls"]:
            enlarge(repo, options.django)
        if "growth" in options.parts:
            growth("Ten times Django, chat", repo, "chat")
        if "first" in options.parts:
            first_action(repo, [HANDRAIL, *filter(None, [options.earlier])], options.rounds)


if __name__ == "__main__":
    main()
