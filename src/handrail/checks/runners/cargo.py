"""`cargo test`. A unit is the option that chooses a target, such as `--lib` or `--test calc`."""

import json
import posixpath
import re
import shlex
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from handrail.checks.results import TestEvent, without_case
from handrail.checks.runners.base import Probe, Runner, Selection, shell_selection
from handrail.checks.snapshot import Snapshot

_INTEGRATION_TEST = re.compile(r"(?:^|/)tests/([^/]+)(?:\.rs|/.*\.rs)$")
_NARROWING = re.compile(
    r"--(no-default-features|no-run|lib|doc|bins?|tests?|benches|examples?|all-targets|ignored)"
    r"|-p|--(package|target|release|profile)(=.*)?|\+.*|-Z.*"
)
_SECTION = re.compile(r"(?ms)^handrail: unit (.*?)\n(.*?)(?:^handrail: status (\d+)\n|\Z)")
_PROGRAM = re.compile(r"(?m)^ +(?:Running .*\((.+)\)|Doc-tests .*)\n")
_BEGINNING = re.compile(r"(?m)^test (.+?)(?: - (?:should panic|compile fail|compile))? \.\.\. ")
_ENDING = re.compile(r"(?m)(ok|FAILED|ignored)(?:, .*)?$")
_FAILURE = re.compile(r"(?ms)^---- ([^\n]+) stdout ----\n(.*?)(?=^---- |^failures:)")
_PANIC = re.compile(r"(?m)^thread .* panicked at .*:\n(.+(?:\n  left: .*\n right: .*)?)")
_ERROR = re.compile(r"(?m)^((?:error|fatal runtime error|Error)\b.*)")
_NO_TARGET = re.compile("no library targets found|requires the features")
_MARKS_TEST = re.compile(r"#\[\s*(cfg\s*\(\s*(all\s*\(\s*)?test\b|(\w+::)*test\b)")
_LEADING = ("attribute_item", "line_comment", "block_comment")


class Cargo(Runner):
    suffixes = (".rs", "Cargo.toml", "Cargo.lock")
    report = "cargo"

    def units(self, files: Snapshot) -> dict[str, list[str]]:
        if not _top_manifest(files):
            return {}
        units: dict[str, list[str]] = defaultdict(list, {"--lib": [], "--bins": [], "--doc": []})
        for path in files.paths:
            if path.endswith("/tests.rs") or _INTEGRATION_TEST.search(path):
                units[_target_of(path)].append(path)
        return dict(units)

    def usual_commands(self, files: Snapshot, probe: Probe) -> list[str]:
        if not (top := _top_manifest(files)):
            return []
        words = ["cargo", "test"]
        if "/" in top:
            words += ["--manifest-path", top]
        if "workspace" in _parsed(files.text(top)):
            words.append("--workspace")
        return [shlex.join(words)]

    def recognises(self, words: Sequence[str]) -> bool:
        plain = [posixpath.basename(word) for word in words if not word.startswith("+")]
        return any(plain[at : at + 2] == ["cargo", "test"] for at in range(len(plain)))

    def own_step(self, words: Sequence[str], probe: Probe) -> list[str] | None:
        if any(map(_NARROWING.fullmatch, words)):
            return None
        return ["cargo", *words[words.index("test") :]]

    def arranged(self, own: list[str], usual: list[str], files: Snapshot) -> list[str]:
        """A workspace's command must cover each of its members."""
        if "--workspace" in "".join(usual):
            own = [command for command in own if re.search(r"--(workspace|all)( |$)", command)]
        return [*own, *usual]

    def configures_tests(self, path: str, old: Snapshot, new: Snapshot) -> bool:
        """A manifest in which only the tests and their dependencies changed."""
        if posixpath.basename(path) != "Cargo.toml" or path not in old or path not in new:
            return False
        ignored = dict.fromkeys(("dev-dependencies", "test"))
        return _parsed(old.text(path)) | ignored == _parsed(new.text(path)) | ignored

    def separate(self, path: str, text: str) -> tuple[str, str]:
        """The tests are the file's own items that have #[test] or #[cfg(test)]."""
        if not path.endswith(".rs") or not _MARKS_TEST.search(text):
            return text, ""
        from tree_sitter import Parser

        from handrail.editing.syntax import language

        data = text.encode()
        source = tests = b""
        start = 0
        is_test = False
        for node in Parser(language("rust")).parse(data).root_node.children:
            if node.type == "attribute_item" and _MARKS_TEST.match((node.text or b"").decode()):
                is_test = True
            if node.type not in _LEADING:
                if is_test:
                    tests += data[start : node.end_byte]
                else:
                    source += data[start : node.end_byte]
                start = node.end_byte
                is_test = False
        return (source + data[start:]).decode(), tests.decode()

    def watch(self, selection: Selection, files: Snapshot) -> str:
        def options(unit: str) -> list[str]:
            if unit == "--doc":  # its names have spaces, at which rustdoc would split them
                return []
            # Two targets may have tests of one name, so only a target's own are skipped.
            skipped = [
                f"--skip={name}"
                for file, _, name in (id.partition("::") for id in selection.skip)
                if _target_of(file) == unit.replace("--bins", "--lib")
            ]
            named = [without_case(id).partition("::")[2] for id in selection.only]
            return [*skipped, *named]

        return f"shim cargo.sh cargo\n{shell_selection('cargo_wants', selection, options)}"

    def events(self, report: bytes, files: Snapshot) -> Iterator[TestEvent]:
        """reporters/cargo.sh puts lines of its own around what each target prints."""
        sessions = report.decode(errors="replace").split("handrail: began ")[1:]
        for number, text in enumerate(sessions):
            yield TestEvent(event="began", can_skip=True)
            root = text.partition("\n")[0]
            left = set(re.findall(r"(?m)^handrail: found (.*)$", text))
            yield from (TestEvent(event="found", unit=unit) for unit in left)
            for unit, output, status in _SECTION.findall(text):
                for event in _read_unit(unit, output, status, root, files):
                    if event.event in ("unit_done", "unloadable"):
                        left.discard(unit)
                    yield event.model_copy(update={"session": f"cargo {number}"})
            if "handrail: done\n" in text and not left:
                yield TestEvent(event="done")


def _target_of(path: str) -> str:
    target = _INTEGRATION_TEST.search(path)
    return f"--test {target[1]}" if target and "src" not in path.split("/") else "--lib"


def _read_unit(
    unit: str, output: str, status: str, top: str, files: Snapshot
) -> Iterator[TestEvent]:
    """In a workspace, a unit has one program for each package that has such a target."""
    roots = {}
    for line in re.findall(r'(?m)^\{"reason":"compiler-artifact".*"executable":".*\}$', output):
        built = json.loads(line)
        root = posixpath.relpath(built["target"]["src_path"], top)
        roots[posixpath.basename(built["executable"])] = root
    output = re.sub(r'(?m)^\{"reason":.*\n', "", output)
    _, *parts = _PROGRAM.split(output)
    is_complete = bool(status)
    for program, text in zip(parts[::2], parts[1::2], strict=True):
        root = roots.get(posixpath.basename(program or ""), "")
        if "\nrunning " in f"\n{text}":
            yield from _read_tests(unit, root, text, bool(status), files)
            is_complete = is_complete and "\ntest result: " in text
        elif status:  # it has a harness of its own
            outcome: Any = "failed" if "error: test failed" in text else "passed"
            id = f"{root}::{unit.split()[-1]}"
            yield TestEvent(
                event=outcome, unit=unit, id=id, message=_why(text), output=text[-6000:]
            )
    if status not in ("", "0") and not parts and not _NO_TARGET.search(output):
        yield TestEvent(event="unloadable", unit=unit, message=_why(output), output=output[-6000:])
    elif is_complete:
        yield TestEvent(event="unit_done", unit=unit)


def _read_tests(
    unit: str, root: str, output: str, has_ended: bool, files: Snapshot
) -> Iterator[TestEvent]:
    """With one thread, Rust prints a test's name before it runs, and its result after."""
    failures = dict(_FAILURE.findall(output))
    _, *parts = _BEGINNING.split(re.sub(r"(?ms)^failures:$.*?^test result:", "", output))
    for name, rest in zip(parts[::2], parts[1::2], strict=True):
        id = _id(root, name, files)
        ending = _ENDING.findall(rest.partition("\n\n")[0])[-1:]
        yield TestEvent(event="started", unit=unit, id=id)
        if ending == ["ok"]:
            yield TestEvent(event="passed", unit=unit, id=id)
        elif ending == ["ignored"]:
            yield TestEvent(event="skipped", unit=unit, id=id)
        elif ending or has_ended:
            why = str(failures.get(name, rest))[:6000]
            yield TestEvent(event="failed", unit=unit, id=id, message=_why(why), output=why)


def _id(root: str, name: str, files: Snapshot) -> str:
    if example := re.fullmatch(r"(.+?) - (.*?) ?\(line \d+\)", name):
        inside = posixpath.join(posixpath.dirname(_top_manifest(files)), example[1])
        path = posixpath.normpath(inside if inside in files else example[1])
        return f"{path}::{example[2] or 'crate'} (documentation)"
    # Several integration tests may share a module.
    if _INTEGRATION_TEST.search(root) and not root.endswith("/main.rs"):
        return f"{root}::{name}"
    file = root
    folder = posixpath.dirname(root)
    for module in name.split("::")[:-1]:
        folder = f"{folder}/{module}"
        file = next((path for path in (f"{folder}.rs", f"{folder}/mod.rs") if path in files), file)
    return f"{file}::{name}"


def _why(output: str) -> str:
    found = _PANIC.search(output) or _ERROR.search(output)
    return " ".join((found[1] if found else output.strip().partition("\n")[0]).split())


def _top_manifest(files: Snapshot) -> str:
    if "Cargo.toml" in files:
        return "Cargo.toml"
    manifests = (path for path in files.paths if path.endswith("/Cargo.toml"))
    return min(manifests, key=lambda path: path.count("/"), default="")


def _parsed(manifest: str) -> dict[str, Any]:
    try:
        return tomllib.loads(manifest)
    except tomllib.TOMLDecodeError:  # Cargo will say what is wrong with it
        return {"unreadable": manifest}
