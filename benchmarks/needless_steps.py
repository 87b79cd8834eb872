"""Counts the steps of recorded runs that asked for what `default` now says unasked.

python -m benchmarks.needless_steps DATA

Steps are recognised by their commands, and no model is run: one that has been told may still ask.
The runs' repositories are not recorded, so names are looked up in one release of Django or SymPy.
"""

import argparse
import json
import re
import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.edit_corpus import print_table, share, wheel
from benchmarks.recorded import Run, Step, read_runs
from handrail import diffs
from handrail.aci.commands.submit import scratch_files
from handrail.agent.overview import Place, definitions, frames, overview
from handrail.analysis.operations import invocations
from handrail.checks.snapshot import FolderSnapshot
from handrail.repository.folder import Folder
from handrail.repository.test_paths import is_test

RELEASES = {"django": "3.2", "sympy": "1.8"}
_LOOKS = ("cat", "sed", "nl", "grep", "head", "tail")
_SEARCHES = ("grep", "find", "ls", "search_dir", "search_file", "find_file")
_RUNS_TESTS = re.compile(r"pytest|runtests\.py|bin/test|-m unittest")
_NO_RUNNER = re.compile(r"pytest: command not found|No module named '?pytest")
_WRITES = re.compile(r"sed -i|\.write(lines)?\(|git apply|^patch ")


def programs(step: Step) -> list[tuple[str, ...]]:
    found = (each for each in invocations(step.command) if not each.piped and each.name != "cd")
    return [(each.name, *each.arguments, *([">"] if each.writes else [])) for each in found]


def only(step: Step, names: tuple[str, ...]) -> bool:
    found = programs(step)
    return bool(found) and all(w[0] in names and {">", "-i"}.isdisjoint(w) for w in found)


def edit_steps(run: Run) -> Iterator[tuple[int, str]]:
    """The steps that wrote a file of the patch from the shell, or ran a script that does."""
    paths = [file.path for file in diffs.parse(run.patch) if file.old_path]
    scripts: dict[str, str] = {}
    for index, step in enumerate(run.steps):
        named = [path for path in paths if path in step.command and _WRITES.search(step.command)]
        found = invocations(step.command)
        written = [each.writes for each in found if each.writes and named]
        scripts |= dict.fromkeys(written, named[0]) if written else {}
        ran = [scripts[word] for each in found for word in each.arguments if word in scripts]
        if ran and any(each.name.startswith("python") for each in found):
            yield index, ran[0]
        elif named and not written:
            yield index, named[0]


def count(run: Run, places: list[Place] | None) -> dict[str, int]:
    steps, edits = run.steps, list(edit_steps(run))
    own_edits = (index for index, step in enumerate(steps) if step.command.startswith("edit "))
    first_edit = edits[0][0] if edits else next(own_edits, len(steps))
    afterwards = [(steps[index + 1], path) for index, path in edits if steps[index + 1 :]]
    later = steps[first_edit:]
    first_run = next((n for n, step in enumerate(later) if _RUNS_TESTS.search(step.command)), 0)
    counts = {
        "Diff: looks at a file straight after editing it from the shell": sum(
            step.command.startswith("git diff") or (only(step, _LOOKS) and path in step.command)
            for step, path in afterwards
        ),
        "Likeliest tests: looks for tests between the first edit and the first test run": sum(
            only(step, _SEARCHES) and "test" in step.command for step in later[:first_run]
        ),
        "Top folders: lists the top of the repository, before any edit": sum(
            bool(re.fullmatch(r"ls( -\w+)*( \.)?( \| head.*)?", step.command.strip()))
            for step in steps[: min(first_edit, 3)]
        ),
        "Diffstat: runs `git status` or `git diff --stat` in the last three steps": sum(
            bool(re.search(r"git (status|diff --(stat|name))", step.command)) for step in steps[-3:]
        ),
    }
    if run.task.startswith("django"):
        counts["Test command: looks for Django's runner, or tries a pytest that is missing"] = sum(
            bool(_NO_RUNNER.search(step.output))
            or (only(step, ("ls", "find")) and "runtests" in step.command)
            for step in steps
        )
    if places is not None:
        known = {place.name.rpartition(".")[2] for place in places} - {""}
        known |= {Path(place.path).name for place in places}
        counts["Definitions: searches for a name or file that was placed, before any edit"] = sum(
            only(step, _SEARCHES)
            and any(re.sub(r"^(def|class) |[(:]$", "", w) in known for w in programs(step)[0])
            for step in steps[:first_edit]
        )
    return counts


def hand_backs(patches: dict[str, list[tuple[str, str]]]) -> list[list[str]]:
    """A project's files are taken to be those that any of its patches changes."""
    old_paths = defaultdict(set)
    for project, patch in (each for group in patches.values() for each in group):
        old_paths[project].update(file.old_path for file in diffs.parse(patch) if file.old_path)
    rows = [["Patches that add files", "Submitted at once"]]
    for title, group in patches.items():
        added = [(p, [f.path for f in diffs.parse(each) if not f.old_path]) for p, each in group]
        passed = [not scratch_files(new, old_paths[project]) for project, new in added if new]
        rows.append([title, share(sum(passed), len(passed))])
    return rows


def main(data: Path) -> None:
    runs = [run for run in read_runs(data / "runs") if "__" in run.task]
    counts, sizes, hits = defaultdict(lambda: defaultdict(list)), [], Counter()
    with tempfile.TemporaryDirectory() as scratch:
        releases = {}
        for project, version in RELEASES.items():
            names = [name for name in wheel(project, version).namelist() if name.endswith(".py")]
            wheel(project, version).extractall(scratch, names)
            releases[project] = FolderSnapshot(Folder(Path(scratch)), names)
        placed: dict[str, list[Place]] = {}
        for run in runs:
            files = releases.get(run.task.partition("__")[0])
            if files and run.task not in placed:
                placed[run.task] = frames(files, run.issue) + definitions(files, run.issue)
                sizes.append(len(overview(files, run.issue, ())))
            changed = {f.path for f in diffs.parse(run.patch) if f.old_path and not is_test(f.path)}
            if files and changed:
                hits[any(place.path in changed for place in placed[run.task])] += 1
            agent = "Gemini 3 Pro" if run.archive.startswith("mini") else "GPT-4"
            for title, steps in count(run, placed.get(run.task)).items():
                counts[title][agent].append(steps)
    agents = ("Gemini 3 Pro", "GPT-4")
    rows = [["Steps", *agents]]
    for title, by_agent in counts.items():
        rows.append([title, *(f"{sum(by_agent[a])} in {len(by_agent[a])} runs" for a in agents)])
    print_table(rows)
    print(f"The overview names a file that the run changed: {share(hits[True], hits.total())}")
    print(f"Its characters: median {statistics.median(sizes):.0f}, most {max(sizes)}\n")
    records = json.loads((data / "swebench/lite.json").read_bytes())
    fixes = [(each["instance_id"], each["patch"] + each["test_patch"]) for each in records]
    groups = {
        "Recorded runs": [(run.task, run.patch) for run in runs],
        "Projects' own fixes": fixes,
    }
    by_project = {k: [(t.partition("__")[0], patch) for t, patch in v] for k, v in groups.items()}
    print_table(hand_backs(by_project))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of runs/ and swebench/")
    main(parser.parse_args().data)
