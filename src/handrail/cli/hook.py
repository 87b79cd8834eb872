"""handrail hook"""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from handrail.errors import HandrailError, InputError
from handrail.printable import visible
from handrail.repository.checkouts import no_filters

_MOST_LINE_CHARACTERS = 700


def configure(parser: ArgumentParser) -> None:
    parser.epilog = (
        "It reads the hook's JSON on standard input. At SessionStart it notes how the repository "
        "stands, and at Stop it checks what has changed since. The exit status is always 0."
    )


def run(options: Namespace) -> int:
    try:
        with no_filters():
            _answer(_read_event())
    except HandrailError as error:
        return report_failure(str(error))
    except Exception as error:  # even a bug of ours must reach the user, and must not block
        return report_failure(f"{type(error).__name__}: {error}")
    return 0


def report_failure(cause: str) -> int:
    _print(for_user=f"nothing was checked: {cause}")
    return 0


def _read_event() -> dict[str, Any]:
    if sys.stdin.isatty():
        raise InputError("this command is for an agent to run; to check by hand, use check")
    try:
        event = json.loads(sys.stdin.buffer.read())
    except ValueError:
        raise InputError("the hook's input is not JSON") from None
    for key in ("hook_event_name", "session_id", "cwd"):
        if not (isinstance(event, dict) and isinstance(event.get(key), str) and event[key]):
            raise InputError(f"the hook's input has no {key}")
    return dict(event)


def _answer(event: dict[str, Any]) -> None:
    from handrail.hooks import session

    cwd = Path(event["cwd"]).resolve()
    if event["hook_event_name"] == "SessionStart":
        _print(*session.on_start(event["session_id"], cwd))
    elif event["hook_event_name"] == "Stop":
        _print(*session.on_stop(event["session_id"], cwd, bool(event.get("stop_hook_active"))))


def _print(for_user: str = "", for_agent: str = "") -> None:
    """Codex refuses an answer that has any key which it does not know."""
    answer = {}
    if for_agent:
        answer["decision"] = "block"
        answer["reason"] = for_agent
    if for_user:
        line = visible(" ".join(for_user.split()))
        if len(line) > _MOST_LINE_CHARACTERS:
            half = _MOST_LINE_CHARACTERS // 2
            line = f"{line[:half]} … {line[-half:]}"  # the advice is at the end
        answer["systemMessage"] = f"Handrail: {line}"
    if answer:
        print(json.dumps(answer))
