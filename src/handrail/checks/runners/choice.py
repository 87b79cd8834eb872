"""Chooses the runners for a project, or for the commands that the user gave."""

import threading
from collections.abc import Collection

from handrail.bash.commands import simple_commands
from handrail.checks.runners.base import Probe, Runner
from handrail.checks.runners.cargo import Cargo
from handrail.checks.runners.command import OtherCommand
from handrail.checks.runners.go import Go
from handrail.checks.runners.javascript import JavaScript
from handrail.checks.runners.python import Django, DjangoProject, Pytest, Unittest, assumed_python
from handrail.checks.snapshot import Snapshot
from handrail.repository.test_paths import is_test
from handrail.site.site import Site

# Of those for one language, the first that fits is used.
RUNNERS: tuple[type[Runner], ...] = (Django, DjangoProject, Pytest, Unittest, Go, Cargo, JavaScript)


def probe(site: Site, cancel: threading.Event | None, script: str) -> str | None:
    done = site.run(f"({script}\n) 2>/dev/null", 30, 1000, cancel=cancel)
    return None if done.status else done.output.strip()


def detect(versions: list[Snapshot], changed: Collection[str], probe: Probe) -> list[Runner]:
    """The runners for the languages that the patch changes, or else the first that is found.

    An earlier version decides where it can, so that a patch does not choose its own runner.
    """
    found: dict[tuple[str, ...], Runner] = {}
    for files in versions:
        for kind in RUNNERS:
            if kind.suffixes not in found and (runner := kind.detect(files, probe)):
                found[kind.suffixes] = runner
    concerned = [each for each in found.values() if any(p.endswith(each.suffixes) for p in changed)]
    return concerned or list(found.values())[:1]


def likely(files: Snapshot) -> list[Runner]:
    """The runners that the files alone suggest. It needs no site, so their commands may not run."""
    return [runner for kind in RUNNERS if (runner := kind.detect(files, lambda _: None))]


def guess(files: Snapshot, changed: Collection[str]) -> list[Runner]:
    """As `detect`, with no site to ask. The commands are for showing, and may not run."""
    return detect([files], changed, assumed_python(files))


def may_have_tests(files: Snapshot) -> bool:
    return any(map(is_test, files.paths)) or bool(likely(files))


def for_command(command: str, files: Snapshot) -> Runner:
    """In a list of commands, any might fail, so most runners are known only when they are alone."""
    commands = [[word.value for word in each.words] for each in simple_commands(command)]
    known = [kind for kind in RUNNERS if any(kind.recognises(each, files) for each in commands)]
    if known and len(commands) == 1:
        return known[0](command)
    if len(known) == 1 and known[0].takes_steps and known[0].recognises(commands[-1], files):
        return known[0](command)
    return OtherCommand(command)
