import random
import subprocess

import pytest

from handrail.aci.bash_tool import only_calls, only_reads


@pytest.mark.parametrize(
    "action",
    [
        "ls -la",
        "cd src && open a.py 3 | head",
        "grep -rn 'a b' . 2>/dev/null",
        "git log -3; git diff",
        "sed -n '5,$p' a.py",
        "find . -name '*.py'",
        "# it's here\ngrep -n 'a$' *.py |\n  cut -c1-9 | head\nls 2>&1",
        'grep "é$" a && \\\n  ls src/*',
    ],
)
def test_reading(action):
    assert only_reads(action, {"open"})


@pytest.mark.parametrize(
    "action",
    [
        "echo a > b",
        "echo a >/dev/nullx",
        "ls; rm a",
        "ls\nrm a",
        "ls & rm a",
        "ls #'\nrm a",
        "echo $(rm a)",
        'echo "`rm a`"',
        "cat <(rm a)",
        "find . -delete",
        "find . -{delete,print}",
        "sed -n 1p -i a",
        "sed -i s/a/b/ a",
        "git diff --output=a",
        "git checkout .",
        "python a.py",
        "edit 1:1",
        "ls | cat | cat\nrm a 2>&1",
        "ls | cat | cat # b\nrm a 2>&1",
        "ls\n\\rm a",
        "find . 2>/dev/null -delete",
        "find . -dele\\\nte",
        "find . -de''lete",
        "find *",
        "git grep -nOrm a",
        "test -v 'a[$(rm a)]'",
        "PAGER=rm git log",
        "ls \\ #; rm a",
        "ls >&a",
        "> a",
        "ls; > a",
        "cat <<E\n$(rm a)\nE",
        "cat <<E\nE\nrm a",
        "ls 'a",
    ],
)
def test_perhaps_writing(action):
    assert not only_reads(action, {"open"})


def test_what_only_reads_runs_nothing_else_in_real_bash(tmp_path):
    pieces = [" echo", " echo ", "echo ", " mark", "mark", " ", " ", "\n", "\necho", "\\\n", "\r"]
    pieces += [*"\\'\"#;|&$`<>(){}=!-é", "&&", " | echo", "2>&1", ">/dev/null", "<<E", "\nE\n"]
    chance = random.Random(1)
    scripts = {
        "echo " + "".join(chance.choices(pieces, k=chance.randint(1, 9))) for _ in range(9000)
    }
    readers = sorted(script for script in scripts if only_reads(script, ()))
    assert len(readers) > 500
    driver = 'PATH=; command_not_found_handle() { printf "%q\\n" "$script" >>ran; }\n'
    driver += 'for script; do eval "$script"; done; wait'
    subprocess.run(["bash", "-c", driver, "-", *readers], cwd=tmp_path, capture_output=True)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {}


@pytest.mark.parametrize(
    ("script", "bypasses", "calls"),
    [
        ("open 'a b.py' 3", False, True),
        ("open a && edit <<'E' 1:1\n$(rm a)\nE", False, True),
        ("open *.py", False, False),
        ("open ~/a", False, False),
        ("open a | head", False, False),
        ("", False, False),
        ("open $A", True, False),
        ("edit 1:1 <a", True, False),
        ("open a >b", True, False),
        ("edit 1:1 <<E\n$(rm a)\nE", True, False),
        ("edit 1:1 <<'E'\nx\nE\nrm a", True, False),
    ],
)
def test_scripts_of_our_own_commands(script, bypasses, calls):
    commands = {"open", "edit"}
    assert (not only_reads(script, commands), only_calls(script, commands)) == (bypasses, calls)
