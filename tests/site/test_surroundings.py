"""Changes outside the --repo folder are not kept, and everyone is told."""

import pytest

from tests.scripting import bash, cli, events_of, fix_with, write_script
from tests.support import make_repo


@pytest.fixture
def package(repo):
    files = {"app/a.py": "a = 1\n", "core/b.py": "b = 1\n", ".gitignore": "*.log\n"}
    return make_repo(repo, files | {"app/gen.sh": "echo 'b = 3' > ../core/b.py\n"}) / "app"


@pytest.mark.parametrize(
    ("action", "name"),
    [
        ("sed -i s/1/2/ ../core/b.py", "../core/b.py"),
        ("open ../core/b.py && edit 1:1\nb = 2\nend_of_edit", "../core/b.py"),
        ("rm -r ../core", "../core/b.py"),
        ("cd ..; touch new.py", "../new.py"),
    ],
)
def test_the_model_is_warned_once(mirror, package, action, name):
    ws = mirror(package)
    [warning] = ws.run(action).warnings
    assert warning.endswith(name)
    assert ws.run("touch ../x.log").warnings == []


def test_submit_hands_them_back_once(package, sandbox):
    script = [bash("sh gen.sh; echo '# x' >> a.py; submit"), bash("submit")]
    result, _ = fix_with(script, package, sandbox=sandbox)
    first, second = events_of(result.run, "observed")
    assert "Not submitted yet" in first.text
    assert "../core/b.py" in first.text
    assert (second.text, result.files) == ("Submitted.", ["a.py"])


def test_undone_ignored_and_set_up_changes_are_no_loss(package, sandbox):
    action = "sh gen.sh; git checkout -q ../core; touch ../x.log; echo '# x' >> a.py; submit"
    result, _ = fix_with([bash(action)], package, sandbox=sandbox, sandbox__setup="touch ../lock")
    assert [event.text for event in events_of(result.run, "observed")] == ["Submitted."]


def test_the_user_is_told_at_the_end(package, tmp_path):
    model = write_script(tmp_path / "a.traj", "sh gen.sh")
    done = cli("fix", "Tidy", "--repo", package, "--model", model, "--sandbox=host")
    assert "were not kept: ../core/b.py" in " ".join((done.stdout + done.stderr).split())
