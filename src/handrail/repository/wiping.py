"""Says what a new version of a file does to the user's change to it, from the bytes alone."""

import bisect
import enum
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from handrail.repository.folder import File
from handrail.repository.hunks import Hunk, hunks, split_lines

Lines = tuple[bytes, ...]
Place = tuple[int, int]  # a first line, and the one after the last

# Some scripts put no space between words, so each character beyond ASCII counts as one.
_WORD = re.compile(rb"[A-Za-z]+|[0-9]+|[\xc0-\xff][\x80-\xbf]*")
_MARKER = re.compile(rb"([<|=>])\1{6,}(\s|$)")
_EDGE = b""  # stands before the first line and after the last, and equals no real line


class Fate(enum.Enum):
    KEPT = enum.auto()
    EDITED = enum.auto()
    WIPED = enum.auto()


def is_replaced(old: File | None, new: File | None) -> bool:
    """Whether `new` has less than half of the words of `old`."""
    words = _words([_data(old)])
    return 2 * (words & _words([_data(new)])).total() < words.total()


class Work:
    """The user's change to one file. Its parts are its hunks, and the file's mode or existence."""

    def __init__(
        self,
        before: File | None,
        after: File | None,
        history: Callable[[], Iterable[bytes]],
        merged: Collection[File] = (),
    ) -> None:
        """`history` gives the file's committed versions, and `merged` the sides of a conflict."""
        self.before = before
        self.after = after
        self._history = history
        self._old = _Text(_data(before))
        self._new = _Text(_data(after))
        self._hunks = _without_conflicts(hunks(_data(before), _data(after)), self._new, merged)
        self._is_committed: dict[Lines, bool] = {}

    def fates(self, result: File | None) -> list[Fate]:
        """What `result` does to each part."""
        fates = []
        if _mode(self.before) != _mode(self.after):
            is_wiped = _mode(result) == _mode(self.before) or bool(self.after and not result)
            fates.append(Fate.WIPED if is_wiped else Fate.KEPT)
        if _data(result) == _data(self.after) or not self._hunks:
            return fates + [Fate.KEPT] * len(self._hunks)
        if _data(result) == _data(self.before) or not result:
            return fates + [Fate.WIPED] * len(self._hunks)
        change = _Change(self._new, _Text(result.data))
        judged = [self._judge(hunk, change) for hunk in self._hunks]
        places = {place for _, place in judged if place}
        passages = {place: change.result.passage(*place) for place in places}
        self._look_up(set(passages.values()))
        put_back = {place for place in places if self._is_committed[passages[place]]}
        return fates + [Fate.WIPED if place in put_back else fate for fate, place in judged]

    def _judge(self, hunk: Hunk, change: "_Change") -> tuple[Fate, Place | None]:
        """A hunk's fate and, if the history may change that, the lines to look for there."""
        if not (near := change.near(hunk.new)):
            return Fate.KEPT, None
        old = Counter(self._old.part(hunk.old))
        new = Counter(self._new.part(hunk.new))
        theirs = _telling(new - old)
        dropped = _telling(old - new)
        missing = _common(theirs, near.removed)
        if (theirs and not missing) or change.has_moved(hunk.new):
            return Fate.KEPT, None
        is_gone = missing == theirs.total()
        old_words = _words(old.elements())
        new_words = _words(new.elements())
        if is_gone and dropped and 2 * _common(dropped, near.added) >= dropped.total():
            return Fate.WIPED, None
        if is_gone and near.puts_words_back(old_words, new_words):
            return Fate.WIPED, None
        if missing > 1 and change.has_elsewhere(hunk.new):
            return Fate.EDITED, None
        lost_words = near.lost(new_words)
        # No old text returns when an addition is thrown away, so only its words can show that.
        is_addition = self.before and not dropped
        if is_addition and missing > 1 and 2 * lost_words > new_words.total():
            return Fate.WIPED, None
        # The lines that came only make up for the neighbours that went.
        is_deleted = near.added_count <= near.removed_count - len(hunk.new)
        if theirs and is_gone and is_deleted and lost_words == new_words.total():
            return Fate.WIPED, None
        return Fate.EDITED if hunk.new else Fate.KEPT, near.place_of(hunk.new)

    def _look_up(self, passages: set[Lines]) -> None:
        """Find which passages stand in a committed version, and more often than in the user's."""
        if not (waiting := passages - self._is_committed.keys()):
            return
        self._is_committed |= dict.fromkeys(waiting, False)
        # Git may store other line ends than the checkout has.
        plain = {passage: tuple(map(_with_line_feeds, passage)) for passage in waiting}
        theirs = _Text(_with_line_feeds(self._new.data))
        for data in self._history():
            committed = _Text(_with_line_feeds(data))
            for passage, lines in plain.items():
                self._is_committed[passage] |= committed.count(lines) > theirs.count(lines)


class _Text:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.lines = split_lines(data)
        self._counts: dict[Lines, int] = {}

    def part(self, lines: range) -> list[bytes]:
        return self.lines[lines.start : lines.stop]

    @functools.cached_property
    def _searchable(self) -> Lines:
        return (_EDGE, *self.lines, _EDGE)

    @functools.cached_property
    def _places(self) -> dict[bytes, list[int]]:
        places = defaultdict(list)
        for number, line in enumerate(self._searchable):
            places[line].append(number)
        return places

    def passage(self, start: int, stop: int) -> Lines:
        """These lines, and one more on each side."""
        return self._searchable[start : stop + 2]

    def count(self, passage: Lines) -> int:
        if passage not in self._counts:
            places = [self._places.get(line, []) for line in passage]
            rarest = min(range(len(passage)), key=lambda offset: len(places[offset]))
            starts = (place - rarest for place in places[rarest] if place >= rarest)
            found = (self._searchable[start : start + len(passage)] for start in starts)
            self._counts[passage] = sum(each == passage for each in found)
        return self._counts[passage]


class _Edit(NamedTuple):
    """Neighbouring hunks of a change, taken together."""

    span: Hunk
    removed: Counter[bytes]
    added: Counter[bytes]
    removed_count: int
    added_count: int
    removed_words: Counter[bytes]
    added_words: Counter[bytes]

    def place_of(self, lines: range) -> Place:
        """Where the result stands for these lines, between the nearest unchanged ones."""
        old, new = self.span
        start = new.start - max(0, old.start - lines.start)
        stop = new.stop + max(0, lines.stop - old.stop)
        return start, stop

    def _gain(self, word: bytes) -> int:
        return self.added_words[word] - self.removed_words[word]

    def puts_words_back(self, old: Counter[bytes], new: Counter[bytes]) -> bool:
        """Whether the user's words give way to the old ones, whatever else the lines gain."""
        theirs = new - old
        dropped = old - new
        are_back = all(self._gain(word) >= count for word, count in dropped.items())
        return bool(dropped) and are_back and self.lost(theirs) == theirs.total()

    def lost(self, words: Counter[bytes]) -> int:
        """How many of these words the edit removes and does not write again."""
        return sum(min(count, max(0, -self._gain(word))) for word, count in words.items())


class _Change:
    """The change from the user's version of a file to another."""

    def __init__(self, theirs: _Text, result: _Text) -> None:
        self._theirs = theirs
        self.result = result
        self._hunks = hunks(theirs.data, result.data)
        # One large hunk may touch thousands of the user's, so it is summed up once.
        self._edit = functools.cache(self._sum_up)

    def near(self, lines: range) -> _Edit | None:
        """The hunks that overlap or touch these lines of the user's version."""
        first = bisect.bisect_left(self._hunks, lines.start, key=lambda hunk: hunk.old.stop)
        stop = bisect.bisect_right(self._hunks, lines.stop, key=lambda hunk: hunk.old.start)
        return self._edit(first, stop) if first < stop else None

    def _sum_up(self, first: int, stop: int) -> _Edit:
        near = self._hunks[first:stop]
        removed = [line for hunk in near for line in self._theirs.part(hunk.old)]
        added = [line for hunk in near for line in self.result.part(hunk.new)]
        old = range(near[0].old.start, near[-1].old.stop)
        new = range(near[0].new.start, near[-1].new.stop)
        return _Edit(
            Hunk(old, new),
            Counter(removed),
            Counter(added),
            len(removed),
            len(added),
            _words(removed),
            _words(added),
        )

    def has_moved(self, lines: range) -> bool:
        """Whether the result still has these lines between their neighbours, wherever that is."""
        passage = self._theirs.passage(lines.start, lines.stop)
        return self.result.count(passage) >= self._theirs.count(passage)

    def has_elsewhere(self, lines: range) -> bool:
        """Whether the result has these lines in a row, but for blank ones at their ends."""
        block = tuple(split_lines(b"".join(self._theirs.part(lines)).strip(b"\n") + b"\n"))
        return self.result.count(block) >= max(1, self._theirs.count(block))


def _without_conflicts(found: Sequence[Hunk], text: _Text, merged: Collection[File]) -> list[Hunk]:
    """Leave out what git wrote for a conflict, since resolving one must remove some of that."""
    sides = {line for file in merged for line in split_lines(file.data)}
    in_conflict: set[int] = set()
    start = None
    for number, line in enumerate(text.lines):
        if line.startswith(b"<<<<<<<"):
            start = number
        elif line.startswith(b">>>>>>>") and start is not None:
            in_conflict.update(range(start, number + 1))
            start = None

    def is_gits(hunk: Hunk) -> bool:
        if in_conflict.isdisjoint(hunk.new or [hunk.new.start]):
            return False
        if not sides:
            return in_conflict.issuperset(hunk.new)
        return all(line in sides or _MARKER.match(line) for line in text.part(hunk.new))

    return [hunk for hunk in found if not is_gits(hunk)]


def _telling(lines: Counter[bytes]) -> Counter[bytes]:
    """The lines that have a word, if any has. A diff pairs blank lines and brackets by chance."""
    return Counter({line: n for line, n in lines.items() if _WORD.search(line)}) or lines


def _common(few: Counter[bytes], many: Counter[bytes]) -> int:
    return sum(min(count, many[line]) for line, count in few.items())


def _words(texts: Iterable[bytes]) -> Counter[bytes]:
    return Counter(word for text in texts for word in _WORD.findall(text))


def _with_line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")


def _data(file: File | None) -> bytes:
    return file.data if file else b""


def _mode(file: File | None) -> str | None:
    return file.mode if file else None
