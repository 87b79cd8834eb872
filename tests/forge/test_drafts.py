"""One draft and one comment, whatever fails and however often a run goes on."""

import re
import shutil
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt

import handrail
from handrail.checks.evidence import LISTS, Detail, Evidence
from handrail.cli import main
from handrail.forge.address import parse_address
from handrail.forge.description import account, within_limit
from handrail.forge.services import connect
from handrail.secrets.redaction import Redactor
from tests.forge.server import TOKEN
from tests.scripting import FIX, write_script
from tests.support import git, write

pytestmark = pytest.mark.slow

on_github = pytest.mark.parametrize("forge", ["github"], indirect=True)
PUBLISH = ["--pr", "--token-env=MY_PASS"]
HOSTILE = (
    "Ask @everyone. Closes #1, fixes: a/b#2, resolves https://x.example/a/b/-/issues/3\n"
    "```\n/merge\r/close\n</pre><img src=x> ![a](http://x.example/a.png) Implements issue AB-4"
)
ACTIVE = re.compile(r"(?im)@\w|#\d|^\s*/|(closes|fixes|resolves|implements):? +(issue )?\S*\d")


def tags(markdown):
    return set(re.findall(r"<(\w+)", MarkdownIt().render(markdown)))


def test_the_draft_has_the_summary_and_the_evidence_as_inert_text(forge, fix):
    forge.title = "#9 breaks for @someone"
    test = "printf 'import calc\\ndef test_sum():\\n    assert calc.add(1, 2) == 3\\n' > test_c.py"
    submit = f"submit '{HOSTILE} {TOKEN}'"
    assert fix("--pr", "--comment", actions=[FIX, test, submit, submit])[0] == 0
    first, _, rest = forge.description().partition("\n")
    assert first == "Fixes #7."
    assert all(part in rest for part in ("everyone", "**Evidence: fixes**", "test_sum"))
    assert (len(ACTIVE.findall(HOSTILE)), TOKEN in rest) == (6, False)
    assert not ACTIVE.search(rest + forge.drafts[0]["title"])
    assert tags(rest) <= {"p", "strong", "pre", "code", "ul", "li"}
    [comment] = forge.written
    assert all(part in comment["body"] for part in ("Submitted", "Evidence: fixes", "/drafts/1"))


@pytest.mark.parametrize("notes", [0, 500])
def test_a_huge_account_is_cut_to_the_limit_and_stays_inert(notes):
    ids = [f"{n} {HOSTILE} {'語' * 400}" for n in range(50)]
    details = {id: Detail(HOSTILE) for id in ids}
    lists = dict.fromkeys(LISTS, ids)
    evidence = Evidence(verdict="regresses", details=details, notes=[HOSTILE] * notes, **lists)
    result = SimpleNamespace(summary=HOSTILE * 9000, evidence=evidence)
    text = within_limit("\n\n".join(account(result, Redactor())))
    assert len(text.encode()) < 65536
    assert ("**Flaky** (50)" in text, "The rest is left out" in text) == (True, bool(notes))
    assert not ACTIVE.search(text)
    assert tags(text) <= {"p", "strong", "pre", "code", "ul", "li"}


@pytest.mark.parametrize("cause", ["is closed", "cannot push", "answered 403"])
def test_what_would_fail_is_known_before_anything_is_spent(forge, fix, tmp_path, cause):
    forge.fields = {"state": "closed"} if cause == "is closed" else {}
    forge.can_push = cause != "cannot push"
    forge.create_faults = [403] if cause == "answered 403" else []
    status, said = fix("--pr", "--comment")
    assert (bool(status), cause in said, (tmp_path / "run").exists()) == (True, True, False)
    comments = ["Stopped with no result" in each["body"] for each in forge.written]
    assert comments == ([True] if cause == "cannot push" else [])


def test_passing_faults_and_lost_answers_leave_one_draft_and_one_comment(forge, fix, waits):
    forge.faults = {"/git-receive-pack": [(502, {})], "/info/refs": [(503, {})]}
    forge.create_faults = ["lost", 502, "lost"]  # the comment, and the draft twice
    status, said = fix("--pr", "--comment")
    assert (status, len(forge.drafts), len(forge.written), len(waits)) == (0, 1, 1, 5)
    assert all(f"{forge.site}/drafts/1" in text for text in (said, forge.written[0]["body"]))


def test_a_stranger_cannot_pose_as_the_draft_or_the_comment(forge):
    client = connect(parse_address(forge.issue_url), "MY_PASS", print)
    client.keep_draft("handrail/issue-7-a", "main", "Title", "Text")
    client.keep_draft("handrail/issue-77-a", "main", "Title", "Text")
    assert [draft.number for draft in client.drafts()] == [1]
    forge.forked_drafts.add(1)
    assert client.drafts() == []
    forge.add_comment("<!-- handrail -->\n\nTheirs", "stranger")
    client.keep_comment("First")
    client.keep_comment("Second")
    assert [each["body"].split()[-1] for each in forge.written] == ["Theirs", "Second"]


def push_as_reviewer(forge, folder, files):
    git(folder.parent, "clone", "-q", "-b", forge.branches()[0], forge.bare, folder)
    git(write(folder, files), "add", "-A")
    git(folder, "commit", "-qm", "Review")
    git(folder, "push", "-q")
    return git(folder, "rev-parse", "HEAD")


def test_a_follow_up_updates_the_draft_and_keeps_the_commits_of_others(
    forge, fix, tmp_path, capsys
):
    actions = [FIX, "submit First"]
    for word in ("Second", "Third", "Fourth"):
        actions += [f"sed -i '1s/:.*/:  # {word}/' calc.py", f"submit {word}"]
    assert fix("--pr", "--no-evidence", actions=actions)[0] == 0
    follow_up = ["resume", str(tmp_path / "run"), "--hint=More.", *PUBLISH]
    branch, _ = forge.branches()
    assert main(follow_up) == 0
    assert ("Second" in forge.description(), "by others" in forge.description()) == (True, False)
    theirs = push_as_reviewer(forge, tmp_path / "one", {"NOTES": "Mine.\n"})
    assert main(follow_up) == 0
    assert theirs in git(forge.bare, "rev-list", branch)
    assert git(forge.bare, "show", f"{branch}:NOTES") == b"Mine.\n"
    assert git(forge.bare, "show", f"{branch}:calc.py").endswith(b"# Third\n    return a + b\n")
    assert all(words in forge.description() for words in ("First", "Third", "commits by others"))
    theirs = push_as_reviewer(forge, tmp_path / "two", {"calc.py": "from operator import add\n"})
    assert main(follow_up) == 3
    assert "conflicts with others' commits" in capsys.readouterr().err
    assert git(forge.bare, "rev-parse", branch) == theirs
    assert (len(forge.drafts), len(forge.branches())) == (1, 2)


@on_github
def test_a_follow_up_to_an_applied_patch_adds_to_the_draft(
    forge, fix, project, tmp_path, monkeypatch
):
    monkeypatch.setattr("handrail.cli.terminal.has_terminal", lambda: True)
    monkeypatch.setattr("handrail.cli.terminal.ask", lambda _: "y")
    actions = [FIX, "submit", "echo '# More' >> calc.py", "submit"]
    assert fix(f"--repo={project}", "--no-evidence", "--apply", actions=actions)[0] == 0
    for more in ([], ["--hint=More."]):
        assert main(["resume", str(tmp_path / "run"), *PUBLISH, *more]) == 0
    [draft] = forge.drafts
    assert git(forge.bare, "show", f"{draft['head']}:calc.py").endswith(b"a + b\n# More\n")


@on_github
def test_an_uploaded_run_goes_on_in_another_clone(forge, fix, project, tmp_path, no_terminal):
    actions = [FIX, "submit", "echo '# More' >> calc.py", "submit"]
    assert fix("--pr", f"--repo={project}", "--no-evidence", actions=actions)[0] == 0
    (download := tmp_path / "download").mkdir()
    for file in (tmp_path / "run").glob("*.*"):
        shutil.copy(file, download)
    for folder in (project, tmp_path / "run"):
        shutil.rmtree(folder)
    git(tmp_path, "clone", "-q", forge.bare, clone := tmp_path / "clone")
    resume = ["resume", str(download), f"--repo={clone}", "--hint=More.", *PUBLISH]
    assert main([*resume, f"--mount={clone}"]) == 2  # the model could read this clone's files
    assert main(resume) == 0
    [draft] = forge.drafts
    assert git(forge.bare, "show", f"{draft['head']}:calc.py").endswith(b"a + b\n# More\n")


@on_github
def test_python_opens_a_draft(forge, project, bwrap, tmp_path):
    model = write_script(tmp_path / "fix.traj", FIX, "submit")
    result = handrail.fix(
        forge.issue_url, project, model=model, sandbox=bwrap, pr=True, token_env="MY_PASS"
    )
    assert result.draft_url.endswith("/drafts/1")
    assert forge.description().startswith("Fixes #7.")
