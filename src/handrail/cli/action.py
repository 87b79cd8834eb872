"""The GitHub Action's check. action.yml runs this module, with its inputs in variables."""

import json
import os
import sys
import tempfile
from pathlib import Path

from handrail.checks import report
from handrail.checks.evidence import Evidence
from handrail.checks.progress import Progress
from handrail.cli import workflow_commands
from handrail.config.settings import parse_assignments
from handrail.errors import HandrailError, InputError
from handrail.forge import workflow
from handrail.forge.annotations import annotations
from handrail.forge.job_commits import JobCommits
from handrail.printable import visible, warn
from handrail.repository.checkouts import Checkout
from handrail.serving.checking import check_with

_FAILING = ("regresses", "silences", "unknown")


def main() -> int:
    workflow_commands.guard_output()
    try:
        evidence = _check(Path.cwd().resolve())
    except (HandrailError, OSError) as error:
        evidence = Evidence(verdict="unknown", cause=str(error))
    print(visible("\n".join([f"Evidence: {report.headline(evidence)}", *report.as_text(evidence)])))
    if evidence.verdict in _FAILING:
        workflow_commands.annotate("error", report.headline(evidence), title="Handrail")
    if summary := workflow.summary_file():
        with summary.open("a", encoding="utf-8") as file:
            file.write(visible(report.as_markdown(evidence)))
    _write_outputs(evidence)
    return int(evidence.verdict in _FAILING)


def _input(name: str) -> str:
    return os.environ.get(f"HANDRAIL_{name.upper()}", "").strip()


def _overrides() -> dict[str, object]:
    overrides = parse_assignments([row for row in _input("settings").splitlines() if row.strip()])
    if setup := _input("setup"):
        overrides["sandbox.setup"] = setup
    if test := _input("test"):
        overrides["agent.tests"] = [test]
    return overrides


def _check(folder: Path) -> Evidence:
    if not (checkout := Checkout.at(folder)):
        raise InputError(f"git cannot read a repository in {folder}")
    commits = JobCommits(checkout)
    base = _input("base") or commits.base()
    if commits.is_unchanged_since(base):
        return Evidence(verdict="unproven", notes=[f"Nothing differs from {base}."])
    progress = Progress(lambda line: warn(f"{line}…"))
    evidence = check_with(None, folder, base, _overrides(), progress)
    for level, title, message, file, start, end in annotations(evidence, folder):
        place = {"file": file} if file else {}
        if start:
            place["line"] = str(commits.line_in_pull_request(file, start))
            place["endLine"] = str(commits.line_in_pull_request(file, end))
        workflow_commands.annotate(level, message, title=title, **place)
    return evidence


def _write_outputs(evidence: Evidence) -> None:
    file = Path(tempfile.mkdtemp(dir=os.environ["RUNNER_TEMP"]), "evidence.json")
    file.write_text(json.dumps(evidence.to_json(), indent=2))
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as outputs:
        outputs.write(f"verdict={evidence.verdict}\nevidence={file}\n")


if __name__ == "__main__":
    sys.exit(main())
