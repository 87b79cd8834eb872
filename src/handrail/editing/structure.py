"""Finds likely mistakes in Python that compiles, such as unreachable code."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from handrail.editing.document import Document, changed_span
from handrail.editing.lint import Finding
from handrail.editing.statements import TAKES_SELF, Module, Statement, parse
from handrail.secrets.excerpts import excerpt

UNREACHABLE = "unreachable"
_JUMP = re.compile(r"(return|raise|continue|break)\b")
_DIFF_MARK = re.compile(r"[+-]\s{2,}|\+\s*[^\W\d]")
# Any other decorator may register or overload the function, which then needs no other use.
_PLAIN_DECORATOR = re.compile(
    r"@(\w+\.)?(\w*property|classmethod|staticmethod|abstractmethod|override)$"
)


def added_flaws(before: Document, after: Document) -> list[Finding]:
    old = parse(before)
    new = parse(after)
    found = [*_flaws(new), *_escaped_methods(old, new)]
    if not found:
        return []
    start, _, end = changed_span(before, after)
    surplus = Counter(f.code for f in found) - Counter(f.code for f in _flaws(old))
    added = {}
    for flaw in sorted(found, key=lambda f: max(start - f.line, f.line - end, 0)):
        if surplus[flaw.code] > 0:
            surplus[flaw.code] -= 1
            added[flaw.line] = flaw
    return [added[line] for line in sorted(added)]


def _flaws(module: Module) -> Iterator[Finding]:
    for above, statement in pairwise([module.root, *module.statements]):
        line = statement.first
        if statement.code[0] in "+-" and _DIFF_MARK.match(statement.code):
            yield Finding(line, "diff-mark", "the line starts with a diff's + or -")
        if above.parent is not statement.parent:
            continue
        # A `yield` that is never reached is the usual way to make an empty generator.
        jump = above.code[0] in "rcb" and _JUMP.match(above.code)
        if jump and statement.keyword != "yield":
            reason = f"this can never run, after the `{jump[1]}` on line {above.first}"
            yield Finding(line, UNREACHABLE, reason)
        if statement.code[0] == "@" == above.code[0]:
            source = module.source(statement)
            if source in map(module.source, module.decorators(statement)):
                yield Finding(line, "doubled-decorator", f"`{excerpt(source, 0, 60)}` stands twice")
    yield from _doubled_definitions(module)
    for definition in module.definitions:
        if is_stray(definition) and not _is_used(module, definition):
            yield _stray_finding(definition, "stray-method")


def _doubled_definitions(module: Module) -> Iterator[Finding]:
    latest: dict[tuple[Statement | None, str], Statement] = {}
    for definition in module.definitions:
        name = definition.name
        parent = definition.parent
        earlier = latest.get((parent, name))
        latest[parent, name] = definition
        if parent and definition.keyword == parent.keyword == "class" and parent.name == name:
            earlier = parent
        elif not earlier or name == "_" or not _overwrites(module, earlier, definition):
            continue
        reason = f"`{name}` is defined twice, here and on line {earlier.first}"
        yield Finding(definition.first, "doubled-definition", reason)


def _overwrites(module: Module, earlier: Statement, later: Statement) -> bool:
    def heading(definition: Statement) -> list[str]:
        return [module.source(s) for s in (*module.decorators(definition), definition)]

    if _mentions(module, earlier.name, earlier.end + 1, later.first - 1):
        return False
    return heading(earlier) == heading(later) or (
        _is_plain(module, earlier) and _is_plain(module, later)
    )


def _escaped_methods(old: Module, new: Module) -> Iterator[Finding]:
    """Methods that fell out of their class, even if their name is used for something else."""
    strays = [d for d in new.definitions if is_stray(d)]
    if strays:
        gone = _method_names(old) - _method_names(new)
        known = {d.name for d in old.definitions if is_stray(d)}
        for stray in strays:
            if stray.name in gone and stray.name not in known:
                yield _stray_finding(stray, "escaped-method")


def _method_names(module: Module) -> Counter[str]:
    return Counter(d.name for d in module.definitions if _in_class(d))


def _in_class(definition: Statement) -> bool:
    scope = definition.scope
    return scope is not None and scope.keyword == "class"


def is_stray(definition: Statement) -> bool:
    return bool(TAKES_SELF.search(definition.code)) and not _in_class(definition)


def _stray_finding(definition: Statement, code: str) -> Finding:
    scope = definition.scope
    place = f"inside the function `{scope.name}`" if scope else "outside any class"
    return Finding(definition.first, code, f"the method `{definition.name}` is {place}")


def _is_plain(module: Module, definition: Statement) -> bool:
    return all(_PLAIN_DECORATOR.match(d.code) for d in module.decorators(definition))


def _is_used(module: Module, definition: Statement) -> bool:
    """A wrapper or a monkey patch takes `self` too, but something refers to it."""
    scope = definition.scope or module.root
    return (
        not _is_plain(module, definition)
        or _mentions(module, definition.name, scope.last + 1, definition.first - 1)
        or _mentions(module, definition.name, definition.end + 1, scope.end)
    )


def _mentions(module: Module, name: str, first: int, last: int) -> bool:
    bare_name = re.compile(rf"(?<![.\w])(?<!def ){name}\b")
    return any(
        name in s.code and first <= s.first <= last and bare_name.search(s.code)
        for s in module.statements
    )
