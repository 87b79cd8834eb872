"""What a command can see and change."""

import posixpath
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from handrail.aci.memory import Memory
from handrail.aci.results import CommandError
from handrail.aci.similar_paths import nearest_paths
from handrail.checks.checker import Checker
from handrail.config.interface import InterfaceSettings
from handrail.editing.document import Document
from handrail.editing.encoding import marked_encoding
from handrail.sandbox.files import Files, MissingFile
from handrail.site.site import Site

_MOST_CAPTURED = 2_000_000


@dataclass(frozen=True)
class Context:
    """What one call of a command is given. All that outlives the call is in `memory`."""

    settings: InterfaceSettings
    site: Site
    checker: Checker
    memory: Memory
    cwd: str
    cancel: threading.Event | None = None
    deadline: float = 0  # of the action, by time.monotonic
    files_read: list[str] = field(default_factory=list)  # to say what a failed edit was aimed at

    @property
    def files(self) -> Files:
        return self.site.files

    @property
    def root(self) -> str:
        return self.site.root

    @property
    def capture_limit(self) -> int:
        """How much of a command's output to take from the shell. A careful cut needs all of it."""
        most = self.settings.max_output
        return max(most, _MOST_CAPTURED) if self.settings.careful_cut else most

    def resolve(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.cwd, path))

    @contextmanager
    def suggesting(self, path: str) -> Iterator[None]:
        """If `path` turns out to be missing, name the paths that are most like it."""
        try:
            yield
        except MissingFile as error:
            nearest = self.settings.suggest_paths and nearest_paths(self.files, self.root, path)
            if not nearest:
                raise
            raise MissingFile(f"{error} The nearest: {', '.join(nearest)}") from None

    def read(self, path: str, binary: bool = False, suggest: bool = True) -> Document:
        self.files_read.append(path)
        with self.suggesting(path) if suggest else nullcontext():
            data = self.files.read(path)
        if not binary and (encoding := marked_encoding(data)):
            raise CommandError(
                f"{path} is in {encoding}, by its byte order mark, and this command needs UTF-8. "
                f"Read it with `iconv -f {encoding} -t UTF-8`, and keep its encoding in any change."
            )
        if not binary and b"\0" in data[:8000]:  # git's rule
            raise CommandError(f"{path} is a binary file ({len(data)} bytes).")
        return Document.from_bytes(data)

    def read_text(self, path: str) -> str:
        """For the user's own commands: a file as the sandbox sees it."""
        return self.files.read(self.resolve(path)).decode("utf-8", "surrogateescape")

    def write_text(self, path: str, text: str) -> None:
        self.site.touch(self.resolve(path))
        self.files.write(self.resolve(path), text.encode("utf-8", "surrogateescape"))

    def require_open_file(self) -> str:
        if not self.memory.viewer.open_file:
            raise CommandError("No file is open. Use `open PATH` first.")
        return self.memory.viewer.open_file
