"""Decides which tests run: chooses the runners for a project, or for the user's commands."""

import functools
import pkgutil
import threading
from collections.abc import Collection, Sequence

from handrail.bash.commands import simple_commands
from handrail.checks.runners.base import Probe, Runner
from handrail.checks.runners.command import OtherCommand
from handrail.checks.runners.python import assumed_python
from handrail.checks.snapshot import Snapshot
from handrail.repository.test_paths import is_test
from handrail.site.site import Site

# Each is a module of this package and a class. For each language, the first that fits is used.
RUNNERS = (
    "python:Django",
    "python:DjangoProject",
    "python:Pytest",
    "python:Unittest",
    "go:Go",
    "cargo:Cargo",
    "javascript:JavaScript",
)


@functools.cache
def kinds() -> list[type[Runner]]:
    return [pkgutil.resolve_name(f"{__package__}.{name}") for name in RUNNERS]


def probe(site: Site, cancel: threading.Event | None, script: str) -> str | None:
    done = site.run(f"({script}\n) 2>/dev/null", 30, 1000, cancel=cancel)
    if done.status:
        return None
    return done.output.strip()


def choose(
    commands: Sequence[str], versions: Sequence[Snapshot], changed: Collection[str], probe: Probe
) -> list[Runner]:
    """The runners of the user's commands or, if there are none, those that a change concerns.

    A change in no known language gets the first runner that is found.
    """
    if commands:
        return [for_command(command, versions[0]) for command in dict.fromkeys(commands)]
    found = detect(versions, probe)
    concerned = [each for each in found if any(path.endswith(each.suffixes) for path in changed)]
    return concerned or found[:1]


def guess(files: Snapshot, changed: Collection[str], commands: Sequence[str] = ()) -> list[Runner]:
    """As `choose`, with no site to ask. The commands are for showing, and may not run."""
    return choose(commands, [files], changed, assumed_python(files))


def detect(versions: Sequence[Snapshot], probe: Probe) -> list[Runner]:
    """One runner for each language that has tests.

    An earlier version decides where it can, so that a patch does not choose its own runner.
    """
    found: dict[tuple[str, ...], Runner] = {}
    for files in versions:
        for kind in kinds():
            if kind.suffixes not in found and (runner := kind.detect(files, probe)):
                found[kind.suffixes] = runner
    return list(found.values())


def likely(files: Snapshot) -> list[Runner]:
    """The runners that the files alone suggest. It needs no site, so their commands may not run."""
    found = (kind.detect(files, lambda _: None) for kind in kinds())
    return [runner for runner in found if runner]


def may_have_tests(files: Snapshot) -> bool:
    return any(map(is_test, files.paths)) or bool(likely(files))


def for_command(command: str, files: Snapshot) -> Runner:
    """In a list of commands, any might fail, so most runners are known only when they are alone."""
    commands = [[word.value for word in each.words] for each in simple_commands(command)]
    known = [kind for kind in kinds() if any(kind.recognises(each, files) for each in commands)]
    if known and len(commands) == 1:
        return known[0](command)
    if len(known) == 1 and known[0].takes_steps and known[0].recognises(commands[-1], files):
        return known[0](command)
    return OtherCommand(command)
