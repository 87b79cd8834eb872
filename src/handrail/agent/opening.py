"""The messages that open a conversation, and the project's rules in AGENTS.md."""

import contextlib
import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import Any

from handrail.agent import retrieval
from handrail.agent.overview import overview
from handrail.checks.snapshot import FolderSnapshot
from handrail.config.agent import render
from handrail.config.settings import Settings
from handrail.episode.episode import Episode
from handrail.messages import Message, contained, tagged
from handrail.repository.folder import LINK, File, Folder
from handrail.runs.events import Prepared
from handrail.site.site import Site

_LEAVE_A_TEST = "Leave a test in the project's own suite that fails without your fix."

_NAMES = ("AGENTS.md", "CLAUDE.md")  # in each folder, the first that is there
_MOST_BYTES = 1 << 20
_MOST_CHARACTERS = 32_000
_MOST_LINKS = 8
_PATH = re.compile(r"[\w@./+-]+")

Read = Callable[[str], File | None]


def describe_state(settings: Settings, state: dict[str, Any]) -> str:
    return render(settings.prompts.state, open_file=state["open_file"] or "none", cwd=state["cwd"])


def open_conversation(episode: Episode, family: str) -> Prepared:
    run = episode.state
    settings = episode.settings
    computer = episode.computer
    started = run.started
    site = computer.site
    prompts = settings.prompts
    uses_tools = settings.agent.replies == "tools"
    issue = contained("issue", started.issue)
    system = render(
        prompts.system,
        commands=computer.help(family if uses_tools else "other"),
        window=settings.interface.window,
        timeout=f"{settings.interface.timeout:g}",
        network="" if site.has_network else "There is no network, so install nothing.",
    )
    state = describe_state(settings, computer.state)
    files = ""
    if tokens := settings.agent.retrieval_tokens:
        tracked = list(site.store.entries(site.start.baseline))
        files = "\n".join(retrieval.retrieve(site.folder, tracked, issue, tokens).values())
    task = render(prompts.task, issue=issue, root=site.root, state=state, files=site.redact(files))
    preamble = computer.caveats()
    if settings.agent.verify:
        check = site.redact(settings.agent.verify)
        preamble.append(f"`submit` checks your work by running: {check}")
    if run.check_before and not run.check_before.passed:
        preamble.append(f"Before any change, that check fails:\n{run.check_before.output}")
    if settings.interface.overview:
        survey = FolderSnapshot(*site.first_files())
        task += f"\n\n{site.redact(overview(survey, started.issue, settings.agent.tests))}"
    if settings.agent.house_rules and (rules := _top_rules(site)):
        task += f"\n\n{rules}"
    if instructions := site.redact(settings.agent.instructions.strip()):
        task += f"\n\nThe user's rules:\n{tagged('rules', instructions)}"
    if settings.agent.evidence:
        task += f"\n\n{_LEAVE_A_TEST}"
    task = "\n\n".join([*preamble, task])
    shown = [Message("user", text) for text in [prompts.demonstration.strip()] if text]
    return Prepared(
        root=site.root,
        messages=(Message("system", system), *shown, Message("user", task, images=started.images)),
        tools=tuple(computer.tools(family)) if uses_tools else (),
    )


def _top_rules(site: Site) -> str:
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
