"""handrail init"""

import json
import os
import re
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from handrail.cli import flags
from handrail.errors import InputError

if TYPE_CHECKING:
    from handrail.config.settings import Settings

_HEAD = "# Handrail's settings for this project. After a change, run: handrail trust\n"
_EXAMPLES = {
    "test": '["make test"]',
    "setup": "{}  # runs first, with the network",
    "services": '["redis-server"]  # kept running in the sandbox',
    "allow_ports": "[5432]  # of this machine",
}
# A lock file, what shows that its packages are installed, and the command that installs them.
_INSTALLERS = (
    ("uv.lock", ".venv", "uv sync --frozen"),
    ("pnpm-lock.yaml", "node_modules", "pnpm install --frozen-lockfile"),
    ("package-lock.json", "node_modules", "npm ci"),
)
# For a project whose packages are installed, or that has no lock file of those.
_OTHER_INSTALLERS = {
    "yarn.lock": "yarn install --frozen-lockfile",
    "poetry.lock": "poetry install",
    "pyproject.toml": "python3 -m venv .venv && .venv/bin/pip install -e .",
    "setup.py": "python3 -m venv .venv && .venv/bin/pip install -e .",
    "requirements.txt": "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
    "go.mod": "go mod download",
    "Cargo.toml": "cargo fetch",
    "Gemfile": "bundle install",
    "package.json": "npm install",
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--repo", metavar="DIR", help="default: the repository that you are in")
    flags.add_settings(parser, "sandbox")
    flags.add_setting(parser, "agent.tests")
    parser.epilog = (
        "--test, --setup, --service and --allow-port go into the file, which is trusted."
    )


def run(options: Namespace) -> int:
    from handrail.cli.doctor_check import try_check
    from handrail.cli.terminal import ask, confirm_sandbox, has_terminal
    from handrail.config import project
    from handrail.config.settings import load_settings
    from handrail.printable import visible
    from handrail.sandbox.environment import MODELS_SHELL

    folder = flags.repository(options)
    given = flags.overrides(options)
    file = folder / project.FILE_NAME
    if os.path.lexists(file):
        raise InputError(f"{file} exists already; edit it, and then run handrail trust")
    settings = confirm_sandbox(load_settings("default", given))
    # Only what was asked for here, since the user's own defaults are not the project's.
    values = {
        "test": given.get("agent.tests") or _test_commands(folder, settings),
        "setup": given.get("sandbox.setup") or _suggested_setup(folder),
        "services": given.get("sandbox.services"),
        "allow_ports": "sandbox.allow_ports" in given and settings.sandbox.allow_ports,
    }
    text = _HEAD
    for key, value in values.items():
        if value:
            text += f"{key} = {_as_toml(value)}\n"
        else:
            text += f"# {key} = {_EXAMPLES[key].format(_as_toml(_example_setup(folder)))}\n"
    content = text.encode("utf-8", "replace")
    settings = settings.override(project.parse(file, content))
    with file.open("xb") as stream:
        stream.write(content)
    if not os.environ.get(MODELS_SHELL):
        project.trust(folder, content)
    print(visible(f"Wrote {file}:\n\n{text}"), flush=True)
    if not values["test"]:
        print("No tests were found. Put their command in the file, and then run handrail trust.")
        return 0
    check = " && ".join(settings.agent.tests)
    if has_terminal() and ask("Try the tests in the sandbox now? [Y/n] ") in ("", "y", "Y", "yes"):
        return try_check(folder, settings.override({"agent.verify": check}), None)
    print(visible(f"To try it: handrail doctor --verify {shlex.quote(check)}"))
    return 0


def _test_commands(folder: Path, settings: "Settings") -> list[str]:
    """One for each language, since the file's commands replace all that a check would find."""
    from handrail.checks.checker import Checker

    bare = settings.override({"sandbox.setup": None, "sandbox.services": []})
    with Checker.open(folder, bare) as checker:
        commands = checker.test_commands()
        for manager, lock in (("pnpm", "pnpm-lock.yaml"), ("yarn", "yarn.lock")):
            if (folder / lock).is_file() and checker.probe(f"{manager} --version"):
                return [re.sub(r"\bnpm (?!test --prefix)", f"{manager} ", c) for c in commands]
        return commands


def _example_setup(folder: Path) -> str:
    known = {lock: command for lock, _, command in _INSTALLERS} | _OTHER_INSTALLERS
    return next((known[name] for name in known if (folder / name).is_file()), "make setup")


def _suggested_setup(folder: Path) -> str:
    """Empty where the user's own installation will serve."""
    return " && ".join(
        command
        for lock, installed, command in _INSTALLERS
        if (folder / lock).is_file() and not (folder / installed).exists()
    )


def _as_toml(value: object) -> str:
    """JSON's strings and lists are TOML's too, but for one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
