"""`cargo test`. A unit is a target, so that one which cannot be built leaves the others."""

import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Self

from handrail.checks.results import TestEvent
from handrail.checks.runners.arguments import Argument, arguments, split_at, written
from handrail.checks.runners.base import Probe, Runner, Selection
from handrail.checks.snapshot import Snapshot

_KINDS = {
    "--lib": ("--lib",),
    "--doc": ("--doc",),
    "--bins": ("--bin",),
    "--tests": ("--lib", "--bin", "--test"),
    "--all-targets": ("--lib", "--bin", "--test"),
}
_CHOOSING = ("-p", "--package", "--exclude", "--manifest-path", "--bin", "--test")
_WITH_VALUES = (
    *_CHOOSING,
    *"-F --features -j --jobs --profile --target --target-dir --color --config -Z".split(),
    *"--test-threads --format --skip --message-format".split(),
)
_DROPPED = (
    *_CHOOSING,
    *_KINDS,
    *"--workspace --all -q --quiet -v -vv --verbose --color --no-fail-fast".split(),
    *"--message-format --test-threads --format --nocapture --no-capture".split(),
    *"--show-output --exact".split(),
)
_SETTINGS = """\
export CARGO_TERM_COLOR=never CARGO_TERM_QUIET=false CARGO_TERM_VERBOSE=false
export INSTA_UPDATE=no INSTA_FORCE_PASS=0
unset RUST_TEST_NOCAPTURE UPDATE_EXPECT SNAPSHOTS TRYBUILD; status=0"""
_SECTION = re.compile(r"(?ms)^handrail: unit (.*?)\n(.*?)(?:^handrail: status (\d+)\n|\Z)")
_BEGINNING = re.compile(r"(?m)^test (.+?)(?: - (?:should panic|compile fail|compile))? \.\.\. ")
_ENDING = re.compile(r"(?m)(ok|FAILED|ignored)(?:, .*)?$")
_FAILURE = re.compile(r"(?ms)^---- ([^\n]+) stdout ----\n(.*?)(?=^---- |^failures:)")
_PANIC = re.compile(r"(?m)^thread .* panicked at .*:\n(.+(?:\n  left: .*\n right: .*)?)")
_ERROR = re.compile(r"(?m)^((?:error|fatal runtime error|Error)\b.*)")
_END = "handrail: end"


@dataclass(frozen=True)
class _Target:
    package: str
    manifest: str
    kind: str  # the option that selects it
    name: str
    root: str  # its first file

    @property
    def unit(self) -> str:
        return f"{self.root} (documentation)" if self.kind == "--doc" else self.root


class Cargo(Runner):
    suffixes = (".rs", "Cargo.toml", "Cargo.lock")
    can_skip = True

    @classmethod
    def detect(cls, files: Snapshot, probe: Probe) -> Self | None:
        if not (top := min(_manifests(files), key=lambda path: path.count("/"), default=None)):
            return None
        words = ["cargo", "test", *(["--manifest-path", top] if "/" in top else [])]
        words += ["--workspace"] if "workspace" in _manifests(files)[top] else []
        runner = cls(shlex.join(words))
        return runner if runner.units(files) else None

    @classmethod
    def recognises(cls, words: Sequence[str], files: Snapshot) -> bool:
        plain = [posixpath.basename(word) for word in words if not word.startswith("+")]
        is_cargo = any(plain[at : at + 2] == ["cargo", "test"] for at in range(len(plain)))
        return is_cargo and bool(cls(shlex.join(words)).units(files))

    def configures_tests(self, path: str, old: Snapshot, new: Snapshot) -> bool:
        """A manifest in which only the tests and their dependencies changed."""
        ignored = dict.fromkeys(("dev-dependencies", "test"))
        before, after = (_manifests(files).get(path) for files in (old, new))
        return before is not None and after is not None and before | ignored == after | ignored

    def units(self, files: Snapshot) -> dict[str, list[str]]:
        def holds_only_tests(path: str, target: _Target) -> bool:
            folder = posixpath.dirname(target.root)
            if target.kind == "--test" and not target.root.endswith("/main.rs"):
                return path == target.root
            if target.kind == "--doc" or not path.startswith(f"{folder}/"):
                return False
            inner = path.removeprefix(folder)
            return target.kind == "--test" or "/tests/" in inner or inner.endswith("/tests.rs")

        code = [path for path in files.paths if path.endswith(".rs")]
        return {
            unit: [path for path in code if holds_only_tests(path, target)]
            for unit, target in self._targets(files).items()
        }

    def script(self, selection: Selection) -> str:
        head, for_cargo, for_tests = self._parts()
        targets = self._targets(self.files)
        lines = []
        has_filter = any(each.name in ("", "--skip") for each in for_cargo + for_tests)
        is_exact = not has_filter or any(each.name == "--exact" for each in for_tests)
        for target in (targets[unit] for unit in selection.units if unit in targets):
            named = [target.name] if target.kind in ("--bin", "--test") else []
            choice = shlex.join(["--manifest-path", target.manifest, target.kind, *named])
            options = ["--test-threads=1"]
            if target.kind != "--doc":  # whose names have spaces, at which rustdoc would split them
                options += ["--exact"] if is_exact else []
                options += [f"--skip={name}" for name in self._names(selection.skip, target)]
                options += [] if has_filter else self._names(selection.only, target)
            lines += [
                f"echo {shlex.quote(f'handrail: unit {target.unit}')}",
                f"{head} {choice} {written(for_cargo, _DROPPED)} -- "
                f"{written(for_tests, _DROPPED)} {shlex.join(options)}",
                r"last=$?; printf '\nhandrail: status %s\n' $last; status=$((status | last))",
            ]
        end = f'echo {_END}; }} >>"$HANDRAIL_RESULTS" 2>&1'
        return "\n".join(
            [_SETTINGS, "{", *lines, end, 'tail -c 6000 "$HANDRAIL_RESULTS"; exit $status']
        )

    def events(self, report: bytes) -> Iterator[TestEvent]:
        text = report.decode(errors="replace")
        targets = self._targets(self.files)
        left = set()
        for unit, output, status in _SECTION.findall(text):
            if unit in targets:
                left.add(unit)
                for event in self._read(targets[unit], output, status):
                    left -= {unit} if event.event in ("unit_done", "unloadable") else set()
                    yield event
        if text.endswith(f"{_END}\n") and not left:
            yield TestEvent(event="done")

    def _read(self, target: _Target, output: str, status: str) -> Iterator[TestEvent]:
        """With one thread, Rust prints a test's name before it runs, and its result after."""
        unit = target.unit
        failures = dict(_FAILURE.findall(output))
        _, *parts = _BEGINNING.split(re.sub(r"(?ms)^failures:$.*?^test result:", "", output))
        is_interrupted = False
        for name, rest in zip(parts[::2], parts[1::2], strict=True):
            id = self._id(target, name)
            ending = _ENDING.findall(rest.partition("\n\n")[0])[-1:]
            yield TestEvent(event="started", unit=unit, id=id)
            if ending in (["ok"], ["ignored"]):
                yield TestEvent(event="passed" if ending == ["ok"] else "skipped", unit=unit, id=id)
            elif ending or status:
                is_interrupted = not ending
                why = str(failures.get(name, rest))[:6000]
                yield TestEvent(event="failed", unit=unit, id=id, message=_why(why), output=why)
        if not status or is_interrupted:
            return
        about: dict[str, Any] = {"unit": unit, "message": _why(output), "output": output[-6000:]}
        if not re.search(r"(?m)^ +(Running [^`]|Doc-tests )", output):
            if status != "0" and "requires the features" not in output:
                yield TestEvent(event="unloadable", **about)
                return
        elif not parts and "\nrunning 0 tests" not in output:  # it has a harness of its own
            outcome: Any = "passed" if status == "0" else "failed"
            yield TestEvent(event=outcome, id=f"{target.root}::{target.name}", **about)
        yield TestEvent(event="unit_done", unit=unit)

    def _id(self, target: _Target, name: str) -> str:
        if example := re.fullmatch(r"(.+?) - (.*?) ?\(line \d+\)", name):
            folder = posixpath.dirname(target.manifest)
            while (path := posixpath.join(folder, example[1])) not in self.files and folder:
                folder = posixpath.dirname(folder)
            return f"{posixpath.normpath(path)}::{example[2] or 'crate'} (documentation)"
        file = target.root
        folder = posixpath.dirname(target.root)
        for module in name.split("::")[:-1]:
            folder = f"{folder}/{module}"
            file = next((p for p in (f"{folder}.rs", f"{folder}/mod.rs") if p in self.files), file)
        # Several integration tests may share a module.
        is_shared = target.kind == "--test" and not target.root.endswith("/main.rs")
        return f"{target.root if is_shared else file}::{name}"

    def _names(self, ids: Sequence[str], target: _Target) -> list[str]:
        names = ((id, id.partition("::")[2]) for id in ids)
        return [name for id, name in names if self._id(target, name) == id]

    def _parts(self) -> tuple[str, list[Argument], list[Argument]]:
        head, words = split_at(self.command, "test")
        at = [*(word.value for word in words), "--"].index("--")
        return head, arguments(words[:at], _WITH_VALUES), arguments(words[at + 1 :], _WITH_VALUES)

    def _targets(self, files: Snapshot) -> dict[str, _Target]:
        """Those that the command would test, by unit."""
        given = self._parts()[1]

        def values(*names: str) -> list[str]:
            return [each.value for each in given if each.name in names]

        top = posixpath.normpath([*values("--manifest-path"), "Cargo.toml"][0])
        packages = values("-p", "--package")
        manifest = _manifests(files).get(top, {})
        members = manifest.get("workspace", {}).get("members", [])
        if not packages and not values("--workspace", "--all"):
            usual = ["."] if "package" in manifest else members
            members = manifest.get("workspace", {}).get("default-members", usual)
        else:
            members = [".", *members]
        patterns = [posixpath.normpath(f"{top}/../{member}/Cargo.toml") for member in members]
        kinds = {kind for each in given for kind in _KINDS.get(each.name, ())}
        is_narrowed = kinds or values("--bin", "--test")
        return {
            target.unit: target
            for path in _manifests(files)
            if any(fnmatchcase(path, p) and path.count("/") == p.count("/") for p in patterns)
            for target in _targets_of(path, files)
            if target.package in (packages or [target.package])
            and target.package not in values("--exclude")
            and (not is_narrowed or target.kind in kinds or target.name in values(target.kind))
        }


def _why(output: str) -> str:
    found = _PANIC.search(output) or _ERROR.search(output)
    return " ".join((found[1] if found else output.strip().partition("\n")[0]).split())


@lru_cache(maxsize=4)
def _manifests(files: Snapshot) -> dict[str, dict[str, Any]]:
    def parsed(path: str, text: str) -> dict[str, Any]:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:  # Cargo will say what is wrong, if it is given a target
            return {"package": {"name": path}}

    paths = (path for path in files.paths if posixpath.basename(path) == "Cargo.toml")
    return {path: parsed(path, text) for path, text in files.texts(paths).items()}


@lru_cache(maxsize=1024)
def _targets_of(path: str, files: Snapshot) -> list[_Target]:
    manifest = _manifests(files)[path]
    folder = path.removesuffix("Cargo.toml")
    if not (package := manifest.get("package", {}).get("name")):
        return []
    library = manifest.get("lib", {})
    found = []
    if (root := posixpath.normpath(folder + library.get("path", "src/lib.rs"))) in files:
        is_linkable = {"lib", "rlib", "proc-macro"} & set(library.get("crate-type", ["lib"]))
        wanted = {"--lib": library.get("test", True), "--doc": library.get("doctest", is_linkable)}
        found += [_Target(package, path, kind, package, root) for kind in wanted if wanted[kind]]
    for kind, place in (("bin", "src/bin"), ("test", "tests")):
        usual = re.compile(rf"{re.escape(folder)}{place}/([^/]+)(?:/main)?\.rs")
        roots = {match[1]: match[0] for match in map(usual.fullmatch, files.paths) if match}
        roots |= {package: f"{folder}src/main.rs"} if kind == "bin" else {}
        is_automatic = manifest["package"].get(f"auto{kind}s", True)
        names = {root: name for name, root in roots.items() if is_automatic}
        for each in manifest.get(kind, []):
            root = folder + each["path"] if "path" in each else roots.get(each.get("name"), "")
            names[posixpath.normpath(root)] = each.get("test", True) and each.get("name")
        found += [
            _Target(package, path, f"--{kind}", name, root)
            for root, name in names.items()
            if name and root in files
        ]
    return found
