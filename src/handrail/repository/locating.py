"""Finds the folder that the user means."""

import os
from pathlib import Path

from handrail.errors import InputError
from handrail.repository.checkouts import Checkout
from handrail.repository.git import git


def existing_folder(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"{path} is not a folder")
    return folder


def repository_top(folder: Path) -> Path | None:
    """The nearest folder, from this one up, that has a .git. Home and / are never a project."""
    tops = (top for top in (folder, *folder.parents) if not _is_too_wide(top))
    return next((top for top in tops if (top / ".git").exists()), None)


def surrounding_checkout(folder: Path) -> Checkout | None:
    return Checkout.at(repository_top(folder) or folder)


def tracking_repository(folder: Path) -> Path | None:
    """The top of a repository above this folder that tracks some file of it, if there is one."""
    top = repository_top(folder)
    if not top or top == folder or not (folder.is_dir() and Checkout.at(top)):
        return None
    return top if git("ls-files", cwd=folder) else None


def surrounding_repository() -> Path:
    """The top of the git repository that holds the working directory, or else that directory."""
    here = Path.cwd().resolve()
    folder = repository_top(here) or here
    if _is_too_wide(folder):
        raise InputError(f"{here} is not a project's folder; go to one, or name it with --repo")
    return folder


def _is_too_wide(folder: Path) -> bool:
    return folder in (Path.home().resolve(), Path("/"))
