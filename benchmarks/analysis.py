"""Measures how fast runs are analysed, and how fast the viewer shows them.

    python -m benchmarks.analysis [FOLDER]

FOLDER holds sweagent-gpt4.tar.xz and mini-gemini3pro.tar.xz. Chromium must be on PATH. The exit
status is 1 if a target is missed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from os import link
from pathlib import Path
from statistics import median
from urllib.request import urlopen

from handrail.evaluation.sources import unpack
from tests.analysis.samples import own_log
from tests.analysis.serving import chromium, serving
from tests.scripting import HANDRAIL
from tests.support import SHARED

SETS = ("sweagent-gpt4", "mini-gemini3pro")
MOST_SECONDS, MOST_MB, MOST_GROWTH, MOST_SECONDS_TO_SHOW = 10, 300, 11, 1
# A child starts with its parent's peak memory, so a small process in between does the measuring.
MEASURE = (
    "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    "u = r.getrusage(r.RUSAGE_CHILDREN); "
    "print(u.ru_maxrss, u.ru_utime + u.ru_stime, file=sys.stderr)"
)
# From the start of the navigation to the frame after the one that holds the element.
TIME_TO_SHOW = """
window.shownAt = selector => new Promise(done => {
  const look = () => requestAnimationFrame(document.querySelector(selector)
    ? () => done(performance.now() / 1000) : look);
  look();
});
window.shown = shownAt(".rows .row, .card.current .exchange");
"""


def analyse(folder: Path) -> tuple[float, float]:
    start = time.monotonic()
    command = [sys.executable, "-c", MEASURE, *HANDRAIL, "analyze", "--json", folder]
    done = subprocess.run(command, capture_output=True, check=True)
    seconds, found = time.monotonic() - start, json.loads(done.stdout)
    peak, processor = map(float, done.stderr.split())
    megabytes = peak / (1 << (20 if sys.platform == "darwin" else 10))
    counts = (f"{found[k]:,} {k}" for k in ("runs", "steps", "edits", "rejected_edits", "resolved"))
    print(f"{folder.name}: {', '.join(counts)}")
    print(f"    {seconds:.1f} s ({processor:.1f} s of processor time), {megabytes:.0f} MB")
    return seconds, megabytes


def time_to_show(browser, what: str, url: str) -> float:
    times = []
    for _ in range(5):
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.add_init_script(TIME_TO_SHOW)
        page.goto(url)
        times.append(page.evaluate("shown"))
        page.close()
    print(f"{what}: median {median(times):.2f} s, slowest of 5 {max(times):.2f} s")
    return median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=SHARED / "data/runs")
    archives, met = parser.parse_args().folder, []
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        for name in SETS:
            unpack(archives / f"{name}.tar.xz", work)
            for copy in range(10):
                shutil.copytree(work / name, work / f"{name}-x10/{copy}", copy_function=link)
            (seconds, megabytes), (tenfold, _) = analyse(work / name), analyse(work / f"{name}-x10")
            print(f"    {tenfold / seconds:.1f} times as long")
            met += [seconds < MOST_SECONDS, megabytes < MOST_MB, tenfold / seconds < MOST_GROWTH]
        window = "\n".join(
            f"{n}:    total += price(item, {n})  # a line of code" for n in range(100)
        )
        long_run = own_log(work / "long", [(f"goto {n}", window) for n in range(1000)])
        with chromium(shutil.which("chromium")) as browser:
            for what, path, place in (
                ("A list of 5,000 runs", work / f"{SETS[1]}-x10", "#/runs"),
                ("A run of 1,000 steps", long_run, "#/run/{id}?step=1000"),
            ):
                with serving(path) as url, urlopen(f"{url}data/runs") as index:
                    url += place.format(id=json.load(index)["rows"][0]["id"])
                    met.append(time_to_show(browser, what, url) < MOST_SECONDS_TO_SHOW)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
