"""The paper's iterative search, which shows one result at a time in the viewer."""

import posixpath

from handrail.aci.command import command
from handrail.aci.commands import search
from handrail.aci.commands.file_viewer import show_file
from handrail.aci.context import Context
from handrail.aci.results import CommandError, CommandResult


def _begin(context: Context, term: str, results: list[tuple[str, int]]) -> CommandResult:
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


@command("find_file", read_only=True, about=search.ABOUT)
def _find_file(context: Context, name: str, dir: str = ".") -> CommandResult:
    """Open the first file under DIR whose name matches NAME, which may hold * and ?."""
    paths = search.files_named(context, name, context.resolve(dir))
    return _begin(context, name, [(path, 1) for path in paths])


@command("search_file", read_only=True, about=search.ABOUT)
def _search_file(context: Context, term: str, file: str | None = None) -> CommandResult:
    """Show the first line of FILE, or of the open file, that holds the literal text TERM."""
    search.check_term(term)
    path = context.resolve(file) if file else context.require_open_file()
    lines = enumerate(context.read(path).lines, 1)
    return _begin(context, term, [(path, number) for number, line in lines if term in line])


@command("search_dir", read_only=True, about=search.ABOUT)
def _search_dir(context: Context, term: str, dir: str = ".") -> CommandResult:
    """Show the first line in the files under DIR that holds the literal text TERM."""
    search.check_term(term)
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
SEARCHES = {each.name: each for each in (_find_file, _search_file, _search_dir)}
