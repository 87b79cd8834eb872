"""The dialects of TAP."""

import pytest

from handrail.checks.runners.tap import Tap, tap_events

FLAT = "1..3\nok 1 adds\nnot ok 2 adds\n# (in test file calc.bats)\nok 3 divides # skip later\n"
GROUPED = """\
TAP version 13
# adds
ok 1 should be equal
not ok 2 should be equal
  ---
    stack: |-
      ok 9 this is output
  ...
# halves
ok 3 should be equal
1..3
"""
NESTED = """\
TAP version 13
# Subtest: calc
    # Subtest: adds
    not ok 1 - adds
    ok 2 - halves # TODO
    1..2
not ok 1 - calc
1..1
"""


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (FLAT, {"adds": "passed", "adds #2": "failed", "divides": "skipped"}),
        (GROUPED, {"adds": "failed", "halves": "passed"}),
        (NESTED, {"calc": "passed", "calc > adds": "failed", "calc > halves": "skipped"}),
        ("ok  \texample.com/calc\t0.1s\n", {}),
    ],
)
def test_tests_are_read(output, expected):
    assert {each.id: each.event for each in tap_events(output)} == expected


def test_a_failing_file_of_tap_is_kept_beside_one_that_was_not_wanted():
    report = (
        "handrail: session .\n"
        "# Subtest: a.js\n    not ok 1 - should be equal\nnot ok 1 - a.js # time=1ms\n"
        "# Subtest: b.js\n    1..0 # SKIP handrail: not wanted\n"
        "ok 2 - b.js # SKIP handrail: not wanted\n"
    )
    events = [(each.event, each.unit) for each in Tap().events(report.encode(), None)]
    assert events == [("failed", "a.js"), ("unit_done", "a.js")]
