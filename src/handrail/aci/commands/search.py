"""Searches for files and text, which list their results or show one at a time in the viewer."""

import fnmatch
import posixpath
from collections import Counter

from handrail.aci.command import command
from handrail.aci.commands.file_viewer import show_file
from handrail.aci.context import CommandError, CommandResult, Context
from handrail.editing.marks import shown
from handrail.printable import plural
from handrail.sandbox.files import FileError, Hit
from handrail.secrets.excerpts import excerpt

_NARROW = "That is too many to list. Narrow the search."
_FEW = 20  # up to this many matches are shown with their lines
_WIDTH = 160
ABOUT = {
    "name": "A file's name or the end of its path, which may hold * and ?.",
    "term": "One line of literal text, not a regular expression.",
    "file": "The file to search. The default is the open file.",
    "dir": "The folder to search. The default is the working directory.",
}


def _report(context: Context, found: str, rows: list[str]) -> str:
    if len(rows) > context.settings.max_results:
        return f"Found {found}. {_NARROW}"
    return "\n".join([f"Found {found}:", *rows])


def _check_term(term: str) -> None:
    if not term or "\n" in term:
        raise CommandError("The search term must be one line of text, and not empty.")


def _files_named(context: Context, name: str, folder: str) -> list[str]:
    tail = name.removeprefix("./")
    depth = tail.count("/") + 1
    with context.suggesting(folder):
        everything = context.files.walk(folder)
    return [
        posixpath.join(folder, path)
        for path in everything
        if (end := "/".join(path.split("/")[-depth:])) == tail or fnmatch.fnmatchcase(end, tail)
    ]


@command(read_only=True, about=ABOUT)
def find_file(context: Context, name: str, dir: str = ".") -> str:
    """List the files under DIR whose name matches NAME, which may hold * and ?."""
    folder = context.resolve(dir)
    paths = _files_named(context, name, folder)
    if not paths and context.settings.suggest_paths:
        wider = f"*{name.strip('*')}*"
        if paths := _files_named(context, wider, folder):
            name = wider
    if not paths:
        return f'No files named "{name}" in {folder}.'
    return _report(context, f'{plural(len(paths), "file")} named "{name}" in {folder}', paths)


@command(read_only=True, about=ABOUT)
def search_file(context: Context, term: str, file: str | None = None) -> str:
    """List the lines of FILE, or of the open file, that hold the literal text TERM."""
    _check_term(term)
    path = context.resolve(file) if file else context.require_open_file()
    document = context.read(path)
    found = {number: line for number, line in enumerate(document.lines, 1) if term in line}
    rows = [f"Line {number}:{shown(line)}" for number, line in found.items()]
    if len(rows) <= context.settings.max_results:
        context.memory.showed(path, document, set(found))
    if not rows:
        return f'No matches for "{term}" in {path}.'
    return _report(context, f'{plural(len(rows), "match", "es")} for "{term}" in {path}', rows)


@command(read_only=True, about=ABOUT)
def search_dir(context: Context, term: str, dir: str = ".") -> str:
    """Find the literal text TERM in the files under DIR."""
    _check_term(term)
    folder = context.resolve(dir)
    with context.suggesting(folder):
        hits, complete = context.files.search(folder, term)
    if not hits:
        return f'No matches for "{term}" in {folder}.'
    counts = Counter(hit.path for hit in hits)
    if not complete:
        return f'Found over {len(hits)} matches for "{term}" in {folder}. {_NARROW}'
    matches = plural(len(hits), "match", "es")
    files = plural(len(counts), "file")
    found = f'{matches} for "{term}" in {files} under {folder}'
    if len(counts) > context.settings.max_results:
        hotspots = _hotspots(folder, counts) if context.settings.search_hotspots else ""
        return f"Found {found}. {_NARROW}{hotspots}"
    rows = []
    for path, count in counts.items():
        rows.append(f"{posixpath.join(folder, path)} ({plural(count, 'match', 'es')})")
        if context.settings.search_lines and len(hits) <= _FEW:
            for hit in (hit for hit in hits if hit.path == path):
                rows.append(f"  {hit.line}:{_around(term, _whole_line(context, folder, hit))}")
    return "\n".join([f"Found {found}:", *rows])


def _whole_line(context: Context, folder: str, hit: Hit) -> str:
    """Read a matching line from its file, since the search may have cut it within a secret."""
    if not hit.is_cut:
        return hit.text
    try:
        lines = context.files.read(posixpath.join(folder, hit.path)).split(b"\n", hit.line)
        return lines[hit.line - 1].decode("utf-8", "replace")
    except (FileError, IndexError):  # the file is too large, or has just changed
        return "(a long line)"


def _around(term: str, line: str) -> str:
    """The part of a long line that holds the term."""
    line = line.strip()
    start = max(0, min(line.find(term) - _WIDTH // 2, len(line) - _WIDTH))
    before = "..." if start else ""
    after = "..." if start + _WIDTH < len(line) else ""
    return before + shown(excerpt(line, start, start + _WIDTH)) + after


def _hotspots(folder: str, counts: Counter[str]) -> str:
    shared = posixpath.commonpath(list(counts))
    depth = 2 + (shared.count("/") + 1 if shared else 0)
    folders: Counter[str] = Counter()
    for path, count in counts.items():
        folders["/".join(path.split("/")[:-1][:depth])] += count
    rows = [f"{posixpath.join(folder, path, '')} ({n})" for path, n in folders.most_common(5)]
    rows += [f"{posixpath.join(folder, path)} ({n})" for path, n in counts.most_common(3)]
    return "\n".join([" Most are in:", *rows])


def _begin(context: Context, term: str, results: list[tuple[str, int]]) -> CommandResult:
    """Begin the paper's iterative search, which shows one result at a time."""
    context.memory.viewer.results = results
    context.memory.viewer.result_number = 0
    return _go(context, 1) if results else CommandResult(f'No matches for "{term}".')


def _go(context: Context, step: int) -> CommandResult:
    viewer = context.memory.viewer
    number = viewer.result_number + step
    count = len(viewer.results)
    if not count:
        raise CommandError("There are no results to move through. Search first.")
    if not 1 <= number <= count:
        end = "last" if step > 0 else "first"
        raise CommandError(f"Result {viewer.result_number} of {count} is the {end} one.")
    viewer.result_number = number  # even if the file is gone, so that it can be passed
    path, line = viewer.results[number - 1]
    window = show_file(context, path, line)
    return f"Result {number} of {count}, on line {line}:\n" + window


@command("find_file", read_only=True, about=ABOUT)
def _find_file(context: Context, name: str, dir: str = ".") -> CommandResult:
    """Open the first file under DIR whose name matches NAME, which may hold * and ?."""
    paths = _files_named(context, name, context.resolve(dir))
    return _begin(context, name, [(path, 1) for path in paths])


@command("search_file", read_only=True, about=ABOUT)
def _search_file(context: Context, term: str, file: str | None = None) -> CommandResult:
    """Show the first line of FILE, or of the open file, that holds the literal text TERM."""
    _check_term(term)
    path = context.resolve(file) if file else context.require_open_file()
    lines = enumerate(context.read(path).lines, 1)
    return _begin(context, term, [(path, number) for number, line in lines if term in line])


@command("search_dir", read_only=True, about=ABOUT)
def _search_dir(context: Context, term: str, dir: str = ".") -> CommandResult:
    """Show the first line in the files under DIR that holds the literal text TERM."""
    _check_term(term)
    folder = context.resolve(dir)
    hits, _ = context.files.search(folder, term)
    return _begin(context, term, [(posixpath.join(folder, hit.path), hit.line) for hit in hits])


@command("next", read_only=True)
def _next(context: Context) -> CommandResult:
    """Show the next result of the last search."""
    return _go(context, 1)


@command("prev", read_only=True)
def _prev(context: Context) -> CommandResult:
    """Show the previous result of the last search."""
    return _go(context, -1)


MOVES = {each.name: each for each in (_next, _prev)}
ITERATIVE = {each.name: each for each in (_find_file, _search_file, _search_dir)}
