"""Reads the jobs in a project's own files: CI workflows, tox's settings and the Makefile."""

import configparser
import contextlib
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from handrail.checks.snapshot import Snapshot

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_WORKFLOW = re.compile(r"\.(github|forgejo|gitea)/workflows/[^/]+\.ya?ml")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_END_OF_WORDS = re.compile(r"\d?[<>|&].*")
_UNKNOWN = re.compile(r"[$`{]")
# What a file of the wrong shape raises. The program that it is meant for will say what is wrong.
_MALFORMED = (ValueError, TypeError, AttributeError, KeyError, RecursionError, configparser.Error)


@dataclass(frozen=True)
class Step:
    """One simple command. Words whose value only CI knows are left out."""

    words: list[str]
    folder: str = "."
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        assignments = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
        words = [w if re.fullmatch(r"[\w./*=-]+", w) else shlex.quote(w) for w in self.words]
        text = " ".join([*assignments, *words])
        return text if self.folder == "." else f"(cd {shlex.quote(self.folder)} && {text})"


def jobs(files: Snapshot) -> list[list[Step]]:
    """The steps of each job, in order."""
    found: list[list[Step]] = []
    for path in sorted(files.paths):
        with contextlib.suppress(*_MALFORMED):
            if _WORKFLOW.fullmatch(path):
                found += _workflow_jobs(_yaml(files.text(path)))
            elif path == ".gitlab-ci.yml":
                found += _gitlab_jobs(_yaml(files.text(path)))
            elif path in ("tox.ini", "tox.toml", "pyproject.toml"):
                found.append(_tox_job(path, files))
    if target := make_target(files):
        found.append(_steps(make_recipe(files, target), ".", {}))
    return found


def make_target(files: Snapshot) -> str | None:
    """The Makefile's target that runs the tests."""
    rules = _make_rules(files)
    return next((name for name in ("test", "tests", "check") if name in rules), None)


def make_recipe(files: Snapshot, target: str) -> str:
    """The lines that `make TARGET` runs, with those of the targets that it needs."""
    rules = _make_rules(files)
    names = [target]
    for name in names:
        names += [each for each in rules[name][0] if each in rules and each not in names]
    lines = "".join(rules[name][1] for name in reversed(names))
    values = dict(re.findall(r"(?m)^(\w+) *[:?]?= *(.*)", _makefile(files)))
    lines = re.sub(r"\$[({](\w+)[)}]", lambda used: values.get(used[1], "$UNKNOWN"), lines)
    return re.sub(r"(?m)^\t[@+-]*", "", lines)


def _makefile(files: Snapshot) -> str:
    text = next((files.text(name) for name in MAKEFILES if name in files), "")
    return text.replace("\r\n", "\n").replace("\\\n", " ") + "\n"


def _make_rules(files: Snapshot) -> dict[str, tuple[list[str], str]]:
    """What each target needs, and its recipe."""
    rules = re.findall(r"(?m)^([\w./ -]+):(?!=)([^\n#]*).*\n((?:\t.*\n|\n)*)", _makefile(files))
    return {name: (needs.split(), lines) for names, needs, lines in rules for name in names.split()}


def _yaml(text: str) -> Any:
    import yaml

    try:
        # Every value stays text, and a tag such as GitLab's !reference is no error.
        return yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _workflow_jobs(workflow: Any) -> Iterator[list[Step]]:
    for job in workflow["jobs"].values():
        # A job's variables may point at its services, which do not run here.
        if "services" in job or re.match("windows|macos", str(job.get("runs-on"))):
            continue
        defaults = job.get("defaults", workflow.get("defaults", {})).get("run", {})
        steps = []
        for step in job.get("steps", ()):
            if not re.search(r"== *'(windows|macos)", step.get("if", "").lower()):
                folder = step.get("working-directory", defaults.get("working-directory", "."))
                tables = (each.get("env") for each in (workflow, job, step))
                steps += _steps(step.get("run", ""), folder, _merged(tables))
        yield steps


def _gitlab_jobs(pipeline: Any) -> Iterator[list[Step]]:
    for job in pipeline.values():
        if isinstance(job, dict) and "script" in job and "services" not in job:
            lines = job["script"] if isinstance(job["script"], list) else [job["script"]]
            variables = _merged([pipeline.get("variables"), job.get("variables")])
            yield _steps("\n".join(map(str, lines)), ".", variables)


def _merged(tables: Iterable[object]) -> dict[str, str]:
    items = (item for table in tables if isinstance(table, dict) for item in table.items())
    return {name: value for name, value in items if isinstance(value, str)}


def _tox_job(path: str, files: Snapshot) -> list[Step]:
    if path == "tox.ini":
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(files.text(path))
        section = parser["testenv"]
        # A line such as `py312: pytest` is for some environments only.
        script = re.sub(r"(?m)^[\w!,{}.-]+: +", "", section["commands"])
        assignments = section.get("setenv", section.get("set_env", ""))
        variables = dict(re.findall(r"(?m)^(\w+) *= *(.*)", assignments))
    else:
        table = tomllib.loads(files.text(path))
        base = table.get("tool", {"tox": table})["tox"]["env_run_base"]
        script = "\n".join(shlex.join(_tox_words(command)) for command in base["commands"])
        variables = _merged([base.get("set_env")])

    def resolved(text: str) -> str:
        text = re.sub(r"\{posargs:?([^{}]*)\}", r"\1", re.sub(r"\{tox_?(inidir|root)\}", ".", text))
        text = re.sub(r"\{env_?python\}", "python", text)
        source = "src" if any(each.startswith("src/") for each in files.paths) else "."
        return re.sub(r"\{env_?site_?packages_?dir\}", source, text)

    return _steps(resolved(script), ".", {name: resolved(each) for name, each in variables.items()})


def _tox_words(command: list[Any]) -> Iterator[str]:
    for word in command:
        if isinstance(word, str):
            yield word
        elif word.get("replace") == "posargs":
            yield from word.get("default", ())


def _steps(script: str, folder: str, variables: Mapping[str, str]) -> list[Step]:
    if _UNKNOWN.search(folder):
        return []
    script = re.sub(r"\$\{\{.*?\}\}", "$UNKNOWN", script.replace("\\\n", " "))
    steps = []
    for line in re.split(r"\n|&&|;", script):
        try:
            words = shlex.split(line, comments=True)
        except ValueError:  # it is part of a longer quotation
            continue
        own = dict(variables)
        is_export = words[:1] == ["export"]
        words = words[is_export:]
        while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
            own[assignment[1]] = assignment[2]
            del words[0]
        words = _known_words(words)
        if is_export:
            variables = own
        elif words[:1] == ["cd"]:
            folder = posixpath.join(folder, *words[1:2])
        elif words:
            known = {name: value for name, value in own.items() if _is_kept(name, value)}
            steps.append(Step(words, posixpath.normpath(folder), known))
    return steps


def _is_kept(name: str, value: str) -> bool:
    is_for_display = re.search("COLOR|COVERAGE|^(CI|TERM|PIP_.*|UV_.*)$", name)
    return name.isidentifier() and not (_UNKNOWN.search(value) or is_for_display)


def _known_words(words: list[str]) -> list[str]:
    known: list[str] = []
    for word in words:
        if _END_OF_WORDS.fullmatch(word):
            break
        if not _UNKNOWN.search(word):
            known.append(word)
        elif known and re.fullmatch(r"-[^=]+", known[-1]) and not word.startswith("-"):
            known.pop()  # it may be this option's value
    return known
