"""handrail demo"""

import os
import shutil
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from handrail import demo
from handrail.cli import flags

_FILES = Path(demo.__file__).parent


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="RUN", type=Path, help="a new folder for the run")
    flags.add_set_flag(parser)
    flags.add_settings(parser, "model", "sandbox", "limits")
    parser.epilog = "With no --model, a scripted run is replayed through the real tools."


def run(options: Namespace) -> int:
    from handrail.cli.outcome import report
    from handrail.cli.terminal import Terminal
    from handrail.config.sandbox import SandboxSettings
    from handrail.sandbox.kinds import why_unavailable
    from handrail.serving.api import start
    from handrail.storage import runs_folder

    terminal = Terminal()
    given = flags.overrides(options)
    chosen: dict[str, object] = {
        "agent.tests": ["python3 -m unittest"],
        "sandbox.env.PATH": f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}",
    }
    if "model.name" not in given:
        chosen["model.name"] = f"replay/{_FILES / 'scripted.traj'}"
        chosen["sandbox.kind"] = "host" if why_unavailable(SandboxSettings()) else "auto"
        terminal.note(
            "This is a replay: the replies are scripted, and no model is called. The shell, the "
            "editor and the tests are real.\nFor a live run, add --model anthropic/NAME or "
            "--model openai/NAME.\n"
        )
    # It is kept, so that apply, diff and fork can be tried on the run.
    demos = runs_folder().with_name("demos")
    demos.mkdir(parents=True, exist_ok=True)
    project = Path(tempfile.mkdtemp(prefix="bills-", dir=demos)).resolve()
    for file in _FILES.glob("project/*.py"):
        shutil.copyfile(file, project / file.name)
    issue = (_FILES / "issue.md").read_text()
    terminal.say(issue, "bold")
    started = start(issue, project, out=options.out, settings=chosen | given, _terminal=terminal)
    return 0 if report(started.result(), terminal).succeeded else 1
