"""handrail fork"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import handrail
from handrail.cli import flags


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_run_argument(parser)
    add("--at", metavar="STEP", type=int, required=True, help="the last step to keep; 0 for none")
    add("--hint", metavar="TEXT", help="something to tell the model")
    add("--out", metavar="RUN", type=Path, help="a new folder for the branch")
    flags.add_run_flags(parser)


def run(options: Namespace) -> int:
    from handrail.cli.outcome import at_terminal

    def fork(**shared: Any) -> "handrail.Result":
        folder = flags.chosen_run(options)
        return handrail.fork(folder, options.at, hint=options.hint, out=options.out, **shared)

    return at_terminal(options, fork)
