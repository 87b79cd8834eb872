"""Runs git against a forge, and finds or clones the issue's project."""

import base64
import contextlib
import os
import re
import tempfile
from pathlib import Path

from handrail.errors import InputError, ProviderError
from handrail.forge.api import Unavailable, retrying
from handrail.forge.services import Forge
from handrail.repository.git import GitError, git
from handrail.repository.locating import surrounding_repository
from handrail.repository.removal import remove_tree
from handrail.storage import runs_folder

_PASSING_FAULT = re.compile(
    r"(error:|HTTP) (5\d\d|429)\b|Empty reply from server|Connection reset|unexpected disconnect"
)


def remote_git(forge: Forge, *arguments: str, cwd: Path) -> str:
    def attempt() -> str:
        try:
            return os.fsdecode(git(*arguments, cwd=cwd, env=_git_env(forge)))
        except GitError as error:
            kind = Unavailable if _PASSING_FAULT.search(str(error)) else ProviderError
            raise kind(str(error)) from None

    return retrying(attempt, forge.note)


def require_push_access(forge: Forge) -> None:
    """Asks git's own endpoint, since the APIs tell a user's role and not what a token may do."""
    address = forge.address
    with tempfile.TemporaryDirectory() as temporary:
        git("init", "--quiet", "--bare", "--template=", cwd=Path(temporary))
        probe = f":refs/heads/{forge.branch_prefix}probe"
        try:
            remote_git(forge, "push", "--dry-run", address.clone_url, probe, cwd=Path(temporary))
        except Unavailable:
            raise
        except ProviderError as error:
            raise InputError(f"the token cannot push to {address.project}: {error}") from None


def _git_env(forge: Forge) -> dict[str, str]:
    """The token goes in the environment, to keep it out of argument lists and files."""
    env = {name: value for name, value in os.environ.items() if name.startswith("GIT_SSL")}
    env["GIT_TERMINAL_PROMPT"] = "0"
    if forge.token:
        login = base64.b64encode(f"{forge.git_user}:{forge.token}".encode()).decode()
        env |= {
            "GIT_CONFIG_COUNT": "2",
            "GIT_CONFIG_KEY_0": f"http.{forge.address.site}/.extraHeader",
            "GIT_CONFIG_VALUE_0": f"Authorization: Basic {login}",
            "GIT_CONFIG_KEY_1": "http.followRedirects",
            "GIT_CONFIG_VALUE_1": "false",
        }
    return env


def is_clone_of(forge: Forge, folder: Path) -> bool:
    """Whether one of the checkout's remotes is the issue's project."""
    try:
        remotes = git("config", "--local", "--get-regexp", r"^remote\..*\.url$", cwd=folder)
    except GitError:
        return False
    return any(map(forge.address.is_remote, os.fsdecode(remotes).split()))


def find_or_clone(forge: Forge) -> Path:
    """The current checkout if it is the issue's project, and otherwise a new clone."""
    address = forge.address
    with contextlib.suppress(InputError):
        here = surrounding_repository()
        if is_clone_of(forge, here):
            return here
    clones = runs_folder().with_name("clones")
    clones.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{Path(address.project).name}-", dir=clones)).resolve()
    forge.note(f"Cloning {address.clone_url} into {folder}")
    try:
        remote_git(forge, "clone", "--quiet", address.clone_url, ".", cwd=folder)
    except ProviderError:
        remove_tree(folder)
        raise
    return folder
