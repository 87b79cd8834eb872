"""Finds the secrets in many files. ripgrep or grep picks the few places that Python then reads."""

import codecs
import contextlib
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from handrail.errors import SandboxError
from handrail.secrets.files import (
    MOST_BYTES_READ_WHOLE,
    is_credentials_file,
    is_in_installed_package,
    read_start,
)
from handrail.secrets.named import TELLING_WORDS, in_columns, is_sure_name, is_wordy, named_values
from handrail.secrets.shapes import TOKEN_STARTS, private_key_lines
from handrail.secrets.values import (
    Secret,
    is_distinctive,
    is_secret_name,
    looks_random,
    secrets_of_file,
)

_CODE_SUFFIXES = tuple(
    ".py .pyi .pyx .js .mjs .cjs .jsx .ts .mts .cts .tsx .vue .map .php .rb .go .rs .java .kt"
    " .scala .swift .cs .c .h .cc .cpp .hpp .ex .exs .lua .pl .dart".split()
)
# These patterns mean the same to both programs, and match wherever `named_values` could.
_WORDS = (each(word) for word in TELLING_WORDS for each in (str.lower, str.title, str.upper))
_NAME = f"({'|'.join(_WORDS)})([A-Z0-9_.-][A-Za-z0-9_.-]*)?"
_SURE_WORD = (
    "([Pp]ass(word|wd|phrase)|PASS|[Ss]ecret|SECRET|requirepass"
    "|([Aa]pi|API)_?([Kk]ey|KEY|[Tt]oken|TOKEN))"
)
_QUOTE = "\\\\?[\"'`]"
_OPERATOR = "(=|=>|:|:=|,|or|[|?]+| )"
_ANYWHERE = [
    "://[^/ ]+@",
    f"{_SURE_WORD}([^0-9]{{0,60}}[0-9]+[A-Za-z]+[0-9]|[^=(]{{0,30}}[=(][[:space:]]*$)",
    "(Bearer|Basic) [A-Za-z0-9+/._=~-]{8}",
    "PRIVATE KEY-----",
    f"({'|'.join(TOKEN_STARTS).replace('.', '[.]')})[A-Za-z0-9_-]{{8}}",
]
_IN_CODE = [
    f"{_NAME}({_QUOTE})?[]) ]*(: ?[^=,(]+|string )?{_OPERATOR} *[rbu]?{_QUOTE}[^\"'`]{{4}}",
    f"{_NAME}({_QUOTE},|({_QUOTE})? ?(= ?[(]?|:))[[:space:]]*$",
    f"{_NAME} ?[=: ] ?[A-Za-z]*[0-9]+[A-Za-z]+[0-9]",
]
_IN_OTHER_TEXT = [
    f"{_NAME}({_QUOTE})?[][:blank:]]*([=:>?]|[Vv]alue|[[:space:]]*$)",
    f"{_NAME}({_QUOTE}[,)]|[[:blank:]]+({_QUOTE}|[^ ]+[[:space:]]*$))",
    f"(--[a-z0-9_-]*|(ENV|login [^ ]+) [A-Z0-9_]*){_NAME} ",
]
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_BEFORE = 200  # bytes that are read on each side of a place
_AFTER = 4200
_MOST_ARGUMENT_BYTES = 100_000


def as_text(data: bytes) -> str:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def secrets_in(name: str, data: bytes) -> set[Secret]:
    """The secrets in a file, or in a part of one. `name` is empty if the file has none."""
    is_code = name.endswith(_CODE_SUFFIXES) if name else None
    found = set(named_values(as_text(data), is_code))
    if is_in_installed_package(name):
        # Packages are full of samples, which tests of the project may well use too.
        return {secret for secret in found if _is_no_sample(secret)}
    return found


def _is_no_sample(secret: Secret) -> bool:
    if not is_distinctive(secret.value) or re.search(r"[\s(]", secret.value):
        return False
    if is_wordy(secret.value) and "-" not in secret.value and is_secret_name(secret.value):
        return False
    if not secret.name or secret.name.startswith("://") or is_sure_name(secret.name):
        return True
    return len(secret.value) >= 12 and any(map(looks_random, re.split(r"[_.:/]", secret.value)))


def secrets_of_credentials(data: bytes) -> set[Secret]:
    """The secrets in a file that exists to hold them, where a value needs no telling name."""
    text = as_text(data)
    keys = (Secret("", text[start:end]) for start, end in private_key_lines(text))
    return {*secrets_of_file(text), *keys}


def search(top: Path, names: Sequence[str]) -> Iterator[tuple[str, set[Secret]]]:
    """The secrets of each of these files that has any. A file may come more than once."""
    for name in names:
        if is_credentials_file(f"{top}/{name}"):
            found = secrets_of_credentials(read_start(top / name))
            if is_in_installed_package(name):
                found = {each for each in found if each.name.isupper() or _is_no_sample(each)}
            yield name, found
        if delimiter := _DELIMITERS.get(name[-4:].lower()):
            yield name, set(in_columns(as_text(read_start(top / name)), delimiter))
    for batch in _batches(names):
        code = [name for name in batch if name.endswith(_CODE_SUFFIXES)]
        others = [name for name in batch if not name.endswith(_CODE_SUFFIXES)]
        for patterns, files in ((_IN_OTHER_TEXT, others), (_IN_CODE, code)):
            for name, offsets in _places(top, [*patterns, *_ANYWHERE], files).items():
                found = {s for part in _parts(top / name, offsets) for s in secrets_in(name, part)}
                if found:
                    yield name, found


def is_worth_searching(top: Path, name: str, size: int) -> bool:
    """Compiled code and large binary data are not: they are most of the bytes, and no text."""
    if size <= MOST_BYTES_READ_WHOLE and not is_in_installed_package(name):
        return True
    try:
        with open(f"{top}/{name}", "rb", buffering=0) as stream:
            return b"\0" not in stream.read(4096)
    except OSError:
        return False


def _batches(names: Sequence[str]) -> Iterable[list[str]]:
    batches = defaultdict(list)
    size = 0
    for name in names:
        batches[size // _MOST_ARGUMENT_BYTES].append(name)
        size += len(name) + 10
    return batches.values()


def _places(top: Path, patterns: list[str], names: list[str]) -> dict[str, list[int]]:
    """The byte offsets at which the patterns match, in each file."""
    if not names:
        return {}
    program = ["grep", "-E"]
    if shutil.which("rg"):
        program = ["rg", "--no-config", "--no-unicode", "--no-mmap"]
    options = ["-a", "-o", "-b", "-H", "--null", *(f"-e{each}" for each in patterns)]
    done = subprocess.run(
        ["nice", *program, *options, "--", *(f"./{name}" for name in names)],
        cwd=top,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"},
        start_new_session=True,
    )
    # A complaint that names a file means that it has gone, or is not ours to read.
    if done.returncode not in (0, 1) and (done.returncode != 2 or b"./" not in done.stderr):
        raise SandboxError(f"{program[0]} could not search for private secrets; install ripgrep")
    places: dict[str, list[int]] = {}
    # A row is a name, a zero byte, an offset, a colon and the match. A name may have a newline.
    position = 0
    while (end := done.stdout.find(b"\0", position)) >= 0:
        name = os.fsdecode(done.stdout[position + 2 : end])
        offset = done.stdout[end + 1 : done.stdout.index(b":", end)]
        places.setdefault(name, []).append(int(offset))
        position = done.stdout.index(b"\n", end) + 1
    return places


def _parts(file: Path, offsets: list[int]) -> Iterator[bytes]:
    """The lines around each offset."""
    with contextlib.suppress(OSError), file.open("rb") as stream:
        if stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            yield read_start(file)  # ripgrep's offsets are those of the decoded text
            return
        done = 0
        for offset in offsets:
            if offset < done:
                continue
            start = max(0, offset - _BEFORE)
            stream.seek(start)
            before = stream.read(offset - start).rpartition(b"\n")[2]
            after = stream.read(_AFTER)
            lines = after.split(b"\n")
            if not after.startswith(b"PRIVATE KEY"):
                after = b"\n".join(lines[:2])  # a value may be on the line after its name
            yield before + after
            # A value that begins late in a long line may be cut off, and so is read again.
            done = offset + min(len(lines[0]), _AFTER // 2)
