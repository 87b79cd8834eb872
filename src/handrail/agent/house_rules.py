"""Gives the model a project's AGENTS.md: the top ones first, a folder's once it works there."""

import contextlib
import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial
from pathlib import PurePosixPath

from handrail.agent.tags import tagged
from handrail.repository.folder import LINK, File, Folder
from handrail.site.site import Site

_NAMES = ("AGENTS.md", "CLAUDE.md")  # in each folder, the first that is there
_MOST_BYTES = 1 << 20
_MOST_CHARACTERS = 32_000
_MOST_LINKS = 8
_PATH = re.compile(r"[\w@./+-]+")

Read = Callable[[str], File | None]


def at_start(site: Site) -> str:
    """Those from the repository's top down to the folder that is worked in."""
    top, prefix = site.source_folder
    folders = [*reversed(PurePosixPath(prefix).parents), PurePosixPath(prefix)]
    found = (_rules(site, partial(_read, top), str(folder), site.top) for folder in folders)
    if not (texts := list(filter(None, found))):
        return ""
    lead = "Follow the project's rules. A nearer folder's come first, and the user's before all."
    return "\n\n".join([lead, *texts])


def _read(top: Folder, path: str) -> File | None:
    with contextlib.suppress(OSError):
        return top.read(path, _MOST_BYTES)
    return None


class NestedRules:
    def __init__(self, site: Site) -> None:
        self._site = site

    @cached_property
    def _folders(self) -> set[str]:
        names = self._site.first_files()[1]
        return {posixpath.dirname(n) for n in names if n.endswith(tuple(f"/{e}" for e in _NAMES))}

    def reached(self, typed: Iterable[str], paths: Iterable[str], cwd: str) -> set[str]:
        """The folders with rules that hold any of these paths, or of those in what was typed."""
        if not self._folders:
            return set()
        words = {word for text in typed for word in _PATH.findall(text)}
        names = (posixpath.join(cwd, name) for name in (*words, *paths, "."))
        inside = (PurePosixPath(posixpath.relpath(name, self._site.root)) for name in names)
        return self._folders & {str(each) for path in inside for each in (path, *path.parents)}

    def text(self, folders: Collection[str]) -> str:
        site = self._site
        found = (_rules(site, self._read, folder, site.root) for folder in sorted(folders))
        lead = "These rules of the project hold in their folder, and there come before the others."
        return "\n\n".join([lead, *texts]) if (texts := list(filter(None, found))) else ""

    def _read(self, path: str) -> File | None:
        """From the first checkpoint, so that the model cannot write its own rules."""
        store = self._site.store
        entry = store.entries(self._site.start.before_setup.tree, [path]).get(path)
        return store.read([entry]).get(entry) if entry else None


def _rules(site: Site, read: Read, folder: str, shown_top: str) -> str:
    for name in _NAMES:
        path = posixpath.normpath(posixpath.join(folder, name))
        if (data := _follow(read, path)) is not None:
            text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()
            if not text or "\0" in text:
                return ""
            more = "\n[The rest is left out.]" if len(text) > _MOST_CHARACTERS else ""
            text = site.redact(site.redact.part(text, 0, _MOST_CHARACTERS)) + more
            return f"{shown_top}/{path}:\n{tagged('rules', text)}"
    return ""


def _follow(read: Read, path: str) -> bytes | None:
    """A link may lead only to another Markdown file of the repository, and so to no `.env`."""
    for _ in range(_MOST_LINKS):
        if path.startswith(("/", "../")) or not path.endswith(".md") or not (file := read(path)):
            return None
        if file.mode != LINK:
            return file.data
        target = file.data.decode("utf-8", "surrogateescape")
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    return None
