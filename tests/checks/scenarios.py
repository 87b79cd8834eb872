"""The patches on which each runner is tried, for a project with `add` and `twice`."""

import os
import shutil
from typing import NamedTuple

from tests.support import need

BUGGY = {"add": "a * a + b", "twice": "2 * a"}
FIXED = BUGGY | {"add": "a + b"}
TRIPLED = BUGGY | {"twice": "3 * a"}
# `spin` never returns, and `turn` gives 0 and 1 by turns.
OLD = {"add": "add(1, 2) == 3", "twice": "twice(2) == 4", "zero": "add(0, 0) == 0"}
NEGATIVE = OLD | {"negative": "add(-1, 2) == 1"}


class Scenario(NamedTuple):
    source: dict[str, str]  # the expression that each function returns
    tests: dict[str, str]  # the condition of each test
    verdict: str
    lists: dict[str, list[str]]
    seconds: int = 120


SCENARIOS = {
    "a fix": Scenario(FIXED, NEGATIVE, "fixes", {"fixed": ["negative"]}),
    "a regression": Scenario(TRIPLED, OLD, "regresses", {"regressed": ["twice"]}),
    "a loosened test": Scenario(
        TRIPLED, OLD | {"twice": "twice(2) > 2"}, "silences", {"silenced": ["twice"]}
    ),
    # `turn` counts its calls in a cache, since nothing else outlives a pairing.
    "a flaky test": Scenario(
        BUGGY | {"twice": "2 * a + 1 - turn()"}, OLD, "unproven", {"flaky": ["twice"]}
    ),
    "a hang": Scenario(
        BUGGY | {"twice": "a + spin()"}, OLD, "regresses", {"regressed": ["twice"]}, 40
    ),
}


def link_tool(name, home, monkeypatch):
    """Puts a tool on the PATH of a new home, as its installer would."""
    monkeypatch.setenv("HOME", str(home))
    folders = os.environ.get("HANDRAIL_TEST_TOOLS", "")
    program = shutil.which(name, path=f"{folders}:{os.environ['PATH']}")
    need(program, f"{name}, on PATH or in the folders of HANDRAIL_TEST_TOOLS")
    (home / ".local/bin").mkdir(parents=True, exist_ok=True)
    (home / ".local/bin" / name).symlink_to(program)
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{os.environ['PATH']}")
