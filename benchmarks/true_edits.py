"""Sends edits that people really made through `Workspace.run`: all should pass as written.

python -m benchmarks.true_edits DATA/swebench

They are the differences between two releases of real packages, and the gold patches of the
runnable instances. With no folder, the Python edits go to the edit engine with a slip, to test
mending on cases whose right result is known. Needs pip, npm and git.
"""

import argparse
import json
import random
import re
import subprocess
import tarfile
import tempfile
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path

from benchmarks.edit_corpus import (
    Case,
    npm_archive,
    print_table,
    same_program,
    scratch_workspace,
    send,
    share,
    wheel,
)
from handrail.config.settings import load_settings
from handrail.editing.decision import decide_range
from handrail.editing.document import Document, LineEdit

PYTHON = [
    ("django", "4.1", "4.2"),
    ("sympy", "1.10", "1.11"),
    ("pytest", "7.4.0", "8.0.0"),
    ("sphinx", "7.1.0", "7.2.0"),
    ("flask", "2.2.0", "3.0.0"),
    ("pydantic", "2.5.0", "2.8.0"),
    ("rich", "12.0.0", "13.7.0"),
    ("xarray", "2023.1.0", "2023.6.0"),
]
JAVASCRIPT = [
    ("eslint", "8.40.0", "8.57.0"),
    ("express", "4.17.1", "4.21.0"),
    ("axios", "1.2.0", "1.7.0"),
    ("webpack", "5.88.0", "5.90.0"),
    ("preact", "10.11.0", "10.22.0"),
    ("rxjs", "7.4.0", "7.8.1"),
]
NEARBY = 3  # changes this close are one edit
_SOURCE = re.compile(r"(?!.*(/dist/|\.min\.)).*\.(py|[cm]?js|jsx|tsx?|json)$")


def python_files(package: str, version: str) -> dict[str, bytes]:
    archive = wheel(package, version)
    return {name: archive.read(name) for name in archive.namelist() if _SOURCE.match(name)}


def javascript_files(package: str, version: str) -> dict[str, bytes]:
    with tarfile.open(npm_archive(package, version)) as archive:
        members = (m for m in archive if m.isfile() and _SOURCE.match(m.name))
        return {member.name: archive.extractfile(member).read() for member in members}


def edits_between(name: str, path: str, old: bytes, new: bytes) -> Iterator[Case]:
    """The differences from the top down. One that cannot stand alone is joined to the next."""
    file, target = Document.from_bytes(old), Document.from_bytes(new).lines
    opcodes = SequenceMatcher(None, file.lines, target).get_opcodes()
    changes = [opcode[1:] for opcode in opcodes if opcode[0] != "equal"]
    opened = None
    for index, (old_start, old_end, new_start, new_end) in enumerate(changes):
        opened = opened or (old_start, new_start)
        last = index == len(changes) - 1
        if not last and changes[index + 1][0] - old_end <= NEARBY:
            continue
        start, end = opened[1] + 1, opened[1] + old_end - opened[0]
        lines = tuple(target[opened[1] : new_end])
        case = Case(f"{name} {path}:{start}", path, file, start, end, lines, {})
        if last or stands_alone(case):
            yield case
            file, opened = case.as_written(), None


def stands_alone(case: Case) -> bool:
    """Judged without Handrail: by Python's compiler, or else by the balance of brackets."""
    if case.path.endswith(".py"):
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(case.as_written().to_bytes(), case.path, "exec")
        except SyntaxError:
            return False
        return True
    old, new = "\n".join(case.before.lines[case.start - 1 : case.end]), "\n".join(case.lines)
    pairs = ("()", "[]", "{}", ("/*", "*/"))
    return all(old.count(a) - old.count(b) == new.count(a) - new.count(b) for a, b in pairs)


def release_edits(releases: list[tuple[str, str, str]], read_files, most: int) -> Iterator[Case]:
    for package, first, second in releases:
        old, new = read_files(package, first), read_files(package, second)
        paths = sorted(path for path in old.keys() & new.keys() if old[path] != new[path])
        random.Random(0).shuffle(paths)
        count = 0
        for path in paths:
            for case in edits_between(package, path, old[path], new[path]):
                yield case
                count += 1
            if count >= most:
                break


def gold_edits(swebench: Path) -> Iterator[Case]:
    records = json.loads((swebench / "lite.json").read_bytes())
    patches = {record["instance_id"]: record["patch"] for record in records}
    for row in map(json.loads, (swebench / "runnable.jsonl").read_bytes().splitlines()):
        patch = patches[row["instance_id"]]
        for path in re.findall(r"(?m)^--- a/(.*)", patch):
            old = wheel(row["package"], row["version"]).read(path.removeprefix("src/"))
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder, path)
                file.parent.mkdir(parents=True)
                file.write_bytes(old)
                apply = ["git", "apply", f"--include={path}"]
                subprocess.run(apply, input=patch.encode(), cwd=folder, check=True)
                yield from edits_between(row["instance_id"], path, old, file.read_bytes())


def with_slip(case: Case, chance: random.Random) -> tuple[str, Case]:
    """As a model sends it: with some lines around the change retyped, and a slip."""
    lines = case.before.lines
    start = max(1, case.start - chance.randint(0, 4))
    end = min(len(lines), case.end + chance.randint(0, 4))
    text = (*lines[start - 1 : case.start - 1], *case.lines, *lines[case.end : end])
    kind = chance.choice(["Indentation lost", "Range off by up to 3 lines", "Both"])
    if kind != "Indentation lost":
        start = min(len(lines), max(1, start + chance.choice([-3, -2, -1, 0, 0, 0, 1, 2, 3])))
        end = min(len(lines), max(start, end + chance.choice([-3, -2, -1, 1, 2, 3])))
    if kind != "Range off by up to 3 lines":
        text = tuple(textwrap.dedent("\n".join(text)).split("\n"))
    return kind, replace(case, start=start, end=end, lines=text)


def true_edits(swebench: Path, most: int) -> list[list[str]]:
    sources = {
        "Gold patches": gold_edits(swebench),
        "Python releases": release_edits(PYTHON, python_files, most),
        "JavaScript and TypeScript releases": release_edits(JAVASCRIPT, javascript_files, most),
    }
    rows = [["True edits", "Applied as written", "Of those, warned of"]]
    with scratch_workspace("default") as (workspace, folder):
        for title, cases in sources.items():
            total = passed = warned = 0
            for case in cases:
                seen, file, _ = send(workspace, folder, case)
                total += 1
                if file != case.as_written():
                    print(f"{case.id}: {' '.join(seen.text.splitlines()[:2])[:200]}")
                    continue
                passed, warned = passed + 1, warned + bool(seen.warnings)
            rows.append([title, share(passed, total), share(warned, passed)])
    return rows


def slips(most: int) -> list[list[str]]:
    settings, chance = load_settings("default").interface, random.Random(0)
    counts: Counter[tuple[str, str]] = Counter()
    for case in release_edits(PYTHON, python_files, most):
        if not case.path.endswith(".py"):
            continue
        kind, slip = with_slip(case, chance)
        if not stands_alone(slip):
            edit = LineEdit(slip.path, slip.before, slip.start, slip.end, slip.lines)
            decision = decide_range(edit, settings)
            is_right = decision.mended and same_program(decision.mended.after, case.as_written())
            counts[kind, "refused" if decision.errors else "right" if is_right else "wrong"] += 1
    rows = [["Slips that break the syntax", "Mended rightly", "Refused", "Applied otherwise"]]
    for kind in sorted({kind for kind, _ in counts}, reverse=True):
        found = [counts[kind, outcome] for outcome in ("right", "refused", "wrong")]
        rows.append([kind, *(share(count, sum(found)) for count in found)])
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "swebench",
        type=Path,
        nargs="?",
        help="the folder of lite.json and runnable.jsonl; without it, the slips are measured",
    )
    parser.add_argument("--most", type=int, default=300, help="about this many edits a package")
    given = parser.parse_args()
    print_table(true_edits(given.swebench, given.most) if given.swebench else slips(given.most))
