"""A copy that is made from a spare equals a fresh one, whatever was done to the earlier copy."""

import contextlib
import os
import random
import subprocess
import time

import pytest

from handrail import Workspace, storage
from handrail.config.settings import load_settings
from handrail.repository import copying
from handrail.site import spares, tree
from handrail.site.site import open_site
from tests.support import git, make_repo, snapshot, write

pytestmark = pytest.mark.slow

FOLDERS = ["a", "a/x", "b", "b/x", "c"]
FILES = {
    f"{folder}/{name}": f"{folder + name:8}" for folder in FOLDERS for name in ("1.txt", "2.txt")
}
FILES |= {"still/deep/same.txt": "same", "top.txt": "top", ".gitignore": "*.log\nbuild/\n"}
# $f and $g are files, and $d and $e are folders.
EDITS = [
    "cp -p $f /$tmp/old; printf %-8s $n > $f; touch -r /$tmp/old $f",
    "echo $n >> $f",
    "chmod +x $f",
    "chmod 700 $d",
    "touch -d 2001-01-01 $f",
    "rm $f",
    "rm -r $d",
    "ln -sf ../top.txt $f",
    "ln -f $f $g",
    "mv $d moved; ln -s moved $d",
    "mv $d swap; mv $e $d; mv swap $e",
    "rm $f; mkdir $f; echo $n > $f/inner",
    "mkdir -p $d; echo $n > $d/new$n.txt",
    "echo $n > $d/ignored.log",
    "mkdir $d/empty",
    "mkdir -p $d/build && cd $d/build && touch $(seq 210)",
    "echo API_KEY=k$n > $d/.env",
    "git init -q $d",
    "git add -A; git -c user.name=a -c user.email=a@b commit -qm $n",
    "git checkout -q .",
]


@pytest.fixture(autouse=True)
def spare_small_projects(monkeypatch):
    def stamp_in_a_later_tick(file):
        time.sleep(0.02)
        return stamp(file)

    stamp = tree._stamp
    monkeypatch.setattr(tree, "_stamp", stamp_in_a_later_tick)
    monkeypatch.setattr(spares, "FEWEST_FILES", 1)


@pytest.fixture
def copied(monkeypatch):
    """The project's own files that have been copied."""

    def copy_entries(origin, target, files, *others):
        names.extend(files)
        return original(origin, target, files, *others)

    names = []
    original = copying.copy_entries
    monkeypatch.setattr(copying, "copy_entries", copy_entries)
    return names


@contextlib.contextmanager
def site_of(folder, kind="bwrap", **settings):
    dotted = {f"sandbox.{name}": value for name, value in (settings | {"kind": kind}).items()}
    with open_site(folder, load_settings("default", dotted), is_clean=False) as site:
        assert site.run("true", 60, 100).status == 0
        yield site


def kept():
    return sorted(storage.spares_folder().glob("*"))


def state(site):
    """The files, their times, their checkpoint, and what the model's git says of them."""
    top = site.top_folder.path
    files = snapshot(top)
    plain = [name for name in files if (top / name).is_file() and not name.endswith(".env")]
    times = {name: (top / name).lstat().st_mtime for name in plain}
    seen = site.run("git status -s --ignored; git log --oneline", 60, 100_000).output
    return files, times, site.start.baseline, site.checkpoint(thoroughly=True).tree, seen


def edits(chance, count, tmp):
    lines = []
    for edit in chance.choices(EDITS, k=count):
        f, g = chance.sample([name for name in FILES if name[0] in "abc"], 2)
        d, e = chance.sample(FOLDERS, 2)
        lines.append(f"(f={f} g={g} d={d} e={e} n={chance.randrange(999)} tmp={tmp}; {edit})")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HANDRAIL_TEST_SPARES", "2"))))
def test_after_any_edits_the_next_copy_equals_a_fresh_one(
    seed, repo, bwrap, tmp_path, monkeypatch, copied
):
    chance = random.Random(seed)
    make_repo(repo, FILES)
    folder = repo / "still" if seed % 2 else repo
    for turn in range(4):
        with monkeypatch.context() as patch:
            patch.setattr(storage, "spares_folder", lambda: repo / "never used")
            with site_of(folder) as site:
                fresh = state(site)
        copied.clear()
        with site_of(folder) as site:
            assert state(site) == fresh
            assert ("still/deep/same.txt" in copied) == (turn == 0)
            site.run(f"cd {site.top}\n{edits(chance, 6, 'tmp')}", 60, 100)
            subprocess.run(["bash", "-c", edits(chance, 1, tmp_path)], cwd=repo, check=False)
        subprocess.run(["bash", "-c", edits(chance, 2, tmp_path)], cwd=repo, check=False)


def test_a_write_that_leaves_no_ctime_is_not_kept(repo, bwrap):
    with site_of(make_repo(repo, FILES)) as site:
        site.run("cp -p top.txt /tmp/old; printf bad > top.txt; touch -r /tmp/old top.txt", 60, 100)
        site._tree._filled_at = tree._stamp(repo.with_name("later"))
    with site_of(repo) as site:
        assert site.run("cat top.txt", 60, 100).output == "top"


def test_a_spare_holds_only_untouched_files_and_no_credentials(repo, bwrap):
    make_repo(repo, {"a/1.txt": "1", "a/2.txt": "2", ".gitignore": "*.log\n"})
    write(repo, {"a/.env": "API_KEY=hunter2hunter2", "a/private.log": "log"})
    with site_of(repo, mask_env_files=False) as site:
        site.run("echo 3 > a/2.txt; echo 4 > a/new.txt; git commit -qam x", 60, 100)
    (spare,) = kept()
    files = [path.relative_to(spare / "tree") for path in (spare / "tree").rglob("*")]
    assert sorted(map(str, files)) == [".gitignore", "a", "a/1.txt"]
    assert storage.spares_folder().stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "damage",
    ["printf bad > tree/top.txt", "touch tree/a/x/extra", "rm -r tree/b", ": > manifest.json"],
)
def test_a_damaged_spare_is_not_used(damage, repo, bwrap):
    with site_of(make_repo(repo, FILES)):
        pass
    time.sleep(0.02)  # the disk's clock must tick
    subprocess.run(damage, shell=True, cwd=kept()[0], check=True)
    with site_of(repo) as site:
        assert snapshot(site.folder) == snapshot(repo)


def test_a_checkout_between_listing_and_copying_gives_true_hashes(repo, bwrap, monkeypatch):
    def fill_after_a_commit(self):
        git(write(repo, {"top.txt": "new"}), "commit", "-qam", "Change")
        return fill(self)

    with site_of(make_repo(repo, FILES)):
        pass
    fill = tree.Tree.fill
    monkeypatch.setattr(tree.Tree, "fill", fill_after_a_commit)
    with site_of(repo) as site:
        assert snapshot(site.folder) == snapshot(repo)


def test_an_episode_leaves_a_spare_for_the_next(repo, bwrap, copied):
    make_repo(repo, FILES)
    for text in ("one", "two"):
        copied.clear()
        with Workspace(repo, sandbox=bwrap) as ws:
            ws.run(f"echo {text} >> a/1.txt")
    assert copied == ["a/1.txt"]
    assert (repo / "a/1.txt").read_text().split() == ["a1.txt", "one", "two"]


def test_nothing_is_kept_from_the_host_or_from_a_small_project(repo, bwrap, monkeypatch):
    with site_of(make_repo(repo, FILES), "host"):
        pass
    monkeypatch.setattr(spares, "FEWEST_FILES", len(FILES) + 1)
    with site_of(repo):
        pass
    assert kept() == []


@pytest.mark.parametrize(("days", "left"), [([1, 2, 3, 4, 5], ["1", "2", "3"]), ([6, 8], ["6"])])
def test_spares_are_bounded_in_number_and_age(days, left, repo, bwrap):
    for age in days:
        write(storage.spares_folder(), {f"{age}/tree/file": ""})
        os.utime(storage.spares_folder() / str(age), (0, time.time() - age * 24 * 3600))
    with site_of(make_repo(repo, FILES)):
        pass
    assert [spare.name for spare in kept() if "-" not in spare.name] == left
    assert len(kept()) == len(left) + 1
