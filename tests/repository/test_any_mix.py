"""Seeded mixes of a model's commands and a user's, on a dirty checkout.

Each line has a name of its own, so the test can follow the user's work without any diff.
"""

import contextlib
import itertools
import os
import random
import re
import subprocess

import pytest

import handrail
from handrail.cli import main
from tests.scripting import write_script
from tests.support import git, make_repo, snapshot, write

pytestmark = pytest.mark.slow

CASES = int(os.environ.get("HANDRAIL_TEST_MIXES", "36"))
TRACKED = ["a.txt", "b.txt", "lib/c.txt"]
GIT = [
    "git stash",
    "git stash -u",
    "git stash --keep-index",
    "git stash pop",
    "git stash; git stash pop",
    "git reset --hard",
    "git reset --hard HEAD~1",
    "git reset HEAD~1",
    "git checkout -- .",
    "git checkout HEAD -- {file}",
    "git checkout HEAD~1 -- .",
    "git checkout -f other",
    "git checkout -f main",
    "git restore --source=other {file}",
    "git show HEAD:{file} > /tmp/old && cp /tmp/old {file}",
    "git diff | git apply -R",
    "git clean -fd",
    "git add -A",
    "git add -A; git commit -m Snapshot",
    "git commit -am Snapshot",
    "git revert --no-edit HEAD",
    "git rm -f {file}",
    "git mv {file} moved{n}.txt",
]
FILE_COMMANDS = [
    "echo model{n} >> {file}",
    "sed -i '1i model{n}' {file}",
    "sed -i '{line}s/$/ edited{n}/' {file}",
    "echo model{n} > new{n}.txt",
    "echo replaced > {file}",
    "rm {file}",
    "mv {file} moved{n}.txt",
    "chmod +x {file}",
]


def word(number):
    """A name that shares no word with any other."""
    return "".join(chr(ord("a") + int(digit)) for digit in f"{number:04}")


class Case:
    def __init__(self, repo, seed):
        self.repo = repo
        self.rng = random.Random(seed)
        self.numbers = itertools.count()
        self.story = []
        self.deleted = set()
        self.dedented = set()
        self.revived = set()  # what the model brought back from an old commit is not their work
        make_repo(repo, {name: "".join(self.lines("old", 8)) for name in TRACKED})
        git(repo, "branch", "other")
        self.commit()
        for _ in range(self.rng.randint(1, 4)):
            self.user_acts()

    def lines(self, kind, count):
        return [f"  {kind}{word(next(self.numbers))}\n" for _ in range(count)]

    def files(self):
        return {name: data.decode() for name, (_, data) in snapshot(self.repo).items() if data}

    def commit(self):
        self.edit()
        git(self.repo, "add", "-A")
        git(self.repo, "commit", "--allow-empty", "-qm", "Mine")

    def edit(self):
        name, text = self.rng.choice(sorted(self.files().items()) or [("a.txt", "  olda\n")])
        lines = text.splitlines(keepends=True)
        at = self.rng.choice([0, len(lines) - 1, self.rng.randrange(len(lines))])
        how = self.rng.choice(["insert", "append", "replace", "delete", "dedent"])
        if how == "dedent" and lines[at].startswith(" "):
            lines[at] = lines[at].lstrip()
            self.dedented.add(lines[at].split()[0])
        elif how in ("replace", "delete"):
            self.deleted.update(re.findall(r"(?:old|user)\w+", lines[at]))
            lines[at : at + 1] = self.lines("user", how == "replace")
        else:
            at += how == "append"
            lines[at:at] = self.lines("user", self.rng.randint(1, 2))
        write(self.repo, {name: "".join(lines)})
        self.story.append(f"user: {how} at {name}:{at}")

    def user_acts(self):
        what = self.rng.choice([*["edit"] * 5, "new", "add -A", "commit", "reset", "reset --soft"])
        if what == "edit":
            self.edit()
        elif what == "new":
            write(self.repo, {f"mine{next(self.numbers)}.txt": "".join(self.lines("user", 3))})
        elif what == "commit":
            self.commit()
        else:
            with contextlib.suppress(subprocess.CalledProcessError):  # there is no earlier commit
                git(self.repo, *what.split(), *(["HEAD~1"] if "reset" in what else []))
        self.story.append(f"user: {what}")

    def action(self):
        kinds = self.rng.choice([[GIT], [GIT], [FILE_COMMANDS], [GIT, FILE_COMMANDS]])
        command = "; ".join(self.rng.choice(kind) for kind in kinds)
        file = self.rng.choice(sorted(self.files()) or TRACKED)
        number = word(next(self.numbers))
        self.story.append(command.format(file=file, n=number, line=self.rng.randint(1, 8)))
        return self.story[-1]

    def work(self, among=None):
        """What the user has added, deleted and dedented, as far as their folder shows it."""
        text = "".join(each for name, each in self.files().items() if not among or name in among)
        added = set(re.findall(r"user\w+", text))
        deleted = {name for name in self.deleted if name not in text}
        dedented = self.dedented & set(re.findall(r"(?m)^\w+", text))
        return added, deleted, dedented

    def uncommitted(self):
        head = git(self.repo, "archive", "HEAD").decode().replace("\0", "\n")
        added, deleted, dedented = self.work()
        added = {name for name in added if name not in head}
        deleted = {name for name in deleted if name in head}
        dedented = {name for name in dedented if f"  {name}" in head}
        return added, deleted, dedented

    @contextlib.contextmanager
    def checking(self, may_keep):
        """Whatever Handrail writes in this block keeps the user's work, and can be undone."""
        before = snapshot(self.repo)
        work = self.work()
        status = git(self.repo, "status", "--porcelain", "-uall", "--no-renames").decode()
        dirty = {row[3:] for row in status.splitlines()} & before.keys()
        uncommitted = self.uncommitted()
        yield
        # While their changed files all stand, an old version under a new name takes nothing.
        all_stand = dirty <= snapshot(self.repo).keys()
        for wanted, found in zip(
            uncommitted, self.work(before if all_stand else None), strict=True
        ):
            assert wanted - self.revived <= found, "\n".join(self.story)
        for earlier, found in zip(work, self.work(), strict=True):
            self.revived |= found - earlier
        if snapshot(self.repo) != before and not (may_keep and self.rng.random() < 0.7):
            self.story.append("undo")
            assert main(["apply", "--undo", f"--repo={self.repo}"]) == 0, "\n".join(self.story)
            assert snapshot(self.repo) == before, "\n".join(self.story)


def through_a_workspace(case):
    with handrail.Workspace(case.repo, sandbox="bwrap") as ws:
        for _ in range(5):
            for _ in range(case.rng.choice([0, 0, 1, 2])):
                case.user_acts()
            with case.checking(may_keep=True):
                ws.run(case.action())
        with case.checking(may_keep=False):
            name = case.rng.choice(sorted(case.files()) or TRACKED)
            assert ws.run(f"echo harmless >> {name}").exit_code == 0, "\n".join(case.story)


def through_fix(case, script):
    actions = [case.action() for _ in range(case.rng.randint(1, 4))]
    model = write_script(script, *actions, "submit", "submit")
    flags = [f"--repo={case.repo}", f"--model={model}", "--sandbox=bwrap", "--no-evidence"]
    if case.rng.random() < 0.5:
        with case.checking(may_keep=False):
            assert main(["fix", "issue", "--apply", *flags]) in (0, 1, 2)
        return
    assert main(["fix", "issue", *flags]) in (0, 1)
    case.user_acts()
    with case.checking(may_keep=False):
        assert main(["apply", f"--repo={case.repo}"]) in (0, 2)


@pytest.mark.parametrize("seed", range(CASES))
def test_no_work_is_lost_and_every_write_can_be_undone(repo, tmp_path, bwrap, seed):
    case = Case(repo, seed)
    if seed % 2:
        through_a_workspace(case)
    else:
        through_fix(case, tmp_path / "script.traj")
