"""A patch's changes to the project's code, apart from those to comments, imports and types."""

import ast
import contextlib
import posixpath
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from handrail.checks.evidence import Span
from handrail.checks.sides import separated
from handrail.checks.snapshot import Snapshot
from handrail.editing.document import Document
from handrail.editing.outline import enclosing, has_outline
from handrail.editing.statements import is_python
from handrail.editing.syntax import parse_tree
from handrail.repository.folder import LINK
from handrail.repository.hunks import Hunk, hunks, split_lines
from handrail.repository.test_paths import is_source

if TYPE_CHECKING:
    from tree_sitter import Node

_MOST_FILES = 100
_MOST_BYTES = 1 << 20
_MOST_TEXT = 1000
# Nobody expects tests to run a project's tooling, its samples or its declarations of types.
_NOT_SHIPPED = re.compile(
    r"(^|/)(\.|(examples?|bench\w*|vendor)/|(setup|noxfile)\.py$)|^(scripts?|tools)/"
    r"|\.(config|min)\.\w+$|\.pyi$|\.d\.[cm]?ts$"
)
_WITHOUT_EFFECT = re.compile(
    r".*comment|import_(statement|declaration)|use_declaration|preproc_include"
    r"|type_(annotation|parameters|arguments|alias_declaration)|interface_declaration"
)
_LAYOUT = ("'", '"', ",", ";")


@dataclass(frozen=True)
class FileChange:
    path: str
    old: bytes  # empty for a new file
    new: bytes

    @cached_property
    def hunks(self) -> tuple[Hunk, ...]:
        return hunks(self.old, self.new)

    @cached_property
    def code_lines(self) -> set[int]:
        """The changed lines that hold more than comments and brackets, counted from 1."""
        changed = {index + 1 for hunk in self.hunks for index in hunk.new}
        if not is_python(self.path):
            words = (each for each in leaves(root(self.path, self.new)) if _is_word(each))
            return changed.intersection(each.start_point[0] + 1 for each in words)
        lines = split_lines(self.new)
        return {number for number in changed if re.match(rb"[^#]*\w", lines[number - 1])}

    @cached_property
    def meaning(self) -> object:
        return meaning(self.path, self.new)

    def undone(self, hunk: Hunk) -> bytes:
        lines = split_lines(self.new)
        lines[hunk.new.start : hunk.new.stop] = split_lines(self.old)[
            hunk.old.start : hunk.old.stop
        ]
        return b"".join(lines)

    def function(self, line: int) -> str:
        symbol = enclosing(self.path, Document.from_bytes(self.new), line)
        return symbol.name if symbol else ""

    def span(self, start: int, end: int) -> Span:
        text = b"".join(split_lines(self.new)[start - 1 : end]).decode("utf-8", "replace")
        whole_lines = text[: text.find("\n", _MOST_TEXT)] if len(text) > _MOST_TEXT else text
        return Span(self.path, start, end, self.function(start), whole_lines.rstrip())


def code_changes(paths: Iterable[str], old: Snapshot, new: Snapshot) -> list[FileChange]:
    """For those of the files that the project ships, and whose grammar is known."""
    wanted = [p for p in paths if p in new and new.entries[p].mode != LINK and is_code(p)]
    wanted = wanted[:_MOST_FILES]
    files = new.store.read(side.entries.get(path) for path in wanted for side in (old, new))
    changes = []
    for path in wanted:
        before = files[old.entries[path]].data if path in old else b""
        change = FileChange(path, before, files[new.entries[path]].data)
        if len(change.new) <= _MOST_BYTES and meaning(path, before) != change.meaning:
            changes.append(change)
    return changes


def is_code(path: str) -> bool:
    return has_outline(path) and is_source(path) and not _NOT_SHIPPED.search(path)


def meaning(path: str, data: bytes) -> object:
    """Equal for two texts that differ only in layout, comments, imports, types and inline tests."""
    if is_python(path):
        with contextlib.suppress(RecursionError):
            if tree := python_tree(data):
                return ast.dump(_Bare().visit(tree))
        return data
    source = separated(path, data.decode("utf-8", "replace"))[0].encode()
    return [each.text for each in leaves(root(path, source)) if each.type not in _LAYOUT]


def python_tree(data: bytes | str) -> ast.Module | None:
    """None if our own Python cannot read it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(data)
    except (SyntaxError, ValueError, RecursionError):
        return None


def root(path: str, data: bytes) -> "Node":
    return parse_tree(posixpath.splitext(path)[1], Document.from_bytes(data)).root


def leaves(node: "Node", without: Collection[str] = ()) -> Iterator["Node"]:
    """The tokens that have an effect when the code runs, outside nodes of the kinds `without`."""
    pending = [node]
    while pending:
        node = pending.pop()
        if node.type not in without and not _WITHOUT_EFFECT.fullmatch(node.type):
            pending += reversed(node.children)
            if not node.child_count:
                yield node


def _is_word(node: "Node") -> bool:
    return bool(re.search(rb"\w", node.text or b""))


class _Bare(ast.NodeTransformer):
    """Takes the docstrings, imports and annotations out of a Python tree."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Import | ast.ImportFrom):
            return None
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return None
        if isinstance(node, ast.AnnAssign) and node.value:
            return ast.Assign([node.target], node.value)
        for name in ("annotation", "returns"):
            if hasattr(node, name):
                setattr(node, name, None)
        return self.generic_visit(node)
