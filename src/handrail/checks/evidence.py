"""What the tests say about a patch, as it is returned, stored and printed as JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Conclusion = Literal["unknown", "regresses", "silences", "rewrites", "fixes", "unproven"]
LISTS = (
    "regressed",
    "silenced",
    "rewritten",
    "fixed",
    "tests_new_code",
    "passes_anyway",
    "removed",
    "failing",
    "flaky",
)


@dataclass(frozen=True)
class Detail:
    """How a test failed."""

    line: str
    before: str = ""  # its output on the old source
    after: str = ""  # on the new source


@dataclass(frozen=True, kw_only=True)
class Evidence:
    verdict: Conclusion
    command: str = ""
    regressed: list[str] = field(default_factory=list)
    silenced: list[str] = field(default_factory=list)
    rewritten: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    tests_new_code: list[str] = field(default_factory=list)
    passes_anyway: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    failing: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    cause: str = ""  # why the verdict is unknown, and what would help
    details: dict[str, Detail] = field(default_factory=dict)  # for the first tests of each list
    tests_run: int = 0  # on the patched project
    left_out: list[str] = field(default_factory=list)  # files or packages, for want of time
    notes: list[str] = field(default_factory=list)
    seconds: float = 0

    @property
    def blamed(self) -> set[str]:
        return {*self.regressed, *self.silenced}

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
