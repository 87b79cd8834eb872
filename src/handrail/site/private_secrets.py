"""The secrets in a user's folder that its git history does not hold."""

import contextlib
import functools
import json
import os
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from handrail.errors import HandrailError
from handrail.repository.checkouts import Checkout
from handrail.repository.folder import signature
from handrail.repository.history import History
from handrail.repository.locating import tracking_repository
from handrail.repository.store import Store
from handrail.secrets.files import is_in_installed_package, read_start
from handrail.secrets.named import named_values
from handrail.secrets.redaction import Redactor, appearances
from handrail.secrets.searching import as_text, is_worth_searching, search, secrets_in
from handrail.secrets.shapes import Span
from handrail.secrets.values import Secret, is_distinctive, is_stand_in
from handrail.storage import replacing
from handrail.threads import in_thread

_MOST_WAIT_SECONDS = 3
_MOST_COMPARED_BYTES = 32 << 20
_LARGE_BYTES = 1 << 20
_MANY_PLACES = 4
_FEW_FILES = 2000
_RUN_MARK = "checkpoints/HEAD"
# The store holds the same bytes already, and no export or upload takes it along.
_REMEMBERED = "private.json"


class PrivateSecrets:
    """Searches the files of a folder, and every git object that no branch holds.

    The search runs in the background, and a later one reads only what has changed. It is repeated
    whenever a text shows a new value under a telling name, so it does not matter when or where the
    user wrote that. While a search is overdue, every such value is taken for a secret.

    A value is private unless HEAD holds it, so the files that are as HEAD has them are passed over.
    Git is asked only about values that turn up in a text.
    `is_own` tells the values that the model made up, which may have reached the folder since.
    """

    def __init__(
        self, folder: Path, is_own: Callable[[str, Secret], bool] = lambda place, secret: False
    ) -> None:
        self.top = tracking_repository(folder) or folder
        self._is_own = is_own
        self._lock = threading.Lock()
        self._places: dict[Secret, list[str]] = {}  # where each secret was found
        self._committed: set[Secret] = set()
        self._passed_over: set[str] = set()
        self._looked_up: set[str] = set()  # the values that were sought in those files
        self._considered: set[Secret] = set()
        self._is_held: dict[str, bool] = {}
        self._histories: dict[str, History] = {}  # by "" or "path/"
        self._signatures: dict[str, tuple[int, ...]] = {}
        self._changed: set[str] = set()
        self._deadline: float | None = None
        self._mostly_searched: Future[None] = Future()
        self._search: Future[None] = in_thread(self._search_changes)

    def wait(self) -> None:
        """Wait a few seconds in all until only large files and many packages are left to search."""
        wait([self._search, self._mostly_searched], self._seconds_left(), FIRST_COMPLETED)
        if self._search.done():  # if it failed, nothing may be shown
            self.finish()

    def _is_complete(self) -> bool:
        wait([self._search], self._seconds_left())
        return self._search.done() and not self._search.exception()

    def _seconds_left(self) -> float:
        """The seconds that the running search may still be waited for."""
        if self._deadline is None:
            self._deadline = time.monotonic() + _MOST_WAIT_SECONDS
        return max(0, self._deadline - time.monotonic())

    def finish(self) -> None:
        """Wait for the running search however long it takes, and raise its error if it has one."""
        self._search.result()

    def search_again(self) -> bool:
        """Returns whether all that is in the folder now has been searched."""
        self._is_complete()
        with self._lock:
            if not self._search.done():
                return False
            self._deadline = None
            self._search = in_thread(self._search_changes)
        return self._is_complete()

    def note_changes(self, files: Iterable[Path]) -> None:
        """Have these files of the folder searched before the next text is."""
        names = [str(file.relative_to(self.top)) for file in files]
        with self._lock:
            self._changed.update(names)

    def add(self, place: str, secrets: Iterable[Secret]) -> None:
        new = [secret for secret in secrets if not self._is_own(place, secret)]
        with self._lock:
            for secret in new:
                places = self._places.setdefault(secret, [])
                if place not in places and len(places) < _MANY_PLACES:
                    places.append(place)

    def find(self, text: str) -> list[tuple[Secret, Span]]:
        """The private secrets in a text."""
        with self._lock:
            changed = self._changed
            self._changed = set()
        with contextlib.suppress(HandrailError, OSError):  # the full search will fail too
            self._search_files([name for name in changed if (self.top / name).is_file()])
        self._consider(text)
        return [
            (secret, span)
            for secret, _, span in self.appearances(text, self._held)
            # The model may think of a stand-in such as `test1234` that the user has too.
            if not (is_stand_in(secret.value) and self._is_own("", Secret("", secret.value)))
        ]

    def _consider(self, text: str) -> None:
        """Search again if the text shows a value under a telling name that is not yet known."""
        shown = set(named_values(text))
        # A text may mix code with settings, whose values have no quotes.
        unquoted = named_values(text, is_code=False)
        possible = shown | {s for s in unquoted if s.name.isupper() or is_distinctive(s.value)}
        with self._lock:
            new = possible - self._considered - self._committed
            new = {secret for secret in new if secret not in self._places}
        new = {secret for secret in new if not self._is_own("", secret)}
        if new and not self.search_again():
            self.add("", new & shown)
        self._considered |= new

    def appearances(
        self, text: str, held: Callable[[Collection[str]], set[str]]
    ) -> Iterator[tuple[Secret, str, Span]]:
        """Each known secret in the text, with its place. `held` picks the values that are public.

        A value that is short, common or public counts only beside its name.
        """
        with self._lock:
            known = list(self._places.items())
        present = [(secret, places[0]) for secret, places in known if secret.value in text]
        telling = {secret.value for secret, _ in present if self._counts_alone(secret.value)}
        alone = telling - held(telling)
        self._search_passed_over({secret.value for secret, _ in present} - alone)
        for secret, place in present:
            is_public = secret in self._committed or self._is_convention(secret)
            if secret.value in alone or not is_public:
                for span in appearances(text, secret, secret.value in alone):
                    yield secret, place, span

    def _search_passed_over(self, values: set[str]) -> None:
        """Learn under which names the committed files have these values."""
        if not (self._passed_over and (new := values - self._looked_up)):
            return
        histories = list(self._histories.items())
        names = {at + name for at, history in histories for name in history.files_with(new)}
        with contextlib.suppress(HandrailError, OSError):  # then the values stay private
            self._search_files(sorted(names & self._passed_over))
        self._looked_up |= new

    def _counts_alone(self, value: str) -> bool:
        if "" not in self._histories:
            # Only a history could tell whether the project uses a word or an identifier.
            is_identifier = re.fullmatch(r"[A-Za-z]+(?:_[A-Za-z]+)*(?:_\d+)?", value)
            return is_distinctive(value) and not (is_identifier and "_" in value)
        return is_distinctive(value) or (len(value) >= 8 and not _is_usual(value))

    def _is_convention(self, secret: Secret) -> bool:
        """Without a history, a weak value that is usual or in many files is the project's own."""
        if "" in self._histories or is_distinctive(secret.value):
            return False
        return _is_usual(secret.value) or len(self._places[secret]) >= _MANY_PLACES

    def _held(self, values: Collection[str]) -> set[str]:
        if new := [value for value in values if value not in self._is_held]:
            found = {v for history in list(self._histories.values()) for v in history.held(new)}
            self._is_held |= {value: value in found for value in new}
        return {value for value in values if self._is_held[value]}

    def _search_changes(self) -> None:
        found = {name: signature(status) for name, status in self._walk()}
        sizes = {name: each[1] for name, each in found.items()}
        if not self._signatures:
            self._passed_over = set(self._unchanged_files(sizes))
            self._signatures = {name: found[name] for name in self._passed_over}
        changed = [name for name in found if found[name] != self._signatures.get(name)]
        changed.sort(key=lambda name: name.count("/"))
        large = {name for name in changed if sizes[name] > _LARGE_BYTES}
        installed = set(filter(is_in_installed_package, changed)) - large

        def search_those(chosen: Collection[str]) -> None:
            names = (name for name in changed if name in chosen)
            self._search_files(
                [name for name in names if is_worth_searching(self.top, name, sizes[name])]
            )

        # The likeliest places come first, in case the search is not waited for.
        later = large if len(installed) <= _FEW_FILES else large | installed
        search_those(set(changed) - later)
        for history in list(self._histories.values()):
            for id, data in history.new_stray_blobs():
                self.add(f"git's object {id}", secrets_in("", data))
        if not self._mostly_searched.done():
            self._mostly_searched.set_result(None)
        search_those(later - large)
        search_those(large)
        self._signatures = found

    def _unchanged_files(self, sizes: Mapping[str, int]) -> Iterator[str]:
        for prefix, history in list(self._histories.items()):
            for name, size in history.unchanged_files().items():
                if sizes.get(prefix + name) == size:
                    yield prefix + name

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        waiting = [""]
        while waiting:
            prefix = waiting.pop()
            try:
                entries = {entry.name: entry for entry in os.scandir(f"{self.top}/{prefix}")}
            except OSError:  # it has gone, or is not ours to read
                continue
            if prefix and "checkpoints" in entries and (self.top / prefix / _RUN_MARK).exists():
                continue  # a run's own folder holds the model's work
            if entries.pop(".git", None):
                self._add_history(prefix)
                with contextlib.suppress(OSError):
                    yield f"{prefix}.git/config", os.stat(f"{self.top}/{prefix}.git/config")
            for name, entry in entries.items():
                try:
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(f"{prefix}{name}/")
                    elif entry.is_file():
                        yield prefix + name, entry.stat()
                except OSError:
                    continue

    def _add_history(self, prefix: str) -> None:
        """A repository that the project ignores is no part of its history."""
        if prefix in self._histories:
            return
        outer, name = self._history_of(prefix)
        if not (outer and outer.ignores(name)) and (checkout := Checkout.at(self.top / prefix)):
            self._histories[prefix] = History(checkout)

    def _history_of(self, name: str) -> tuple[History | None, str]:
        """The innermost repository around a path, and the path within it."""
        prefix = max(filter(name.startswith, list(self._histories)), key=len, default="")
        return self._histories.get(prefix), name.removeprefix(prefix)

    def _search_files(self, names: list[str]) -> None:
        for name, secrets in search(self.top, names):
            history, inner = self._history_of(name)
            committed: set[Secret] = set()
            if history and history.tracks(inner):
                data = read_start(self.top / name, _MOST_COMPARED_BYTES)
                if history.is_unchanged(inner, data):
                    committed = secrets
                else:
                    committed = secrets_in(name, history.read(inner))
            with self._lock:
                self._committed |= committed
            self.add(name, secrets - committed)


def _is_usual(value: str) -> bool:
    """Whether a value is a number, or one plain word such as `password` or `postgres`."""
    is_plain = len(value) < 12 and not re.search(r"\d", value)
    return value.isdigit() or (is_plain and is_stand_in(value))


def remember(store: Store, redactor: Redactor, before: str, after: str) -> None:
    """Record the private secrets in the files that differ between two checkpoints.

    The user may later change or delete a secret, and the patch will still have it.
    """
    found: set[Secret] = set()
    for private in redactor.private.values():
        for path, update in store.updates(store.changes(before, after)).items():
            text = "\n".join([path, *(as_text(file.data) for file in update if file)])
            found.update(secret for secret, _ in private.find(text))
    if found:
        rows = sorted(found | remembered(store))
        # A full disk must not keep the run from ending.
        with contextlib.suppress(OSError), replacing(store.folder / _REMEMBERED) as draft:
            draft.write_text(json.dumps(rows))


def remembered(store: Store) -> set[Secret]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return {Secret(*row) for row in json.loads((store.folder / _REMEMBERED).read_text())}
    return set()


def teach(redactor: Redactor, repo: Path, store: Store) -> None:
    """Have the redactor know a stored run's private secrets."""
    redactor.learn_secrets(remembered(store))
    if repo.is_dir():
        private = _search_of(repo)
        private.search_again()
        redactor.private[repo] = private


@functools.lru_cache(4)
def _search_of(repo: Path) -> PrivateSecrets:
    """The runs of a batch often share a folder."""
    return PrivateSecrets(repo)
