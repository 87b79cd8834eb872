"""The project's own rules for an agent, from AGENTS.md and its like."""

import contextlib
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePosixPath

from handrail.messages import tagged
from handrail.repository.folder import LINK, File, Folder
from handrail.site.site import Site

# In each folder, the first that is there.
_NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_MOST_BYTES = 1 << 20
_MOST_CHARACTERS = 32_000  # of one folder's file, with those that it imports
_MOST_LINKS = 8
_MOST_FILES = 20
_PATH = re.compile(r"[\w@./+-]+")
_CODE = re.compile(r"(?ms)^```.*?^```|`[^`\n]*`")
_IMPORT = re.compile(r"(?<!\S)@([\w./+-]+\.md)\b")

Read = Callable[[str], File | None]


@dataclass(frozen=True)
class Rules:
    text: str = ""  # for the model
    files: tuple[str, ...] = ()  # for the user, each with how much of it was left out


@dataclass(frozen=True)
class _Given:
    path: str
    text: str
    length: int  # of the whole file

    @property
    def is_cut(self) -> bool:
        return len(self.text) < self.length


def top_rules(site: Site) -> Rules:
    """Those from the repository's top down to the folder that is worked in."""
    top, prefix = site.source_folder
    folders = [*reversed(PurePosixPath(prefix).parents), PurePosixPath(prefix)]
    lead = "Follow the project's rules. A nearer folder's come first, and the user's before all."
    return _rules(site, partial(_read, top), map(str, folders), site.top, lead)


def _read(top: Folder, path: str) -> File | None:
    with contextlib.suppress(OSError):
        return top.read(path, _MOST_BYTES)
    return None


class NestedRules:
    def __init__(self, site: Site) -> None:
        self._site = site

    @cached_property
    def _folders(self) -> set[str]:
        paths = self._site.first_files()[1]
        endings = tuple(f"/{name}" for name in _NAMES)
        found = (posixpath.dirname(path) for path in paths if path.endswith(endings))
        return {folder.removesuffix("/.claude") for folder in found} - {".claude"}

    def reached(self, typed: Iterable[str], paths: Iterable[str], cwd: str) -> set[str]:
        """The folders with rules that hold any of these paths, or of those in what was typed."""
        if not self._folders:
            return set()
        words = {word for text in typed for word in _PATH.findall(text)}
        names = (posixpath.join(cwd, name) for name in (*words, *paths, "."))
        inside = (PurePosixPath(posixpath.relpath(name, self._site.root)) for name in names)
        return self._folders & {str(each) for path in inside for each in (path, *path.parents)}

    def of(self, folders: Collection[str]) -> Rules:
        lead = "These rules of the project hold in their folder, and there come before the others."
        return _rules(self._site, self._read, sorted(folders), self._site.root, lead)

    def _read(self, path: str) -> File | None:
        """From the first checkpoint, so that the model cannot write its own rules."""
        store = self._site.store
        entry = store.entries(self._site.start.before_setup.tree, [path]).get(path)
        return store.read([entry]).get(entry) if entry else None


def _rules(site: Site, read: Read, folders: Iterable[str], shown_top: str, lead: str) -> Rules:
    parts = []
    files = []
    for each in (given for folder in folders for given in _of_folder(site, read, folder)):
        more = "\n[The rest is left out.]" if each.is_cut else ""
        parts.append(f"{shown_top}/{each.path}:\n{tagged('rules', site.redact(each.text) + more)}")
        share = f" (only {len(each.text):,} of its {each.length:,} characters)"
        files.append(each.path + (share if each.is_cut else ""))
    return Rules("\n\n".join([lead, *parts]), tuple(files)) if parts else Rules()


def _of_folder(site: Site, read: Read, folder: str) -> Iterator[_Given]:
    """Its file, and then those that it imports with @PATH."""
    candidates = (posixpath.normpath(posixpath.join(folder, name)) for name in _NAMES)
    paths = [path for path in candidates if _text(read, path)][:1]
    room = _MOST_CHARACTERS
    for path in paths:
        if not (text := _text(read, path)):
            continue
        if len(text) > room:
            yield _Given(path, site.redact.part(text, 0, room)[:room], len(text))
        else:
            yield _Given(path, text, len(text))
        room = max(0, room - len(text))
        for name in _IMPORT.findall(_CODE.sub("", text)):
            imported = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
            if imported not in paths and len(paths) < _MOST_FILES:
                paths.append(imported)


def _text(read: Read, path: str) -> str:
    """A link or an import may lead only to the repository's Markdown, and so to no `.env`."""
    for _ in range(_MOST_LINKS):
        if path.startswith(("/", "../")) or not path.endswith(".md") or not (file := read(path)):
            break
        if file.mode != LINK:
            text = file.data.decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()
            return "" if "\0" in text else text
        target = file.data.decode("utf-8", "surrogateescape")
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    return ""
