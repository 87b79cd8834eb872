"""The variables that the model's shell starts with. Keys stay out: only listed names pass."""

import base64
import contextlib
import hashlib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from handrail.config.sandbox import SandboxSettings
from handrail.sandbox import toolchains
from handrail.sandbox.launcher import Layout
from handrail.secrets.values import secrets_of_variable

_GENERAL = re.compile(r"PATH|HOME|USER|LOGNAME|LANG|LC_[A-Z]+|TZ")
_NETWORK = re.compile(
    r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
    r"|PIP_(CERT|INDEX_URL)|UV_DEFAULT_INDEX|GOPROXY"
)
MODELS_SHELL = "HANDRAIL_SHELL"  # is set there, so that our own program can tell
_UNATTENDED = {
    MODELS_SHELL: "1",
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "NO_COLOR": "1",
    "PIP_PROGRESS_BAR": "off",
    "PYTHONUNBUFFERED": "1",  # or a timeout loses what was printed
    # A .pyc is trusted if its source's size and second match, so it can hide a quick edit.
    "PYTHONDONTWRITEBYTECODE": "1",
}


def image_environment(settings: SandboxSettings) -> dict[str, str]:
    """What is added to an image's own variables."""
    passed = {name: os.environ[name] for name in settings.pass_env if name in os.environ}
    return _UNATTENDED | passed | settings.env


def local_environment(settings: SandboxSettings, layout: Layout, network: bool) -> dict[str, str]:
    """The variables for a shell that uses this machine's toolchains."""
    of_toolchains = toolchains.variable_names()
    env = {
        name: value
        for name, value in os.environ.items()
        if _GENERAL.fullmatch(name)
        or (network and _NETWORK.fullmatch(name))
        or (name in of_toolchains and not any(secrets_of_variable(name, value)))
    }
    env.setdefault("PATH", os.defpath)
    env.setdefault("HOME", str(Path.home()))
    work = Path(layout.subfolder)
    env |= activation([layout.origin / folder for folder in (work, *work.parents)], env, network)
    return env | toolchains.added_variables(env, network) | image_environment(settings)


def activation(folders: list[Path], env: Mapping[str, str], network: bool) -> dict[str, str]:
    """The variables that activate the Python environment which belongs to a project.

    `folders` lead from the one to work in up to the project's top.
    """
    own = (folder / name for folder in folders for name in (".venv", "venv"))
    if venv := next((venv for venv in own if os.path.exists(venv / "pyvenv.cfg")), None):
        # uv takes a copied pyproject.toml for a changed one, and would build the project again.
        is_synced = not network and venv.name == ".venv" and (venv.parent / "uv.lock").exists()
        return _activate("VIRTUAL_ENV", venv, env) | ({"UV_NO_SYNC": "1"} if is_synced else {})
    if env.get("VIRTUAL_ENV") or env.get("CONDA_DEFAULT_ENV", "base") != "base":
        return {}  # the user has chosen one
    for folder in folders:
        if venv := _poetry_environment(folder, env):
            return _activate("VIRTUAL_ENV", venv, env)
        if prefix := _conda_environment(folder, env):
            return _activate("CONDA_PREFIX", prefix, env) | {"CONDA_DEFAULT_ENV": prefix.name}
    return {}


def _activate(variable: str, prefix: Path, env: Mapping[str, str]) -> dict[str, str]:
    return {variable: str(prefix), "PATH": f"{prefix}/bin:{env['PATH']}"}


def _poetry_environment(project: Path, env: Mapping[str, str]) -> Path | None:
    """Poetry names it NAME-HASH-pyX.Y, where the hash is that of the project's path."""
    digest = hashlib.sha256(os.fsencode(project.resolve())).digest()
    pattern = f"*-{base64.urlsafe_b64encode(digest).decode()[:8]}-py*"
    stores = toolchains.stores(toolchains.TOOLCHAINS["Poetry"], env)
    places = [place for store in stores for place in (store, store / "virtualenvs")]
    found = {venv for place in places for venv in place.glob(pattern)}
    if len(found) > 1:
        found = set(filter(_is_poetrys_choice, found))
    return min(found, default=None)


def _is_poetrys_choice(venv: Path) -> bool:
    name, _, version = venv.name.rpartition("-py")
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        choices = tomllib.loads((venv.parent / "envs.toml").read_text())
        return bool(choices[name]["minor"] == version)
    return False


def _conda_environment(project: Path, env: Mapping[str, str]) -> Path | None:
    """The one that the project's environment.yml names."""
    files = filter(os.path.isfile, (project / "environment.yml", project / "environment.yaml"))
    text = next((file.read_text(errors="replace") for file in files), "")
    if not (name := re.search(r"""(?m)^name: *["']?(\w[\w.-]*)""", text)):
        return None
    places = toolchains.stores(toolchains.TOOLCHAINS["conda"], env)
    places += (conda.parent.parent / "envs" for conda in toolchains.expand("$CONDA_EXE", env))
    prefixes = (place / name[1] for place in places)
    return next((prefix for prefix in prefixes if os.path.isdir(prefix / "conda-meta")), None)
