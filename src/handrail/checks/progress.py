"""How far a check has come."""

import threading
from collections.abc import Callable


class Progress:
    """A check says what it does and counts its tests here. Any thread may read it or end it."""

    def __init__(self, tell: Callable[[str], None] = lambda _: None) -> None:
        self.wants_end = threading.Event()  # the check is to end now, with what it has
        self.has_begun = False  # to run tests; until then it has nothing to end with
        self._tell = tell
        self._said = ""
        self._counts: dict[object, int] = {}

    def tell(self, line: str) -> None:
        if line != self._said:
            self._said = line
            self._tell(line)

    def count(self, run: object, tests: int) -> None:
        self._counts[run] = tests

    @property
    def tests(self) -> int:
        """How many results there have been, in all pairings."""
        return sum(list(self._counts.values()))
