"""Finds and mends tool calls whose meaning is plain. Nothing left unfinished is completed."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from handrail.messages import Tool, ToolCall

_TAG = re.compile(r"<[^<>]*>")
# What chat templates put around a tool's name.
_DEBRIS = re.compile(
    r"functions?|tools?|tool_calls?|default_api|assistant|commentary|analysis|json|code|to|\d+"
)
_FENCED = re.compile(r"```\w*\n(.*)```", re.DOTALL)
_AFTER_JSON = re.compile(r"(?:[\s}\]]|<[^<>]*>)*")
_WRAPPERS = ("arguments", "parameters", "args", "input")
_MOST_LAYERS = 4
_DECODER = json.JSONDecoder(strict=False)

# The names and arguments that were read at a position, and the position after them.
_Read = tuple[list[tuple[str, Any]], int]

_NAME = r"[\w.:-]+"
_DSML = r"(?:\uff5cDSML\uff5c)?"  # DeepSeek's prefix to its tags
_WRAPPER = (
    r"</?(?:\w+:|\uff5cDSML\uff5c)?(?:tool_calls?|function_calls?|tools|TOOLCALL)>|\[TOOL_CALLS\]"
    r"|<[|\uff5c](?:tool[_\u2581]calls?(?:[_\u2581][a-z_]+)?|python_\w+|eo\w_id|im_end|call)[|\uff5c]>"
    r"|<\|start\|>assistant"
)
_BETWEEN = re.compile(rf"(?:\s|{_WRAPPER})*")
_OPENING = re.compile(
    r"(?:^ {0,3}|(?<=[.!:])|(?<=</think>))"
    rf"(?:{_WRAPPER}|<function=|<invoke |<\|channel\|>)"
    r'|^(?:\[\s*)?\{\s*"(?:name|type|function)"|^\[\w+\(\w+=',
    re.MULTILINE,
)
_FENCE = re.compile(r"^ *(?:```|~~~)", re.MULTILINE)
_ALL_FENCED = re.compile(r"\s*```\w*\n(.*)\n```\s*", re.DOTALL)
# A name and then JSON: the text before the JSON, and the text after it.
_NAMED_JSON = [
    (re.compile(before), re.compile(after))
    for before, after in (
        (rf"<function=({_NAME})>?\s*(?=\{{)", r"\s*>?\s*</function>"),  # Llama
        (rf"(?:<\|channel\|>\w+ )?to=({_NAME})[^{{\n]{{0,80}}<\|message\|>", ""),  # gpt-oss
        (rf"function<\uff5ctool\u2581sep\uff5c>({_NAME})\n```json\n", r"\s*```"),  # DeepSeek V3
        (rf"({_NAME})\s*(?:\[ARGS\]|<[^<>]+>)?\s*(?=\{{)", ""),  # Mistral, Kimi, DeepSeek V3.1
    )
]
# A name and then an element for each argument: the start, an argument, and the end.
_ELEMENTS = [
    (re.compile(start), re.compile(argument, re.DOTALL), re.compile(end))
    for start, argument, end in (
        (  # Qwen3-Coder
            rf"<function=({_NAME})>",
            r"\s*<parameter=(\w+)>\n?(.*?)\n?</parameter>",
            r"\s*</function>",
        ),
        (  # MiniMax, DeepSeek V3.2
            rf'<{_DSML}invoke name="({_NAME})">',
            rf'\s*<{_DSML}parameter name="(\w+)"[^<>]*>(.*?)</{_DSML}parameter>',
            rf"\s*</{_DSML}invoke>",
        ),
        (  # GLM
            rf"({_NAME})",
            r"\s*<arg_key>(\w+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
            r"\s*</tool_call>",
        ),
    )
]


def mend(call: ToolCall, tools: Sequence[Tool]) -> ToolCall:
    if not (tool := _tool_named(call.name, tools)):
        return call
    written = _parsed(call.arguments)
    arguments = _unwrapped(written, tool)
    if arguments is None or (arguments is written and _is_json(call.arguments)):
        return replace(call, name=tool.name)
    return ToolCall(call.id, tool.name, json.dumps(arguments, ensure_ascii=False))


def _tool_named(name: str, tools: Sequence[Tool]) -> Tool | None:
    """The one tool that a name evidently means."""
    if exact := [tool for tool in tools if tool.name == name]:
        return exact[0]
    words = re.findall(r"\w+", _TAG.sub(" ", name).lower().replace("-", "_"))
    meant = {word for word in words if not _DEBRIS.fullmatch(word)}
    found = [tool for tool in tools if meant == {tool.name.lower()}]
    return found[0] if len(found) == 1 else None


def _unwrapped(value: Any, tool: Tool) -> dict[str, Any] | None:
    """The arguments inside any extra layers, or None if there is no object."""
    for _ in range(_MOST_LAYERS):
        if isinstance(value, str):
            value = _parsed(value)
        elif isinstance(value, list) and len(value) == 1:
            value = value[0]
        elif isinstance(value, dict) and (inner := _inner(value, tool)) is not None:
            value = inner
        else:
            break
    return value if isinstance(value, dict) else None


def _literal(source: str | ast.expr) -> Any:
    """A Python literal that JSON can hold, or None."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes such as "\d"
            return json.loads(json.dumps(ast.literal_eval(source), allow_nan=False))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _inner(value: dict[str, Any], tool: Tool) -> Any:
    parameters = tool.parameters.get("properties", {})
    keys = value.keys() - ({"name"} if value.get("name") == tool.name else set())
    if len(keys) != 1:
        return None
    inner = value[key := keys.pop()]
    inner = _parsed(inner) if isinstance(inner, str) and inner.startswith("{") else inner
    if not isinstance(inner, dict):
        return None
    if key not in parameters:
        return inner if key in (*_WRAPPERS, tool.name) else None
    # No shell command is `{"command": …}`, but a file's text may be any JSON.
    return inner if key == "command" and key in inner else None


def _parsed(text: str) -> Any:
    text = text.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    try:
        value, end = _DECODER.raw_decode(text)
    except (ValueError, RecursionError):
        return _literal(text) if text.startswith("{'") else None
    return value if _AFTER_JSON.fullmatch(text, end) else None


def _is_json(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except ValueError:
        return False
    return True


def split_calls(text: str, tools: Sequence[Tool], id: str) -> tuple[str, tuple[ToolCall, ...]]:
    """The thought, and the calls that a server left in its text. Their ids begin with `id`.

    They count only if they end the reply, outside any quotation, and all are whole calls of
    offered tools.
    """
    body = fenced[1] if (fenced := _ALL_FENCED.fullmatch(text)) else text
    if (start := _start(body)) is None:
        return text, ()
    calls: list[ToolCall] = []
    position = start
    while (position := _skip(body, position)) < len(body):
        readers = (_named_json, _elements, _json, _python)
        read = next(filter(None, (reader(body, position, tools) for reader in readers)), None)
        if not read:
            return text, ()
        found, position = read
        for name, value in found:
            if not (tool := _tool_named(name, tools)) or (given := _unwrapped(value, tool)) is None:
                return text, ()
            arguments = json.dumps(given, ensure_ascii=False)
            calls.append(ToolCall(f"{id}_{len(calls)}", tool.name, arguments))
    return (body[:start].strip(), tuple(calls)) if calls else (text, ())


def _start(text: str) -> int | None:
    """Where the first call begins. A later one may be a part of its arguments."""
    position = text.find("</think>")
    if position < 0 and text.lstrip().startswith("<think>"):
        return None
    position = max(position, 0)
    fences = 0
    for opening in _OPENING.finditer(text, position):
        fences += len(_FENCE.findall(text, position, opening.start()))
        position = opening.start()
        if fences % 2 == 0:
            is_quoted = text.startswith(">", text.rfind("\n", 0, position) + 1)
            return None if is_quoted else position
    return None


def _skip(text: str, position: int) -> int:
    between = _BETWEEN.match(text, position)
    return between.end() if between else position


def _decoded(text: str, position: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, position)
    except (ValueError, RecursionError):
        return None, position


def _named_json(text: str, position: int, tools: Sequence[Tool]) -> _Read | None:
    for before, after in _NAMED_JSON:
        if head := before.match(text, position):
            value, end = _decoded(text, head.end())
            if value is not None and (tail := after.match(text, end)):
                return [(head[1], value)], tail.end()
    return None


def _elements(text: str, position: int, tools: Sequence[Tool]) -> _Read | None:
    for start, argument, end in _ELEMENTS:
        if (head := start.match(text, position)) and (tool := _tool_named(head[1], tools)):
            values = {}
            at = head.end()
            while element := argument.match(text, at):
                values[element[1]] = _typed(element[2], element[1], tool)
                at = element.end()
            # An element inside a value means that its closing tag was left out.
            is_nested = any(re.search("<parameter[= ]|<arg_key>", str(v)) for v in values.values())
            if not is_nested and (tail := end.match(text, at)):
                return [(head[1], values)], tail.end()
    return None


def _typed(text: str, name: str, tool: Tool) -> Any:
    if tool.parameters.get("properties", {}).get(name, {}).get("type", "string") != "string":
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _json(text: str, position: int, tools: Sequence[Tool]) -> _Read | None:
    """Hermes, Qwen, Llama and older Mistral models."""
    value, end = _decoded(text, position)
    found = []
    for entry in value if isinstance(value, list) else [value]:
        if isinstance(entry, dict) and isinstance(entry.get("function"), dict):
            entry = entry["function"]
        # A description marks a tool's definition, which some models recite.
        if not isinstance(entry, dict) or "description" in entry:
            return None
        found.append((str(entry.get("name")), entry.get("arguments", entry.get("parameters"))))
    return found, end


def _python(text: str, position: int, tools: Sequence[Tool]) -> _Read | None:
    """Llama 3.2 and 4: a list of calls with keyword arguments."""
    end = text.rfind("]") + 1
    try:
        with warnings.catch_warnings(action="ignore"):
            listed = ast.parse(text[position:end], mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    found: list[tuple[str, Any]] = []
    for call in listed.elts if isinstance(listed, ast.List) else ():
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
            return None
        values = {keyword.arg: _literal(keyword.value) for keyword in call.keywords}
        if None in values or None in values.values():
            return None
        found.append((call.func.id, values))
    return (found, end) if found else None
