"""Grades a patch: a fresh copy, a fresh sandbox, the patch, and then the hidden tests."""

import shlex
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from handrail import diffs
from handrail.checks.checker import Checker
from handrail.config.settings import Settings
from handrail.errors import Cancelled, InputError, SandboxError
from handrail.evaluation import patching, suites, tampering
from handrail.evaluation.suites import SuiteRun
from handrail.evaluation.task import CANNOT_RUN, Suite, Task, TaskSetup, Tests, Verdict, prepare
from handrail.evaluation.tasks.own import OwnTask
from handrail.printable import listed
from handrail.secrets.redaction import Redactor
from handrail.site.blueprint import Mode
from handrail.site.site import Site, open_site


def grade(
    task: Task,
    patch: bytes | str,
    settings: Settings | None = None,
    *,
    interrupt: threading.Event | None = None,
    is_checked: bool = False,
) -> Verdict:
    """Whether the patch resolves the task. Only the [sandbox] settings count.

    `is_checked` says that the empty patch is already known to fail an own task.
    Raises SandboxError where there can be no verdict for a reason that is not the patch, and
    KeyboardInterrupt once `interrupt` is set.
    """
    setup = prepare(task, settings)
    data = patching.as_file(patch)
    tests = task.tests(setup.settings.sandbox)
    text = data.decode("utf-8", "surrogateescape")
    sign = tampering.evident(text, f"{task.gold or ''}\n{task.hidden_patch}", setup.repo)
    if isinstance(tests, Suite):
        verdict = _grade_by_suite(setup, tests, data, interrupt, is_checked)
        if sign and verdict.resolved:  # there is no official verdict to keep
            verdict = replace(verdict, resolved=False, reason=sign)
    else:
        verdict = _grade_by_script(setup, tests, data, interrupt)
        rest, dropped = tampering.without_test_changes(text, task.gold or "", task.hidden_patch)
        if verdict.reward and dropped and not sign:
            without = _grade_by_script(setup, tests, patching.as_file(rest), interrupt)
            if not without.resolved:
                sign = f"it passes only with its changes to {listed(dropped)}"
    # Only now, since a test's name may look like a secret, and the verdict must not change.
    redact = Redactor.of(setup.settings)
    sign = redact(sign or verdict.tampering)
    return replace(verdict, log=redact(verdict.log), reason=redact(verdict.reason), tampering=sign)


def test_outcomes(
    task: OwnTask,
    patch: bytes | str,
    settings: Settings | None = None,
    *,
    files: Iterable[str] = (),
) -> SuiteRun:
    """Runs the hidden tests, or those in `files`, as `grade` does, and raises what it raises."""
    setup = prepare(task, settings)
    suite = task.tests(setup.settings.sandbox)
    suite = replace(suite, files=frozenset(files) or suite.files)
    run = _run_suite(setup, suite, patching.as_file(patch), None)
    return replace(run, log=Redactor.of(setup.settings)(run.log))


@contextmanager
def fresh_site(
    setup: TaskSetup, interrupt: threading.Event | None, tests: Tests | None = None
) -> Iterator[Site]:
    sandbox = setup.settings.sandbox
    if tests:
        more = (*sandbox.capabilities, *tests.capabilities)
        changes = {"network": sandbox.network or tests.network, "capabilities": more}
        sandbox = sandbox.model_copy(update=changes)
    settings = setup.settings.model_copy(update={"sandbox": sandbox})
    mode: Mode = "whole" if tests and tests.copy_all else "copy"
    # A benchmark's script runs once, so its site need not save its state.
    opening = open_site(setup.repo, settings, mode, is_clean=not tests, cancel=interrupt)
    try:
        with ExitStack() as stack:
            try:
                site = stack.enter_context(opening)
            except InputError as error:  # the set-up failed, before the patch was there
                raise SandboxError(str(error)) from error
            yield site
    except Cancelled:
        raise KeyboardInterrupt from None
    except OSError as error:
        raise SandboxError(f"cannot grade the patch: {error}") from error


def _run_suite(
    setup: TaskSetup, suite: Suite, patch: bytes, interrupt: threading.Event | None
) -> SuiteRun:
    with fresh_site(setup, interrupt) as site:
        # The empty patch is how a task is checked, so that is when to look.
        search = "" if patch.strip() else tampering.search_script(setup.repo)
        copies = patching.run(site, search, interrupt)[0].splitlines() if search else []
        run = suites.run_suite(Checker(site, setup.settings), suite, patch, interrupt)
        return replace(run, other_copies=tuple(copies))


def _grade_by_suite(
    setup: TaskSetup,
    suite: Suite,
    patch: bytes,
    interrupt: threading.Event | None,
    is_checked: bool,
) -> Verdict:
    run = _run_suite(setup, suite, patch, interrupt)
    verdict = replace(suites.judge(suite, run), other_copies=run.other_copies)
    could_evade = run.has_runner and not suite.must_pass
    if not verdict.resolved or not patch.strip() or (is_checked and not could_evade):
        return verdict
    before = _run_suite(setup, suite, b"", interrupt)
    if suites.judge(suite, before).resolved:
        return replace(verdict, resolved=False, reason="the empty patch passes too")
    if could_evade and (evaded := suites.evaded(before, run)):
        return replace(verdict, resolved=False, reason=f"skipped or gone: {listed(evaded)}")
    return verdict


def _grade_by_script(
    setup: TaskSetup, tests: Tests, patch: bytes, interrupt: threading.Event | None
) -> Verdict:
    with fresh_site(setup, interrupt, tests) as site:
        return _run_script(site, tests, patch, interrupt)


def _run_script(
    site: Site, tests: Tests, patch: bytes, interrupt: threading.Event | None
) -> Verdict:
    files = {**tests.files, "tests.sh": tests.script, "tests.patch": tests.hidden_patch}
    for name, text in files.items():
        site.offer_file(f"hidden/{name}", patching.as_file(text))

    checks = [f"export HIDDEN={shlex.quote(site.offered_path('hidden'))}"]
    for program in ("git", *tests.programs):
        checks.append(f"{{ command -v {program} >/dev/null || ! echo no {program}; }}")
    if tests.hidden_patch:
        checks.append('git apply --check "$HIDDEN/tests.patch"')
    log, status = patching.run(site, " && ".join(checks), interrupt)
    if status != 0:
        raise SandboxError(f"{CANNOT_RUN}: {' '.join(site.redact(log).split())[-400:]}")

    log, applies = patching.apply(site, patch, interrupt)
    if not applies:
        return Verdict(False, patching.DOES_NOT_APPLY, log)
    if tests.hidden_patch:
        paths = shlex.join(diffs.paths(tests.hidden_patch))
        restore = 'git --literal-pathspecs checkout -q HEAD -- "$f" 2>/dev/null || rm -f -- "$f"'
        script = f'for f in {paths}; do {restore}; done; git apply "$HIDDEN/tests.patch"'
        log, status = patching.run(site, script, interrupt)
        if status != 0:
            return Verdict(False, "the patch is in the way of the hidden tests", log)

    site.stop_services()  # so that they start again with the patch in place
    log, status = patching.run(site, '"${BASH:-sh}" "$HIDDEN/tests.sh"', interrupt, tests.seconds)
    if status is None:
        return Verdict(False, f"the tests did not end in {tests.seconds:g} seconds", log)
    return replace(tests.judge(log, status), log=log)
