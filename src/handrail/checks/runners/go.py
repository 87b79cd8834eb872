"""`go test`. A unit is a package's folder."""

import json
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

from handrail.checks.results import TestEvent
from handrail.checks.runners.arguments import arguments, split_at, written
from handrail.checks.runners.base import Probe, Runner, Selection
from handrail.checks.snapshot import Snapshot

_WITH_VALUES = """-asmflags -bench -benchtime -count -covermode -coverpkg -coverprofile -cpu -exec
-gcflags -ldflags -mod -modfile -o -p -parallel -run -shuffle -skip -tags -timeout -vet""".split()
_DROPPED = ("", "-count", "-failfast", "-json", "-update", "-coverprofile")
_UNSEEN = re.compile(r"(^|/)(vendor/|testdata/|[._])")  # by the go command
_TEST = re.compile(r"(?m)^func\s+((?:Test|Example|Fuzz)\w*)\s*\(")
_FRAMING = re.compile(r"\s*(=== |--- )[A-Z]+\b")
_CAUSE = re.compile(r"(?m)^\s*(?:panic: |fatal error: |\S+\.go:\d+(?::\d+)?: )\s*\S.*")
_END = "handrail: end"


class Go(Runner):
    suffixes = (".go", "go.mod", "go.sum")
    can_skip = True
    _every_module = False

    @classmethod
    def detect(cls, files: Snapshot, probe: Probe) -> Self | None:
        runner = cls("go test ./...")
        runner._every_module = True
        return runner if runner.units(files) else None

    @classmethod
    def recognises(cls, words: Sequence[str], files: Snapshot) -> bool:
        is_go = any(
            posixpath.basename(word) == "go" and words[at + 1] == "test"
            for at, word in enumerate(words[:-1])
        )
        return is_go and "" in _modules(files) and {"-C", "-args"}.isdisjoint(words)

    def units(self, files: Snapshot) -> dict[str, list[str]]:
        units = defaultdict(list)
        for path in files.paths:
            if path.endswith("_test.go") and not _UNSEEN.search(path):
                module = _module_of(unit := posixpath.dirname(path) or ".", files)
                if module == "" or (module and self._every_module):
                    units[unit].append(path)
        return dict(units)

    def command_for(self, units: Sequence[str], files: Snapshot) -> str:
        return shlex.join(["go", "test", *(f"./{unit}" for unit in units)])

    def script(self, selection: Selection) -> str:
        head, words = split_at(self.command, "test")
        given = arguments(words, _WITH_VALUES)
        patterns = written([each for each in given if not each.name]) or "."
        building = written([each for each in given if each.name in ("-tags", "-mod", "-modfile")])
        known = self.units(self.files)
        # A pattern holds for every package of a command, so each package with one runs alone.
        groups = defaultdict(list)
        for unit in known if selection.is_whole else selection.units:
            if unit in known:
                filters = _filters(selection, known[unit])
                groups[_module_of(unit, self.files), filters].append(_import_path(unit, self.files))
        lines = []
        for (module, filters), packages in groups.items():
            wanted = " ".join(f"-e {shlex.quote(package)}" for package in packages)
            lines.append(
                f"(cd ./{shlex.quote(module or '')} && "
                f"all=$({head.removesuffix('test')} list -e -find {building} {patterns}) || exit\n"
                f"packages=$(printf '%s\\n' \"$all\" | grep -Fx {wanted}) || exit 0\n"
                f"{head} $packages -json -count=1 {written(given, _DROPPED)} {filters}\n"
                ") || status=$?"
            )
        return "\n".join(
            [
                "unset UPDATE_SNAPSHOTS UPDATE_SNAPS; status=0; {",
                *lines,
                f'echo "{_END} $status"; }} >>"$HANDRAIL_RESULTS" 2>&1',
                'tail -c 6000 "$HANDRAIL_RESULTS"; exit $status',
            ]
        )

    def events(self, report: bytes) -> Iterator[TestEvent]:
        units = self.units(self.files)
        by_path = {_import_path(unit, self.files): unit for unit in units}
        packages: dict[str, _Package] = {}
        built: dict[str, str] = defaultdict(str)  # Before Go 1.24, errors are not in the JSON.
        status = None
        for line in report.decode(errors="replace").split("\n"):
            record = _record(line)
            if line.startswith(_END):
                status = line.removeprefix(_END).strip()
            elif record.get("Action") == "build-output":
                built[record["ImportPath"]] += record["Output"]
            elif unit := by_path.get(record.get("Package", "")):
                if unit not in packages:
                    packages[unit] = _Package(unit, _files_of_tests(self.files, units[unit]))
                yield from packages[unit].read(record, built[record.get("FailedBuild", "")])
            elif not record:
                built[""] += f"{line}\n"
        for package in packages.values():
            yield from package.started()
        if status and (packages or status == "0") and all(p.is_over for p in packages.values()):
            yield TestEvent(event="done")


@dataclass
class _Package:
    unit: str
    files: dict[str, str]  # for each test function
    running: dict[str, None] = field(default_factory=dict)  # in the order in which they began
    outputs: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    has_tests: bool = False
    has_failures: bool = False
    is_over: bool = False

    def read(self, record: dict[str, Any], build_output: str) -> Iterator[TestEvent]:
        action = record.get("Action")
        name = record.get("Test", "")
        if action == "output" and not _FRAMING.match(record["Output"]):
            self.outputs[name].append(record["Output"])
        elif action in ("run", "cont"):
            self.running[name] = None
            self.has_tests = True
        elif action == "pause":
            self.running.pop(name, None)
        elif action in ("pass", "fail", "skip") and name:
            self.running.pop(name, None)
            yield from self._result(name, action, record.get("Elapsed", 0))
        elif action in ("pass", "fail", "skip"):
            yield from self._end(action == "fail", build_output)

    def started(self) -> Iterator[TestEvent]:
        """For the innermost running tests, so that a hang is not blamed on a subtest's parent."""
        for name in self._innermost():
            yield TestEvent(event="started", unit=self.unit, id=self._id(name))

    def _end(self, failed: bool, build_output: str) -> Iterator[TestEvent]:
        ran_to_end = not self.running and (not failed or "FAIL\n" in self.outputs[""])
        for name in self._innermost():  # it ended the process
            yield from self._result(name, "fail", 0)
        self.running.clear()
        if failed and not self.has_tests:
            self.is_over = True
            output = build_output + "".join(self.outputs[""])
            yield TestEvent(event="unloadable", unit=self.unit, message=_why(output), output=output)
        elif ran_to_end or not self.has_failures:
            if failed and not self.has_failures:
                yield from self._result("", "fail", 0)
            self.is_over = ran_to_end or "PASS\n" in self.outputs[""]
            if self.is_over:
                yield TestEvent(event="unit_done", unit=self.unit)

    def _innermost(self) -> list[str]:
        parents = {name[: at.start()] for name in self.running for at in re.finditer("/", name)}
        return [name for name in self.running if name not in parents]

    def _id(self, name: str) -> str:
        file = self.files.get(name.partition("/")[0], self.unit)
        return f"{file}::{name or '(outside its tests)'}"

    def _result(self, name: str, action: str, seconds: float) -> Iterator[TestEvent]:
        about: dict[str, Any] = {"unit": self.unit, "id": self._id(name), "seconds": seconds}
        yield TestEvent(event="started", **about)
        if action != "fail":
            yield TestEvent(event="passed" if action == "pass" else "skipped", **about)
            return
        self.has_failures = True
        related = (n for n in self.outputs if f"{n}/".startswith(f"{name}/"))
        output = "".join(line for each in related for line in self.outputs[each])
        yield TestEvent(event="failed", message=_why(output), output=output[:6000], **about)


def _record(line: str) -> dict[str, Any]:
    """Before Go 1.24, a package that cannot be built gets only a line of text."""
    if broken := re.fullmatch(r"FAIL\s+(\S+) \[\w+ failed]", line):
        return {"Action": "fail", "Package": broken[1]}
    try:
        return dict(json.loads(line)) if line.startswith("{") else {}
    except ValueError:
        return {}


def _why(output: str) -> str:
    causes = [each.strip() for each in _CAUSE.findall(output)]
    return causes[0] if causes else output.strip().partition("\n")[0]


def _filters(selection: Selection, files: list[str]) -> str:
    def names(ids: Sequence[str]) -> list[str]:
        return [name for file, _, name in (id.partition("::") for id in ids) if file in files]

    def pattern(found: Sequence[str]) -> str:
        each = ("/".join(f"^{re.escape(part)}$" for part in name.split("/")) for name in found)
        return shlex.quote("|".join(dict.fromkeys(each)))

    options = []
    if only := names(selection.only):
        options.append(f"-run {pattern([name.partition('/')[0] for name in only])}")
    if done := names(selection.skip):
        # The last test was interrupted, so those of its subtests that have not run still must.
        last = done[-1].partition("/")[0]
        whole = [name for name in done if "/" not in name and name != last]
        inner = [name for name in done if name.partition("/")[0] == last]
        leaves = [name for name in inner if not any(n.startswith(f"{name}/") for n in inner)]
        options.append(f"-skip {pattern(whole + leaves)}")
    return " ".join(options)


def _files_of_tests(files: Snapshot, paths: list[str]) -> dict[str, str]:
    return {name: path for path, text in files.texts(paths).items() for name in _TEST.findall(text)}


@lru_cache(maxsize=4)
def _modules(files: Snapshot) -> dict[str, str]:
    """The name of the module in each folder that has one."""
    found = (p for p in files.paths if posixpath.basename(p) == "go.mod" and not _UNSEEN.search(p))
    return {
        posixpath.dirname(path): name[1]
        for path, text in files.texts(found).items()
        if (name := re.search(r'(?m)^\s*module\s+"?([^\s"]+)', text))
    }


def _module_of(unit: str, files: Snapshot) -> str | None:
    around = (each for each in _modules(files) if not each or f"{unit}/".startswith(f"{each}/"))
    return max(around, key=len, default=None)


def _import_path(unit: str, files: Snapshot) -> str:
    module = _module_of(unit, files) or ""
    return posixpath.normpath(f"{_modules(files)[module]}/{unit.removeprefix(module)}")
