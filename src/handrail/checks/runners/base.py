"""What Handrail needs to know about a test runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import ClassVar, Self

from pydantic import ValidationError

from handrail.checks.results import TestEvent
from handrail.checks.snapshot import Snapshot

# Runs a short script in the site. Returns its output, or None if it fails.
Probe = Callable[[str], str | None]


@dataclass(frozen=True)
class Selection:
    """Reporters can read it as JSON, from the file named by $HANDRAIL_SELECTION."""

    units: tuple[str, ...]  # in the order in which they should run
    is_whole: bool = False  # these are all that are known, so run any others too
    only: tuple[str, ...] = ()  # if there are any, the other tests need not run
    skip: tuple[str, ...] = ()  # tests that must not run, if the runner `can_skip`
    sources: tuple[str, ...] = ()  # the patch's source files, which must be the site's own


class Runner(ABC):
    suffixes: ClassVar[tuple[str, ...]] = ()  # of the source files in its language
    configuration: ClassVar[tuple[str, ...]] = ()  # patterns for names of files that set it up
    reporters: ClassVar[tuple[str, ...]] = ()  # files of `reporters/`, put in $HANDRAIL_REPORTERS
    can_skip: ClassVar[bool] = False
    takes_steps: ClassVar[bool] = False  # whether its command may follow others, such as a build
    files: Snapshot  # those under test, for `script` and `events`

    def __init__(self, command: str) -> None:
        self.command = command  # as a user would type it to run the whole suite

    @classmethod
    def detect(cls, files: Snapshot, probe: Probe) -> Self | None:
        """The runner with its usual command, if the project uses it."""
        return None

    @classmethod
    def recognises(cls, words: Sequence[str], files: Snapshot) -> bool:
        """Whether these words, of a command that the user gave, start this runner."""
        return False

    @abstractmethod
    def units(self, files: Snapshot) -> dict[str, list[str]]:
        """Each unit of the suite, with the files that hold its tests."""

    @abstractmethod
    def script(self, selection: Selection) -> str:
        """Shell text that runs these tests, and appends to $HANDRAIL_RESULTS as they go."""

    def command_for(self, units: Sequence[str], files: Snapshot) -> str | None:
        """What a user would type to run only these units, for a runner that `detect` made."""
        return None

    def skipped_steps(self, files: Snapshot) -> Sequence[str]:
        """What the command does when a user types it, and `script` does not."""
        return ()

    def events(self, report: bytes) -> Iterator[TestEvent]:
        """Reads $HANDRAIL_RESULTS, perhaps while it is being written."""
        for line in report.splitlines():
            try:
                yield TestEvent.model_validate_json(line)
            except ValidationError:  # the last line may be unfinished
                continue

    def configures_tests(self, path: str, old: Snapshot, new: Snapshot) -> bool:
        """Whether the change to this file belongs with the tests, and not with the source."""
        return any(fnmatchcase(path.rpartition("/")[2], name) for name in self.configuration)
