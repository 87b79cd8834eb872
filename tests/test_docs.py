"""The manual's links lead somewhere, its commands parse, and its first examples run."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from cogapp import Cog

from handrail import cli
from handrail.evaluation.planning import expand, load_variant
from tests.scripting import FIX, bash
from tests.servers import ScriptedServer
from tests.support import git, write

TOP = Path(__file__).parents[1]
PAGES = [TOP / "README.md", *sorted(TOP.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def block_with(words, page, language):
    [found] = [block for block in blocks(TOP / page, language) if words in block]
    return found


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    titles = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def commands():
    for page in PAGES:
        for block in blocks(page, "sh"):
            lines = (
                block.replace("\\\n", " ").replace("$each", "lite").replace("fix-lite", "fix-js")
            )
            yield from re.findall(
                r"(?m)(?:^|\$\(|/|do )handrail (.*?)(?:\)$|; done| +# .*)?$", lines
            )


@pytest.mark.parametrize("line", list(commands()))
def test_commands_parse(line):
    options = cli._parse(shlex.split(line))
    presets = getattr(options, "preset", None) or []
    for preset in expand([presets] if isinstance(presets, str) else presets):
        if not preset.endswith(".toml"):
            load_variant(preset, {})


def test_the_table_of_settings_is_up_to_date():
    """To write it again, run `python -m cogapp -r docs/configuration.md`."""
    assert Cog().main(["cog", "--check", str(TOP / "docs/configuration.md")]) == 0


@pytest.mark.parametrize("text", [block for page in PAGES for block in blocks(page, "toml")])
def test_settings_files_load(text, tmp_path):
    assert load_variant(str(write(tmp_path, {"own.toml": text}) / "own.toml"), {}).preset == "own"


@pytest.fixture
def run_as_typed(project, tmp_path, bwrap):
    """Runs an example where ~/project has a bug, and Anthropic's address is a scripted server."""
    project.rename(tmp_path / "project")
    write(tmp_path, {"issue.md": "add is wrong"})
    write(tmp_path / "project", {"a.py": "\n" * 40, "tests/test_parser.py": "def test(): pass\n"})

    def run(program, text, cwd=tmp_path):
        script = [bash(FIX), bash("submit")]
        with ScriptedServer("messages", script) as server, tempfile.TemporaryDirectory() as short:
            env = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": short}
            env |= {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "scripted"}
            done = subprocess.run(
                [*program, "-c", text],
                cwd=cwd,
                env=os.environ | env,
                capture_output=True,
                text=True,
            )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_readme_fixes_an_issue_from_the_shell(run_as_typed, tmp_path):
    text = block_with("handrail fix", "README.md", "sh")
    run_as_typed(["bash", "-e"], text)
    assert b"+    return a + b" in git(tmp_path / "project", "diff")


def test_the_readme_fixes_an_issue_from_python(run_as_typed, tmp_path):
    write(tmp_path / "project", {"bills.py": "\n" * 40})
    text = block_with("handrail.fix", "README.md", "python").replace("path/to/", "")
    printed = run_as_typed([sys.executable], text)
    assert printed.startswith("submitted")
    assert "+    return a + b" in printed
    assert "bills.py (40 lines total)" in printed


def test_a_session_as_the_manual_has_it(run_as_typed, tmp_path):
    text = block_with("session brief", "docs/agents.md", "sh")
    assert "a.py (40 lines total)" in run_as_typed(["bash", "-e"], text, tmp_path / "project")
