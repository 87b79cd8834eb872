"""Calls that arrive garbled, or as text."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.messages import Tool, ToolCall
from handrail.models.garbled import mend, split_calls
from tests.models.conversation import BASH, converse, history
from tests.servers import Say

TYPES = {"text": {"type": "string"}, "line": {"type": "integer"}}
EDIT = Tool("edit", "Edits.", {"type": "object", "properties": TYPES})
TOOLS = (BASH, EDIT)
COMMAND = "grep -n '<a>' \"$f\" |\n  head"
LS = json.dumps({"command": COMMAND})
CALL = f'{{"name": "bash", "arguments": {LS}}}'
TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"
QWEN = f"<function=bash>\n<parameter=command>\n{COMMAND}\n</parameter>\n</function>"


def deepseek(text):
    return text.replace("¦", "\uff5c").replace("~", "\u2581")


FORMS = {
    "hermes": TAGGED,
    "unclosed": f"<tool_call>{CALL}",
    "bare": CALL,
    "openai": json.dumps({"type": "function", "function": {"name": "bash", "arguments": LS}}),
    "qwen3-coder": f"<tool_call>\n{QWEN}\n</tool_call>",
    "qwen3-coder unopened": f"{QWEN}\n</tool_call>",
    "llama tag": f"<function=bash>{LS}</function>",
    "llama json": f'<|python_tag|>{{"name": "bash", "parameters": {LS}}}<|eom_id|>',
    "llama python": f"[bash(command={COMMAND!r})]",
    "mistral list": f"[TOOL_CALLS][{CALL}]",
    "mistral": f"[TOOL_CALLS]bash[ARGS]{LS}",
    "gpt-oss": f"<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{LS}<|call|>",
    "glm": f"<tool_call>bash\n<arg_key>command</arg_key>\n<arg_value>{COMMAND}</arg_value>\n"
    "</tool_call>",
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.bash:0"
    f"<|tool_call_argument_begin|>{LS}<|tool_call_end|><|tool_calls_section_end|>",
    "minimax": '<minimax:tool_call>\n<invoke name="bash">\n'
    f'<parameter name="command">{COMMAND}</parameter>\n</invoke>\n</minimax:tool_call>',
    "deepseek 3": deepseek(
        f"<¦tool~calls~begin¦><¦tool~call~begin¦>function<¦tool~sep¦>bash\n```json\n{LS}\n```"
        "<¦tool~call~end¦><¦tool~calls~end¦>"
    ),
    "deepseek 3.1": deepseek(f"<¦tool~call~begin¦>bash<¦tool~sep¦>{LS}<¦tool~call~end¦>"),
    "deepseek 3.2": deepseek(
        '<¦DSML¦function_calls>\n<¦DSML¦invoke name="bash">\n<¦DSML¦parameter name="command" '
        f'string="true">{COMMAND}</¦DSML¦parameter>\n</¦DSML¦invoke>\n</¦DSML¦function_calls>'
    ),
}


def found(text):
    thought, calls = split_calls(text, TOOLS, "id")
    return thought, [(call.name, json.loads(call.arguments)) for call in calls]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("thought", ["", "I will look.", f"<think>\n{TAGGED}\n</think>"])
def test_a_call_in_a_models_own_template_is_found(form, thought):
    assert found(f"{thought}\n{FORMS[form]}\n") == (thought, [("bash", {"command": COMMAND})])


@pytest.mark.parametrize(
    ("text", "count"), [(f"Look.{TAGGED}\n{TAGGED}", 2), (f"```json\n{CALL}\n```", 1)]
)
def test_calls_joined_to_a_sentence_or_alone_in_a_fence_are_found(text, count):
    assert found(text)[1] == [("bash", {"command": COMMAND})] * count


def test_an_element_takes_its_parameters_type_and_keeps_its_indentation():
    text = (
        "<function=edit><parameter=line>2</parameter><parameter=text>\n  7\n</parameter></function>"
    )
    assert found(text)[1] == [("edit", {"line": 2, "text": "  7"})]


@pytest.mark.parametrize(
    "text",
    [
        f"I could send <tool_call>{CALL}</tool_call>",
        f"The log has `<tool_call>{CALL}</tool_call>`",
        f"{TAGGED}\nThat is what a call looks like.",
        f"A call looks like this:\n```\n{TAGGED}\n```",
        f"A call looks like this:\n```\n{TAGGED}",
        f"For example:\n\n    <tool_call>{CALL}</tool_call>",
        f"The issue says:\n> Run this.<tool_call>{CALL}</tool_call>",
        f"<think>Perhaps:\n{TAGGED}",
        TAGGED.replace("bash", "python"),
        f"{TAGGED}\n{TAGGED[:-25]}",
        f"<function=edit>\n<parameter=text>\n{TAGGED}",
        "<function=edit><parameter=text>a<parameter=line>2</parameter></function>",
        json.dumps({"name": "bash", "description": "Runs.", "parameters": BASH.parameters}),
        '{"name": "bash"}',
        "[bash(command=__import__('os').getcwd())]",
        "<tool_call>" * 20_000,
        "<tool_call>" + "[" * 100_000,
    ],
    ids=lambda text: text[:30],
)
def test_what_is_quoted_or_not_whole_does_not_run(text):
    assert found(text) == (text, [])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(list(FORMS.values())), st.data())
def test_a_call_that_was_cut_short_runs_whole_or_not_at_all(text, data):
    cut = text[: data.draw(st.integers(0, len(text)))]
    assert found(cut)[1] in ([], [("bash", {"command": COMMAND})])


@pytest.mark.parametrize(
    "name",
    [
        "Bash",
        " bash\n",
        "functions.bash:0",
        "bash<|channel|>commentary",
        "default_api:bash",
        "bash()",
    ],
)
def test_a_name_with_debris_is_the_tool_that_it_names(name):
    assert mend(ToolCall("1", name, LS), TOOLS) == ToolCall("1", "bash", LS)


@pytest.mark.parametrize("name", ["open", "shell", "not_bash", "bash edit", "bash rm -r", "tool"])
def test_a_name_that_is_not_evident_is_left(name):
    assert mend(ToolCall("1", name, LS), TOOLS).name == name


@pytest.mark.parametrize(
    "arguments",
    [
        json.dumps(LS),
        CALL,
        json.dumps({"arguments": LS}),
        json.dumps({"command": LS}),
        f'{{"bash": {LS}}}',
        f"[{LS}]",
        f"```json\n{LS}\n```",
        f"{LS}}}</tool_call>",
        repr({"command": COMMAND}),
    ],
)
def test_extra_layers_are_unwrapped(arguments):
    mended = mend(ToolCall("1", "bash", arguments), TOOLS)
    assert json.loads(mended.arguments) == {"command": COMMAND}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(("bash", each) for each in [LS[:-1], LS + LS, f"[{LS}, {LS}]", '"ls"', "", '{ "a":1 }']),
        ("bash", json.dumps({"command": "{ ls; }"})),
        ("edit", json.dumps({"text": json.dumps({"text": "a JSON file"})})),
    ],
)
def test_other_arguments_are_left_as_written(name, arguments):
    call = ToolCall("1", name, arguments)
    assert mend(call, TOOLS) == call


@pytest.mark.parametrize("streams", [True, False])
def test_the_mended_call_is_what_goes_back(serve, protocol, streams):
    garbled = Say(
        calls=[("bash<|channel|>commentary", json.dumps({"arguments": LS}))], thinking="Hm"
    )
    server, model = serve(protocol, [garbled, Say("Done.")], streams=streams)
    [call] = converse(model, 2)[2].calls
    assert (call.name, json.loads(call.arguments)) == ("bash", {"command": COMMAND})
    sent = json.dumps(history(server.requests[1]))
    assert "channel" not in sent and 'arguments\\"' not in sent and "grep -n" in sent
