"""Times `handrail hook` at a session's start, and at a stop with no change."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(event, session, repo, state):
    data = json.dumps({"hook_event_name": event, "session_id": session, "cwd": str(repo)})
    command = [Path(sys.executable).with_name("handrail"), "hook"]
    env = os.environ | {"XDG_STATE_HOME": state}
    began = time.perf_counter()
    printed = subprocess.check_output(command, input=data, text=True, env=env)
    assert not printed, printed
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repo", type=Path, help="a git repository, which is only read")
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as state:
        for event in ("SessionStart", "Stop"):
            times = [seconds(event, str(n), options.repo, state) for n in range(options.runs)]
            print(f"{event}: median {statistics.median(times):.2f} s, most {max(times):.2f} s")


if __name__ == "__main__":
    main()
