"""Finds the old tests that lost an assertion, or had one changed."""

import ast
import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from handrail.checks.changes import leaves, python_tree, root
from handrail.checks.snapshot import Snapshot
from handrail.editing.outline import has_outline
from handrail.editing.statements import is_python

if TYPE_CHECKING:
    from tree_sitter import Node

_TOKEN = re.compile(r"\w+|:=|[=!<>]=+|[^\s'\"`,;]")
_ASSERTS = re.compile(
    r"(\b_?assert\w*|\b(expect|should|raises|warns|(verify|check)(_\w+|[A-Z]\w*)?)) ?[(.!]"
    r"|\brequire ?\.|^(await |return )?t ?\. ?(?![A-Z]|test|end|plan|log|mock|teardown|timeout)"
)
# The condition around one of these is the assertion, and its arguments are only its message.
_FAILS = re.compile(r"(\w+ ?\. ?)?(Errorf?|Fatalf?|Fail(Now)?|fail|panic ?!?) ?\(|(throw|raise) ")
_FUNCTIONS = ("function_declaration", "method_declaration", "function_item")
_TITLED = re.compile(rb"(\w+\.)?(it|test|describe|suite|context|specify)\b")
_STATEMENTS = ("expression_statement", "return_statement", "throw_statement", "macro_invocation")
_BLOCKS = ("statement_block", "block")

Names = tuple[str, ...]  # of a function or a titled block, after those of what lies around it
Tokens = tuple[str, ...]


@dataclass
class _Test:
    tokens: Tokens = ()
    assertions: list[str] = field(default_factory=list)  # each after the conditions around it


def can_read(path: str, files: Snapshot) -> bool:
    if is_python(path):
        return python_tree(files.text(path)) is not None
    return has_outline(path) and not re.search(r"\.[ch](c|h|pp|xx)?$", path)


def weakened(
    ids: Collection[str], paths: Sequence[str], old: Snapshot, new: Snapshot
) -> Iterator[tuple[str, str]]:
    """Those of the tests that are weakened in these files, each with an assertion that it lost."""
    before = {path: _tests(path, old.text(path)) for path in paths}
    after = {path: _tests(path, new.text(path)) for path in paths}
    moved: set[Tokens] = set()
    for path in paths:
        for names, test in after[path].items():
            moved.update(_counted(test) - _counted(before[path].get(names, _Test())))
    for path in paths:
        for names, test in before[path].items():
            if names not in after[path]:
                continue
            lost = [each for each in _lost(test, after[path][names]) if _tokens(each) not in moved]
            has_namesake = sum(other[-1] == names[-1] for other in before[path]) > 1
            wanted = names if has_namesake else names[-1:]
            if lost and (id := next((id for id in ids if _is_id(id, path, wanted, new)), None)):
                yield id, lost[0]


def _is_id(id: str, path: str, names: Names, files: Snapshot) -> bool:
    file = id.partition("::")[0]
    if file != path and file in files:
        return False
    outer = "".join(rf"{re.escape(name)}.*" for name in names[:-1])
    case = r"(\(\))?(\[.*\])?( \(run \d+\))?"
    return bool(re.search(rf"{outer}(^|::|> |[.#]){re.escape(names[-1])}{case}$", id))


def _lost(old: _Test, new: _Test) -> Iterator[str]:
    """A variable that only one version of the test has may have been renamed."""
    renamed = _variables(old).difference(new.tokens) | _variables(new).difference(old.tokens)

    def key(assertion: str) -> Tokens:
        return tuple("_" if token in renamed else token for token in _tokens(assertion))

    kept = Counter(map(key, new.assertions))
    for assertion in old.assertions:
        kept[key(assertion)] -= 1
        if kept[key(assertion)] < 0:
            yield assertion


def _variables(test: _Test) -> set[str]:
    pairs = zip(test.tokens, test.tokens[1:], strict=False)
    return {name for name, following in pairs if following in ("=", ":=") and name.isidentifier()}


def _tokens(text: str) -> Tokens:
    return tuple(_TOKEN.findall(text))


def _counted(test: _Test) -> Counter[Tokens]:
    return Counter(map(_tokens, test.assertions))


def _tests(path: str, text: str) -> dict[Names, _Test]:
    """Each has the assertions of the file's functions that it calls, beside its own."""
    found: dict[Names, _Test] = defaultdict(_Test)
    if not is_python(path):
        _read_node(root(path, text.encode()), (), "", found)
    elif tree := python_tree(text):
        with contextlib.suppress(RecursionError):
            _read_python(tree, (), "", found)
    found.pop((), None)
    by_name = {names[-1]: test.assertions for names, test in found.items()}
    tests = {}
    for names, test in found.items():
        pairs = zip(test.tokens, test.tokens[1:], strict=False)
        called = {name for name, following in pairs if following == "("} - {names[-1]}
        shared = [each for name in sorted(called) for each in by_name.get(name, ())]
        tests[names] = _Test(test.tokens, [*test.assertions, *shared])
    return tests


def _note(code: str, text: str, context: str, test: _Test) -> None:
    """`code` is a statement's `text` without its strings."""
    if _FAILS.match(code):
        test.assertions.append(f"{context}fail")
    elif _ASSERTS.search(code):
        test.assertions.append(context + text)


def _read_python(node: ast.AST, names: Names, context: str, found: dict[Names, _Test]) -> None:
    match node:
        case ast.ClassDef() if not found[names].tokens:
            names = (*names, node.name)
        case ast.FunctionDef() | ast.AsyncFunctionDef() if not found[names].tokens:
            names = (*names, node.name)
            found[names] = _Test(_tokens(ast.unparse(node)))
        case ast.If():
            context += f"if {ast.unparse(node.test)}: "
        case ast.Try(handlers=[_, *_]):
            context += "try: "
        case ast.Assert():
            found[names].assertions.append(f"{context}assert {ast.unparse(node.test)}")
        case ast.Expr() | ast.withitem() | ast.Raise():
            text = ast.unparse(node.context_expr if isinstance(node, ast.withitem) else node)
            _note(re.split("['\"]", text)[0], text, context, found[names])
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            _read_python(child, names, context, found)


def _read_node(top: "Node", names: Names, context: str, found: dict[Names, _Test]) -> None:
    pending = [(top, names, context)]
    while pending:
        node, names, context = pending.pop()
        if name := _name(node):
            names = (*names, name)
            found[names].tokens += _tokens(_text(node))
        elif node.type in ("if_statement", "if_expression"):
            parts = (node.child_by_field_name(each) for each in ("initializer", "condition"))
            context += f"if {'; '.join(map(_text, filter(None, parts)))}: "
        elif node.type == "try_statement" and any(c.type == "catch_clause" for c in node.children):
            context += "try: "
        elif _is_statement(node):
            outer = list(leaves(node, _BLOCKS))
            code = " ".join(_text(each) for each in outer if "string" not in each.type)
            text = _text(node)
            if len(outer) < len(list(leaves(node))) or "//" in text or "/*" in text:
                text = " ".join(map(_text, outer))
            _note(code, text.rstrip("; "), context, found[names])
        pending += ((child, names, context) for child in reversed(node.named_children))


def _is_statement(node: "Node") -> bool:
    """It may be the whole body of an arrow function, or the last expression of a Rust block."""
    parent = node.parent.type if node.parent else ""
    if node.type == "call_expression":
        return parent == "arrow_function"
    if node.type == "macro_invocation":
        return parent != "expression_statement"
    return node.type in _STATEMENTS and not any(map(_name, node.named_children))


def _name(node: "Node") -> str:
    """That of a function, or the title in a call such as `it("adds", ...)`."""
    if node.type in _FUNCTIONS:
        return _text(node.child_by_field_name("name"))
    if node.type != "call_expression" or not _TITLED.match(node.text or b""):
        return ""
    arguments = node.child_by_field_name("arguments")
    if arguments and arguments.named_child_count > 1:
        title = arguments.named_children[0]
        if title.type in ("string", "template_string"):
            return re.sub(r"\\(.)", r"\1", _text(title)[1:-1])
    return ""


def _text(node: "Node | None") -> str:
    return (node.text or b"").decode("utf-8", "replace") if node else ""
