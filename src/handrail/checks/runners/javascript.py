"""What Jest, Vitest and `node --test` share. One project, or one script, may use several."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

from handrail.bash.commands import Word
from handrail.checks.results import TestEvent
from handrail.checks.runners import jest, node_test, vitest
from handrail.checks.runners.base import Probe, Runner, Selection
from handrail.checks.runners.packages import BROKEN, Script, packages, spelled_out, table
from handrail.checks.snapshot import Snapshot

_ADAPTERS = {name: each.adapted for each in (jest, vitest, node_test) for name in each.PROGRAMS}
_WRAPPERS = "npx npm pnpm yarn env cross-env dotenv c8 nyc node timeout".split()
_CODE = (".js", ".jsx", ".cjs", ".mjs", ".ts", ".tsx", ".cts", ".mts")
_NAMED_AS_TEST = re.compile(r"(^|[/._-])(test|spec)\.\w+$")
_AMONG_TESTS = re.compile(r"(^|/)(tests?/|specs?/|__tests__/|test-[^/]*$)")
_NOT_TESTS = re.compile(r"(^|/)(node_modules|_*fixtures_*)/")
_DEFINES_TESTS = re.compile(r"(?m)^\s*(test|it|describe|suite)[.(]|node:test")
# TypeScript's records are removed, so that a build always writes its files anew.
_SCRIPT = """\
export HANDRAIL_ROOT=$PWD NO_COLOR=1 npm_config_yes=false; unset UPDATE_SNAPSHOT FORCE_COLOR
rm -f "$HANDRAIL_RESULTS".*
find . \\( -name node_modules -o -name .git \\) -prune -o -name '*.tsbuildinfo' -exec rm {{}} +
(
{command}
) && [ ! -e {broken} ] && echo '{{"event": "done"}}' >>"$HANDRAIL_RESULTS" &&
    [ ! -e "$HANDRAIL_RESULTS.failed" ]"""


class JavaScript(Runner):
    suffixes = (*_CODE, ".vue", ".svelte", "package.json", ".snap")
    configuration = ("jest.*.*", "jest-setup.*", "vitest.*.*", "vitest-setup.*", "setupTests.*")
    reporters = tuple(
        f"javascript/{name}"
        for name in (
            *("run.sh", "events.cjs", "stale.cjs", "jest.cjs", "jest-sequencer.cjs"),
            *("vitest.mjs", "vitest-setup.mjs", "vitest-tasks.cjs", "node.cjs", "node-preload.cjs"),
        )
    )
    takes_steps = True

    @classmethod
    def detect(cls, files: Snapshot, probe: Probe) -> Self | None:
        if _runs_tests("npm test", files):
            return cls("npm test")
        members = (f"npm test --prefix {shlex.quote(path)}" for path in packages(files) if path)
        if commands := [command for command in members if _runs_tests(command, files)]:
            return cls("; ".join(commands))
        package = packages(files).get("", {})
        script = table(package, "scripts").get("test", "")
        if script and "no test specified" not in script:  # which is what `npm init` writes
            return None
        needed = table(package, "dependencies") | table(package, "devDependencies")
        if name := next((name for name in ("vitest", "jest") if name in needed), None):
            return cls(f"npx {name}")
        runner = cls("node --test")
        texts = files.texts(runner.units(files)).values()
        return runner if any("node:test" in text for text in texts) else None

    @classmethod
    def recognises(cls, words: Sequence[str], files: Snapshot) -> bool:
        return _runs_tests(shlex.join(words), files)

    def configures_tests(self, path: str, old: Snapshot, new: Snapshot) -> bool:
        folder, name = posixpath.split(path)
        if name == "package.json" and folder in packages(old) and folder in packages(new):
            return _test_settings(old, folder) != _test_settings(new, folder)
        if name.startswith("vite.config."):
            return any(re.search(r"\btest\s*:", files.text(path)) for files in (old, new))
        return super().configures_tests(path, old, new)

    def units(self, files: Snapshot) -> dict[str, list[str]]:
        code = [
            path for path in files.paths if path.endswith(_CODE) and not _NOT_TESTS.search(path)
        ]
        named = {path for path in code if _NAMED_AS_TEST.search(path)}
        others = files.texts(p for p in code if p not in named and _AMONG_TESTS.search(p))
        found = named | {path for path, text in others.items() if _DEFINES_TESTS.search(text)}
        return {path: [path] for path in sorted(found)}

    def command_for(self, units: Sequence[str], files: Snapshot) -> str | None:
        if "--prefix" in self.command:  # each package has its own paths
            return None
        if not self.command.startswith("npm "):
            return f"{self.command} {shlex.join(units)}"
        # npm adds them to the end of the script, which must then be the runner, with no files.
        words = table(packages(files).get("", {}), "scripts").get("test", "").split()
        plain = [word for word in words if not word.startswith("-") and word != "run"]
        is_bare = len(plain) == 1 and plain[0] in _ADAPTERS
        return f"{self.command} -- {shlex.join(units)}" if is_bare else None

    def skipped_steps(self, files: Snapshot) -> Sequence[str]:
        return _whole_run(self.command, files).skipped

    def script(self, selection: Selection) -> str:
        command = spelled_out(self.command, self.files, partial(_adapted, selection)).text
        return _SCRIPT.format(command=command, broken=BROKEN)

    def events(self, report: bytes) -> Iterator[TestEvent]:
        events = list(super().events(report))
        last = {each.id: each for each in events if each.id}
        cut_short = {each.unit for each in last.values() if each.event == "started"}
        ended = {each.unit for each in events if each.event == "unit_done"} - cut_short
        for each in events:
            if each.provisional and each.unit in ended:
                continue
            if each.event == "foreign" and each.id in self.files:
                continue  # a reporter cannot tell a build from a folder of the project's own
            if each.event == "unit_done" and each.unit in cut_short:
                continue  # a test ended its process, which the runner took for the file's end
            if each.event != "done" or not cut_short:
                yield each


def _runs_tests(command: str, files: Snapshot) -> bool:
    return _whole_run(command, files).runs_tests


def _whole_run(command: str, files: Snapshot) -> Script:
    return spelled_out(command, files, partial(_adapted, Selection((), is_whole=True)))


def _adapted(selection: Selection, words: Sequence[Word], folder: str) -> str | None:
    names = [posixpath.basename(word.value) for word in words]
    inside = posixpath.join(folder, "")
    units = [unit.removeprefix(inside) for unit in selection.units if unit.startswith(inside)]
    for at, name in enumerate(names if names[0] in _WRAPPERS else names[:1]):
        adapt = _ADAPTERS.get(name)
        if adapt and (rest := adapt(words[at + 1 :], () if selection.is_whole else units)):
            if not units and not selection.is_whole:
                return "true"
            # The project's programs are on the PATH already, and npm would take their options.
            head = words[at if names[0] in ("npx", "npm") else 0 : at + 1]
            start = " ".join(word.source for word in head)
            return f'bash "$HANDRAIL_REPORTERS/javascript/run.sh" {start} {rest}'
    return None


def _test_settings(files: Snapshot, folder: str) -> object:
    package = packages(files)[folder]
    scripts = table(package, "scripts").items()
    return package.get("jest"), {n: text for n, text in scripts if re.search("test|jest", n + text)}
