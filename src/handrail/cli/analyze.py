"""handrail analyze"""

import json
from argparse import ArgumentParser, Namespace

from handrail.cli import analyze_inputs
from handrail.cli.flags import count_up_to, dollars


def configure(parser: ArgumentParser) -> None:
    analyze_inputs.add_paths(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with a row for each run")
    limits = parser.add_argument_group("what a limit would have kept and saved (repeatable)")
    add = limits.add_argument
    add("--max-steps", metavar="N", type=count_up_to(10**6), action="append", default=[])
    add("--max-cost", metavar="USD", type=dollars, action="append", default=[])
    analyze_inputs.add_diagnosis(parser)


def run(options: Namespace) -> int:
    from handrail.analysis.statistics import analyse
    from handrail.cli.analyze_tables import show

    library = analyze_inputs.diagnose(options)
    runs = list(library.runs.values())
    analysis = analyse(runs, options.max_steps, options.max_cost)
    if options.json:
        more = {"skipped": library.skipped, "by_run": [each.row() for each in runs]}
        print(json.dumps(analysis | more, indent=2))
    else:
        show(analysis, runs, options.max_steps, options.max_cost)
    return 0
