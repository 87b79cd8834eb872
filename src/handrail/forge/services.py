"""What differs between GitHub and GitLab."""

import html
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token

from handrail.errors import InputError, ProviderError
from handrail.forge import workflow
from handrail.forge.address import Address, find_token, parse_address
from handrail.forge.api import Api, Forbidden, retrying

_MARK = "<!-- handrail -->"  # begins the comment that Handrail keeps

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)|<[!?][^>]*>?", re.DOTALL)
# Tag characters and variation selectors can spell out whole sentences, and have no glyphs.
_INVISIBLE = re.compile("[\U000e0000-\U000e01ef]")


@dataclass(frozen=True)
class Post:
    author: str
    text: str
    # Only what the forge hosts, since a stranger's link could name a private machine.
    images: list[str]
    files: list[str]


@dataclass(frozen=True)
class Draft:
    number: int
    url: str
    branch: str
    base: str


class Forge(ABC):
    git_user: str  # the name that goes with a token in git
    _url_field: str
    _edit_method: str
    # Paths within the project's API.
    _comments_path: str
    _comment_path: str
    _comments_order = ""  # the query that puts the oldest first

    def __init__(self, address: Address, token: str | None, note: Callable[[str], None]) -> None:
        """Reads the issue. If it or its project has moved, `address` is where it is now."""
        self.address = self._given_address = address
        self.token = token
        self.note = note
        self.api = Api(address, self._api_url(), token, note)
        self._issue = self.api.json(f"/issues/{address.number}")
        if not isinstance(self._issue, dict):
            raise ProviderError(f"{address.host} did not answer with an issue")
        if self._issue.get("moved_to_id"):  # GitLab tells only administrators where that is
            raise InputError(f"{address.url} has moved; use its new URL")
        now = parse_address(str(self._issue.get(self._url_field))) or address
        if (now.project.lower(), now.number) != (address.project.lower(), address.number):
            self.address = replace(address, project=now.project, number=now.number)
            self.api = Api(self.address, self._api_url(), token, note)
            note(f"The issue has moved to {self.address.url}")

    @abstractmethod
    def _api_url(self) -> str: ...

    @property
    def branch_prefix(self) -> str:
        return f"handrail/issue-{self.address.number}-"

    def is_confidential(self) -> bool:
        """Whether fewer people can see the issue than its project. Only GitLab has such issues."""
        return bool(self._issue.get("confidential"))

    def is_closed(self) -> bool:
        return bool(self._issue.get("state") == "closed")

    @abstractmethod
    def issue(self) -> tuple[str, Post]:
        """The title and the first post."""

    @abstractmethod
    def comments(self) -> Iterator[Post]:
        """Those for the model to read."""

    def drafts(self) -> list[Draft]:
        """The open pull requests that Handrail has made for the issue."""
        prefix = self.branch_prefix
        return [each for each in self._open_requests() if each.branch.startswith(prefix)]

    def keep_draft(self, branch: str, base: str, title: str, body: str) -> str:
        """Open a draft for the branch, or update the one that it has. Returns the URL.

        Each attempt looks before it creates, since a lost answer may have been a success.
        """

        def attempt() -> str:
            for draft in self.drafts():
                if draft.branch == branch:
                    self._describe(draft, body)
                    return draft.url
            return str(self._open_draft(branch, base, title, body)[self._url_field])

        return retrying(attempt, self.note)

    def keep_comment(self, text: str, unless_it_holds: str | None = None) -> None:
        """Write Handrail's one comment on the issue, or rewrite it."""
        body: dict[str, object] = {"body": f"{_MARK}\n\n{text}"}

        def attempt() -> str:
            number = self.address.number
            marked = filter(_is_marked, self._all_comments())
            if not (own := next(filter(self._is_own, marked), None)):
                self.api.json(self._comments_path.format(issue=number), body, "POST")
            elif unless_it_holds not in own["body"].split():
                path = self._comment_path.format(issue=number, id=own["id"])
                self.api.json(path, body, self._edit_method)
            return text

        retrying(attempt, self.note)

    def _all_comments(self) -> Iterator[dict[str, Any]]:
        path = self._comments_path.format(issue=self.address.number)
        return self.api.pages(path + self._comments_order)

    @abstractmethod
    def _open_requests(self) -> Iterator[Draft]:
        """Those from the project's own branches. Anyone can name a branch in a fork."""

    @abstractmethod
    def _open_draft(self, branch: str, base: str, title: str, body: str) -> Any: ...

    @abstractmethod
    def _describe(self, draft: Draft, body: str) -> None: ...

    @abstractmethod
    def _is_own(self, comment: dict[str, Any]) -> bool: ...


def _is_marked(comment: dict[str, Any]) -> bool:
    return str(comment.get("body")).startswith(_MARK)


class GitHub(Forge):
    git_user = "x-access-token"
    _url_field = "html_url"
    _edit_method = "PATCH"
    _comments_path = "/issues/{issue}/comments"
    _comment_path = "/issues/comments/{id}"

    def _api_url(self) -> str:
        address = self.address
        if address.host == "github.com" or address.host.endswith(".ghe.com"):
            return f"https://api.{address.host}/repos/{address.project}"
        return f"{address.site}/api/v3/repos/{address.project}"

    @cached_property
    def _approved(self) -> dict[str, Any] | None:
        return workflow.triggering_issue(self._given_address, self.address)

    def issue(self) -> tuple[str, Post]:
        if "pull_request" in self._issue:
            raise InputError(f"{self.address.url} is a pull request, not an issue")
        issue = self._issue
        then = self._approved
        # Where it is unchanged, the API's copy is better: only it has working links to images.
        if then and any(then.get(key) != issue.get(key) for key in ("title", "body")):
            self.note("The issue was edited after it set off the workflow. The edit is left out.")
            issue = then
        return issue["title"], self._post(issue)

    def comments(self) -> Iterator[Post]:
        for comment in self._all_comments():
            if _is_marked(comment):
                continue
            post = self._post(comment)
            if comment.get("minimized") not in (None, False):
                self.note(f"A comment by {post.author} is hidden on GitHub, and left out.")
            elif self._approved and comment["updated_at"] > self._approved["updated_at"]:
                self.note(f"A comment by {post.author} is newer than the workflow, and left out.")
            else:
                yield post

    def _post(self, data: dict[str, Any]) -> Post:
        text = without_hidden(data.get("body") or "")
        found = re.findall(
            r'<img\b[^>]*?\ssrc="([^"]+)"|!\[[^\]]*\]\(([^\s)]+)', data.get("body_html") or text
        )
        urls = (html.unescape(tag or markdown) for tag, markdown in found)
        author = (data.get("user") or {}).get("login", "a deleted user")
        site = re.escape(self.address.site)
        files = re.findall(
            rf"{site}/(?:user-attachments|\w[\w-]*/[\w.-]+)/files/\d+/[\w.%+-]+", text
        )
        return Post(author, text, [url for url in urls if self._is_hosted_by_forge(url)], files)

    def _is_hosted_by_forge(self, url: str) -> bool:
        hosted = re.match(r"https://[\w-]+\.githubusercontent\.com/", url)
        return bool(hosted) or (
            url.startswith(f"{self.address.site}/") and "/api/" not in urlsplit(url).path
        )

    def _open_requests(self) -> Iterator[Draft]:
        for each in self.api.pages("/pulls?state=open"):
            head = each["head"]
            base = each["base"]
            if (head["repo"] or {}).get("id") == base["repo"]["id"]:
                yield Draft(each["number"], each["html_url"], head["ref"], base["ref"])

    def _open_draft(self, branch: str, base: str, title: str, body: str) -> Any:
        request = {"head": branch, "base": base, "title": title, "body": body, "draft": True}
        return self.api.json("/pulls", request, "POST")

    def _describe(self, draft: Draft, body: str) -> None:
        self.api.json(f"/pulls/{draft.number}", {"body": body}, self._edit_method)

    def _is_own(self, comment: dict[str, Any]) -> bool:
        author = comment.get("user") or {}
        try:
            return bool(author.get("login") == self.api.user()["login"])
        except Forbidden:  # an app's token, such as a workflow's, has no user
            return author.get("type") == "Bot"


class GitLab(Forge):
    git_user = "oauth2"
    _url_field = "web_url"
    _edit_method = "PUT"
    _comments_path = "/issues/{issue}/notes"
    _comment_path = "/issues/{issue}/notes/{id}"
    _comments_order = "?sort=asc"

    def _api_url(self) -> str:
        return f"{self.address.site}/api/v4/projects/{quote(self.address.project, safe='')}"

    def issue(self) -> tuple[str, Post]:
        return self._issue["title"], self._post(self._issue, "description")

    def comments(self) -> Iterator[Post]:
        try:
            for note in self._all_comments():
                # Only members may read internal notes, and a pull request may be public.
                if not (note.get("system") or note.get("internal") or _is_marked(note)):
                    yield self._post(note, "body")
        except InputError:
            if self.token:
                raise
            self.note("GitLab shows comments only to a token, so the model will not see any.")

    def _post(self, data: dict[str, Any], field: str) -> Post:
        text = without_hidden(data.get(field) or "")
        uploads = re.findall(r"(!?)\[[^\]]*\]\((/uploads/[0-9a-f]{32}/\w[^\s)/?#]*)", text)
        author = (data.get("author") or {}).get("username", "a deleted user")
        images = [self._api_url() + path for is_image, path in uploads if is_image]
        files = [self._api_url() + path for is_image, path in uploads if not is_image]
        return Post(author, text, images, files)

    def _open_requests(self) -> Iterator[Draft]:
        for each in self.api.pages("/merge_requests?state=opened"):
            if each["source_project_id"] == each["target_project_id"]:
                yield Draft(
                    each["iid"], each["web_url"], each["source_branch"], each["target_branch"]
                )

    def _open_draft(self, branch: str, base: str, title: str, body: str) -> Any:
        request: dict[str, object] = {"source_branch": branch, "target_branch": base}
        request |= {"title": f"Draft: {title}", "description": body}
        return self.api.json("/merge_requests", request, "POST")

    def _describe(self, draft: Draft, body: str) -> None:
        self.api.json(f"/merge_requests/{draft.number}", {"description": body}, self._edit_method)

    def _is_own(self, comment: dict[str, Any]) -> bool:
        return bool((comment.get("author") or {}).get("username") == self.api.user()["username"])


def connect(address: Address, token_variable: str | None, note: Callable[[str], None]) -> Forge:
    kind = GitLab if address.is_gitlab else GitHub
    return kind(address, find_token(address, token_variable), note)


def without_hidden(markdown: str) -> str:
    """Drops what a person who reads the post on the forge does not see. Comments in code stay."""
    lines = re.split(r"\r\n?|\n", markdown)
    tokens = MarkdownIt("commonmark", {"inline_definitions": True}).parse("\n".join(lines))
    children = [child for token in tokens for child in token.children or []]
    targets = {child.attrs.get("href") or child.attrs.get("src") for child in children}
    for token in reversed(tokens):
        if token.map and (shown := _shown(token, targets)) is not None:
            lines[token.map[0] : token.map[1]] = [shown] if shown.strip() else []
    return _INVISIBLE.sub("", "\n".join(lines)).strip("\n")


def _shown(token: Token, targets: set[str | int | float | None]) -> str | None:
    """What is left of a block, or None if it hides nothing."""
    if token.type == "definition":
        label = token.meta["label"]
        url = token.meta["url"]
        if label.startswith("^"):  # a footnote
            return None
        return f"[{label}]: {url}" if url in targets and url != "#" else ""
    text = _COMMENT.sub("", token.content) if token.type == "html_block" else token.content
    for child in token.children or []:
        if child.type == "html_inline" and _COMMENT.match(child.content):
            text = text.replace(child.content, "")
    return None if text == token.content else text.rstrip()
