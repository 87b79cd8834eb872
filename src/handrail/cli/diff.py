"""handrail diff"""

import sys
from argparse import ArgumentParser, Namespace

from handrail.cli.flags import add_run_argument, chosen_run


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--at", metavar="STEP", type=int, help="the patch after this step")


def run(options: Namespace) -> int:
    from handrail.runs.folder import RunFolder

    print_patch(RunFolder(chosen_run(options)).patch(options.at))
    return 0


def print_patch(patch: bytes) -> None:
    if patch and sys.stdout.isatty():
        from handrail.cli.terminal import Terminal

        Terminal().show_diff(patch, whole=True)
    else:
        from handrail.cli.workflow_commands import as_patch

        sys.stdout.buffer.write(as_patch(patch))
        sys.stdout.flush()
