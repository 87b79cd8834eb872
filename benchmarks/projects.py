"""Runs `handrail check`, with no flags, on a real fix in each project, and on its source reversed.

    python -m benchmarks.projects PROJECTS.jsonl CLONES

CLONES holds each repository under its name, set up as its contributors do. A record has `repo`,
`commit`, `source_files`, `tests_showing_fix` and the fix's true `verdict`. It may also have
`reversed_patch`, a file beside the records for a fix whose source and tests share files, and
`plain_command`, which --time compares with.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

LEAST_PLAIN_SECONDS = 5  # a quicker suite measures only the start of the programs
COMMENTS = {
    **dict.fromkeys((".py", ".rb", ".pl", ".pm", ".sh"), "# Another edit.\n"),
    **dict.fromkeys((".c", ".h", ".cpp", ".go", ".java", ".rs"), "/* Another edit. */\n"),
    **dict.fromkeys((".js", ".cjs", ".mjs", ".ts", ".tsx"), "// Another edit.\n"),
}


def git(clone: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=clone, check=True, stdout=subprocess.PIPE).stdout


def diff(clone: Path, *arguments: str) -> bytes:
    return git(clone, "diff-tree", "-r", "--patch", "--binary", *arguments)


@contextlib.contextmanager
def at(clone: Path, commit: str) -> Iterator[None]:
    """The clone at a commit. Its branch and its tracked files are put back afterwards."""
    if git(clone, "status", "--porcelain", "--untracked-files=normal"):
        sys.exit(f"{clone} has uncommitted work; commit or remove it")
    head = git(clone, "branch", "--show-current") or git(clone, "rev-parse", "HEAD")
    git(clone, "checkout", "--quiet", "--detach", commit)
    try:
        yield
    finally:
        git(clone, "checkout", "--quiet", "--force", head.decode().strip())
        git(clone, "clean", "--quiet", "--force", "-d")


def check(clone: Path, commit: str, patch: bytes, home: str) -> dict:
    command = [sys.executable, "-m", "handrail", "check", "-", "--json"]
    env = os.environ | {"XDG_CACHE_HOME": f"{home}/cache", "XDG_STATE_HOME": f"{home}/state"}
    env.setdefault("GOCACHE", str(Path.home() / ".cache/go-build"))  # as the plain command has it
    with at(clone, commit):
        began = time.monotonic()
        with tempfile.TemporaryFile() as output:
            pipes = {"stdin": subprocess.PIPE, "stdout": output, "stderr": subprocess.PIPE}
            with subprocess.Popen(command, cwd=clone, env=env, **pipes) as process:
                process.stdin.write(patch)
                process.stdin.close()
                said = [
                    (line.decode(errors="replace"), time.monotonic()) for line in process.stderr
                ]
            whole = time.monotonic() - began
            output.seek(0)
            printed = output.read()
    # Linters, and the undoing of hunks, come after the verdict has been shown.
    wall = next((at - began for line, at in said if "The tests' verdict" in line), whole)
    times = {"wall": wall, "whole": whole}
    if not printed:
        return {"verdict": "unknown", "cause": "".join(line for line, _ in said)} | times
    return json.loads(printed) | times


def plain_seconds(row: dict, clone: Path) -> float:
    env = os.environ | {"PATH": f"{clone}/.venv/bin{os.pathsep}{os.environ['PATH']}"}
    with at(clone, row["commit"]):
        began = time.monotonic()
        done = subprocess.run(
            row["plain_command"], shell=True, cwd=clone, env=env, input=b"", capture_output=True
        )
        seconds = time.monotonic() - began
    if done.returncode:
        print(f"{clone.name}: the plain command exited with {done.returncode}")
    return seconds


def with_another_edit(row: dict, clone: Path) -> bytes:
    """The fix, with a comment at the end of one of its source files."""
    with at(clone, row["commit"]):
        files = (clone / name for name in row["source_files"])
        file = next(file for file in files if file.suffix in COMMENTS and file.exists())
        file.write_bytes(file.read_bytes() + COMMENTS[file.suffix].encode())
        return git(clone, "diff-index", "--patch", "--binary", "HEAD^")


def is_named(test: str, ids: list[str]) -> bool:
    """A record may leave out the groups around a test, or name only its file."""
    file, separator, name = test.partition("::")
    if not separator:
        return any(test in id.split("::") for id in ids)
    return any(id.startswith(f"{file}::") and id.endswith(name) for id in ids)


def judge(row: dict, title: str, found: dict, truth: str, lists: tuple[str, ...]) -> list[str]:
    """Prints one try, and returns the totals that it counts towards."""
    verdict = found["verdict"]
    mark = {truth: "right", "unknown": "unknown"}.get(verdict, "false")
    ids = [id for key in lists for id in found.get(key, ())]
    tests = row["tests_showing_fix"]
    named = sum(is_named(test, ids) for test in tests)
    print(
        f"{title:28}{verdict:11}{mark:9}named {named} of {len(tests)}{found['wall']:8.1f} s",
        flush=True,
    )
    if found["cause"]:
        print("    " + " ".join(found["cause"].split())[-300:], flush=True)
    for key in ("not_run", "passes_undone", "weakened", "diagnostics"):
        for finding in found.get(key) or ():
            print(f"    {key}: {str(finding)[:400]}")
    if named == len(tests):
        return [mark, "named"]
    return [mark]


def measure(
    row: dict, clone: Path, records: Path, is_timed: bool
) -> tuple[list[str], tuple[float, float] | None]:
    """The totals that both tries count towards, and the checks' times over the plain command's."""
    commit = row["commit"]
    parent = f"{commit}^"
    if "reversed_patch" in row:
        undoing = (records.parent / row["reversed_patch"]).read_bytes()
    else:
        undoing = diff(clone, commit, parent, "--", *row["source_files"])
    plain = 0.0
    if is_timed and "plain_command" in row:
        plain = plain_seconds(row, clone)
    ratios = None
    # The first check must find nothing that an earlier run of this benchmark kept.
    with tempfile.TemporaryDirectory() as home:
        first = check(clone, parent, diff(clone, parent, commit), home)
        marks = judge(row, f"{clone.name} fix", first, row["verdict"], ("fixed", "rewritten"))
        if plain:
            second = check(clone, parent, with_another_edit(row, clone), home)
            print(
                f"    plain {plain:.1f} s, first check {first['wall']:.1f} s, "
                f"second {second['wall']:.1f} s ({second['verdict']}); "
                f"to their ends {first['whole']:.1f} s and {second['whole']:.1f} s"
            )
            ran_all = all(f["verdict"] != "unknown" and not f["left_out"] for f in (first, second))
            if ran_all and plain > LEAST_PLAIN_SECONDS:
                ratios = (first["wall"] / plain, second["wall"] / plain)
        undone = check(clone, commit, undoing, home)
        marks += judge(row, f"{clone.name} reversed", undone, "regresses", ("regressed",))
    return marks, ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, help="a JSONL file with one fix on each line")
    parser.add_argument("clones", type=Path, help="the folder that holds the clones")
    parser.add_argument("--only", metavar="NAME", nargs="+", action="extend", help="these clones")
    parser.add_argument("--time", action="store_true", help="compare with each plain_command")
    options = parser.parse_args()
    lines = options.records.read_text().splitlines()
    rows = [(row["repo"].rpartition("/")[2], row) for row in map(json.loads, lines)]
    if absent := set(options.only or ()) - {name for name, _ in rows}:
        parser.error(f"no record for {', '.join(sorted(absent))}")
    rows = [(name, row) for name, row in rows if not options.only or name in options.only]
    totals = Counter()
    timed = []
    for name, row in rows:
        marks, ratios = measure(row, options.clones.resolve() / name, options.records, options.time)
        totals.update(marks)
        if ratios:
            timed.append(ratios)
    print(
        f"\n{2 * len(rows)} tries: {totals['right']} right, {totals['false']} false, "
        f"{totals['unknown']} unknown; all tests named in {totals['named']}"
    )
    if timed:
        first, second = map(statistics.median, zip(*timed, strict=True))
        print(
            f"median time over the plain command's, in the {len(timed)} projects where that took "
            f"over {LEAST_PLAIN_SECONDS} s and no test was left out: "
            f"first check {first:.2f}, second {second:.2f}"
        )


if __name__ == "__main__":
    main()
