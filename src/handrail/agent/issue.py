"""Reads an issue's file, and the screenshots that go to the model with it."""

import base64
import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

from handrail.errors import InputError, trying_to
from handrail.messages import Image

MOST_ISSUE_CHARACTERS = 200_000
MOST_IMAGES = 8
MOST_IMAGE_BYTES = 3_500_000  # under 5 MB in base64, which is the least that providers take
# Providers check the type, and neither a file's name nor a forge's header can be relied on.
_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}
_LINK = re.compile(
    r"""!\[[^\]]*\]\(\s*(?:<([^>\n]+)>|([^)\n]+?))(?:\s+["'][^)\n]*)?\s*\)"""
    r"""|<img\b[^>]*?\ssrc=["']([^"']+)"""
    r"""|(?:\]\(|^ *\[[^\]\n]+\]: *)([^\s)]+\.(?:png|jpe?g|gif|webp))\b""",
    re.IGNORECASE | re.MULTILINE,
)


def as_image(data: bytes) -> Image | None:
    kind = next((name for start, name in _SIGNATURES.items() if data.startswith(start)), None)
    if not kind or (kind == "webp" and data[8:12] != b"WEBP"):
        return None
    return Image(f"image/{kind}", base64.b64encode(data).decode())


def read_image(path: str | os.PathLike[str]) -> Image:
    with trying_to(f"read {path}"), open(os.path.expanduser(path), "rb") as file:
        data = file.read(MOST_IMAGE_BYTES + 1)
    if len(data) > MOST_IMAGE_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_IMAGE_BYTES / 1e6:g} MB for an image")
    if not (image := as_image(data)):
        raise InputError(f"{path} is not a PNG, JPEG, GIF or WebP image")
    return image


def linked_images(
    issue: str, file: Path, repo: Path, note: Callable[[str], None]
) -> tuple[Image, ...]:
    """The local images that an issue's file links to. A stranger may have written the links."""
    folder = file.absolute().parent.resolve()
    images: list[Image] = []
    for link in dict.fromkeys("".join(groups) for groups in _LINK.findall(issue)):
        try:
            if not (name := _local_name(link)):
                continue
            if len(images) == MOST_IMAGES:
                raise InputError(f"an issue can have at most {MOST_IMAGES}")
            images.append(read_image(_locate(name, folder, repo)))
        except (InputError, ValueError) as error:
            note(f"The image {link} is left out: {error}")
    return tuple(images)


def _local_name(link: str) -> str | None:
    parts = urlsplit(link)
    return unquote(parts.path) if parts.scheme in ("", "file") and not parts.netloc else None


def _locate(name: str, folder: Path, repo: Path) -> Path:
    # On a forge, a leading slash means the repository's top.
    places = (Path(os.path.realpath(each)) for each in (folder / name, repo / name.lstrip("/")))
    if not (found := [path for path in places if os.path.isfile(path)]):
        raise InputError("there is no such file")
    for path in found:
        if path.is_relative_to(folder) or path.is_relative_to(repo):
            return path
    raise InputError("it is outside the repository and the issue's folder; give it with --image")


def read_text_file(path: str | os.PathLike[str]) -> str:
    with trying_to(f"read {path}"), open(os.path.expanduser(path), "rb") as file:
        return read_text(file, os.fspath(path))


def read_text(file: BinaryIO, name: str) -> str:
    most_bytes = 4 * MOST_ISSUE_CHARACTERS
    data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise InputError(f"{name} is over the limit of {MOST_ISSUE_CHARACTERS:,} characters")
    if b"\0" not in data:
        with contextlib.suppress(UnicodeDecodeError):
            return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    raise InputError(f"{name} is not UTF-8 text; save it as UTF-8")
