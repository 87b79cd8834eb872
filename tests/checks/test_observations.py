"""What the evidence finds beside the tests' results, in a Python project."""

import json
import sys

import pytest
from markdown_it import MarkdownIt

from handrail.checks import report
from handrail.checks.evidence import LISTS, Diagnostic, Evidence, Probe, Span
from tests.checks.support import check
from tests.support import make_repo

OLD = '''"""Prices."""


def net(price):
    return price


def label(price):
    return f"{price}"


def gross(price):
    return price
'''
NEW = '''"""Prices, in cents."""

import math


def net(price: int):
    if price is None:  # pragma: no cover
        return 0
    if price < 0:
        # Refunds are not prices.
        raise ValueError(
            "negative"
        )
    return math.floor(price * 0.8)


def label(price):
    return f"{price} cents"


def gross(price):
    return price * 2
'''
TESTS = """import os, subprocess, sys, prices
def test_label():
    assert prices.label(1).startswith("1")
    assert prices.label(2)
"""
MORE = """def test_net():
    assert prices.net(10) == 8
def test_gross():
    subprocess.run([sys.executable, "-c", "import prices; assert prices.gross(1) == 2"], check=True)
"""


@pytest.mark.slow
def test_each_kind_of_finding_leaves_the_verdict(repo, bwrap):
    make_repo(repo, {"prices.py": OLD, "test_prices.py": TESTS})
    tests = TESTS.replace('.startswith("1")', "") + MORE
    changes = {"prices.py": NEW, "test_prices.py": tests, "unused.py": "def f():\n    return g\n"}
    evidence = check(repo, changes)
    assert evidence.not_run == [
        Span("prices.py", 11, 12, "net", '        raise ValueError(\n            "negative"'),
        Span("unused.py", 1, 2, "f", "def f():\n    return g"),
    ]
    assert evidence.passes_undone == [Span("prices.py", 18, 18, "label", NEW.split("\n")[17])]
    assert evidence.weakened == ["test_prices.py::test_label"]
    assert evidence.diagnostics == [Diagnostic("ruff", "unused.py", 2, "F821 Undefined name `g`")]
    assert (evidence.probes, evidence.unmeasured) == (None, {})
    assert report.headline(evidence) == (
        "fixes: tests that fail without the patch pass with it. Also found: 1 new diagnostic, "
        "1 weakened test, 2 changes that no test ran, 1 change that no test needs."
    )


@pytest.mark.slow
def test_what_cannot_be_seen_is_null_with_its_reason(repo, bwrap):
    test = "import os, sys\ndef test_it():\n    assert not os.system(f'{sys.executable} run.py')\n"
    make_repo(repo, {"run.py": "print(1)\n", "test_run.py": test})
    evidence = check(repo, {"run.py": "print(2)\n"})
    assert (evidence.verdict, evidence.not_run, evidence.passes_undone) == ("unproven", None, None)
    assert list(report.unmeasured(evidence)) == [
        "Not measured (lines not run): the lines of run.py cannot be watched.",
        "Not measured (undoing changes): no test needs any of the patch.",
    ]
    broken = check(repo, {"run.py": "print(2)\n", "test_run.py": "import absent"})
    assert broken.not_run is None


@pytest.mark.slow
def test_only_new_diagnostics_of_the_projects_tools_are_given(repo, bwrap):
    settings = "[tool.ruff.lint]\nselect = ['F']\n[tool.mypy]\n[tool.pyright]\n"
    old = "import os\ndef half(n: int) -> int:\n    return n\n"
    files = {
        "pyproject.toml": settings,
        "shop/__init__.py": old,
        "shop/till.py": "from shop import half\ndef pay() -> int:\n    return half(2)\n",
        "test_shop.py": "def test_it():\n    pass\n",
    }
    make_repo(repo, files)
    new = "import sys\n" + old.replace("n: int", "n: int, m: int")
    path = f"{sys.prefix}/bin:/usr/bin:/bin"
    evidence = check(repo, {"shop/__init__.py": new}, {"sandbox.env.PATH": path})
    places = [(each.tool, each.file, each.line) for each in evidence.diagnostics]
    assert places == [("ruff", "shop/__init__.py", 1), ("mypy", "shop/till.py", 3)]
    assert evidence.unmeasured["diagnostics"].startswith("pyright is not installed; ")
    unconfined = check(repo, {}, sandbox="host")
    assert unconfined.diagnostics == []
    assert "this sandbox is not offline" in unconfined.unmeasured["diagnostics"]


def test_the_report_fits_a_screen_and_keeps_a_projects_text_as_code():
    text = "@all ``` <img src=x>\n# heading"
    spans = [Span("a.py", n, n + 1, "f", text) for n in range(50)]
    evidence = Evidence(
        verdict="fixes",
        not_run=spans,
        passes_undone=spans,
        weakened=[text] * 50,
        diagnostics=[Diagnostic("mypy", "a.py", 1, text)] * 50,
        probes=[Probe("broke", text, text, text, text)] * 5,
        **{key: [text] * 50 for key in LISTS[3:6]},
    )
    assert len(report.as_text(evidence)) <= 20
    page = MarkdownIt().render(report.as_markdown(evidence))
    assert "<img" not in page
    assert "<h1" not in page
    stored = json.loads(json.dumps(evidence.to_json()))
    assert list(stored["not_run"][0]) == ["file", "start", "end", "function", "text"]
