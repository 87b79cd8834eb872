"""Fits a command's output into one observation, and keeps the whole of it in a file."""

import posixpath
import uuid
from collections.abc import Iterator

from handrail.aci.context import Context
from handrail.aci.long_output import OVERRUN, shorten
from handrail.aci.results import CommandError
from handrail.bash.commands import simple_commands
from handrail.editing.document import Document
from handrail.editing.guards import is_too_large
from handrail.editing.lint import CheckerFailed
from handrail.editing.outline import has_outline, outline
from handrail.sandbox.files import FileError
from handrail.sandbox.output import where_saved
from handrail.sandbox.shell import Execution

_PRINTERS = ("cat", "head", "nl", "sed", "tail")
_MOST_SOURCES = 5


def bounded(context: Context, done: Execution, script: str = "") -> str:
    """`done.output` is redacted, and within `context.capture_limit`."""
    site = context.site
    text = done.output
    limit = context.settings.max_output
    if not context.settings.careful_cut or len(text) <= limit * OVERRUN:
        return text
    if done.whole_output and done.extent:
        is_whole = done.whole_output.stat().st_size >= done.extent.size
        where = where_saved(site.offered_path(done.whole_output.name), is_whole)
        return shorten(text, limit, where, whole=done.extent)
    try:
        name = f"{uuid.uuid4().hex[:6]}.txt"
        where = where_saved(site.offer_file(name, text.encode("utf-8", "replace")))
    except OSError:  # if the disk is full, the run goes on without the saved copy
        where = "The whole output could not be saved."
    return shorten(text, limit, where, list(_printed_sources(context, script)))


def _printed_sources(context: Context, script: str) -> Iterator[tuple[str, Document]]:
    commands = ([word.value for word in each.words] for each in simple_commands(script))
    names = (word for words in commands if words[0] in _PRINTERS for word in words[1:])
    for name in list(dict.fromkeys(filter(has_outline, names)))[:_MOST_SOURCES]:
        try:
            document = context.read(posixpath.join(context.site.cwd, name), suggest=False)
            if not is_too_large(document) and outline(name, document):
                yield name, document
        except (CheckerFailed, CommandError, FileError):
            continue
