"""The page as one file: its style and script, and for sharing, its runs."""

import base64
import contextlib
import gzip
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from handrail.analysis.library import Library
from handrail.analysis.readers.formats import reading
from handrail.analysis.summary import RUNNING, title_of
from handrail.errors import InputError
from handrail.secrets.redaction import JsonRedactor, Redactor
from handrail.viewer import content

_FILES = Path(__file__).with_name("page")
_STYLES = "base list run insights".split()
_SCRIPTS = (
    "dom data query highlight list facets card result inspector run compare charts figures "
    "insights app"
).split()


def page_frame(served: bool) -> tuple[str, str]:
    """What comes before and after the data. The policy lets only our own script run."""
    style = "".join((_FILES / f"{name}.css").read_text("utf-8") for name in _STYLES)
    script = '"use strict";\n' + "".join(
        (_FILES / f"{name}.js").read_text("utf-8") for name in _SCRIPTS
    )
    policy = (
        f"default-src 'none'; script-src '{_digest(script)}'; style-src '{_digest(style)}'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    if served:
        policy += "; connect-src 'self'"
    head, tail = (_FILES / "index.html").read_text("utf-8").split("{{data}}")
    head = head.replace("{{policy}}", policy).replace("{{style}}", style)
    return head, tail.replace("{{script}}", script)


def write_page(library: Library, file: TextIO) -> None:
    head, tail = page_frame(served=False)
    file.write(head)
    for key, value in _parts(library):
        # Packed, it is a fifth of the size, and nothing in it can be taken for markup.
        packed = base64.b64encode(gzip.compress(json.dumps(value).encode(), 6, mtime=0)).decode()
        file.write(f'<script type="text/plain" id="{key}">{packed}</script>\n')
    file.write(tail)


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _parts(library: Library) -> Iterator[tuple[str, object]]:
    """The page's data, each part under the path at which the server has it."""
    for run in library.runs.values():
        if run.stop == RUNNING:
            run.stop = "snapshot"
    index = content.index(library)
    for run, row in zip(library.runs.values(), index["rows"], strict=True):
        with reading(Path(run.path)):
            transcript = library.transcript(run)
            redact = transcript.redactor()
            gold = library.gold.get(run.task or "")
            yield f"run/{run.id}", redact(content.timeline(transcript, Path(run.path), gold))
        # Prompts are read only now. If they are damaged, the page says that it lacks them.
        with contextlib.suppress(InputError), reading(Path(run.path)):
            yield f"prompts/{run.id}", redact(content.prompts(transcript))
        for base, tree in dict.fromkeys((turn.baseline, turn.tree) for turn in transcript.turns):
            if base and tree and tree != base and f"{base}{tree}".isalnum():
                yield f"diff/{run.id}/{base}/{tree}", redact(content.diff(run, base, tree))
        # The title is made again, since a secret that its end has cut is not recognised.
        row.update(redact(row), path=None, title=title_of(redact(transcript.issue)))
    yield "runs", index | {"skipped": []}  # the problems name paths of this machine
    for number, group in enumerate(["", *index["groups"]]):
        yield f"analysis/{number}", JsonRedactor(Redactor())(content.analysis(library, group))
