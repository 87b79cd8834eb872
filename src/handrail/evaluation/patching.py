"""Applies a patch for grading, as leniently as SWE-bench's harness does."""

import shlex
import threading

from handrail.checks.checker import Checker
from handrail.errors import Cancelled, InputError
from handrail.repository.patches import Patch
from handrail.sandbox.shell import Execution
from handrail.site.site import Site

DOES_NOT_APPLY = "the patch does not apply"
_QUICK_SECONDS = 300
_APPLY = """
undo() { [ ! -d .git ] || { git reset -q --hard; git clean -qfd; }; }
git apply "$file" ||
    { git update-index -q --refresh; git apply --3way "$file" || { undo; false; }; } ||
    { patch --batch --forward --fuzz=5 -p1 -i "$file" || { undo; false; }; } ||
    git apply --check --reverse "$file"
"""


def as_file(text: bytes | str) -> bytes:
    if isinstance(text, str):
        text = text.encode("utf-8", "surrogateescape")
    return text.removesuffix(b"\n") + b"\n"


def whole_output(done: Execution) -> str:
    if done.whole_output:
        return done.whole_output.read_text("utf-8", "replace")
    return done.output


def run(
    site: Site, script: str, interrupt: threading.Event | None, seconds: float = _QUICK_SECONDS
) -> tuple[str, int | None]:
    """The whole output, and the exit status, which is None where time ran out."""
    # With so low a limit, the output is saved to a file, as it was printed.
    done = site.run(script, seconds, limit=1, cancel=interrupt)
    if interrupt and interrupt.is_set():
        raise Cancelled
    if done.stopped:
        return whole_output(done), None
    return whole_output(done), done.status


def apply(site: Site, patch: bytes, interrupt: threading.Event | None) -> tuple[str, bool]:
    """Changes the site's files. Returns what was printed, and whether the patch applied."""
    if not patch.strip():
        return "", True
    file = site.offer_file("hidden/patch", patch)
    log, status = run(site, f"file={shlex.quote(file)}{_APPLY}", interrupt)
    return log, status == 0


def patched_tree(
    checker: Checker, patch: bytes, interrupt: threading.Event | None
) -> tuple[str, str | None]:
    """Returns what was printed, and the patched tree, or None if the patch does not apply."""
    if not patch.strip():
        return "", checker.baseline
    read = Patch(patch, checker.store, checker.baseline)
    try:
        return "", read.applied()
    except InputError:
        with checker.clean_site(checker.baseline, interrupt) as site:
            log, applies = apply(site, read.text or patch, interrupt)
            if not applies:
                return log, None
            return log, site.checkpoint(thoroughly=True).tree
