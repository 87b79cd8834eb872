"""Distinguishes installed dependencies from the other files that git does not track."""

import fnmatch
import os
import posixpath
from pathlib import Path

from handrail.repository.folder import parents
from handrail.repository.listing import Listing

_PATTERNS = (
    "node_modules bower_components .pnp.cjs .pnp.loader.mjs .yarn/cache .yarn/unplugged "
    ".venv __pypackages__ *.egg-info .pixi vendor vendor/bundle Pods"
).split()
SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
# Bundlers keep the user's own code here, with the values of variables written into it.
_CACHES = (".cache", ".vite")


def installed_dependencies(folder: Path, listing: Listing) -> list[str]:
    """The outermost entries of `folder` that a package manager has made."""
    candidates = {*listing.ignored, *listing.excluded}
    # A virtual environment is often neither tracked nor ignored.
    candidates.update(posixpath.dirname(n) for n in listing.untracked if n.endswith("/pyvenv.cfg"))
    found = {name for name in candidates if is_dependency(folder, name)}
    return sorted(name for name in found if found.isdisjoint(parents(name)))


def build_caches(folder: Path, dependencies: list[str]) -> list[str]:
    """The folders among the dependencies that were built from the user's own files."""
    caches = (f"{name}/{cache}" for name in dependencies for cache in _CACHES)
    real = folder.resolve()
    return [n for n in caches if (real / n).is_dir() and (real / n).resolve() == real / n]


def is_dependency(folder: Path, name: str) -> bool:
    if any(fnmatch.fnmatchcase(f"/{name}", f"*/{pattern}") for pattern in _PATTERNS):
        return True
    return any(os.path.exists(folder / name / sign) for sign in SIGNS_OF_AN_ENVIRONMENT)
