"""Reads unified diffs, as git, svn and diff print them, and as people save or write them."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

_SECTION_START = re.compile(r"(?m)^(?=diff )")
_PART = re.compile(
    r"(?m)^@@ -(?P<old_start>\d{1,9})(,(?P<old_count>\d{1,9}))? "
    r"\+(?P<new_start>\d{1,9})(,(?P<new_count>\d{1,9}))? @@(?P<heading>.*)\n"
    r"|^(diff --git (?P<names>.*)\n|(?=--- .*\n\+\+\+ ))"
    r"(?P<facts>((old|new|deleted|index|rename|copy|similarity|dissimilarity) .*\n)*)"
    r"(--- (?P<old>.*)\n\+\+\+ (?P<new>.*)\n|(?P<binary>Binary files .*\n)"
    r"|(?P<data>GIT binary patch\n((literal|delta) \d+\n(\S+\n)*\n?)*))?"
    r"|^@@.*\n"
)
_HUNK_LINE = re.compile(r"([-+ \\].*|\r?)\n")
_NEXT_FILE = re.compile(r"--- .*\n\+\+\+ .*\n@@")
_MOVE = re.compile(r"(?m)^(rename|copy) from (.+)\n\1 to (.+)\n")
_ONE_PATH = re.compile(r'(?P<name>("?)(.+)\2) (?P=name)|("?)[^/]+/(?P<rest>.+)\4 \4[^/]+/\5\4')
# These are how git, svn and `diff -N` name a file that does not exist.
_NO_FILE = re.compile(r"^/dev/null(\s|$)|\t(\((nonexistent|revision 0)\)|1970-01-01 |1969-12-31 )")
_EMPTY_BLOBS = ("e69de29", "473a0f4")


@dataclass(frozen=True)
class Hunk:
    start: int  # in the old file
    heading: str
    header: str  # with the counts of the lines that it really has
    lines: tuple[str, ...]


@dataclass
class FileDiff:
    """What a patch does to one file."""

    old_path: str | None  # None for a new file
    new_path: str | None  # None for a deleted file
    hunks: list[Hunk] = field(default_factory=list)
    facts: str = ""  # git's lines on modes and hashes
    move: str = ""  # "rename" or "copy"
    data: str = ""  # git's encoding of a binary change
    lacks_data: bool = False  # it is binary, and the patch only says that it differs
    has_sure_path: bool = True  # only git's header tells a path from a prefix or a backup's name
    damage: str = ""

    @property
    def path(self) -> str:
        """The file's path before the patch or, for a new file, after it."""
        return self.old_path or self.new_path or ""

    @property
    def hashes(self) -> tuple[str, ...]:
        """The starts of the old and the new blob's ids, if the patch gives them."""
        found = re.search(r"(?m)^index (\w+)\.\.(\w+)", self.facts)
        return found.groups() if found else ()

    @property
    def headings(self) -> frozenset[str]:
        """Those of its hunks, such as "def split(text):"."""
        return frozenset(hunk.heading for hunk in self.hunks) - {""}

    @property
    def added(self) -> str:
        lines = (line[1:] for hunk in self.hunks for line in hunk.lines if line[0] == "+")
        return "".join(lines).replace("\r\n", "\n")

    @property
    def lines(self) -> tuple[int, ...]:
        """Where it adds or removes a line, numbered as in the old file."""
        numbers = []
        for hunk in self.hunks:
            number = hunk.start
            for line in hunk.lines:
                if line[0] in "+-":
                    numbers.append(number)
                number += line[0] in "- "
        return tuple(numbers)


def parse(patch: str) -> list[FileDiff]:
    """The files of a patch. Text that is not part of a diff is ignored."""
    return [file for file in read(patch) if file.path]


def paths(patch: str) -> list[str]:
    """Every path that a patch names, sorted. A renamed file has two."""
    return sorted(
        {path for file in parse(patch) for path in (file.old_path, file.new_path) if path}
    )


def sections(patch: str) -> list[str]:
    """The patch, cut before each `diff` line. In git's patches, each section is one file."""
    return [section for section in _SECTION_START.split(patch) if section]


def as_printed(patch: str) -> str:
    """The patch without what a terminal or an editor has added: colours, a BOM and CRLF."""
    patch = patch.removeprefix("\ufeff")
    if re.search(r"(?m)^\x1b\[[\d;]*m(diff|---|@@) ", patch):
        patch = re.sub(r"\x1b\[[\d;]*m", "", patch)
    if (header := re.search(r"(?m)^(diff --git |@@ -).*", patch)) and header[0].endswith("\r"):
        patch = patch.replace("\r\n", "\n")
    return patch.removesuffix("\n") + "\n"


def read(patch: str) -> Iterator[FileDiff]:
    """As `parse`, with the damaged parts that name no file."""
    patch = as_printed(patch)
    file = FileDiff(None, None)
    position = 0
    while part := _PART.search(patch, position):
        position = part.end()
        if part["old_start"]:
            position = _add_hunk(file, part)
        elif part[0].startswith("@@"):
            file.damage = f"cannot read {part[0].strip()[:60]}"
        else:
            if file.path or file.hunks or file.damage:
                yield _checked(file)
            file = _file(part)
    if file.path or file.hunks or file.damage:
        yield _checked(file)


def _file(header: re.Match[str]) -> FileDiff:
    facts = header["facts"]
    file = FileDiff(None, None, facts=_MOVE.sub("", facts), data=header["data"] or "")
    file.lacks_data = bool(header["binary"])
    if moved := _MOVE.search(facts):
        return replace(file, old_path=_path(moved[2]), new_path=_path(moved[3]), move=moved[1])
    named = _ONE_PATH.fullmatch(header["names"] or "")
    if header["old"] is not None:
        old = _path(header["old"])
        new = _path(header["new"])
        is_usual = (old or "a/").startswith("a/") and (new or "b/").startswith("b/")
        has_prefixes = bool(named["rest"]) if named else is_usual
        if has_prefixes:
            old = old and old.split("/", 1)[-1]
            new = new and new.split("/", 1)[-1]
        is_sure = bool(named or has_prefixes) and (old == new or not (old and new))
        return replace(file, old_path=old, new_path=new, has_sure_path=is_sure)
    if not named:
        return replace(file, damage=f"cannot read diff --git {header['names']:.60}")
    path = _path(named["name"] or named[4] + named["rest"] + named[4])
    file.old_path = None if "new file mode " in facts else path
    file.new_path = None if "deleted file mode " in facts else path
    return file


def _add_hunk(file: FileDiff, header: re.Match[str]) -> int:
    """Reads every line that looks like the hunk's, whatever it counts. Returns where it ends."""
    text = header.string
    position = header.end()
    old = int(header["old_count"] or 1)
    new = int(header["new_count"] or 1)
    lines: list[str] = []
    while found := _HUNK_LINE.match(text, position):
        line = found[0]
        if (old, new) != (1, 1) and _NEXT_FILE.match(text, position):
            break
        position = found.end()
        if old <= 0 and new <= 0 and line.strip() in ("", "--"):
            if line.strip():  # a mail's signature
                break
            continue
        if line[0] in "\r\n":  # an editor has trimmed the line
            line = f" {line}"
        old -= line[0] in "- "
        new -= line[0] in "+ "
        lines.append(line)
    if old or new:
        file.damage = f"the hunk {header[0].strip():.60} has other numbers of lines than it says"
    if lines:
        old = sum(line[0] in "- " for line in lines)
        new = sum(line[0] in "+ " for line in lines)
        counted = f"@@ -{header['old_start']},{old} +{header['new_start']},{new} @@\n"
        start = int(header["old_start"])
        file.hunks.append(Hunk(start, header["heading"].strip(), counted, tuple(lines)))
    return position


def _checked(file: FileDiff) -> FileDiff:
    needs_hunks = not (file.move or "mode " in file.facts)
    if file.hashes:
        needs_hunks = not all(id.startswith(("0000000", *_EMPTY_BLOBS)) for id in file.hashes)
    if needs_hunks and not (file.hunks or file.data or file.lacks_data):
        file.damage = file.damage or "a header has no hunk after it"
    if not file.path:
        file.damage = file.damage or "a hunk has no file's name before it"
    return file


def _path(name: str) -> str | None:
    if _NO_FILE.search(name):
        return None
    name = name.partition("\t")[0].removesuffix("\r")
    if name.startswith('"'):  # git quotes a path as C does, with its bytes in octal
        escaped = name[1:].removesuffix('"').encode("utf-8", "surrogateescape")
        unescaped = codecs.decode(escaped, "unicode_escape", "replace").encode("latin-1", "replace")
        name = unescaped.decode("utf-8", "surrogateescape")
    return name
