"""OpenAI's `apply_patch`, which changes several files at once, or none."""

from handrail.aci.command import Text, command, editing
from handrail.aci.commands import writing
from handrail.aci.context import Context, Write
from handrail.aci.results import CommandError, CommandResult
from handrail.editing.document import Document
from handrail.editing.patch import FilePatch, parse_patch

_EMPTY = Document(())


@editing
@command(
    usage="apply_patch <<'EOF'\nPATCH\nEOF",
    about={"patch": "The whole patch, from `*** Begin Patch` to `*** End Patch`."},
)
def apply_patch(context: Context, patch: Text) -> CommandResult:
    """Edit files. The patch runs from `*** Begin Patch` to `*** End Patch`, and holds sections
    `*** Add File: PATH` (lines start with +), `*** Delete File: PATH` and `*** Update File: PATH`
    (hunks start with @@, and their lines with a space, - or +)."""
    context.memory.begin_edit()
    pending = _PendingFiles(context)
    summary = [pending.add(file) for file in parse_patch(patch)]
    # Removals come last, so that a moved file's content is always on disk.
    writes = [write for write in pending.writes.values() if write.before != write.after]
    writes.sort(key=lambda write: write.after is None)
    if not writes:
        raise CommandError("Nothing was changed: the patch leaves every file as it is.")
    originals = [pending.originals[write.path] for write in writes]
    applied = writing.apply_guarded(context, writes, originals)
    text = "\n".join(["The patch is applied:", *summary])
    return applied + CommandResult(text, warnings=tuple(pending.warnings))


class _PendingFiles:
    """The files as the patch would leave them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.writes: dict[str, Write] = {}
        self.originals: dict[str, Document] = {}  # what the guards compare with, across a move
        self.warnings: list[str] = []

    def add(self, file: FilePatch) -> str:
        context = self._context
        path = context.resolve(file.path)
        if file.action == "Add":
            self._create(path, file.applied_to(_EMPTY)[0], _EMPTY)
            return f"A {path}"
        if path not in self.writes:
            # Only text can be patched, but any file can be deleted or moved.
            document = context.read(path, binary=not file.hunks)
            self.writes[path] = Write(path, document, document)
            self.originals[path] = document
        old = self.writes[path]
        if old.after is None:
            raise CommandError(f"Nothing was changed: the patch has already removed {path}.")
        after, warnings = file.applied_to(old.after)
        self.warnings += warnings
        target = context.resolve(file.move_to) if file.move_to else path
        if file.action == "Update" and target == path:
            self.writes[path] = Write(path, old.before, after, old.mode)
            return f"M {path}"
        mode = writing.file_mode(context, path) if old.before and not old.mode else old.mode
        self.writes[path] = Write(path, old.before, None, mode)
        if file.action == "Delete":
            return f"D {path}"
        self._create(target, after, self.originals[path], mode)
        return f"R {path} -> {target}"

    def _create(
        self, path: str, content: Document, original: Document, mode: int | None = None
    ) -> None:
        old = self.writes.get(path)
        if old.after if old else self._context.files.exists(path):
            raise CommandError(f"Nothing was changed: {path} already exists. Use `Update File`.")
        self.writes[path] = Write(path, old.before if old else None, content, mode)
        self.originals.setdefault(path, original)
