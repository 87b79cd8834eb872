"""handrail compare"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folders",
        metavar="DIR",
        type=Path,
        nargs="+",
        help="made by eval or grade; the first configuration is the base of each pair",
    )
    parser.add_argument(
        "--paper",
        metavar="DATASET",
        choices=["lite", "full", "humanevalfix-python", "humanevalfix-js", "humanevalfix-java"],
        help="show the paper's published figures for one of: %(choices)s",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--markdown", action="store_true", help="print Markdown")
    add("--json", action="store_true", help="print JSON")


def run(options: Namespace) -> int:
    from rich.text import Text

    from handrail.cli import compare_tables
    from handrail.evaluation.comparison import compare

    comparison = compare(options.folders, options.paper)
    if options.json:
        print(json.dumps(comparison, indent=2))
        return 0
    sheets = compare_tables.sheets(comparison)
    notes = compare_tables.notes(comparison)
    if options.markdown:
        parts = [*map(compare_tables.to_markdown, sheets), *map(compare_tables.escaped, notes)]
        print("\n\n".join(parts))
        return 0
    console = compare_tables.table_console()
    for sheet in sheets:
        console.print(compare_tables.to_terminal(sheet), "")
    for note in notes:
        console.print(Text(compare_tables.printable(note)), soft_wrap=True)
    return 0
