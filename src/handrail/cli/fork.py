"""handrail fork"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from handrail.cli import flags, run_names

if TYPE_CHECKING:
    from handrail.cli.announcing import Announcer
    from handrail.cli.terminal import Terminal


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    run_names.add_argument(parser)
    add("--at", metavar="STEP", type=int, required=True, help="the last step to keep; 0 for none")
    add("--hint", metavar="TEXT", help="something to tell the model")
    add("--out", metavar="RUN", type=Path, help="a new folder for the branch")
    flags.add_run_flags(parser)


def run(options: Namespace) -> int:
    from handrail.cli.announcing import announcing
    from handrail.cli.json_lines import reporting

    with reporting(options) as terminal, announcing(options, terminal) as announcer:
        return _fork(options, terminal, announcer)


def _fork(options: Namespace, terminal: "Terminal", announcer: "Announcer") -> int:
    from handrail.agent import launch
    from handrail.cli.closing import close, proposal_for_stored_run
    from handrail.runs import catalogue

    options.run = run_names.chosen(options)
    overrides = flags.overrides(options)
    propose = proposal_for_stored_run(options, terminal, announcer, None)
    if options.out:
        catalogue.remember(options.out)
    with terminal.taking_signals():
        result = launch.fork(
            options.run, options.at, overrides, options.out, terminal, options.hint
        )
    return close(result, terminal, options, propose)
