"""A pytest plugin that runs the tests that Handrail has selected, and reports each as it ends."""

import os

import handrail_events as events
import pytest

_others = [name for name in os.environ.pop("PYTEST_PLUGINS", "").split(",") if name != __name__]
if any(_others):
    os.environ["PYTEST_PLUGINS"] = ",".join(_others)
_unclaimed = [events.IS_ACTIVE]
events.claim()


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Only the outermost session is reported, and it runs in this process to its end."""
    if _unclaimed and _unclaimed.pop():
        option = config.option
        option.maxfail, option.continue_on_collection_errors = 0, True
        option.stepwise = option.lf = option.looponfail = False
        if hasattr(option, "numprocesses"):
            option.numprocesses, option.dist, option.tx = 0, "no", []
        if hasattr(option, "cov_fail_under"):
            option.no_cov = True
        config.pluginmanager.register(Reporter(config), "handrail-reporter")


class Reporter:
    def __init__(self, config):
        self._root = str(getattr(config, "rootpath", None) or config.rootdir)
        self._folders = {""}
        for unit in events.UNITS:
            while unit:
                unit = os.path.dirname(unit)
                self._folders.add(unit)
        self._progress = events.Progress([])
        self._units = {}
        self._outcome = None
        self._is_running = False

    def _names(self, node):
        """A node's unit and id, with the path as seen from where the command ran."""
        path, colons, rest = node.partition("::")
        if path not in self._units:
            self._units[path] = events.relative(os.path.join(self._root, path))
        return {"unit": self._units[path], "id": self._units[path] + colons + rest}

    def _is_left_out(self, path):
        name = events.relative(path)
        is_on_the_way = name in self._folders or name == "." or name.endswith("__init__.py")
        return True if not (events.IS_WHOLE or name in events.UNITS or is_on_the_way) else None

    if hasattr(pytest, "version_tuple"):  # from pytest 7

        def pytest_ignore_collect(self, collection_path):
            return self._is_left_out(collection_path)

    else:

        def pytest_ignore_collect(self, path):
            return self._is_left_out(path)

    def pytest_collectstart(self, collector):
        if isinstance(collector, pytest.File):
            events.emit("loading", unit=self._names(collector.nodeid)["unit"])

    def pytest_collectreport(self, report):
        if report.failed:
            unit = self._names(report.nodeid)["unit"]
            # If a folder's conftest.py fails, none of its files loads.
            inside = [u for u in events.UNITS if unit == "." or u.startswith(unit + "/")]
            for each in inside or [unit]:
                events.emit("unloadable", unit=each, **_failure(report))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if events.is_wanted(**self._names(item.nodeid))]
        if not events.IS_WHOLE:
            items.sort(key=lambda item: events.UNITS[self._names(item.nodeid)["unit"]])
        self._progress = events.Progress(self._names(item.nodeid)["unit"] for item in items)
        events.report_foreign_code()

    def pytest_runtest_logstart(self, nodeid):
        self._outcome, self._is_running = None, True
        events.emit("started", **self._names(nodeid))

    def pytest_runtest_logreport(self, report):
        names = self._names(report.nodeid)
        is_subtest = hasattr(report, "context")
        decides = (report.skipped or report.when == "call") and not is_subtest
        if report.failed:
            self._outcome = "failed"
            events.emit("failed", seconds=report.duration, **dict(names, **_failure(report)))
        elif self._outcome is None and decides:
            self._outcome = "skipped" if report.skipped else "passed"
            events.emit(self._outcome, seconds=report.duration, **names)
        if report.when == "teardown":
            self._is_running = False
            self._progress.finish_test(names["unit"])

    def pytest_sessionfinish(self, exitstatus):
        events.report_foreign_code()
        if int(exitstatus) in (0, 1, 5) and not self._is_running:  # 5: there were no tests
            events.emit("done")


def _failure(report):
    text = report.longreprtext
    crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    lines = crash.strip().splitlines()[:1] or errors[-1:] or text.strip().splitlines()[-1:]
    return {"message": "".join(lines), "output": text}
