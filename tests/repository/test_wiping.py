"""The rule that tells an edit of the user's lines from a wipe."""

import cProfile
import pstats

import pytest

from handrail.repository.folder import EXECUTABLE, REGULAR, File
from handrail.repository.wiping import Fate, Work, is_replaced

KEPT, EDITED, WIPED = Fate


def file(text):
    """A file with one line for each part between bars."""
    return File(REGULAR, "".join(f"{line}\n" for line in text.split("|")).encode())


def fates(committed, theirs, result, history=()):
    versions = [file(text).data for text in (committed, *history)]
    return Work(file(committed), file(theirs), lambda: versions).fates(file(result))


@pytest.mark.parametrize(
    ("committed", "theirs", "result", "expected"),
    [
        ("a|    return x|b", "a|return x|b", "a|    return x|b|new", [WIPED]),
        ("a|b ", "a|b", "first|a|b ", [WIPED]),
        ("a|b", "a||b", "a|b|c|d", [WIPED]),
        ("a|old|b", "a|mine|b", "a|old|beside|b", [WIPED]),
        ("a|old|b", "a|mine|b", "changed|old|b", [WIPED]),
        ("a|old|b|c|d", "a|mine|b|c|d", "a|old|b|c|d|mine", [WIPED]),
        ("a|b", "a|mine|b", "a|changed", [WIPED]),
        ("a|gone|b", "a|b", "a|gone|more|b", [WIPED]),
        ("a|one|two|b", "a|uno|dos|b", "a|one|other|b", [WIPED]),
        ("a|b|c|d|e", "a|mine|b|c|d|also|e", "a|mine|b|c|d|e", [KEPT, WIPED]),
        ("a|b|c|d", "b|c|d|a", "a|b|c|d|e|f", [WIPED, EDITED]),
        ("a|padding = 25", "a|padding = 31", "a|pad = 25", [WIPED]),
        ("a|padding = 25", "a|padding = 31", "a|pad = 31", [EDITED]),
        ("a", "a|def mine(rows):|  return sum(rows)", "a|def other():|  return 'x'", [WIPED]),
        (
            "a",
            "a|def mine(rows):|  return sum(rows)",
            "a|def ours(rows):|  return max(rows)",
            [EDITED],
        ),
        ("a|b|c|d", "a|b|c|d|one|two", "one|two|a|b|c|d", [EDITED]),
        ("a|if old(x):", "a|# Why|if old(x) or more(x):", "a|if helper(x):", [EDITED]),
        ("a|old|b", "a|mine|b", "a|third|b", [EDITED]),
        ("a|b", "a|mine = 1|b", "a|mine = 2|b", [EDITED]),
        ("a|b", "a|mine|b", "a|quite another line|b", [EDITED]),
        ("a|b", "a|one|two|b", "a|two|b", [EDITED]),
        ("a|use(x)", "a|y = f(x)|use(x)", "a|use(f(x))", [EDITED]),
        ("a|b", "a|mine|b", "above|a|mine|below|b", [KEPT]),
        ("a|gone|b", "a|b", "a|new|b", [KEPT]),
        ("a|b|1|2|3|4|5", "a|mine|b|1|2|3|4|5", "1|2|3|4|5|a|mine|b", [KEPT]),
    ],
)
def test_the_fate_of_each_hunk(committed, theirs, result, expected):
    assert fates(committed, theirs, result) == expected


def test_any_committed_text_counts():
    assert fates("a|old|b", "a|mine|b", "a|older|b|new", ["x|a|older|b"]) == [WIPED]
    assert fates("a|b", "a|one|two|b", "a|one|b", ["a|one|b"]) == [WIPED]


def test_the_same_lines_elsewhere_in_the_file_are_not_committed_text_for_this_place():
    assert fates("{|x: 1|}|-|{|x: 3|}", "{|x: 2|}|-|{|x: 3|}", "{|x: 3|}|-|{|x: 3|}") == [EDITED]


def test_a_mode_and_a_deletion_are_work():
    plain = file("a")
    executable = File(EXECUTABLE, plain.data)
    assert Work(plain, executable, list).fates(file("b")) == [WIPED]
    assert Work(plain, executable, list).fates(File(EXECUTABLE, b"b")) == [KEPT]
    assert Work(plain, None, list).fates(plain) == [WIPED, WIPED]
    assert Work(None, File(REGULAR, b""), list).fates(None) == [WIPED]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("import os|check(os.getcwd(), 'my own case')", "import os|print(1)", True),
        ("if ready:|  go(1)", "if ready:|    go(1)", False),
        ("x = 1", "x = 2", False),
        ("设置超时为三十秒", "设置超时为六十秒", False),
    ],
)
def test_a_file_is_replaced_when_most_of_its_words_go(old, new, expected):
    assert is_replaced(file(old), file(new)) == expected


@pytest.mark.parametrize("edited", ["every line", "every other line"])
def test_the_work_grows_with_the_size_of_a_lock_file_and_no_faster(edited):
    """Counts Python's calls, since a clock would make the test unsteady."""

    def calls(count):
        def lock(version, name):
            return "|".join(f'"{name}{n}":|  "version": "{version}"' for n in range(count))

        name = "lib" if edited == "every line" else "package"
        profile = cProfile.Profile()
        arguments = (lock("1.0", "package"), lock("2.0", "package"), lock("2.1", name))
        assert set(profile.runcall(fates, *arguments)) == {EDITED}
        return pstats.Stats(profile).total_calls

    assert calls(10_000) < 11 * calls(1000)
