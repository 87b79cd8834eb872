"""Where Handrail keeps what it stores for the user."""

from pathlib import Path

import platformdirs


def runs_folder() -> Path:
    return platformdirs.user_state_path("handrail") / "runs"


def journals_folder() -> Path:
    return platformdirs.user_state_path("handrail") / "journals"


def writes_folder() -> Path:
    """Holds the record of each write to a user's folder, for `apply --undo`."""
    return platformdirs.user_state_path("handrail") / "writes"


def links_folder() -> Path:
    """Holds a link to each run that was given a folder of its own with --out."""
    return platformdirs.user_state_path("handrail") / "links"


def trust_folder() -> Path:
    return platformdirs.user_state_path("handrail") / "trusted"
