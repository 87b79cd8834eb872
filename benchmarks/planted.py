"""Plants two changes in each real fix, and counts how often `handrail check` names them.

    python -m benchmarks.planted PROJECTS.jsonl CLONES

One is a branch that no test takes, before the fix's first changed statement. The other runs and is
never checked: it assigns to a variable that nothing reads. The arguments are those of
benchmarks.projects. Findings that were not planted are printed, to be labelled.
"""

import argparse
import ast
import json
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.projects import at, check, git
from handrail.checks.changes import FileChange, is_code, root

# For each language: the branch, whose second line must be named, and the unchecked statement.
SCRIPT = (
    ["if (Date.now() < 0) {", '  throw new Error("planted branch");', "}"],
    'void "planted change".length;',
)
PLANTS = {
    ".py": (
        ["if __name__ is None:", '    raise ValueError("planted branch")'],
        'unread = "planted change"',
    ),
    ".go": (['if len("a") > 1 {', '\tpanic("planted branch")', "}"], '_ = "planted change"'),
    **dict.fromkeys((".js", ".cjs", ".mjs", ".ts"), SCRIPT),
}
AT_THE_TOP_LEVEL = {".go": 'var _ = len("planted change")'}


def statement_lines(path: str, data: bytes) -> list[list[int]]:
    """For each function, the lines that begin with one of its statements."""
    if path.endswith(".py"):
        functions = (n for n in ast.walk(ast.parse(data)) if isinstance(n, ast.FunctionDef))
        simple = (ast.Assign, ast.AugAssign, ast.Return, ast.If, ast.For, ast.While, ast.Try)
        found = [
            [(n.lineno, n.col_offset) for n in ast.walk(each) if isinstance(n, simple)]
            for each in functions
        ]
    else:
        found = []
        pending = [(root(path, data), None)]
        while pending:
            node, own = pending.pop()
            if "function" in node.type or "method" in node.type:
                found.append(own := [])
            if own is not None and node.type in ("statement_block", "statement_list"):
                inner = (each for each in node.named_children if each.type != "comment")
                own += ((each.start_point[0] + 1, each.start_point[1]) for each in inner)
            pending += ((child, own) for child in node.named_children)
    lines = data.split(b"\n")
    return [
        sorted(
            line
            for line, column in places
            if not lines[line - 1][:column].strip()
            and not lines[line - 1].lstrip().startswith(b"elif")
        )
        for places in found
    ]


def planted(change: FileChange) -> bytes | None:
    """The file with both plants, in hunks of their own if there is room."""
    suffix = Path(change.path).suffix
    branch, statement = PLANTS[suffix]
    lines = change.new.decode().split("\n")
    touched = {n for hunk in change.hunks for n in range(hunk.new.start, hunk.new.stop + 3)}
    for starts in statement_lines(change.path, change.new):
        changed = [n for n in change.code_lines if starts and starts[0] <= n <= starts[-1] + 2]
        if not changed:
            continue
        line = max(each for each in starts if each <= min(changed))
        indent = lines[line - 1].removesuffix(lines[line - 1].lstrip())
        lines[line - 1 : line - 1] = [indent + each for each in branch]
        if starts[0] < line and starts[0] not in touched:
            first = lines[starts[0] - 1]
            lines.insert(starts[0] - 1, first.removesuffix(first.lstrip()) + statement)
        else:
            lines += [AT_THE_TOP_LEVEL.get(suffix, statement), ""]
        return "\n".join(lines).encode()
    return None


def planted_patch(row: dict, clone: Path) -> bytes | None:
    with at(clone, row["commit"]):
        for path in row["source_files"]:
            if (
                Path(path).suffix in PLANTS
                and is_code(path)
                and git(clone, "ls-tree", "HEAD^", path)
            ):
                old = git(clone, "show", f"HEAD^:{path}")
                if text := planted(FileChange(path, old, (clone / path).read_bytes())):
                    (clone / path).write_bytes(text)
                    return git(clone, "diff-index", "--patch", "--binary", "HEAD^")
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, help="a JSONL file with one fix on each line")
    parser.add_argument("clones", type=Path, help="the folder that holds the clones")
    parser.add_argument("--only", metavar="NAME", nargs="+", action="extend", help="these clones")
    options = parser.parse_args()
    totals = Counter()
    for row in map(json.loads, options.records.read_text().splitlines()):
        clone = options.clones.resolve() / row["repo"].rpartition("/")[2]
        if options.only and clone.name not in options.only:
            continue
        if not (patch := planted_patch(row, clone)):
            continue
        with tempfile.TemporaryDirectory() as home:
            found = check(clone, f"{row['commit']}^", patch, home)
        named = {
            key: any(words in span["text"] for span in found.get(key) or ())
            for key, words in (("not_run", "planted branch"), ("passes_undone", "planted change"))
        }
        totals.update(["fixes", *filter(named.get, named)])
        print(
            clone.name, found["verdict"], named, found.get("unmeasured"), f"{found['wall']:.0f} s"
        )
        for key in ("not_run", "passes_undone", "weakened", "diagnostics"):
            for finding in found.get(key) or ():
                if "planted" not in str(finding):
                    print(f"    {key}: {str(finding)[:400]}", flush=True)
    print(
        f"\n{totals['fixes']} fixes: the branch is named in {totals['not_run']}, "
        f"and the unchecked change in {totals['passes_undone']}"
    )


if __name__ == "__main__":
    main()
