import re

import pytest

LONG = {"a.py": "".join(f"x{n} = {n}\n" for n in range(1, 1998))}


def shown(seen):
    numbers = [int(n) for n in re.findall(r"(?m)^(\d+):", seen.text)]
    return numbers[0], numbers[-1]


def test_windows_follow_the_papers_arithmetic(workspace, repo):
    ws = workspace(LONG, "paper")
    seen = ws.run("open a.py 1474")
    assert seen.text.startswith(f"[File: {repo}/a.py (1997 lines total)]\n(1458 more lines above)")
    assert seen.text.endswith("1558:x1558 = 1558\n(439 more lines below)")
    assert shown(ws.run("scroll_down")) == (1557, 1656)
    assert shown(ws.run("scroll_up")) == (1459, 1558)
    assert shown(ws.run("edit 1475:1475\ny = 1\nend_of_edit")) == (1425, 1524)
    assert shown(ws.run("goto 1990")) == (1898, 1997)
    assert "Already at the end" in ws.run("scroll_down").text
    assert shown(ws.run("open a.py")) == (1, 100)
    assert shown(ws.run("open a.py 5000")) == (1898, 1997)


def test_commands_compose_and_keep_their_state(workspace, repo):
    ws = workspace({"src/a.py": LONG["a.py"]})
    seen = ws.run("cd src && open a.py 30 | head -3")
    assert seen.text.endswith("(14 more lines above)\n15:x15 = 15")
    assert shown(ws.run("cd .. && goto 500")) == (485, 584)
    assert "fallback" in ws.run("open missing.py && echo wrong || echo fallback").text
    assert ws.run("PATH=/usr/bin:/bin; goto 1").exit_code == 0


def test_other_programs_can_call_commands_at_once(workspace):
    ws = workspace({f"f{n}.txt": f"content {n}\n" * 90 for n in range(12)})
    seen = ws.run("ls *.txt | timeout 60 xargs -P 6 -n 1 open | grep '^90:' | sort -u | wc -l")
    assert seen.text.strip() == "12"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("open", "PATH is missing"),
        ("open nope.py", "does not exist"),
        ("open .", "is a directory"),
        ("goto 1", "No file is open"),
        ("open a.py; goto x", "valid integer"),
        ("open a.py; goto 9", "lines 1 to 1"),
        ("open a.py; goto 1 2", "Too many arguments"),
        ("create a.py", "already exists"),
    ],
)
def test_mistakes_are_named_and_fail(workspace, action, message):
    ws = workspace({"a.py": "x = 1\n"}, "paper")
    seen = ws.run(action)
    assert message in seen.text
    assert seen.exit_code != 0
    assert ws.diff() == b""


def test_awkward_files_get_a_bounded_reply(workspace, repo):
    ws = workspace({"wide.js": "x" * 2_000_000, "image.bin": b"\x89PNG\0\0" * 99})
    ws.run("mkfifo pipe")
    with (repo / "huge.log").open("w") as log:
        log.write("line\n" * 9000)
        log.truncate(40 << 20)
    expected = {
        "wide.js": "more characters",
        "image.bin": "binary file",
        "pipe": "not a regular file",
        "huge.log": "is over 8 MB",
    }
    for name, message in expected.items():
        text = ws.run(f"open {name}").text
        assert message in text
        assert len(text) < 1000


def test_any_file_name_works(workspace, repo):
    ws = workspace()
    assert ws.run("create $'new dir/it\\'s \"a\"\\n$(x) %s.txt'").exit_code == 0
    ws.run("edit 1:1\nhello\nend_of_edit")
    assert (repo / 'new dir/it\'s "a"\n$(x) %s.txt').read_text() == "hello\n"
