"""Writes test events for Handrail. It runs in the project's Python, which may be as old as 3.6."""

import json
import os
import sys

_PID = os.getpid()
ROOT = os.environ["HANDRAIL_ROOT"]
_REPORT = os.path.join(os.environ["HANDRAIL_RESULTS"], "python")
with open(os.environ["HANDRAIL_SELECTION"]) as _file:
    _SELECTION = json.load(_file)
UNITS = {unit: number for number, unit in enumerate(_SELECTION["units"])}
IS_WHOLE = _SELECTION["is_whole"]
_WITHOUT = set(_SELECTION["without"])
_SKIP = set(_SELECTION["skip"])
_ONLY = {id.partition(" (run ")[0].partition("[")[0] for id in _SELECTION["only"]}
_open, _write, _close, _getpid, _dumps = os.open, os.write, os.close, os.getpid, json.dumps
_state = {"owner": None, "sessions": 0}


def begin(runner):
    """Start a session, unless one is running. A runner that a test starts is left alone."""
    if _state["owner"] not in (None, runner + " ended") or _getpid() != _PID:
        return False
    _state["owner"] = runner
    _state["sessions"] += 1
    os.environ.pop("HANDRAIL_RESULTS", None)
    os.environ["PATH"] = os.environ.get("PATH", "").replace(os.environ["HANDRAIL_SHIMS"] + ":", "")
    emit("began", can_skip=True)
    return True


def end():
    report_foreign_code()
    emit("done")
    _state["owner"] += " ended"


def emit(event, **fields):
    """Uses no name that a test is likely to have mocked."""
    if _getpid() == _PID:
        fields["output"] = fields.get("output", "")[-6000:]
        for name in ("id", "message", "output"):
            fields[name] = fields.get(name, "").encode("utf-8", "replace").decode()
        fields["session"] = f"python {_PID} {_state['sessions']}"
        descriptor = _open(_REPORT, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        _write(descriptor, (_dumps(dict(fields, event=event)) + "\n").encode())
        _close(descriptor)


def relative(path):
    return os.path.relpath(os.path.realpath(os.path.join(ROOT, str(path))), ROOT)


def is_unit_wanted(unit):
    return unit in UNITS or (IS_WHOLE and unit not in _WITHOUT)


def is_wanted(unit, id):
    is_named = not _ONLY or id.partition("[")[0] in _ONLY
    return is_unit_wanted(unit) and is_named and id not in _SKIP


def put_in_order(tests, unit_of):
    # Django's own order keeps the tests that empty the database from those that need it.
    if _SELECTION["is_ordered"] and "django.test" not in sys.modules:
        tests.sort(key=lambda test: UNITS.get(unit_of(test), len(UNITS)))


class Progress:
    """Reports the units that have tests, and each as done when its last test is."""

    def __init__(self, units):
        self._left = {}
        for unit in units:
            self._left[unit] = self._left.get(unit, 0) + 1
        for unit in self._left:
            emit("found", unit=unit)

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
            message = "the tests imported " + loaded + " in place of " + source
            emit("foreign", id=relative(loaded), message=message)
