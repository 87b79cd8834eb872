"""Notes which changed statements run. It is for the project's Python, which may be as old as 3.6.

Tracing would slow the whole suite, so a changed file is compiled with a mark before each changed
statement. The file itself stays as it is. handrail/checks/coverage.py describes the rows.
"""

import ast
import atexit
import builtins
import json
import os
import re
import sys
from importlib.machinery import SourceFileLoader

_REPORT = os.environ["HANDRAIL_LINES"]
_ROOT = os.environ["HANDRAIL_ROOT"]
with open(os.environ["HANDRAIL_SELECTION"]) as _file:
    _LINES = {p: set(lines) for p, lines in json.load(_file)["lines"].items() if p.endswith(".py")}
_FILES = {os.path.join(_ROOT, path): path for path in _LINES}
_STEMS = {os.path.basename(path).partition(".")[0] for path in _LINES}
# The name is gone when Python ends, and a pickled function may be taken to where it never was.
_MARK = "try: __handrail_ran__[{!r}]\nexcept NameError: pass"
_NOT_FOR_TESTS = re.compile(
    r"pragma: no ?cover|raise NotImplementedError|if (\w+\.)?TYPE_CHECKING|if __name__ =="
)
_COMPILES_BYTECODE = re.compile(r"@.*(jit|vectorize)\b")
_IDLE = (ast.Import, ast.ImportFrom, ast.Pass, ast.Global, ast.Nonlocal)
_CONSTANTS = ("Constant", "Str", "Ellipsis")
_open, _write, _close = os.open, os.write, os.close
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT
_get_code = SourceFileLoader.get_code
_marked = set()


def _report(state, places):
    """Uses no name that a test is likely to have mocked."""
    try:
        descriptor = _open(_REPORT, _FLAGS)
        _write(descriptor, "".join(f"{state}\t{place}\n" for place in places).encode())
        _close(descriptor)
    except OSError:
        pass


class _Ran(dict):
    """A mark is written at its first hit, since a forked worker runs nothing as it exits."""

    def __missing__(self, place):
        self[place] = None
        _report("ran", [place])


class _Marker:
    def __init__(self, path, source):
        self._path = path
        self._text = source.decode("utf-8", "replace").split("\n")
        self.places = [f"{path}\t0\t0"]

    def mark(self, node):
        for field in ("body", "orelse", "finalbody"):
            statements = getattr(node, field, [])
            statements[:] = [part for each in statements for part in self._marked(each, node)]
        for part in getattr(node, "handlers", []) + getattr(node, "cases", []):
            line = getattr(part, "pattern", part).lineno
            if not _NOT_FOR_TESTS.search(self._text[line - 1]):
                self.mark(part)

    def _marked(self, statement, parent):
        first = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", [])])
        last = _last_line(statement)
        if _LINES[self._path].isdisjoint(range(first, last + 1)) or _is_idle(statement):
            return [statement]
        if hasattr(statement, "body"):
            last = max(statement.lineno, statement.body[0].lineno - 1)
        elif hasattr(statement, "cases"):
            last = _last_line(statement.subject)
        head = "\n".join(self._text[first - 1 : last])
        if _NOT_FOR_TESTS.search(head) or _COMPILES_BYTECODE.match(head.lstrip()):
            return [statement]
        self.mark(statement)
        # A class's namespace may answer for any name.
        if isinstance(parent, ast.ClassDef) or _LINES[self._path].isdisjoint(
            range(first, last + 1)
        ):
            return [statement]
        self.places.append(f"{self._path}\t{first}\t{last}")
        [mark] = ast.parse(_MARK.format(self.places[-1])).body
        for each in ast.walk(mark):
            ast.copy_location(each, statement)
        return [mark, statement]


def _last_line(node):
    known = getattr(node, "end_lineno", None)
    return known or max(getattr(each, "lineno", 0) for each in ast.walk(node))


def _is_idle(statement):
    if isinstance(statement, (ast.Expr, ast.AnnAssign)):
        is_text = isinstance(statement, ast.Expr) and type(statement.value).__name__ in _CONSTANTS
        return is_text or statement.value is None
    return isinstance(statement, _IDLE)


def _watched(file):
    """The path in the project of a watched file, given it or a library compiled from it."""
    folder, name = os.path.split(file)
    stem = name.partition(".")[0]
    return stem in _STEMS and _FILES.get(os.path.realpath(os.path.join(folder, stem + ".py")))


def _get_marked_code(loader, name):
    file = loader.get_filename(name)
    path = _watched(str(file))
    if not path or type(loader).source_to_code is not SourceFileLoader.source_to_code:
        return _get_code(loader, name)
    source = loader.get_data(file)
    try:
        tree = ast.parse(source, file)
        marker = _Marker(path, source)
        marker.mark(tree)
        code = compile(tree, file, "exec", dont_inherit=True)
    except Exception:  # whatever the cause, the file must load as it would without us
        code = None
    if not code:
        return _get_code(loader, name)
    _marked.add(path)
    _report("code", marker.places)
    return code


def _report_hidden():
    """A script, and a module with a loader of its own, run without marks."""
    hidden = set()
    for module in list(sys.modules.values()):
        # A lazy module would be loaded by an ordinary look at it.
        if issubclass(type(module), type(sys)):
            hidden.add(_watched(str(object.__getattribute__(module, "__dict__").get("__file__"))))
    hidden -= _marked
    if getattr(sys.modules.get("__main__"), "__spec__", None) is None:
        hidden.add(_watched(_SCRIPT))
    _report("hidden", [f"{path}\t0\t0" for path in hidden if path])


_SCRIPT = os.path.abspath(getattr(sys, "argv", [""])[0])
if _LINES:
    builtins.__handrail_ran__ = _Ran()
    SourceFileLoader.get_code = _get_marked_code
    atexit.register(_report_hidden)
    _report("watched", [f"{path}\t0\t0" for path in _LINES])
