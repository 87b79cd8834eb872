"""The project's formatter, at `submit`."""

import sys

import pytest

from handrail.agent.formatting import has_same_syntax, within_patch
from tests.scripting import bash, fix_with
from tests.support import make_repo

UNTIDY = "ONE=1\ndef add(a,b):\n    return a - b\n"


def test_only_the_patchs_own_lines_are_formatted():
    after = b"a=1\nb=2\nc=3\nd=[1,\n2]\n"
    formatted = b"a = 1\nb = 2\nc = 3\nd = [1, 2]\n"
    assert within_patch(b"a=1\nc=3\nd=[0,\n2]\n", after, formatted[:18] + after[12:]) == (
        b"a=1\nb = 2\nc=3\nd=[1,\n2]\n"
    )
    # To join the last two lines would rewrite one of the user's.
    assert within_patch(b"d=[0,\n2]\n", after[12:], formatted[18:]) == after[12:]


@pytest.mark.parametrize(
    ("path", "one", "other", "is_same"),
    [
        ("a.py", "x=('a')", 'x = "a"', True),
        ("a.py", "if a:\n  b\n  c", "if a:\n  b\nc", False),
        ("a.py", "x = (", "x = (", False),
        ("a.js", "f(x=>'a',[1,2,])", 'f((x) => "a", [1, 2]);', True),
        ("a.js", "(a + b) * c", "a + b * c", False),
        ("a.go", "package a\nvar x=1//c", "package a\n\nvar x = 1 // c", True),
    ],
)
def test_the_syntax_must_stay_the_same(path, one, other, is_same):
    assert has_same_syntax(path, one.encode(), other.encode()) == is_same


@pytest.mark.parametrize(
    ("settings", "line"), [("[tool.ruff.format]", b"a + b"), ("[tool.ruff]", b"a+b")]
)
def test_a_formatter_runs_only_where_the_project_has_set_it_up(repo, settings, line):
    make_repo(repo, {"calc.py": UNTIDY, "pyproject.toml": settings})
    path = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin"}
    script = [bash("sed -i 's/a - b/a+b/' calc.py", "submit")]
    result, _ = fix_with(script, repo, sandbox__env=path)
    changed = [each for each in result.patch.splitlines()[4:] if each[:1] in b"+-"]
    assert changed == [b"-    return a - b", b"+    return " + line]
