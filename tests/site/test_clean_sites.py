"""A clean site holds a checkpoint's files, and nothing that ran earlier."""

import os
import time

import pytest

from handrail.checks.checker import Checker
from handrail.config.sandbox import SandboxSettings
from handrail.config.settings import load_settings
from handrail.repository.store import Store
from handrail.secrets.redaction import Redactor
from handrail.site.blueprint import Blueprint
from handrail.site.site import Site
from tests.support import git, make_repo, write

pytestmark = pytest.mark.slow

LOOK = "find . -name .git -prune -o -printf '%p %y %m\\n' | sort; tail */*.txt; git status -s"


@pytest.fixture
def open_site(tmp_path, sandbox):
    opened = []

    def open_site(folder):
        run = tmp_path / f"run{len(opened)}"
        store, settings = Store.create(run / "checkpoints"), SandboxSettings(kind=sandbox)
        opened.append(Site(Blueprint(folder, store, settings, Redactor(None, {})), run / "work"))
        return opened[-1]

    yield open_site
    for site in opened:
        site.close()


def run(site, script):
    return site.run(script, 60, 10_000).output


@pytest.mark.parametrize(
    "damage",
    [
        "cp -p a/1.txt /tmp/$$; echo X > a/1.txt; touch -r /tmp/$$ a/1.txt; rm /tmp/$$",
        "mv a c; mv b a; mv c b",
        "touch a/new.log b/new; mkdir empty; echo X > local.log; git add -A; git commit -qm X",
        "chmod 700 a; chmod 600 b/1.txt; mkdir locked; touch locked/x; chmod 0 locked",
        "rm -r a; ln -s b a; rm b/1.txt; mkdir b/1.txt",
    ],
)
def test_a_later_clean_site_has_nothing_of_an_earlier_one(repo, open_site, damage):
    files = {"a/1.txt": "a\n", "b/1.txt": "b\n", "b/2.txt": "c\n", ".gitignore": "*.log\n"}
    site = open_site(write(make_repo(repo, files), {"local.log": "mine\n"}))
    run(site, "echo edited > b/2.txt")
    edited = site.checkpoint().tree
    checker = Checker(site, load_settings("default", {}))
    with checker.clean_site(site.start.baseline) as clean:
        expected = run(clean, f"{LOOK}; cat local.log")
    with checker.clean_site(edited) as clean:
        assert run(clean, "cat b/2.txt") == "edited\n"
        run(clean, damage)
    git(write(repo, {"b/1.txt": "u\n"}), "commit", "-qam", "The user moves on")
    with checker.clean_site(site.start.baseline) as clean:
        assert run(clean, f"{LOOK}; cat local.log") == expected


def test_untouched_files_are_reused(project, open_site):
    site = open_site(write(project, {"lib/a.py": ""}))
    checker = Checker(site, load_settings("default", {}))
    inodes = []
    for _ in range(2):
        with checker.clean_site(site.start.baseline) as clean:
            inodes.append(run(clean, "stat -c '%i %z' lib/a.py"))
    assert inodes[0] == inodes[1]


def test_the_first_checkpoint_holds_the_files_bytes_whatever_the_index_says(repo, open_site):
    names = ["same", "edited", "assumed", "skipped", "staged", "a.enc", "crlf", "é" * 100, "x/y"]
    make_repo(repo, {".gitattributes": "*.enc filter=rot\ncrlf text\n"})
    git(repo, "config", "filter.rot.clean", "tr a-z n-za-m")
    git(repo, "config", "core.trustctime", "false")
    write(repo, dict.fromkeys(names, "old\r\n"))
    for name in names:
        os.utime(repo / name, (1000, 1000))
    git(repo, "add", "-A")
    git(repo, "update-index", "--assume-unchanged", "assumed")
    git(repo, "update-index", "--skip-worktree", "skipped")
    time.sleep(1.1)  # git compares whole seconds
    for name in ("edited", "assumed", "skipped"):
        os.utime(write(repo, {name: "new\r\n"}) / name, (1000, 1000))
    (repo / "same").chmod(0o755)
    site = open_site(repo)
    entries = site.store.entries(site.start.baseline)
    files = site.store.read(entries.values())
    assert {name: files[entries[name]].data for name in names} == {
        name: (repo / name).read_bytes() for name in names
    }
    assert entries["same"].mode == "100755"
    run(site, "cp -p edited x/new; mv x/new x/y")
    changes = site.store.changes(site.start.baseline, site.checkpoint().tree)
    assert [change.path for change in changes] == ["x/y"]
