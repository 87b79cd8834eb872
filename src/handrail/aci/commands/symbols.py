"""Commands that find functions and classes by name."""

import difflib
import posixpath
import re

from handrail.aci.command import command
from handrail.aci.commands import file_viewer, search
from handrail.aci.context import CommandError, CommandResult, Context
from handrail.editing.document import Document
from handrail.editing.guards import is_too_large
from handrail.editing.outline import Symbol, has_outline, outline
from handrail.editing.statements import is_python
from handrail.printable import plural
from handrail.sandbox.files import FileError, Hit

_KEYWORDS = "def|class|function|func|fn|interface|struct|enum|trait|impl|type|const|let|var"
_MOST_FILES_READ = 60
_MINIFIED = 500  # characters in a line


def _symbols(path: str, document: Document) -> tuple[Symbol, ...]:
    if not has_outline(path):
        raise CommandError(f"The language of {path} has no outline. Use search_file.")
    if is_too_large(document):
        raise CommandError(f"{path} is too large for an outline. Use search_file.")
    return outline(path, document)


@command(
    "outline", read_only=True, about={"file": "The file to outline. The default is the open file."}
)
def outline_file(context: Context, file: str | None = None) -> str:
    """List the classes and functions of FILE, or of the open file, with their lines."""
    path = context.resolve(file) if file else context.require_open_file()
    document = context.read(path)
    symbols = _symbols(path, document)
    if not symbols:
        return f"{path} defines no class or function."
    most = context.settings.window
    depth = max((d for d in range(3) if sum(s.depth <= d for s in symbols) <= most), default=0)
    # A file that is one large class would otherwise have an outline of one line.
    if depth == 0 and sum(s.depth <= 1 for s in symbols) <= 3 * most:
        depth = 1
    shown = [symbol for symbol in symbols if symbol.depth <= depth][: 3 * most]
    context.memory.showed(path, document, {n for s in shown for n in (s.first, s.last)})
    rows = [
        f"{'  ' * s.depth}{s.name.rpartition('.')[2] if s.depth else s.name} {s.first}-{s.last}"
        for s in shown
    ]
    if len(shown) < len(symbols):
        rows.append(f"({len(symbols) - len(shown)} more are not shown)")
    return "\n".join([f"[Outline: {path} ({plural(len(document.lines), 'line')})]", *rows])


@command(
    "open",
    read_only=True,
    usage="open PATH [LINE|SYMBOL]",
    about={"path": "The file to show.", "line": "A line number, or the name of a definition."},
)
def open_by_symbol(context: Context, path: str, line: str | None = None) -> CommandResult:
    """Show a window of a file, at LINE or at a SYMBOL such as Class.method, and open it."""
    line = line or "0"
    if number := re.fullmatch(r"(-?\d{1,18})([:,-]\d+)?", line):  # a range opens at its start
        return file_viewer.show_file(context, path, int(number[1]))
    path = context.resolve(path)
    document = context.read(path)
    symbols = _symbols(path, document)
    name = _dotted(line)
    found = [s for s in symbols if s.name == name] or [s for s in symbols if s.is_called(name)]
    if not found:
        last = name.rpartition(".")[2]
        close = difflib.get_close_matches(last, {s.name.rpartition(".")[2] for s in symbols})
        nearest = ", ".join([s.name for word in close for s in symbols if s.is_called(word)][:5])
        advice = f"The nearest: {nearest}." if nearest else "Try find_symbol."
        raise CommandError(f"{path} does not define {line}. {advice}")
    first, *others = found
    window = file_viewer.show(context, path, document, first.first - 5, first.first)
    listed = ", ".join(f"{s.name} (line {s.first})" for s in others[:8])
    if len(others) > 8:
        listed += " ..."
    return window + f"\nThe name also fits {listed}." if others else window


def _dotted(name: str) -> str:
    return name.removesuffix("()").replace("::", ".")


@command(
    read_only=True,
    about={"name": "A name, such as parse or Parser.parse.", "dir": search.ABOUT["dir"]},
)
def find_symbol(context: Context, name: str, dir: str = ".") -> str:
    """Find where a class, function or Class.method is defined."""
    name = _dotted(name)
    folder = context.resolve(dir)
    if not re.fullmatch(r"[\w$]+(\.[\w$#]+)*", name):
        raise CommandError("NAME must be a name, such as parse or Parser.parse.")
    certain, possible = _likely_definitions(context, folder, name)
    rows = [
        f"{posixpath.join(folder, hit.path)}:{hit.line} {name}"
        for hit in certain
        if is_python(hit.path) and re.match(rf"{re.escape(name)}\s*[:=]", hit.text)
    ]
    paths = list(dict.fromkeys(posixpath.join(folder, hit.path) for hit in certain + possible))
    for path in paths[:_MOST_FILES_READ]:
        if len(rows) > context.settings.max_results:
            break
        try:
            symbols = _symbols(path, context.read(path, suggest=False))
        except (CommandError, FileError):
            continue
        rows += [f"{path}:{s.first} {s.name}" for s in symbols if s.is_called(name)]
    if len(rows) > context.settings.max_results:
        return f"{name} is defined in too many places to list. Give its class, or a DIR."
    unread = len(paths) - _MOST_FILES_READ
    if unread > 0:
        rows.append(f"({plural(unread, 'more file')} may define it. Give a DIR to look there.)")
    if not rows and "." in name:  # it may be inherited, or named through an object or a module
        last = name.rpartition(".")[2]
        elsewhere = find_symbol.function(context, last, dir)
        return f"{name} is not defined by that name. Looking for {last} alone:\n{elsewhere}"
    return "\n".join(rows) or f"No definition of {name} in {folder}. Try search_dir."


def _likely_definitions(context: Context, folder: str, name: str) -> tuple[list[Hit], list[Hit]]:
    """Lines that define a name, or its class, by a keyword; and lines that may do so without."""
    word = name.split(".")[-2:][0]
    with context.suggesting(folder):
        hits, complete = context.files.search(folder, word)
    if not complete:
        prefixes = ("def", "class", "function", "func", "fn")
        hits = [hit for p in prefixes for hit in context.files.search(folder, f"{p} {word}")[0]]
    hits = [hit for hit in hits if len(hit.text) < _MINIFIED and has_outline(hit.path)]
    word = re.escape(word)
    certain = re.compile(rf"\b({_KEYWORDS})\W+{word}(?![\w$])|^{word}\s*[:=](?!=)")
    owner = rf"\b{word}(\.prototype|::|(\[.*\])?\) \w+\(|(<.*>)? \{{)"
    heading = rf"(?<![\w$.]){word}\s*[(<]([^;]*|.*}})$"  # a call would end with a semicolon
    binding = rf"\b{word}\s*[:=].*(function|=>|\($)"
    possible = re.compile(owner if "." in name else rf"{heading}|{binding}")
    return [hit for hit in hits if certain.search(hit.text)], sorted(
        (hit for hit in hits if not is_python(hit.path) and possible.search(hit.text)),
        key=lambda hit: not hit.text.endswith("{"),
    )
