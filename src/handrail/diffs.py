"""Reads unified diffs, including ones that were cut short or written by hand."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

_SECTION_START = re.compile(r"(?m)^(?=diff )")
_FILE_HEADER = re.compile(r"(?m)^--- .*\n\+\+\+ .*\n")
_HUNK = re.compile(
    r"(?m)^@@ -(?P<old>\d{1,9})\S* \+(?P<new>\d{1,9})\S* @@(?P<heading>.*)\n"
    r"(?P<body>(?:(?!--- .*\n\+\+\+ .*\n@@)(?:[-+ \\].*)?\n)*)"
)
_MOVE = re.compile(r"(?m)^(?:rename|copy) from (.+)\n(?:rename|copy) to (.+)")
_SAME_PATH_TWICE = re.compile(r'diff --git ("?)a/(.+)\1 \1b/\2\1\n')


@dataclass(frozen=True)
class FileDiff:
    """What a patch does to one file."""

    old_path: str | None  # None for a new file
    new_path: str | None  # None for a deleted file
    lines: tuple[int, ...] = ()  # where it adds or removes a line, numbered as in the old file
    headings: frozenset[str] = frozenset()  # of its hunks, such as "def split(text):"
    added: str = field(default="", compare=False, repr=False)  # the lines that it adds

    @property
    def path(self) -> str:
        """The file's path before the patch or, for a new file, after it."""
        return self.old_path or self.new_path or ""


def parse(patch: str) -> list[FileDiff]:
    """The files of a patch. Text that is not part of a diff is ignored."""
    return [file for section in sections(patch) for file in _read_section(section) if file.path]


def paths(patch: str) -> list[str]:
    """Every path that a patch names, sorted. A renamed file has two."""
    return sorted(
        {path for file in parse(patch) for path in (file.old_path, file.new_path) if path}
    )


def sections(patch: str) -> list[str]:
    """The patch, cut before each `diff` line. In git's patches, each section is one file."""
    return [section for section in _SECTION_START.split(patch) if section]


def _read_section(section: str) -> list[FileDiff]:
    section = section.replace("\r\n", "\n").removesuffix("\n") + "\n"
    header = _FILE_HEADER.search(section)
    if not header:
        return _read_git_header(section)
    # The `diff --git` line is left out, since spaces in its paths make it ambiguous.
    body = section[header.start() :]
    files = _read_files(body) or _read_files(_HUNK.sub(_recounted, body)) or _read_files(header[0])
    return [
        FileDiff(
            _path(file.source_file, "a/"),
            _path(file.target_file, "b/"),
            tuple(_changed_lines(file)),
            frozenset(hunk.section_header.strip() for hunk in file) - {""},
            "".join(line.value for hunk in file for line in hunk if line.is_added),
        )
        for file in files
    ]


def _read_git_header(section: str) -> list[FileDiff]:
    """For a file with no hunks: one that is binary, empty, only renamed or only given a mode."""
    if moved := _MOVE.search(section):
        return [FileDiff(_path(moved[1]), _path(moved[2]))]
    if not (named := _SAME_PATH_TWICE.match(section)):
        return []
    path = _path(named[1] + named[2] + named[1])
    is_new = "\nnew file mode " in section
    is_deleted = "\ndeleted file mode " in section
    return [FileDiff(None if is_new else path, None if is_deleted else path)]


def _read_files(text: str) -> list[PatchedFile]:
    try:
        return PatchSet(text)
    except (UnidiffParseError, ValueError):
        return []


def _recounted(hunk: re.Match[str]) -> str:
    """A hunk whose header counts the lines that it really has."""
    marks = [line[:1] for line in hunk["body"].split("\n")[:-1] if not line.startswith("\\")]
    if not marks:
        return ""
    old = len(marks) - marks.count("+")
    new = len(marks) - marks.count("-")
    return f"@@ -{hunk['old']},{old} +{hunk['new']},{new} @@{hunk['heading']}\n{hunk['body']}"


def _changed_lines(file: PatchedFile) -> Iterator[int]:
    for hunk in file:
        number = hunk.source_start
        for line in hunk:
            if line.is_added or line.is_removed:
                yield number
            if line.source_line_no is not None:
                number = line.source_line_no + 1


def _path(name: str, prefix: str = "") -> str | None:
    if name.startswith('"'):  # git quotes a path as C does, with its bytes in octal
        escaped = name[1:].removesuffix('"').encode("utf-8", "replace")
        unescaped = codecs.decode(escaped, "unicode_escape", "replace").encode("latin-1", "replace")
        name = unescaped.decode("utf-8", "surrogateescape")
    return None if name == "/dev/null" else name.removeprefix(prefix)
