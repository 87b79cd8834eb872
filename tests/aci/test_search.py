import os
import shutil

import pytest

from handrail import Workspace
from tests.support import make_repo, need_program, write

FILES = {
    "my file.py": "a[0] = 1\n",
    "a:1:b.py": "a[0]\n",
    "other.py": "a0 = 1\n",
    ".github/ci.yml": "run: a[0]\n",
    ".gitignore": "build/\n",
    "build/out.py": "a[0]\n",
    "blob.bin": b"\0a[0]",
}


@pytest.mark.parametrize("in_git", [True, False])
@pytest.mark.parametrize("with_rg", [True, False])
def test_search_is_literal_whatever_tool_runs_it(tmp_path, sandbox, in_git, with_rg):
    programs = tmp_path / "programs"
    programs.mkdir()
    for name in "sh bash cat head mkdir mkfifo chmod cut grep tr rm git find".split():
        os.symlink(shutil.which(name), programs / name)
    if with_rg:
        shutil.copy(need_program("rg"), programs)
    repo = (make_repo if in_git else write)(tmp_path / ".cache/repo", FILES)
    with Workspace(repo, "paper", sandbox, settings={"sandbox.env.PATH": str(programs)}) as ws:
        assert ws.run("search_dir 'a[0]'").text.splitlines()[1:] == [
            f"{repo}/.github/ci.yml (1 match)",
            f"{repo}/a:1:b.py (1 match)",
            f"{repo}/my file.py (1 match)",
        ]
        assert f"{repo}/build/out.py" in ws.run("search_dir 'a[0]' build").text
        assert ws.run("find_file 'my*.py'").text.endswith(f":\n{repo}/my file.py")
        assert "No files" in ws.run("find_file HEAD").text


@pytest.mark.parametrize("count", [50, 51])
def test_past_fifty_results_none_is_listed(workspace, count):
    files = {f"d/f{n}.txt": "needle\n" for n in range(count)} | {"many.md": "pin\n" * count}
    ws = workspace(files, "paper")
    for action in ("search_dir needle", "find_file '*.txt'", "search_file pin many.md"):
        lines = ws.run(action).text.splitlines()
        assert f"Found {count} " in lines[0]
        assert len(lines) == (51 if count == 50 else 1)
        assert ("Narrow" in lines[0]) == (count == 51)


def test_search_file_defaults_to_the_open_file(workspace):
    ws = workspace({"a.py": "one\n-two.*\n"}, "paper")
    assert ws.run("open a.py >/dev/null; search_file '-two.*'").text.endswith("Line 2:-two.*")
    assert "No matches" in ws.run("search_file three").text
    assert "is not a directory" in ws.run("search_dir one a.py").text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_file_with_a_byte_order_mark_has_its_encoding_named(workspace, encoding):
    ws = workspace({"a b.txt": "\ufeffneedle\n".encode(encoding), "c.txt": "hay\n"})
    for action in ("open 'a b.txt'", "search_file needle 'a b.txt'"):
        assert encoding[:6].upper() in ws.run(action).text
