"""The steps of recorded runs of other agents, read from a folder of .tar.xz archives."""

import json
import re
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from handrail.analysis.reading import read_transcript

# mini-swe-agent wraps an output, and keeps only the two ends of one over 10,000 characters.
_WHOLE = re.compile(r"(?s)<returncode>.*?<output>\n(.*)</output>")
_ENDS = re.compile(r"(?s)<output_head>\n(.*)\n</output_head>.*<output_tail>\n(.*)\n</output_tail>")


@dataclass(frozen=True)
class Step:
    command: str
    output: str
    exit_code: int | None
    was_cut: bool  # by the agent that recorded it


@dataclass(frozen=True)
class Run:
    archive: str
    task: str
    issue: str
    patch: str
    steps: list[Step]


def read_runs(folder: Path) -> Iterator[Run]:
    for path in sorted(folder.glob("*.tar.xz")):
        with tarfile.open(path) as archive, tempfile.TemporaryDirectory() as scratch:
            for member in archive:
                if member.isfile() and member.name.endswith((".traj", ".traj.json")):
                    file = Path(scratch, Path(member.name).name)
                    file.write_bytes(archive.extractfile(member).read())
                    yield _run(path.name.removesuffix(".tar.xz"), file)
                    file.unlink()


def _run(archive: str, file: Path) -> Run:
    transcript, steps = read_transcript(file), []
    for action in (action for turn in transcript.steps for action in turn.actions):
        output = action.output or ""
        found = _WHOLE.match(output) or _ENDS.search(output)
        parts = found.groups() if found else (output,)
        command = str(json.loads(action.call.arguments).get("command", ""))
        steps.append(Step(command, "\n".join(parts), action.exit_code, len(parts) > 1))
    return Run(archive, transcript.task_id or "", transcript.issue, transcript.patch or "", steps)
