"""handrail check"""

import contextlib
import json
import shutil
import signal
import sys
import threading
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from handrail.checks.progress import Progress
from handrail.cli import flags
from handrail.errors import InputError
from handrail.printable import visible

_STATUSES = {"regresses": 1, "silences": 1, "unknown": 3}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "patch",
        metavar="PATCH | RUN",
        nargs="?",
        help="a patch's file, - for standard input, or a run; default: uncommitted work",
    )
    parser.add_argument("--repo", metavar="DIR", help="default: the repository that you are in")
    parser.add_argument("--base", metavar="REF", help="compare with where HEAD left this commit")
    flags.add_settings(parser, "evidence")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the evidence as JSON")
    formats.add_argument("--markdown", action="store_true", help="print it as Markdown")
    probing = parser.add_argument_group("probing")
    flags.add_setting(probing, "agent.probe")
    probing.add_argument(
        "--issue",
        metavar="ISSUE",
        help="what the patch is for: text, a file or a URL; default: the commits' messages",
    )
    for key in ("model.name", "model.base_url", "model.api_key_env", "limits.cost"):
        flags.add_setting(probing, key)
    flags.add_settings(parser, "sandbox")
    flags.add_set_flag(parser)
    parser.epilog = (
        "Exit status: 1 the patch regresses or silences tests, 2 bad usage or input, "
        "3 the tests could not run, and otherwise 0."
    )


def run(options: Namespace) -> int:
    from handrail.checks import report
    from handrail.runs import catalogue
    from handrail.serving.checking import check_with, read_patch_stream

    patch = options.patch
    if patch == "-" == options.issue:
        raise InputError("the patch and the issue cannot both come from standard input")
    issue = options.issue and flags.read_issue(options.issue)
    overrides = flags.overrides(options)
    if patch == "-":
        patch = read_patch_stream(sys.stdin.buffer, "standard input")
    elif patch:
        patch = catalogue.find(patch)
    with shown_progress() as progress:
        evidence = check_with(patch, options.repo, options.base, overrides, progress, issue=issue)
    if options.json:
        print(json.dumps(evidence.to_json(), indent=2))
    elif options.markdown:
        print(visible(report.as_markdown(evidence)), end="")
    else:
        lines = report.as_text(evidence, max(80, shutil.get_terminal_size((120, 24)).columns))
        print(visible("\n".join([f"Evidence: {report.headline(evidence)}", *lines])))
    return _STATUSES.get(evidence.verdict, 0)


@contextlib.contextmanager
def shown_progress(counts_tests: bool = True) -> Iterator[Progress]:
    """A terminal also gets a clock and a count. Ctrl-C ends the check with what it has."""
    began = time.monotonic()
    has_ended = threading.Event()
    erase = "\r\x1b[K" if sys.stderr.isatty() else ""
    progress = Progress(lambda text: print(f"{erase}{visible(text)}…", file=sys.stderr))

    def show_clock() -> None:
        while not has_ended.wait(0.25):
            count = f", {progress.tests:,} tests run" if counts_tests else ""
            line = f"{time.monotonic() - began:.0f} s{count}"
            print(erase + line, end="", file=sys.stderr, flush=True)
        print(erase, end="", file=sys.stderr, flush=True)

    def interrupt(*_: object) -> None:
        if progress.wants_end.is_set() or not progress.has_begun:
            raise KeyboardInterrupt
        progress.wants_end.set()

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, interrupt))
        if erase:
            clock = threading.Thread(target=show_clock)
            clock.start()
            stack.callback(clock.join)
            stack.callback(has_ended.set)
        yield progress
