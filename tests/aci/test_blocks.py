import random
import re
import subprocess

import pytest

from handrail.aci.bash_tool import blocks_as_heredocs
from handrail.aci.context import CommandError
from handrail.bash.quoting import substitute

NAMES = {"edit", "insert"}
VALID_BASH = [
    "echo $'it\\'s'",
    "echo a \\\nedit 1:1",
    "echo 'a\nedit 1:1\nend_of_edit\n'",
    'echo "a\n# it\'s\nedit 1:1\nend_of_edit\n"',
    "echo é # it's; edit 1:1 <<E \\",
    "echo $((1<<2)) '<<E' \"<<E\"; ((n = 1 << 2))",
    "cat <<E; echo b\nedit 1:1\nEdit's\nE",
    "cat <<A <<-'B C' | cat\n'\nA\n\tend_of_edit\n\tB C",
    "echo \"$(cat <<'E'\nit's \"\nedit 1:1\nE\n)\"",
    "cat <<E \\\n  | cat\nedit 1:1\nE",
    "cat <<<edit",
    "echo a | cat | cat",
    "echo a | cat | cat # edit",
    "\\echo edit 2>&1",
    "words=(\nedit 1\n)",
    "case edit in\nedit) echo a;;\nesac",
    "for edit in 1; do echo $edit; done",
    "edit=1",
    "echo a | edit 1:1",
    "true && edit 1:1 </dev/null",
    "{ edit 1:1; } </dev/null",
    "edit 1:1 <<'E'\nend_of_edit\nE",
    "[[ a == edit ]] || echo ${a:-edit}",
]
HEADERS = ["edit 1:1", "true && insert 2 'a b' 2>&1", "edit 1:1 | cat", "edit \\\n 1:1 # it's"]
HEADERS += ["A=1 edit 1:1 && cat </dev/null", "  edit 1:1\r"]
TEXTS = ["it's", 'say "', "$(ran) `ran`", "cat <<E", "edit 1:1", "  end_of_edit\n\\", "fi )"]
WRAPPERS = [
    "{}",
    "if true; then\n{}\nfi",
    "for i in 1; do\n{}\ndone",
    "f() {{\n{}\n}}; f",
    "(\n{}\n)",
]


def bash(script):
    done = subprocess.run(
        ["bash", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert not done.stderr, script
    return done.stdout


@pytest.mark.parametrize("script", VALID_BASH)
def test_valid_bash_is_left_alone(script):
    bash(f"edit() {{ cat; }}\n{script}")
    assert blocks_as_heredocs(script, NAMES) == script


def test_every_text_reaches_its_command_whatever_surrounds_it():
    chance = random.Random(1)
    for _ in range(150):
        parts, expected = [], []
        for _ in range(chance.randint(1, 3)):
            expected.append(chance.choice(TEXTS))
            block = f"{chance.choice(HEADERS)}\nBEGIN{expected[-1]}END\nend_of_edit"
            lines = [*chance.choices(VALID_BASH, k=2), block]
            parts.append(chance.choice(WRAPPERS).format("\n".join(lines)))
        script = blocks_as_heredocs("\n".join(parts), NAMES)
        output = bash(f"edit() {{ cat; }}; insert() {{ cat; }}\n{script}")
        assert re.findall(r"(?s)BEGIN(.*?)END", output) == expected, script


@pytest.mark.parametrize(
    "action",
    [
        "edit 1:1\nrm a",
        "1:1\nrm a\nend_of_edit",
        "timeout 5 edit 1:1\nrm a\nend_of_edit",
        "echo a | edit 1:1\nrm a\nend_of_edit",
        "edit 1:1\na\nend_of_edit\nrm a\nend_of_edit",
        "edit 1:1 <<'end_of_edit'\na\nend_of_edit\nrm a\nend_of_edit",
    ],
)
def test_text_that_would_run_as_commands_is_refused(action):
    with pytest.raises(CommandError, match="Nothing was run"):
        blocks_as_heredocs(action, NAMES)


@pytest.mark.parametrize(
    "script",
    [
        "echo /old/a",
        "true\necho '/old/a'",
        ': "it\'s"; echo "/old/a"',
        "echo $'/old/a'",
        'echo "$(echo /old/a)"',
        "cat <<E\n/old/a\nE",
        "cat <<'E'\n/old/a\nE",
    ],
)
def test_a_substituted_path_is_quoted_for_its_place(script):
    new = '/it\'s a "$new" `one`'
    assert bash(substitute(script, re.compile("/old"), new)) == f"{new}/a\n"
