"""Writing an edit's files, all or none, and the commands `undo` and `force`."""

from collections.abc import Sequence

from handrail.aci.command import command, editing
from handrail.aci.commands.file_viewer import numbered
from handrail.aci.context import CommandError, CommandResult, Context, EditRejected, Write
from handrail.editing.decision import decide_file
from handrail.editing.document import Document, changed_span
from handrail.editing.lint import SYNTAX, Finding
from handrail.sandbox.files import FileError, MissingFile

_MOST_ERRORS = 10
MARGIN = 5


def apply(context: Context, writes: Sequence[Write]) -> CommandResult:
    written = _write_all(context, writes)
    context.memory.edits.append(list(writes))
    context.memory.forcible = []
    return written


def apply_guarded(
    context: Context, writes: Sequence[Write], originals: Sequence[Document]
) -> CommandResult:
    """Apply the writes if each passes the guards, judged against its original."""
    warnings = []
    for write, before in zip(writes, originals, strict=True):
        if write.after is None:
            continue
        decision = decide_file(write.path, before, write.after, context.settings)
        if decision.errors:
            context.memory.forcible = list(writes)
            start, _, end = changed_span(before, write.after)
            first = decision.errors[0].line
            if end - start > 30 or not start <= first <= end:
                start = end = first
            raise EditRejected(
                f"Nothing was changed, because the edit adds these errors to {write.path}:\n"
                f"{list_errors(decision.errors)}\n\nThe file would have looked like this:\n"
                f"{numbered(write.after, start - MARGIN, end + MARGIN)}\n\n"
                f"Correct the edit.{offer_force(context)}"
            )
        prefix = f"{write.path}: " if len(writes) > 1 else ""
        warnings += [prefix + warning for warning in decision.warnings]
    return apply(context, writes) + CommandResult(warnings=tuple(warnings))


def list_errors(errors: Sequence[Finding]) -> str:
    # Syntax errors after the first two are usually caused by those.
    later = [error for error in errors if error.code == SYNTAX][2:]
    errors = [error for error in errors[:100] if error not in later]
    return "\n".join(f"- line {e.line}: {e.code}: {e.message}" for e in errors[:_MOST_ERRORS])


def offer_force(context: Context) -> str:
    offered = "force" in context.settings.commands
    return " If it is right as you wrote it, run `force`." if offered else ""


def file_mode(context: Context, path: str) -> int:
    if (mode := context.files.mode(path)) is None:
        raise CommandError(f"Nothing was changed: {path} is a link. Use mv or rm on it.")
    return mode


def _write_all(context: Context, writes: Sequence[Write]) -> CommandResult:
    done = []
    try:
        for write in writes:
            _write(context, write)
            done.append(write)
    except FileError as error:
        for write in _reversed(done):
            _write(context, write)
        raise FileError(f"Nothing was changed: {error}") from None
    return CommandResult(written=tuple(write.path for write in writes))


def _write(context: Context, write: Write) -> None:
    context.site.touch(write.path)
    if write.after is None:
        context.files.remove(write.path)
        return
    context.files.write(write.path, write.after.to_bytes())
    if write.mode is not None:
        context.files.set_mode(write.path, write.mode)
    context.memory.wrote(write.path, write.after)


def _reversed(writes: Sequence[Write]) -> list[Write]:
    return [Write(w.path, w.after, w.before, w.mode) for w in reversed(writes)]


def _check_unchanged(context: Context, writes: Sequence[Write]) -> None:
    for write in writes:
        try:
            current = Document.from_bytes(context.files.read(write.path))
        except MissingFile:
            current = None
        if current != write.before:
            raise CommandError(
                f"Nothing was changed: {write.path} has changed since that edit, and this would "
                "lose those changes."
            )


def _report(context: Context, writes: Sequence[Write]) -> str:
    parts = []
    for write in writes:
        if write.after is None:
            parts.append(f"Removed {write.path}.")
        elif write.before is None or len(writes) > 1:
            parts.append(f"Wrote {write.path}.")
        else:
            parts.append(show_change(context, write.path, write.before, write.after))
    return "\n".join(parts)


def show_change(context: Context, path: str, before: Document, after: Document) -> str:
    start, _, end = changed_span(before, after)
    first = start - MARGIN + 1
    last = min(end + MARGIN - 1, start + context.settings.window)
    context.memory.showed(path, after, range(first, last + 1))
    return f"{path} now reads:\n{numbered(after, first, last)}"


def undo_edit(context: Context, path: str | None) -> CommandResult:
    """Take back the last edit, or the last one to `path`."""
    edits = context.memory.edits
    fitting = [i for i, edit in enumerate(edits) if any(path in (None, w.path) for w in edit)]
    if not fitting:
        raise CommandError("There is no edit to undo. It cannot undo what the shell changed.")
    writes = _reversed(edits[fitting[-1]])
    _check_unchanged(context, writes)
    written = _write_all(context, writes)
    del edits[fitting[-1]]
    context.memory.forcible = []
    return written + f"The edit is undone. {_report(context, writes)}"


@editing
@command()
def undo(context: Context) -> CommandResult:
    """Take back the last edit."""
    return undo_edit(context, None)


@editing
@command()
def force(context: Context) -> CommandResult:
    """Apply the last refused or mended edit exactly as you wrote it."""
    writes = context.memory.forcible
    if not writes:
        raise CommandError("There is no refused or mended edit to force.")
    _check_unchanged(context, writes)
    applied = apply(context, writes)
    return applied + f"Applied as written, with no checks. {_report(context, writes)}"
