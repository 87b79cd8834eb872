"""Where each toolchain keeps its files, and which variables it reads."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from handrail.secrets.files import holds_credentials

# Variables that name a tool's own folder, and their defaults. Such a folder may hold credentials,
# so the sandbox gets an empty one, with only what the table below lists.
HOMES = {
    "XDG_CACHE_HOME": "$HOME/.cache",
    "XDG_CONFIG_HOME": "$HOME/.config",
    "XDG_DATA_HOME": "$HOME/.local/share",
    "CARGO_HOME": "$HOME/.cargo",
    "GOPATH": "$HOME/go",
    "GRADLE_USER_HOME": "$HOME/.gradle",
    "PLAYWRIGHT_BROWSERS_PATH": "$XDG_CACHE_HOME/ms-playwright",
    "POETRY_CACHE_DIR": "$XDG_CACHE_HOME/pypoetry",
    "npm_config_cache": "$HOME/.npm",
}
_VARIABLE = re.compile(r"\$(\w+)")


@dataclass(frozen=True)
class Toolchain:
    """One toolchain's files and variables.

    Each field is a list of words in one string. A path starts with a variable, and may hold
    wildcards.
    """

    stores: str = ""  # under a throwaway writable layer, or read-only where there can be none
    caches: str = ""  # the same, but of no use unless writable, and so empty without a layer
    programs: str = ""  # read-only, with any credentials file masked
    settings: str = ""  # read-only files, each left out if it holds a credential
    moved_by: str = ""  # keys of those files that name another place for a store
    pinned_by: str = ""  # variables that are set to its first store, or it would choose another
    variables: str = ""  # passed on, as are the variables in the paths
    offline: Mapping[str, str] = field(default_factory=dict)  # set while there is no network


TOOLCHAINS = {
    "Python": Toolchain(
        caches="$PIP_CACHE_DIR $XDG_CACHE_HOME/pip",
        stores="$VIRTUAL_ENV $XDG_DATA_HOME/virtualenvs"
        " $XDG_DATA_HOME/hatch/env $XDG_DATA_HOME/hatch/pythons",
        programs="$PYTHONPATH $PYENV_ROOT $HOME/.local/lib/python3* $XDG_DATA_HOME/pipx/shared",
        variables="PYENV_VERSION",
    ),
    "uv": Toolchain(
        caches="$UV_CACHE_DIR $XDG_CACHE_HOME/uv",
        stores="$UV_PROJECT_ENVIRONMENT $UV_TOOL_DIR"
        " $XDG_DATA_HOME/uv/tools $UV_PYTHON_INSTALL_DIR $XDG_DATA_HOME/uv/python",
        settings="$XDG_CONFIG_HOME/uv/uv.toml $XDG_CONFIG_HOME/uv/.python-version",
        moved_by="cache-dir",
        variables="UV_PYTHON UV_FROZEN UV_NO_SYNC",
        offline={"UV_OFFLINE": "1"},
    ),
    "Poetry": Toolchain(
        stores="$POETRY_VIRTUALENVS_PATH $POETRY_CACHE_DIR/virtualenvs",
        caches="$POETRY_CACHE_DIR/artifacts $POETRY_CACHE_DIR/cache",
        settings="$XDG_CONFIG_HOME/pypoetry/config.toml",
        moved_by="cache-dir path",
        variables="POETRY_VIRTUALENVS_CREATE POETRY_VIRTUALENVS_IN_PROJECT",
    ),
    "conda": Toolchain(
        stores="$CONDA_PREFIX $CONDA_ENVS_PATH $HOME/.conda/envs $MAMBA_ROOT_PREFIX/envs",
        programs="$CONDA_EXE $MAMBA_EXE",
        settings="$HOME/.condarc",
        variables="CONDA_DEFAULT_ENV",
        offline={"CONDA_OFFLINE": "true"},
    ),
    "pre-commit": Toolchain(stores="$PRE_COMMIT_HOME $XDG_CACHE_HOME/pre-commit"),
    "Node": Toolchain(
        caches="$npm_config_cache/_cacache",
        stores="$npm_config_cache/_npx $COREPACK_HOME $XDG_CACHE_HOME/node/corepack"
        " $XDG_CACHE_HOME/node-gyp",
        programs="$NODE_PATH $NVM_DIR $VOLTA_HOME",
        offline={"npm_config_prefer_offline": "true"},
    ),
    "pnpm": Toolchain(
        stores="$PNPM_HOME/store $XDG_DATA_HOME/pnpm/store"
        " $PNPM_HOME/.tools $XDG_DATA_HOME/pnpm/.tools",
        caches="$XDG_CACHE_HOME/pnpm",
        settings="$XDG_CONFIG_HOME/pnpm/rc",
        moved_by="store-dir",
        # pnpm abandons a store from which it cannot make hard links, as across the sandbox's
        # mounts.
        pinned_by="npm_config_store_dir pnpm_config_store_dir",
    ),
    "Yarn": Toolchain(stores="$XDG_CACHE_HOME/yarn $HOME/.yarn/berry/cache"),
    "Playwright": Toolchain(  # not the whole folder, which may hold a signed-in browser profile
        stores="$PLAYWRIGHT_BROWSERS_PATH/chromium* $PLAYWRIGHT_BROWSERS_PATH/firefox*"
        " $PLAYWRIGHT_BROWSERS_PATH/webkit* $PLAYWRIGHT_BROWSERS_PATH/ffmpeg*"
    ),
    "Go": Toolchain(
        stores="$GOMODCACHE $GOPATH/pkg/mod $GOPATH/pkg/sumdb",
        caches="$GOCACHE $XDG_CACHE_HOME/go-build",
        programs="$GOROOT",
        settings="$XDG_CONFIG_HOME/go/env",
        moved_by="GOMODCACHE GOCACHE",
        variables="GOFLAGS GOTOOLCHAIN CGO_ENABLED",
    ),
    "Cargo": Toolchain(
        stores="$CARGO_HOME/registry $CARGO_HOME/git $RUSTUP_HOME $HOME/.rustup",
        caches="$CARGO_TARGET_DIR",
        settings="$CARGO_HOME/config.toml $CARGO_HOME/config",
        moved_by="target-dir directory",
        variables="RUSTUP_TOOLCHAIN RUSTFLAGS",
        offline={"CARGO_NET_OFFLINE": "true"},
    ),
    "C and CMake": Toolchain(
        caches="$CCACHE_DIR $XDG_CACHE_HOME/ccache",
        programs="$LD_LIBRARY_PATH $PKG_CONFIG_PATH $CMAKE_PREFIX_PATH",
        variables="CC CXX CFLAGS CXXFLAGS LDFLAGS CMAKE_GENERATOR SDKROOT DYLD_LIBRARY_PATH",
    ),
    "Maven": Toolchain(
        stores="$HOME/.m2/repository $HOME/.m2/wrapper",
        programs="$JAVA_HOME",
        settings="$HOME/.m2/settings.xml $HOME/.m2/toolchains.xml",
        moved_by="localRepository",
        variables="MAVEN_OPTS MAVEN_ARGS",
        # Maven refuses a file that came from a mirror which only a hidden settings.xml names.
        offline={
            "MAVEN_OPTS": "$MAVEN_OPTS -Daether.enhancedLocalRepository.trackingFilename=none"
        },
    ),
    "Gradle": Toolchain(
        caches="$GRADLE_USER_HOME/caches $GRADLE_USER_HOME/wrapper $GRADLE_USER_HOME/jdks",
        settings="$GRADLE_USER_HOME/gradle.properties",
        variables="GRADLE_OPTS",
    ),
    "Ruby": Toolchain(stores="$GEM_HOME", programs="$GEM_PATH"),
    "mise and asdf": Toolchain(programs="$XDG_DATA_HOME/mise", settings="$HOME/.tool-versions"),
}


def variable_names() -> set[str]:
    names = set(HOMES)
    for tool in TOOLCHAINS.values():
        for paths in (tool.stores, tool.caches, tool.programs, tool.settings):
            names.update(_VARIABLE.findall(paths))
        names.update(tool.variables.split())
    return names


def added_variables(env: Mapping[str, str], network: bool) -> dict[str, str]:
    added: dict[str, str] = {}
    for tool in TOOLCHAINS.values():
        if tool.pinned_by and (store := next(filter(os.path.isdir, stores(tool, env)), None)):
            added |= dict.fromkeys(tool.pinned_by.split(), str(store))
        for name, value in () if network else tool.offline.items():
            added[name] = value.replace(f"${name}", env.get(name, "")).strip()
    return added


def expand(patterns: str, env: Mapping[str, str]) -> list[Path]:
    """The paths that these patterns name. Only those found by a wildcard are sure to exist."""
    found: list[Path] = []
    for pattern in patterns.split():
        variable, _, rest = pattern.removeprefix("$").partition("/")
        for folder in _values(variable, env):
            names = sorted(glob.glob(rest, root_dir=folder)) if "*" in rest else [rest]
            found += (folder / name for name in names)
    return found


def _values(variable: str, env: Mapping[str, str]) -> list[Path]:
    if not env.get(variable) and variable in HOMES:
        other, _, rest = HOMES[variable].removeprefix("$").partition("/")
        return [folder / rest for folder in _values(other, env)]
    paths = env.get(variable, "").split(":")
    return [Path(os.path.normpath(path)) for path in paths if path.startswith("/")]


def stores(tool: Toolchain, env: Mapping[str, str]) -> list[Path]:
    return [*_moved_stores(tool, env), *expand(tool.stores, env)]


def settings_files(tool: Toolchain, env: Mapping[str, str]) -> list[Path]:
    return [f for f in expand(tool.settings, env) if os.path.isfile(f) and not holds_credentials(f)]


def _moved_stores(tool: Toolchain, env: Mapping[str, str]) -> Iterator[Path]:
    for file in settings_files(tool, env):
        text = file.read_text(errors="replace") if os.access(file, os.R_OK) else ""
        for key in tool.moved_by.split():
            for path in re.findall(rf"""(?m)^\s*<?{key}\s*[=>]\s*["']?(~?/[^"'<\n]+)""", text):
                yield Path(os.path.normpath(re.sub("^~", lambda _: env["HOME"], path.strip())))
