import json
import tarfile

import pytest

from handrail.agent.budget import repetition
from handrail.agent.replies import compose, split_reply
from tests.support import shared

EDIT = "edit 1:2\n```python\nx\n```\nend_of_edit"


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("Think.\n```\nls\n```", "ls"),
        ("Think.\r\n```bash\r\nls\r\n```\r\nDone.", "ls"),
        ("It has\n```python\nx = 1\n```\nso:\n```\nls\n```", "ls"),
        (f"Think.\n```\n{EDIT}\n```", EDIT),
        ("```\ncat >a <<'EOF'\n```\nEOF\n```", "cat >a <<'EOF'\n```\nEOF"),
        ("```\nedit 1:2\nno terminator\n```", "edit 1:2\nno terminator"),
        ("No block.", ""),
        ("```\nrm a\n```\nand then\n```\nls", ""),
    ],
)
def test_the_action_is_the_last_whole_block(text, action):
    assert split_reply(text)[1] == action


def test_a_composed_reply_reads_back():
    action = "echo '\n```\n'"
    assert split_reply(compose("Why.", action, False, "").text) == ("Why.", action)


@pytest.mark.exhaustive
def test_recorded_replies_give_the_recorded_actions():
    agree = total = 0
    with tarfile.open(shared("data/runs/sweagent-gpt4.tar.xz")) as archive:
        for member in archive:
            if member.name.endswith(".traj"):
                for step in json.load(archive.extractfile(member))["trajectory"]:
                    if not step["action"].startswith("exit_"):
                        total += 1
                        agree += split_reply(step["response"])[1].strip() == step["action"].strip()
    assert agree / total > 0.995


@pytest.mark.parametrize(
    ("steps", "verdict"),
    [
        ([("a", "x", 1)] * 2, None),
        ([("a", "x", 1)] * 3, "warn"),
        ([("a", "x", 0)] * 9, "warn"),
        ([("a", "x", 0)] * 10, "stop"),
        ([("a", "x", 0), ("b", "y", 1)] * 4, "stop"),
        ([("a", str(n), 1) for n in range(9)], None),
        ([("sleep 5", "", 0), ("cat status", "busy", 0)] * 15, None),
    ],
)
def test_repetition(steps, verdict):
    assert repetition(steps) == verdict
