"""Turns an issue, its comments and their attachments into what a model is given."""

from typing import NamedTuple

from handrail.agent.issue import MOST_IMAGE_BYTES, MOST_IMAGES, MOST_ISSUE_CHARACTERS, as_image
from handrail.errors import ProviderError
from handrail.forge.services import Forge, Post
from handrail.messages import Image
from handrail.secrets.excerpts import excerpt

_MOST_FILES = 8
_MOST_FILE_BYTES = 5 << 20
_MOST_FILE_CHARACTERS = 20_000


class Issue(NamedTuple):
    text: str
    images: tuple[Image, ...]


def fetch_issue(forge: Forge) -> Issue:
    try:
        title, first = forge.issue()
        text = f"{' '.join(title.split())}\n\n{_quoted(f'Reported by {first.author}', first.text)}"
        posts = [first]
        for comment in forge.comments():
            addition = f"\n\n{_quoted(f'A comment by {comment.author}', comment.text)}"
            if len(text) + len(addition) > MOST_ISSUE_CHARACTERS:
                forge.note("The later comments are left out, to keep the issue within its limit.")
                break
            text += addition
            posts.append(comment)
    except (LookupError, TypeError, AttributeError):
        raise ProviderError(f"{forge.address.host} did not answer with an issue") from None
    text = _with_files(forge, text, posts)
    urls = list(dict.fromkeys(url for post in posts for url in post.images))
    files = (forge.api.download(url, MOST_IMAGE_BYTES) for url in urls[:MOST_IMAGES])
    images = tuple(filter(None, (as_image(data or b"") for data in files)))
    if len(images) < len(urls):
        forge.note(f"{len(urls) - len(images)} of the issue's {len(urls)} images are left out.")
    return Issue(text, images)


def _quoted(heading: str, text: str) -> str:
    """Every line is marked, so that none can pass for the heading of another person's post."""
    return "\n".join([f"{heading}:", *(f"> {row}" if row else ">" for row in text.splitlines())])


def _with_files(forge: Forge, text: str, posts: list[Post]) -> str:
    """Adds the attached text files, and names those that the model does not get."""
    for number, url in enumerate(dict.fromkeys(url for post in posts for url in post.files)):
        name = url.rpartition("/")[2]
        content = _text_file(forge, url) if number < _MOST_FILES else None
        addition = f"\n\n{_quoted(f'The attached file {name}', content or '')}"
        if content is None or len(text) + len(addition) > MOST_ISSUE_CHARACTERS:
            forge.note(f"The attached file {name} is left out.")
            addition = f"\n\nThe attached file {name} is left out."
        if len(text) + len(addition) <= MOST_ISSUE_CHARACTERS:
            text += addition
    return text


def _text_file(forge: Forge, url: str) -> str | None:
    data = forge.api.download(url, _MOST_FILE_BYTES)
    if data is None or b"\0" in data:
        return None
    text = data.decode("utf-8-sig", "replace")
    half = _MOST_FILE_CHARACTERS // 2
    if (extra := len(text) - _MOST_FILE_CHARACTERS) <= 0:
        return text
    start = excerpt(text, 0, half)
    end = excerpt(text, len(text) - half, len(text))
    return f"{start}\n[{extra:,} characters are left out]\n{end}"
