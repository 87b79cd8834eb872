"""Compares the files and lines that patches change."""

from handrail import diffs
from handrail.diffs import FileDiff

Patch = dict[str, FileDiff]  # by path
_NEAR_LINES = 20
_MOST_CHARACTERS = 1 << 20


def read_patch(patch: str | None) -> Patch:
    """Of a huge file, such as a stray log, only the first changes are read."""
    sections = (
        f"{section[:_MOST_CHARACTERS]}\n" if _is_huge_file(section) else section
        for section in diffs.sections(patch or "")
    )
    files: Patch = {}
    for file in diffs.parse("".join(sections)):
        files.setdefault(file.path, file)
    return files


def _is_huge_file(section: str) -> bool:
    return section.startswith("diff --git ") and len(section) > _MOST_CHARACTERS


def modified(patch: Patch) -> list[str]:
    """The paths of the files that existed before the patch."""
    return [path for path, file in patch.items() if file.old_path]


def is_near(patch: Patch, gold: Patch) -> bool:
    """Whether a change is close to one of the gold patch, or in the same function."""
    for path in patch.keys() & gold.keys():
        ours = patch[path]
        theirs = gold[path]
        if any(not heading.startswith("class ") for heading in ours.headings & theirs.headings):
            return True
        reach = range(-_NEAR_LINES, _NEAR_LINES + 1)
        if not {line + by for line in set(theirs.lines) for by in reach}.isdisjoint(ours.lines):
            return True
    return False


def same_file(named: str, path: str) -> bool:
    """Whether a path as typed, from some directory, can be `path` of the repository."""
    named = named.removeprefix("./")
    return f"/{path}".endswith(f"/{named}") or named.endswith(f"/{path}")
