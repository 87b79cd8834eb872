"""Counts the lines of real source that redaction changes, and times it.

python -m benchmarks.redaction FOLDER...

Each folder is one package. Every UTF-8 file in it counts, tests and docs included. The
lines of private keys, which many test suites hold, are shown apart from other changed lines.
A package is measured as a git checkout that has all the others installed in its .venv, where
their sample passwords are private.
"""

import argparse
import contextlib
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from handrail.secrets.redaction import Redactor
from handrail.secrets.shapes import private_key_lines
from handrail.site.private_secrets import PrivateSecrets

CODE = (".py", ".pyi", ".pyx", ".c", ".h", ".js")
# Word-like passwords are the ones that could blank ordinary code.
VARIABLES = {"PGPASSWORD": "postgres", "DATABASE_URL": "postgres://app:password@db/app"}


def sources(folder: Path) -> Iterator[tuple[Path, str]]:
    for path in sorted(folder.rglob("*")):
        if path.is_file() and ".git" not in path.parts:
            try:
                yield path, path.read_text("utf-8")
            except UnicodeDecodeError:
                continue


@contextlib.contextmanager
def checkout(package: Path, installed: list[Path], has_history: bool) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as temporary:
        top = shutil.copytree(package, Path(temporary, "checkout"), symlinks=True)
        identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"]
        if has_history:
            for command in (["init", "-q"], ["add", "-Af"], ["commit", "-qm", "Start"]):
                subprocess.run(["git", *identity, "-c", "gc.auto=0", *command], cwd=top, check=True)
        for each in installed:
            shutil.copytree(each, top / ".venv/lib/site-packages" / each.name, symlinks=True)
        yield top


def redactors(folders: list[Path], has_history: bool) -> Iterator[tuple[Path, Redactor, float]]:
    """For each package, its redactor and the seconds that the search for private secrets took."""
    for folder in folders:
        others = [each for each in folders if each != folder]
        with checkout(folder, others, has_history) as top:
            start = time.monotonic()
            private = PrivateSecrets(top)
            private.finish()
            redact = Redactor(variables=VARIABLES)
            redact.private[top] = private
            yield folder, redact, time.monotonic() - start


def milliseconds(redact: Redactor, text: str) -> float:
    start = time.process_time()
    redact(text)
    return (time.process_time() - start) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--show", action="store_true", help="print each line that changes")
    parser.add_argument("--no-history", action="store_true", help="commit nothing: all is private")
    args = parser.parse_args()
    times: list[float] = []
    total: Counter[str] = Counter()
    print("| Package | Lines | Changed in private keys | Changed elsewhere | Search |")
    print("|---|---|---|---|---|")
    for folder, redact, seconds in redactors(args.folders, not args.no_history):
        counts: Counter[str] = Counter()
        for path, text in sources(folder):
            lines = text.split("\n")
            counts["lines"] += len(lines)
            keys = {text.count("\n", 0, start) for start, _ in private_key_lines(text)}
            for n, (before, after) in enumerate(zip(lines, redact(text).split("\n"), strict=True)):
                counts["keys" if n in keys else "other"] += before != after
                if path.suffix in CODE:
                    counts.update(code_lines=1, code_changed=before != after)
                if args.show and before != after:
                    print(f"{path}: {before.strip()[:160]}")
            if len(lines) >= 100:
                times.append(milliseconds(redact, "\n".join(lines[:100])))
        cells = (f"{counts[column]:,}" for column in ("lines", "keys", "other"))
        print(f"| {folder.name} | {' | '.join(cells)} | {seconds:.1f} s |")
        total += counts
    rate = 10_000 / total["lines"]
    print(f"Of {total['lines']:,} lines, {total['keys'] + total['other']} changed")
    print(f"In 10,000: {total['keys'] * rate:.2f} in keys, {total['other'] * rate:.2f} elsewhere")
    in_code = 10_000 * total["code_changed"] / total["code_lines"]
    print(f"In 10,000 of the {total['code_lines']:,} lines of code: {in_code:.2f}, keys included")
    print(f"100 lines: {statistics.median(times):.2f} ms (median of {len(times)})")


if __name__ == "__main__":
    main()
