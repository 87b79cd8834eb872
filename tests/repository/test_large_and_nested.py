"""Large ignored data, submodules, and a folder of a larger repository."""

import pytest

from handrail import Workspace
from handrail.cli import main
from handrail.config.sandbox import SandboxSettings
from handrail.evaluation.sources import from_image
from handrail.site import copies
from tests.evaluation.support import own_tasks, run_eval
from tests.scripting import FIX, PROJECT, bash, events_of, fix_with, model_flags, sent
from tests.servers import ScriptedServer
from tests.support import git, make_repo, need_program, write


def large_files(folder, count):
    for number in range(count):
        with (folder / f"{number}.bin").open("wb") as file:
            file.truncate(9 << 20)


def test_a_folder_that_is_ignored_but_for_a_placeholder(repo, bwrap):
    make_repo(repo, PROJECT | {".gitignore": "data/*\n!.gitkeep\n", "data/.gitkeep": ""})
    large_files(repo / "data", 3500)
    write(repo, {"data/.env": "TOKEN=made-up-0123456789\n"})
    look = "ls -A data | wc -l; stat -c %s data/7.bin; cat data/.env; git status -s; rm data/8.bin"
    result, _ = fix_with([bash(look), bash(FIX), bash("submit")], repo, sandbox=bwrap)
    assert events_of(result.run, "observed")[0].text.split()[:2] == ["3502", str(9 << 20)]
    assert "made-up" not in events_of(result.run, "observed")[0].text
    assert result.files == ["calc.py"]
    assert (repo / "data/8.bin").exists()


def test_large_ignored_files_beside_source_never_stop_the_sandbox(repo, bwrap, monkeypatch):
    monkeypatch.setattr(copies, "_MOST_MOUNTS", 5)
    large_files(make_repo(repo, PROJECT | {".gitignore": "*.bin\n"}), 8)
    with Workspace(repo, sandbox=bwrap) as ws:
        assert ws.run("ls *.bin | wc -l").text == "5"
        assert "5.bin, 6.bin, 7.bin" in ws._episode.site.take_notes()[0]


def add_submodule(repo, library):
    make_repo(library, {"util.py": "needle = 1\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    git(repo, "commit", "-qm", "Add a submodule")
    return repo


LOOK = "git status --short; git submodule status; git -C lib log --format=%s"


def test_a_submodule_looks_as_it_does_in_the_checkout(project, tmp_path, play):
    add_submodule(project, tmp_path / "library")
    edit = "echo more >> lib/util.py; git status --short; git diff"
    result, seen = play(project, LOOK, "find_file util.py; search_dir needle", edit)
    assert seen[0].split() == [*git(project, "submodule", "status").decode().split(), "Start"]
    assert seen[1].count("lib/util.py") == 2
    assert seen[2].startswith(" m lib") and "+more" in seen[2]
    assert result.apply()
    assert git(project / "lib", "status", "--short") == b" M util.py\n"


def test_a_submodule_that_is_not_initialised_is_not_deleted(project, tmp_path, play):
    git(add_submodule(project, tmp_path / "library"), "submodule", "deinit", "-q", "lib")
    _, seen = play(project, "git status --short; ls -A lib; echo end")
    assert seen == ["end"]


def test_git_works_in_an_images_submodule(tmp_path):
    testbed = add_submodule(make_repo(tmp_path / "image/testbed", PROJECT), tmp_path / "library")
    git(
        testbed / "lib",
        "branch",
        "later",
        git(testbed / "lib", "commit-tree", "-mLater", "HEAD^{tree}").strip(),
    )
    folder = from_image(SandboxSettings(kind=f"rootfs:{tmp_path}/image"))
    assert git(folder, "status", "--short") == b""
    assert git(folder / "lib", "log", "--all", "--format=%s") == b"Start\n"


def test_git_works_in_a_tasks_submodule(tmp_path, bwrap):
    tasks = own_tasks(tmp_path, "one")
    add_submodule(tmp_path / "calc", tmp_path / "library")
    script = [bash("git status --short && git diff && cat lib/util.py"), bash(FIX), bash("submit")]
    with ScriptedServer("chat", script) as server:
        assert run_eval(tasks, server, tmp_path / "batch") == 0
    assert server.requests[1].body["messages"][-1]["content"] == "needle = 1"


@pytest.fixture
def app(repo):
    need_program("npm")
    files = {
        ".gitignore": "node_modules\n",
        "package.json": '{"scripts": {"test": "node packages/app/test.js"}}',
        "packages/app/package.json": '{"scripts": {"test": "node test.js"}}',
        "packages/app/test.js": "process.exit(require('hoisted')+require('../lib')-require('.'))",
        "packages/app/index.js": "module.exports = 2\n",
        "packages/lib/index.js": "module.exports = 2\n",
    }
    write(make_repo(repo, files), {"node_modules/hoisted/index.js": "module.exports = 1\n"})
    return repo / "packages/app"


def fix_from(folder, monkeypatch, sandbox, action, *flags):
    monkeypatch.chdir(folder)
    run = folder.parents[2] / "run"
    with ScriptedServer("chat", [bash(action), bash("submit")]) as server:
        usual = [f"--out={run}", f"--sandbox={sandbox}", "--verify=pwd; npm test"]
        assert main(["fix", "issue", *usual, *flags, *model_flags(server)]) == 0
    checked_in = events_of(run, "verified")[-1].output.splitlines()[0]
    return checked_in, (run / "patch.diff").read_text(), server


def test_with_repo_the_work_stays_in_the_folder(app, monkeypatch, sandbox):
    action = "sed -i s/2/3/ index.js; cat ../lib/index.js"
    checked_in, patch, server = fix_from(app, monkeypatch, sandbox, action, "--repo=.")
    assert checked_in.endswith("my repo/packages/app")
    assert patch.startswith("diff --git a/index.js b/index.js")
    assert server.requests[1].body["messages"][-1]["content"].startswith("module.exports = 2\n")


def test_without_repo_the_model_is_told_where_the_user_stood(app, monkeypatch, sandbox):
    action = "sed -i s/2/3/ packages/app/index.js"
    checked_in, patch, server = fix_from(app, monkeypatch, sandbox, action)
    assert checked_in.endswith("my repo")
    assert patch.startswith("diff --git a/packages/app/index.js")
    assert "from the folder packages/app" in sent(server, 0)
