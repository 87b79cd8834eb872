"""The definitions in a file, and where each begins and ends."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from handrail.editing.document import Document
from handrail.editing.statements import Statement, is_python, parse
from handrail.editing.syntax import GRAMMARS, ParsedSource, language, parse_tree

if TYPE_CHECKING:
    from tree_sitter import Node, Query

_DEFINITIONS = {
    *("class_declaration", "abstract_class_declaration", "interface_declaration"),
    *("function_declaration", "generator_function_declaration", "method_definition"),
    *("enum_declaration", "type_alias_declaration", "internal_module"),
    *("method_declaration", "constructor_declaration", "record_declaration", "type_spec"),
    *("function_item", "struct_item", "enum_item", "trait_item", "impl_item", "mod_item"),
    *("macro_definition", "function_definition", "namespace_definition"),
}
_WITH_BODY = {"class_specifier", "struct_specifier", "enum_specifier"}
# These define something where their value is a function: `const f = () => ...`.
_BINDINGS = {
    *("variable_declarator", "assignment_expression", "pair"),
    *("field_definition", "public_field_definition"),
}
_FUNCTIONS = {"arrow_function", "function_expression", "generator_function", "class"}


@dataclass(frozen=True)
class Symbol:
    name: str  # dotted: Class.method
    first: int
    last: int
    depth: int

    def is_called(self, name: str) -> bool:
        return self.name == name or self.name.endswith("." + name)


def has_outline(path: str) -> bool:
    return is_python(path) or PurePosixPath(path).suffix in GRAMMARS


@lru_cache(maxsize=16)
def outline(path: str, document: Document) -> tuple[Symbol, ...]:
    """A file's definitions, in order. The list is empty if its language is unknown."""
    if is_python(path):
        return tuple(map(_python_symbol, parse(document).definitions))
    suffix = PurePosixPath(path).suffix
    return tuple(_symbols(parse_tree(suffix, document))) if suffix in GRAMMARS else ()


def enclosing(path: str, document: Document, line: int) -> Symbol | None:
    if is_python(path):  # faster than building the whole outline
        inner = [d for d in parse(document).definitions if d.first <= line <= d.end]
        return _python_symbol(inner[-1]) if inner else None
    suffix = PurePosixPath(path).suffix
    symbols = _symbols(parse_tree(suffix, document), line) if suffix in GRAMMARS else ()
    around = [symbol for symbol in symbols if symbol.first <= line <= symbol.last]
    return around[-1] if around else None


def _python_symbol(definition: Statement) -> Symbol:
    name = definition.dotted_name
    return Symbol(name, definition.first, definition.end, name.count("."))


def _symbols(tree: ParsedSource, line: int | None = None) -> Iterator[Symbol]:
    """Yield every definition or, given a `line`, those that include it."""
    from tree_sitter import QueryCursor

    cursor = QueryCursor(_query(tree.grammar))
    if line and line > 0:
        cursor.set_point_range((line - 1, 0), (line, 0))
    captures = cursor.captures(tree.root)
    bindings = (node.parent for node in captures.get("value", ()))
    nodes = {*captures.get("definition", ()), *(n for n in bindings if n and n.type in _BINDINGS)}
    around: list[tuple[int, str]] = []  # the end and the dotted name of each open definition
    for node in sorted(nodes, key=lambda node: (node.start_byte, -node.end_byte)):
        if name := _defined_name(node):
            around = [outer for outer in around if outer[0] > node.start_byte]
            name = f"{around[-1][1]}.{name}" if around else name
            heading = node.child_by_field_name("name") or node  # not its annotations
            yield Symbol(name, heading.start_point[0] + 1, node.end_point[0] + 1, len(around))
            around.append((node.end_byte, name))


@cache
def _query(grammar: str) -> "Query":
    from tree_sitter import Query

    known = language(grammar)
    labels = {"definition": _DEFINITIONS | _WITH_BODY, "value": _FUNCTIONS}
    patterns = [
        f"({kind}) @{label}"
        for label, kinds in labels.items()
        for kind in sorted(kinds)
        if known.id_for_node_kind(kind, True)
    ]
    if known.id_for_node_kind("export_statement", True):
        patterns.append(
            "(export_statement (lexical_declaration (variable_declarator) @definition))"
        )
    return Query(known, " ".join(patterns))


def _defined_name(node: "Node") -> str:
    kind = node.type
    if kind in _BINDINGS:
        value = _field(node, "value", "right")
        holder = node.parent and node.parent.parent
        is_exported = holder and holder.type == "export_statement"
        if not value or (value.type not in _FUNCTIONS and not is_exported):
            return ""
        return _text(_field(node, "name", "left", "key", "property")).replace(".prototype.", ".")
    if kind in _WITH_BODY and not _field(node, "body"):
        return ""
    name = _field(node, "name", "declarator", "type")
    while name and (inner := _field(name, "declarator")):  # C wraps a name in its declarators
        name = inner
    bare = _text(name).partition("<")[0].replace("::", ".")
    if receiver := _field(node, "receiver"):  # Go: func (s *Stack[T]) Push
        owner = _text(receiver).strip("()").partition("[")[0].replace("*", " ").split()
        return ".".join([*owner[-1:], bare])
    return bare


def _field(node: "Node", *names: str) -> "Node | None":
    return next(filter(None, map(node.child_by_field_name, names)), None)


def _text(node: "Node | None") -> str:
    return " ".join((node.text or b"").decode("utf-8", "replace").split()) if node else ""
