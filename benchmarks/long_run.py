"""Measures the memory and the folder of a long run that prints 100 MB in one step.

python -m benchmarks.long_run
"""

import argparse
import os
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

from tests.scripting import HANDRAIL, PROJECT, bash, model_flags
from tests.servers import PROTOCOLS, ScriptedServer
from tests.support import make_repo


def action(step: int, steps: int) -> str:
    if step == steps:
        return "submit"
    if step == 10:
        return "seq 100000000 | head -c 100000000"
    return f"echo '# {step}' >> calc.py" if step % 4 == 0 else f"seq {step} {step + 400}"


def measure(protocol: str, steps: int) -> tuple[float, float]:
    """Peak memory and the folder's size, in MB."""
    numbers = count(1)
    server = ScriptedServer(protocol, lambda _: bash(action(next(numbers), steps)), check=False)
    with server, tempfile.TemporaryDirectory() as temporary:
        repo, run = make_repo(Path(temporary, "repo"), PROJECT), Path(temporary, "run")
        flags = [f"--repo={repo}", f"--out={run}", f"--max-steps={steps}", "--set=limits.cost=none"]
        command = [*HANDRAIL, "fix", "an issue", *flags, *model_flags(server)]
        # A child starts with its parent's peak, so a small process in between does the measuring.
        wrapper = (
            "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, "
            "check=True); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        )
        peak = int(subprocess.check_output([sys.executable, "-c", wrapper, *command]))
        size = sum(os.path.getsize(file) for file in run.rglob("*") if file.is_file())
    return peak * 1024 / 1e6, size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[250, 500, 1000])
    options = parser.parse_args()
    print("| Protocol | Steps | Peak memory | Folder |\n|---|---|---|---|")
    for protocol in PROTOCOLS:
        for steps in options.steps if protocol == "chat" else options.steps[-1:]:
            peak, size = measure(protocol, steps)
            print(f"| {protocol} | {steps} | {peak:.0f} MB | {size:.2f} MB |", flush=True)


if __name__ == "__main__":
    main()
