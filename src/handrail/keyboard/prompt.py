"""Asks the user a question. A paste of any length is one answer."""

import contextlib
import os
import select
from collections.abc import Callable, Iterator
from itertools import groupby

from prompt_toolkit import PromptSession
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import DummyOutput, Output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.utils import is_dumb_terminal

from handrail.keyboard.typeahead import PASTE_GAP_SECONDS, Keyboard, keyboard

_ENTER = (Keys.ControlM, Keys.ControlJ)


def ask(
    question: str, name: str = "", is_complete: Callable[[str], bool] = lambda text: True
) -> str | None:
    """The answer, or None at Ctrl-D or with no terminal. Ctrl-C raises KeyboardInterrupt.

    With a `name`, the prompt looks like a shell's. Enter starts a new line until the text
    `is_complete`.
    """
    if not (keys := keyboard()):
        return None
    with keys.lock, keys.unbuffered(), _streams(keys) as (source, screen):
        keys.show_unsent()
        prompt: StyleAndTextTuples = [("bold", name), ("", "$ " if name else "> ")]
        # The question is apart from the prompt, which is drawn again at every change.
        keys.write(f"{question.rstrip(' ')}\n{name}{prompt[1][1]}")
        if not is_dumb_terminal():
            keys.write("\r")
        session: PromptSession[str] = PromptSession(
            prompt,
            history=InMemoryHistory(keys.history),
            key_bindings=_bindings(is_complete),
            enable_suspend=True,
            input=source,
            output=screen,
        )
        keys.is_asking = True
        try:
            answer = session.prompt(handle_sigint=False, set_exception_handler=False)
        except EOFError:
            return None
        finally:
            keys.is_asking = False
            if left := "".join(key.data for key in get_typeahead(source)):
                keys.keep(left.encode(errors="replace"))
    answer = answer.encode(errors="surrogateescape").decode(errors="replace")
    if answer.strip():
        keys.history.append(answer)
    return answer


@contextlib.contextmanager
def _streams(keys: Keyboard) -> Iterator[tuple[Vt100Input, Output]]:
    """The terminal itself, since standard input may hold the issue and standard output be piped."""
    with (
        open(keys.descriptor, encoding="utf-8", closefd=False) as reading,
        open(keys.descriptor, "w", encoding="utf-8", closefd=False) as writing,
    ):
        if is_dumb_terminal():
            yield _EchoedInput(reading), DummyOutput()
            return
        screen = Vt100_Output.from_pty(writing, term=os.environ.get("TERM"))
        screen.enable_cpr = False  # a late report of the cursor's position would go to the shell
        source = _Input(reading)
        with source.raw_mode():
            yield source, screen


class _Input(Vt100Input):
    """Finds a paste where the terminal does not mark one: no typist is that fast after Enter."""

    def read_keys(self) -> list[KeyPress]:
        keys = super().read_keys()
        has_enter = any(key.key in _ENTER for key in keys)
        while not self.closed and self._has_more(PASTE_GAP_SECONDS if has_enter else 0):
            more = super().read_keys()
            has_enter |= any(key.key in _ENTER for key in more)
            keys += more
        if keys and keys[-1].key in _ENTER:
            is_pair = [key.key for key in keys[-2:]] == list(_ENTER)
            return [*_joined(keys[: -2 if is_pair else -1]), KeyPress(Keys.ControlM, "\r")]
        return list(_joined(keys))

    def _has_more(self, seconds: float) -> bool:
        return bool(select.select([self.fileno()], [], [], seconds)[0])


class _EchoedInput(_Input):
    """For a terminal that cannot move its cursor, and so shows the typing itself."""

    def raw_mode(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


def _joined(keys: list[KeyPress]) -> Iterator[KeyPress]:
    """Make each run of text one paste, in which a line's end or a tab is only text."""
    for is_text, group in groupby(keys, _is_text):
        run = list(group)
        if is_text and (len(run) > 1 or isinstance(run[0].key, Keys)):
            yield KeyPress(Keys.BracketedPaste, "".join(key.data for key in run))
        else:
            yield from run


def _is_text(key: KeyPress) -> bool:
    return not isinstance(key.key, Keys) or key.key in (*_ENTER, Keys.ControlI)


def _bindings(is_complete: Callable[[str], bool]) -> KeyBindings:
    bindings = KeyBindings()

    @bindings.add("enter")
    def _(event: KeyPressEvent) -> None:
        if is_complete(event.current_buffer.text):
            event.current_buffer.validate_and_handle()
        else:
            event.current_buffer.insert_text("\n")

    @bindings.add("c-d")
    def _(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if not buffer.text:
            event.app.exit(exception=EOFError)
        elif buffer.document.is_cursor_at_the_end and not is_complete(buffer.text):
            buffer.validate_and_handle()
        else:
            buffer.delete()

    return bindings
