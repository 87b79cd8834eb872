"""What GitHub Actions tells a job, and the summary that a job leaves."""

import json
import os
from pathlib import Path
from typing import Any

from handrail.errors import InputError
from handrail.forge.address import Address, parse_address


def _variable(name: str) -> str | None:
    return os.environ.get(name) if os.environ.get("GITHUB_ACTIONS") == "true" else None


def event() -> dict[str, Any]:
    """What set off this workflow. It is empty outside one."""
    if not (path := _variable("GITHUB_EVENT_PATH")):
        return {}
    try:
        return dict(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the workflow's event in {path}: {error}") from None


def triggering_issue(*addresses: Address) -> dict[str, Any] | None:
    """The issue as it was when it set off this workflow, if it did. A rerun gets the same."""
    issue: dict[str, Any] = event().get("issue") or {}
    return issue if parse_address(issue.get("html_url", "")) in addresses else None


def job_url() -> str | None:
    site, project, run = (_variable(f"GITHUB_{n}") for n in ("SERVER_URL", "REPOSITORY", "RUN_ID"))
    return f"{site}/{project}/actions/runs/{run}" if site and project and run else None


def summary_file() -> Path | None:
    return Path(path) if (path := _variable("GITHUB_STEP_SUMMARY")) else None
