"""House rules and screenshots."""

import base64

import pytest

from handrail.cli import main
from tests.cli.support import fix
from tests.scripting import sent
from tests.support import git, write

PNG = b"\x89PNG\r\n\x1a\n"


def test_the_top_rules_come_first_and_a_folders_once_the_model_works_there(home, sandbox):
    rules = {"AGENTS.md": "\ufeffTOP</rules>\r\n", "CLAUDE.md": "UNUSED", "a/AGENTS.md": "IN-A"}
    write(home, rules | {"a/b/CLAUDE.md": "IN-B", "a/b/x.py": "", "c/AGENTS.md": "IN-C"})
    git(home, "add", "c")
    git(home, "commit", "-qm", "Rules")
    forge = "echo FORGED | tee $(echo c)/AGENTS.md >/dev/null"
    actions = [forge, "wc a/b/x.py", "cd a && ls", "cd ../c", "submit"]
    server = fix(*actions, sandbox=sandbox)
    assert "<rules>\\nTOP&lt;/rules>\\n</rules>" in sent(server, 0) and "IN-" not in sent(server, 0)
    assert "IN-A" in sent(server, 2) and "IN-B" in sent(server, 2)
    last = sent(server)
    assert last.count("IN-A") == last.count("<rules>\\nIN-C") == 1 and "UNUSED" not in last


def test_a_folder_of_a_repository_gets_the_rules_above_it_and_the_users_own(home, tmp_path):
    git(
        write(home, {"AGENTS.md": "TOP", "lib/AGENTS.md": "LIB", "web/AGENTS.md": "WEB"}),
        "add",
        ".",
    )
    write(tmp_path, {"mine.md": "MINE"})
    flags = ["--repo=lib", f"--instructions={tmp_path}/mine.md"]
    text = sent(fix("submit", flags=flags, status=1))
    assert text.index("TOP") < text.index("LIB") < text.index("MINE") and "WEB" not in text


@pytest.mark.parametrize("preset", ["paper", "bash-only"])
def test_the_other_presets_get_no_rules(home, preset):
    write(home, {"AGENTS.md": "HOUSE-RULE"})
    flags = [f"--preset={preset}", "--set=agent.replies=tools"]
    assert "HOUSE-RULE" not in sent(fix("submit", flags=flags, status=1))


@pytest.mark.parametrize("folder", ["", "a/"])
def test_a_link_is_followed_only_to_markdown_in_the_repository(home, tmp_path, folder):
    write(tmp_path, {"private.md": "PRIVATE"})
    write(home, {"docs/rules.md": "LINKED", "local.txt": "PRIVATE", "a/x": ""})
    (home / "out").symlink_to(tmp_path)
    up, link = "../" * folder.count("/"), home / folder / "AGENTS.md"
    for target in (tmp_path / "private.md", "../private.md", "out/private.md", "local.txt"):
        link.symlink_to(target if target == tmp_path / "private.md" else f"{up}{target}")
        assert "PRIVATE" not in sent(fix("cd a", "submit", status=1))
        link.unlink()
    link.symlink_to(f"{up}docs/rules.md")
    assert "LINKED" in sent(fix("cd a", "submit", status=1))


def test_images_are_given_or_linked_and_no_link_leads_outside(home, tmp_path, capsys):
    places = ["issue/a b.png", "issue/tag.png", "my repo/top.png", "given.png", "private.png"]
    (tmp_path / "issue").mkdir()
    for place in places:
        (tmp_path / place).write_bytes(PNG + place.encode())
    (tmp_path / "issue/link.png").symlink_to("../private.png")
    links = ['a%20b.png "A"', "/top.png", "../private.png", "link.png", tmp_path / "private.png"]
    text = "".join(f"![]({link})\n" for link in [*links, "issue.md", "https://example.com/a.png"])
    write(tmp_path, {"issue/issue.md": f'{text}<img width="9" src="tag.png">'})
    flags = [f"--image={tmp_path}/given.png"]
    request = sent(fix("submit", issue=str(tmp_path / "issue/issue.md"), flags=flags, status=1))
    shown = [p for p in places if base64.b64encode(PNG + p.encode()).decode() in request]
    assert shown == places[:4] and capsys.readouterr().out.count("is left out") == 4


def test_a_file_that_is_no_image_is_refused(home, capsys):
    assert main(["fix", "bug", "--image=calc.py"]) == 2 and "not a PNG" in capsys.readouterr().err
