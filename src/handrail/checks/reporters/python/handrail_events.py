"""Writes test events for Handrail. It runs in the project's Python, which may be as old as 3.6."""

import json
import os
import sys

ROOT = os.path.realpath(os.getcwd())
_RESULTS = os.environ.get("HANDRAIL_RESULTS")
IS_ACTIVE = bool(_RESULTS)
_PID = os.getpid()
_SELECTION = {"units": [], "is_whole": True, "only": [], "skip": [], "sources": []}
if _RESULTS:
    with open(os.environ["HANDRAIL_SELECTION"]) as _file:
        _SELECTION = json.load(_file)
UNITS = {unit: number for number, unit in enumerate(_SELECTION["units"])}
IS_WHOLE = _SELECTION["is_whole"]
_ONLY, _SKIP = set(_SELECTION["only"]), set(_SELECTION["skip"])
_open, _write, _close, _getpid, _dumps = os.open, os.write, os.close, os.getpid, json.dumps


def claim():
    """This process runs the tests, so a runner that one of them starts must report nothing."""
    os.environ.pop("HANDRAIL_RESULTS", None)


def emit(event, **fields):
    """Uses no name that a test is likely to have mocked."""
    if _RESULTS and _getpid() == _PID:
        fields["output"] = fields.get("output", "")[-6000:]
        for name in ("id", "message", "output"):
            fields[name] = fields.get(name, "").encode("utf-8", "replace").decode()
        descriptor = _open(_RESULTS, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        _write(descriptor, (_dumps(dict(fields, event=event)) + "\n").encode())
        _close(descriptor)


def relative(path):
    return os.path.relpath(os.path.realpath(os.path.join(ROOT, str(path))), ROOT)


def is_wanted(unit, id):
    is_named = not _ONLY or id in _ONLY or id.partition("[")[0] in _ONLY
    return (IS_WHOLE or unit in UNITS) and is_named and id not in _SKIP


class Progress:
    """Reports each unit as done when its last test is."""

    def __init__(self, units):
        self._left = {}
        for unit in units:
            self._left[unit] = self._left.get(unit, 0) + 1

    def finish_test(self, unit):
        self._left[unit] = self._left.get(unit, 0) - 1
        if self._left[unit] == 0:
            emit("unit_done", unit=unit)


def report_foreign_code():
    """Report a changed module that was imported from somewhere other than its own file."""
    for source in _SELECTION["sources"]:
        folder, name = os.path.split(source)
        if not name.endswith(".py") or not os.path.exists(os.path.join(ROOT, source)):
            continue
        parts = [] if name == "__init__.py" else [name[:-3]]
        while folder and os.path.exists(os.path.join(ROOT, folder, "__init__.py")):
            folder, package = os.path.split(folder)
            parts.insert(0, package)
        # A lone script in some other folder may share its name with any library.
        if len(parts) == 1 and name != "__init__.py" and folder not in ("", "src", "lib"):
            continue
        loaded = getattr(sys.modules.get(".".join(parts)), "__file__", None)
        if loaded and loaded.endswith(".py") and relative(loaded) != relative(source):
            emit("foreign", message="the tests imported " + loaded + " in place of " + source)
            return
