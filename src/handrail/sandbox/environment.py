"""The variables that the model's shell starts with. Keys stay out: only listed names pass."""

import base64
import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Mapping, Sequence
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
_PRINT_SITE_FOLDERS = (
    "import site; print('\\n'.join(site.getsitepackages() + [site.getusersitepackages()]))"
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


def pointed_at_copy(
    env: Mapping[str, str], layout: Layout, prefix: Sequence[str] = ()
) -> dict[str, str]:
    """Make programs and imports come from the copy, where they came from the checkout.

    The project's Python is asked for its folders, and `prefix` confines it.
    """

    def in_copy(path: str) -> str:
        if not Path(path).is_relative_to(layout.origin):
            return path
        copy = layout.tree / Path(path).relative_to(layout.origin)
        return str(copy) if copy.exists() else path

    env = dict(env)
    for name in env.keys() & {"PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV"}:
        env[name] = ":".join(map(in_copy, env[name].split(":")))
    if editable := [in_copy(str(each)) for each in _editable_folders(env, layout.origin, prefix)]:
        env["PYTHONPATH"] = ":".join(filter(None, [env.get("PYTHONPATH"), *editable]))
    return env


def _editable_folders(env: Mapping[str, str], origin: Path, prefix: Sequence[str]) -> list[Path]:
    """The folders of the checkout that an editable install puts on Python's path."""
    python = shutil.which("python3", path=env["PATH"])
    if not python:
        return []
    command = [*prefix, python, "-c", _PRINT_SITE_FOLDERS]
    answer = subprocess.run(command, input=b"", capture_output=True, env=env, cwd="/")
    inside = re.escape(str(origin))
    folders: list[Path] = []
    for site in map(Path, os.fsdecode(answer.stdout).splitlines()):
        for file in filter(os.path.isfile, site.glob("*.pth")):
            lines = os.fsdecode(file.read_bytes())
            folders += map(Path, re.findall(rf"(?m)^{inside}(?:/.*)?$", lines))
        # setuptools and hatch can also write an import hook, which names each package.
        for file in filter(os.path.isfile, site.glob("_*editable*.py")):
            hook = os.fsdecode(file.read_bytes()).partition("NAMESPACES")[0]
            folders += (Path(p).parent for p in re.findall(rf"['\"]({inside}/[^'\"]*)", hook))
    return list(dict.fromkeys(folders))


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
