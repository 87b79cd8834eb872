"""Reads package.json, and spells out the scripts that a package manager would run."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from handrail.bash.commands import Word, simple_commands
from handrail.checks.runners.arguments import arguments
from handrail.checks.snapshot import Snapshot

_MANAGERS = ("npm", "pnpm", "yarn")
_FOLDER_OPTIONS = ("--prefix", "-C", "--dir", "--cwd")
_MEMBER_OPTIONS = ("-w", "--workspace", "--filter", "-F")
_EVERY_MEMBER = ("--workspaces", "-ws", "--ws", "-r", "--recursive")
_NO_PACKAGES = re.compile(r"(^|/)(node_modules|examples?|templates?|_*fixtures_*|_*tests?_*)/")
# A linter's complaint would keep every test from running, and so look like a broken build.
_LINTERS = ("eslint", "prettier", "standard", "xo", "biome", "oxlint", "jshint", "stylelint")
_MOST_DEPTH = 8
_PATH = 'd=$PWD; p=; while [ -n "$d" ]; do p=$p$d/node_modules/.bin:; d=${d%/*}; done; PATH=$p$PATH'
BROKEN = '"$HANDRAIL_RESULTS.broken"'  # is made when a script fails before its tests have ended

# Given a command's words and folder, the text to run in its place, if it starts a test runner.
Adapter = Callable[[Sequence[Word], str], str | None]


class Script(NamedTuple):
    text: str
    runs_tests: bool
    skipped: tuple[str, ...] = ()  # the steps that were left out, as they were written


@lru_cache(maxsize=4)
def packages(files: Snapshot) -> dict[str, dict[str, Any]]:
    """The package.json of each folder that has one."""
    named = (path for path in files.paths if posixpath.basename(path) == "package.json")
    texts = files.texts(path for path in named if not _NO_PACKAGES.search(path))
    return {posixpath.dirname(path): _parsed(text) for path, text in texts.items()}


def table(package: dict[str, Any], name: str) -> dict[str, str]:
    found = package.get(name)
    items = found.items() if isinstance(found, dict) else ()
    return {key: value for key, value in items if isinstance(value, str)}


def spelled_out(text: str, files: Snapshot, adapt: Adapter) -> Script:
    """A command with each `npm run` replaced by its script, and each runner adapted."""
    script = _Speller(files, adapt).text(text, "", 0)
    return script._replace(text=f"{_PATH}\n{script.text}")


class _Speller:
    def __init__(self, files: Snapshot, adapt: Adapter) -> None:
        self._packages = packages(files)
        self._adapt = adapt

    def text(self, text: str, folder: str, depth: int) -> Script:
        replacements: list[tuple[list[Word], Script | None]] = []
        for command in simple_commands(text):
            values = [word.value for word in command.words]
            if values[0] == "cd" and values[1:]:
                folder = _joined(folder, values[1])
            replacements.append((command.words, self._command(command.words, folder, depth)))
        runs_tests = False
        skipped: tuple[str, ...] = ()
        is_testing = any(new and new.runs_tests for _, new in replacements)
        for words, new in reversed(replacements):
            runs_tests = runs_tests or bool(new and new.runs_tests)
            is_afterwards = is_testing and not runs_tests
            if depth and (is_afterwards or words[0].value in _LINTERS):
                new = _skip(" ".join(word.source for word in words))
            if new:
                skipped = new.skipped + skipped
                end = words[-1].start + len(words[-1].source)
                text = text[: words[0].start] + new.text + text[end:]
        return Script(text, runs_tests, skipped)

    def _command(self, words: list[Word], folder: str, depth: int) -> Script | None:
        at = next((n for n, word in enumerate(words) if word.value in _MANAGERS), None)
        if at is not None and depth < _MOST_DEPTH and (run := self._run(words[at:], folder, depth)):
            wrappers = [word.source for word in words[:at]]
            return run._replace(text=" ".join([*wrappers, "bash -c", shlex.quote(run.text)]))
        adapted = self._adapt(words, folder)
        return Script(adapted, True) if adapted else None

    def _run(self, words: list[Word], folder: str, depth: int) -> Script | None:
        """`words` start with a package manager's name."""
        at = [*(word.value for word in words), "--"].index("--")
        given = arguments(words[1:at], (*_FOLDER_OPTIONS, *_MEMBER_OPTIONS))
        operands = [each for each in given if not each.name]
        operands = operands[1:] if operands and operands[0].value.startswith("run") else operands
        if not operands:
            return None
        name = "test" if operands[0].value == "t" else operands[0].value
        # npm keeps the options before `--` for itself, and the others pass them on.
        passed = operands[1:] if words[0].value == "npm" else given[given.index(operands[0]) + 1 :]
        extra = [each.source for each in passed] + [word.source for word in words[at + 1 :]]
        start = next((_joined(folder, e.value) for e in given if e.name in _FOLDER_OPTIONS), folder)
        members = [each.value for each in given if each.name in _MEMBER_OPTIONS]
        folders = [start]
        if members or any(each.name in _EVERY_MEMBER for each in given):
            if not name.startswith("test"):  # the manager knows in which order to build them
                return None
            folders = [
                path
                for path, package in self._packages.items()
                if path != start and path.startswith(posixpath.join(start, ""))
                if not members
                or any(m == package.get("name") or _joined(start, m) == path for m in members)
            ]
        scripts = [
            self._script(name, extra, path, folder, depth + 1)
            for path in folders
            if name in table(self._packages.get(path, {}), "scripts")
        ]
        return _together("\n".join(each.text for each in scripts), scripts) if scripts else None

    def _script(self, name: str, extra: list[str], folder: str, origin: str, depth: int) -> Script:
        if re.search(r"(^|:)(lint|format)", name) and depth > 1:
            return _skip(name)
        package = self._packages[folder]
        scripts = table(package, "scripts")
        main = self.text(" ".join([scripts[name], *extra]), folder, depth)
        steps = [self.text(scripts.get(f"pre{name}", ""), folder, depth), main]
        if after := scripts.get(f"post{name}"):
            steps.append(_skip(after) if main.runs_tests else self.text(after, folder, depth))
        variables = {f"npm_package_{key}": package.get(key, "") for key in ("name", "version")}
        variables |= {f"npm_package_config_{k}": v for k, v in table(package, "config").items()}
        variables["npm_lifecycle_event"] = name
        exports = [f"{key}={value}" for key, value in variables.items() if key.isidentifier()]
        place = shlex.quote(f"./{posixpath.relpath(f'/{folder}', f'/{origin}')}")
        body = " && ".join(f"(\n{step.text}\n)" for step in steps if step.text.strip()) or "true"
        text = f"(cd {place} || exit; {_PATH}; {shlex.join(['export', *exports])}\n{body})"
        if any(step.runs_tests for step in steps):
            text += f" || {{ : >{BROKEN}; false; }}"
        return _together(text, steps)


def _skip(step: str) -> Script:
    return Script("true", False, (step,))


def _together(text: str, parts: Sequence[Script]) -> Script:
    skipped = tuple(step for part in parts for step in part.skipped)
    return Script(text, any(part.runs_tests for part in parts), skipped)


def _joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join("/", folder, path)).lstrip("/")


def _parsed(text: str) -> dict[str, Any]:
    try:
        package = json.loads(text)
    except ValueError:
        return {}
    return package if isinstance(package, dict) else {}
