"""What the commands remember between calls: the viewer's place, what was seen, what to undo."""

from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field

from handrail.editing.document import Document

_MOST_VIEWS = 40
MOST_UNDONE = 100


@dataclass(frozen=True)
class Write:
    """One file's part in an edit. None stands for no file."""

    path: str
    before: Document | None
    after: Document | None
    mode: int | None = None  # of a file that is moved or deleted


@dataclass(frozen=True)
class _View:
    path: str
    document: Document
    lines: Container[int]


@dataclass
class Viewer:
    """Where the file viewer stands."""

    open_file: str | None = None
    first_line: int = 1
    lines_shown: int | None = None
    results: list[tuple[str, int]] = field(default_factory=list)  # of an iterative search
    result_number: int = 0


@dataclass
class Memory:
    viewer: Viewer = field(default_factory=Viewer)
    actions: deque[str] = field(default_factory=lambda: deque(maxlen=500))  # the latest ones
    # What `submit` has already handed back, and will not again.
    handed_back: set[str] = field(default_factory=set)
    new_files_listed: bool = False
    edits: deque[list[Write]] = field(default_factory=lambda: deque(maxlen=MOST_UNDONE))
    forcible: list[Write] = field(default_factory=list)  # the last refused or mended edit
    # The files that the editor wrote during this action.
    written: dict[str, Document] = field(default_factory=dict)
    _seen: deque[_View] = field(default_factory=lambda: deque(maxlen=_MOST_VIEWS))
    _unread: list[_View] = field(default_factory=list)
    _known: dict[str, Document] = field(default_factory=dict)

    def showed(self, path: str, document: Document, lines: Container[int]) -> None:
        if self._known.get(path, document) != document:
            # The file was changed from outside, and the model is taking a fresh look.
            self._seen = deque((v for v in self._seen if v.path != path), _MOST_VIEWS)
        self._known[path] = document
        self.showed_change(path, document, lines)

    def showed_change(self, path: str, document: Document, lines: Container[int]) -> None:
        """After a diff, the model still knows the other lines by their old numbers."""
        self._unread.append(_View(path, document, lines))

    def begin_edit(self) -> None:
        """Forget the edit that `force` would apply, so that it never applies an older one."""
        self.forcible = []

    def wrote(self, path: str, document: Document) -> None:
        self._known[path] = self.written[path] = document

    def delivered(self) -> None:
        """Record that the model has now read the views shown so far.

        Until this is called, its line numbers refer to the earlier views.
        """
        self._seen.extend(self._unread)
        self._unread.clear()
        watched = {view.path for view in self._seen}
        self._known = {path: known for path, known in self._known.items() if path in watched}

    def as_seen(self, path: str, line: int) -> Document | None:
        """The file as it was when the model last saw a line of this number."""
        views = (v for v in reversed(self._seen) if v.path == path and line in v.lines)
        return next((view.document for view in views), None)
