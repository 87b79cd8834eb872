"""The line at the foot of the screen while a model works. It shows progress, and takes text."""

import contextlib
import shutil
import threading
from collections.abc import Callable, Iterator

from rich.cells import cell_len, set_cell_size

from handrail.keyboard.typeahead import Keyboard
from handrail.printable import visible

_SECONDS = 0.05
_INVITATION = "Type to steer, Esc to interrupt"


class Footer:
    def __init__(
        self,
        keys: Keyboard,
        status: Callable[[], str],
        on_text: Callable[[str], None],
        on_escape: Callable[[], None],
    ) -> None:
        """The three functions are called from the footer's own thread.

        While the status is empty, nothing is shown or taken.
        """
        self._keys = keys
        self._status = status
        self._on_text = on_text
        self._on_escape = on_escape

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        keys = self._keys
        is_over = threading.Event()

        def follow() -> None:
            while not is_over.wait(_SECONDS):
                with keys.lock:
                    if not is_over.is_set():
                        self._update()

        with keys.unbuffered(echoes=False):
            threading.Thread(target=follow, daemon=True).start()
            try:
                yield
            finally:
                is_over.set()
                with keys.lock:
                    keys.show_footer("")

    def _update(self) -> None:
        keys = self._keys
        keys.collect()
        if not self._status():
            return
        if keys.take_escape():
            self._on_escape()
        if text := keys.take_entered():
            self._on_text(text)
        keys.show_footer(footer_line(self._status(), keys.draft(), shutil.get_terminal_size()[0]))


def footer_line(status: str, draft: str, columns: int) -> str:
    """It leaves the last column free, or the terminal would wrap."""
    width = columns - 1
    status = visible(" ".join(status.split()))
    if not draft:
        hint = f"  ({_INVITATION})" if cell_len(status) + len(_INVITATION) + 7 <= width else ""
        return f"\x1b[2m{_cut(status + hint, width - 3)}\x1b[0m > "
    status = _cut(status, width // 3)
    lines = draft.split("\n")
    count = f"[{len(lines)} lines] " if len(lines) > 1 else ""
    room = width - cell_len(status) - len(count) - 3
    end = visible(lines[-1][-width:].replace("\t", " "))
    if cell_len(end) > room:
        end = _cut(end[::-1], room)[::-1]
    return f"\x1b[2m{status}\x1b[0m > {count}{end}"


def _cut(text: str, width: int) -> str:
    return text if cell_len(text) <= width else f"{set_cell_size(text, max(0, width - 1))}…"
