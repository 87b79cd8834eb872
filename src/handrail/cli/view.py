"""handrail view"""

import contextlib
import os
import sys
import tempfile
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from handrail.cli import analyze_inputs
from handrail.errors import InputError
from handrail.printable import plural


def configure(parser: ArgumentParser) -> None:
    analyze_inputs.add_paths(parser)
    add = parser.add_argument
    add(
        "--html", metavar="FILE", type=Path, help="write one self-contained page, and serve nothing"
    )
    add("--port", metavar="N", type=int, default=0, help="on 127.0.0.1; default: any free one")
    add("--no-open", action="store_true", help="print the address, and open no browser")
    analyze_inputs.add_diagnosis(parser)


def run(options: Namespace) -> int:
    from handrail.viewer.server import Server, write_page

    if not 0 <= options.port <= 65535:
        raise InputError("--port must be from 0 to 65535")
    library = analyze_inputs.diagnose(options, options.html)
    runs = plural(len(library.runs), "run")
    if options.html:
        with analyze_inputs.writing(options.html) as file:
            write_page(library, file)
        analyze_inputs.warn(f"Wrote {runs} to {options.html}. It holds their code and output.")
        return 0
    with Server(library, options.port) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"Showing {runs} at {server.url} (Ctrl-C stops)", flush=True)
        # With no screen, a text browser would take over the terminal.
        screen = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
        opens = screen and sys.stdout.isatty() and not options.no_open
        with _opened_in_browser(server.url) if opens else contextlib.nullcontext():
            server.serve_forever()
    return 0


@contextlib.contextmanager
def _opened_in_browser(url: str) -> Iterator[None]:
    """Open the page through a private file, since other users can read a command line."""
    import webbrowser

    with tempfile.NamedTemporaryFile("w", prefix="handrail-view-", suffix=".html") as file:
        file.write(f'<meta http-equiv="refresh" content="0;url={url}">')
        file.flush()
        address = Path(file.name).as_uri()
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        yield
