"""Makes unittest run the tests that Handrail has selected, and report each as it ends.

Python imports this at its start, so it works under any script that uses unittest's text runner.
"""

import os
import sys
import time
import traceback

import handrail_events as events

_now = time.perf_counter


def _leave_path():
    """Let the Python's own sitecustomize run, if it has one."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    ours = sys.modules.pop(__name__)
    try:
        import sitecustomize  # noqa: F401
    except ImportError:
        sys.modules[__name__] = ours
    return ours


def _names(test):
    doctest = getattr(test, "_dt_test", None)
    if doctest:
        unit = events.relative(doctest.filename or "")
        return {"unit": unit, "id": unit + "::" + doctest.name}
    kind = type(test)
    unit = events.relative(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
    method = getattr(test, "_testMethodName", "")
    return {"unit": unit, "id": "::".join([unit, kind.__qualname__, method])}


def _failure(error):
    kind, value, trace = error
    said = "".join(traceback.format_exception_only(kind, value)).strip().splitlines()
    own = [frame for frame in traceback.extract_tb(trace) if "/unittest/" not in frame.filename]
    output = "".join(traceback.format_list(own)) + "\n".join(said)
    return {"message": said[-1 if isinstance(value, SyntaxError) else 0], "output": output}


def _units_of(name):
    """The selected units in the module or package that Python finds by this dotted name."""
    parts = name.split(".")
    while parts:  # the name may go on to a class and a method
        for folder in sys.path:
            path = os.path.join(folder, *parts)
            if os.path.isfile(path + ".py"):
                return [unit for unit in events.UNITS if unit == events.relative(path + ".py")]
            if os.path.isdir(path) and ".".join(parts) == name:
                return [u for u in events.UNITS if u.startswith(events.relative(path) + "/")]
        parts.pop()
    return []


def _report_unloadable(test):
    """unittest stands a failing test in for a module that it cannot import."""
    name = test._testMethodName
    units = _units_of(name)
    output = str(test._exception).strip()
    for unit in units or ([name] if events.IS_WHOLE else []):
        events.emit("unloadable", unit=unit, message=output.splitlines()[-1], output=output)


def _install():
    import unittest

    real_run = unittest.TextTestRunner.run

    real_load = unittest.TestLoader.loadTestsFromName

    def load(loader, name, module=None):
        """unittest keeps only one part of a name that it cannot import, such as `tests`."""
        suite = real_load(loader, name, module)
        for each in suite if module is None and isinstance(suite, unittest.BaseTestSuite) else ():
            if type(each).__name__ == "_FailedTest":
                each._testMethodName = name
        return suite

    def flatten(suite):
        for each in suite:
            if isinstance(each, unittest.BaseTestSuite):
                yield from flatten(each)
            elif type(each).__name__ == "_FailedTest":
                _report_unloadable(each)
            elif events.is_wanted(**_names(each)):
                yield each

    def run(runner, suite):
        unittest.TextTestRunner.run = real_run  # a runner that a test starts is left alone
        unittest.TestLoader.loadTestsFromName = real_load
        events.claim()  # only now, since this Python may be a wrapper such as `poetry run`
        tests = list(flatten([suite]))
        events.report_foreign_code()
        runner.failfast = False
        runner.resultclass = _reporting(runner.resultclass, tests)
        result = real_run(runner, unittest.TestSuite(tests))
        events.report_foreign_code()
        if not result.shouldStop:
            events.emit("done")
        return result

    unittest.TextTestRunner.run = run
    unittest.TestLoader.loadTestsFromName = load


def _reporting(base, tests):
    names = {id(test): _names(test) for test in tests}
    progress = events.Progress(each["unit"] for each in names.values())

    class Reporting(base):
        began = 0

        def report(self, event, test, **fields):
            test = getattr(test, "test_case", test)  # a subtest's
            if id(test) in names:
                events.emit(event, seconds=_now() - self.began, **dict(names[id(test)], **fields))
                return
            # "setUpClass (module.Class)" or the like, which decides for all of its tests
            owner = test.id().partition("(")[2].rstrip(")") + "."
            for each in tests:
                if each.id().startswith(owner):
                    events.emit(event, **dict(names[id(each)], **fields))
                    if test.id().startswith("setUp"):
                        progress.finish_test(names[id(each)]["unit"])

        def startTest(self, test):
            self.began = _now()
            self.report("started", test)
            super().startTest(test)

        def stopTest(self, test):
            super().stopTest(test)
            progress.finish_test(names.get(id(test), {}).get("unit"))

        def addSuccess(self, test):
            self.report("passed", test)
            super().addSuccess(test)

        def addError(self, test, error):
            self.report("failed", test, **_failure(error))
            super().addError(test, error)

        def addFailure(self, test, error):
            self.report("failed", test, **_failure(error))
            super().addFailure(test, error)

        def addSubTest(self, test, subtest, error):
            if error:
                self.report("failed", test, **_failure(error))
            super().addSubTest(test, subtest, error)

        def addSkip(self, test, reason):
            self.report("skipped", test)
            super().addSkip(test, reason)

        def addExpectedFailure(self, test, error):
            self.report("skipped", test)
            super().addExpectedFailure(test, error)

        def addUnexpectedSuccess(self, test):
            self.report("failed", test, message="it passed, but is marked as expected to fail")
            super().addUnexpectedSuccess(test)

    return Reporting


_kept_alive = _leave_path()
if events.IS_ACTIVE:
    _install()
