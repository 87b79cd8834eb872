"""handrail resume"""

from argparse import ArgumentParser, Namespace
from typing import Any

import handrail
from handrail.cli import flags


def configure(parser: ArgumentParser) -> None:
    flags.add_run_argument(parser)
    parser.add_argument(
        "--hint", metavar="TEXT", help="more to do, an answer, or advice for the model"
    )
    parser.add_argument("--repo", metavar="DIR", help="go on in this clone, and not the run's own")
    flags.add_run_flags(parser)
    parser.epilog = "Settings not given here stay as they were. Limits count the whole run."


def run(options: Namespace) -> int:
    from handrail.cli.outcome import at_terminal

    def resume(**shared: Any) -> "handrail.Result":
        folder = flags.chosen_run(options)
        return handrail.resume(folder, hint=options.hint, repo=options.repo, **shared)

    return at_terminal(options, resume)
