"""handrail check"""

import json
import shutil
import sys
from argparse import ArgumentParser, Namespace

from handrail.cli import flags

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
    flags.add_settings(parser, "sandbox")
    flags.add_set_flag(parser)
    parser.epilog = (
        "Exit status: 1 the patch regresses or silences tests, 2 bad usage or input, "
        "3 the tests could not run, and otherwise 0."
    )


def run(options: Namespace) -> int:
    from handrail.checks import report
    from handrail.printable import visible
    from handrail.runs import catalogue
    from handrail.serving.checking import check_with, read_patch_stream

    def tell(text: str) -> None:
        print(f"{visible(text)}…", file=sys.stderr, flush=True)

    patch = options.patch
    if patch == "-":
        patch = read_patch_stream(sys.stdin.buffer, "standard input")
    elif patch:
        patch = catalogue.find(patch)
    evidence = check_with(patch, options.repo, options.base, flags.overrides(options), tell)
    if options.json:
        print(json.dumps(evidence.to_json(), indent=2))
    elif options.markdown:
        print(visible(report.as_markdown(evidence)), end="")
    else:
        lines = report.as_text(evidence, max(80, shutil.get_terminal_size((120, 24)).columns))
        print(visible("\n".join([f"Evidence: {report.headline(evidence)}", *lines])))
    return _STATUSES.get(evidence.verdict, 0)
