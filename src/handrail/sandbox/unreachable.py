"""Explains a command that failed because it could not reach a server on localhost."""

import re
from collections.abc import Collection

from handrail.sandbox.ports import ports_of_this_machine
from handrail.sandbox.shell import Execution

# A refused connection, as worded by the C library, Node, curl, MySQL and PostgreSQL.
_NO_SERVER = re.compile(
    r"(?i)connection refused|ECONNREFUSED|(couldn't|could not|can't) connect to"
    r"|server running locally"
)
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1)\b\W{1,5}(?:port\W)?(\d{2,5})\b")


def ports_kept_out(done: Execution, allowed: Collection[int]) -> str | None:
    """Explain a refused connection if its server is running outside the sandbox's own loopback."""
    if not _was_refused(done):
        return None
    named = {int(port) for port in _LOCAL_PORT.findall(done.output)}
    if not (ports := sorted(named & ports_of_this_machine() - set(allowed))):
        return None
    flags = " ".join(f"--allow-port {port}" for port in ports)
    problem = "it needs a server of this machine, which the sandbox cannot reach"
    if done.service_addresses:
        return f"{problem}. {_about_services(done)}, or allow the other with {flags}"
    return f"{problem}. Allow that with {flags}, or start one inside with --service CMD"


def server_advice(done: Execution, allowed: Collection[int]) -> str | None:
    """Suggest how to reach a server. It is only advice, since the refusal may be the bug to fix."""
    ports = ports_of_this_machine()
    if done.status and (idle := [str(port) for port in allowed if port not in ports]):
        return f"Nothing on this machine listens on the allowed port {', '.join(idle)}."
    if not _was_refused(done):
        return None
    if done.service_addresses:
        return (
            f"The check could not connect to a server. {_about_services(done)}, add another "
            "--service CMD, or reach a server of this machine with --allow-port PORT."
        )
    return (
        "The check could not connect to a server. If it needs one, start it in the sandbox with "
        "--service CMD, or reach one of this machine with --allow-port PORT."
    )


def _about_services(done: Execution) -> str:
    return f"Your services listen on {', '.join(done.service_addresses)}: point the check there"


def _was_refused(done: Execution) -> bool:
    return bool(done.status and _NO_SERVER.search(done.output))
