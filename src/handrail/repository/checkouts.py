"""What Handrail reads of a user's git repository. Nothing here writes to it."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from platformdirs.unix import Unix

from handrail.repository.folder import Folder, signature
from handrail.repository.git import GitError, git, if_able, line, names, rows

# With these, git notices a change whatever the user's settings let it overlook.
STRICT = ("-c", "core.trustctime=true", "-c", "core.checkStat=default")
_UNTOUCHED = {"GIT_OPTIONAL_LOCKS": "0"}
_filters_are_off = threading.Event()


@contextlib.contextmanager
def no_filters() -> Iterator[None]:
    """Within this, no thread runs a checkout's filters, whose scripts an agent may have changed."""
    _filters_are_off.set()
    try:
        yield
    finally:
        _filters_are_off.clear()


@dataclass(frozen=True)
class Checkout:
    """A work tree, which may be a linked one or a submodule's."""

    folder: Path
    git_dir: Path
    common_dir: Path  # what linked work trees share
    object_format: str
    config: dict[str, str]

    @classmethod
    def at(cls, folder: Path) -> "Checkout | None":
        """The checkout whose top is this folder, if there is one that git will read."""
        if not os.path.lexists(folder / ".git"):
            return None
        asked = ("--show-cdup", "--git-dir", "--git-common-dir", "--show-object-format")
        try:
            up, own, common, hash = line(git("rev-parse", *asked, cwd=folder)).split("\n")
        except (GitError, ValueError):
            return None
        if up:  # its .git is no repository, so git found one further up
            return None
        pairs = (row.partition("\n") for row in names(git("config", "-z", "--list", cwd=folder)))
        config = {key: value if newline else "true" for key, newline, value in pairs}
        return cls(folder, (folder / own).resolve(), (folder / common).resolve(), hash, config)

    def git(self, *arguments: str) -> bytes:
        return git(*arguments, cwd=self.folder, env=self._variables())

    def _variables(self) -> dict[str, str]:
        if _filters_are_off.is_set():
            return _UNTOUCHED | self._turning_filters_off()
        return _UNTOUCHED

    def index_signature(self) -> tuple[int, ...]:
        return signature(Folder(self.git_dir).stat("index"))

    @property
    def filters(self) -> set[str]:
        keys = (key.removeprefix("filter.") for key in self.config if key.startswith("filter."))
        return {key.rpartition(".")[0] for key in keys}

    def unfiltered(
        self, *arguments: str, input: bytes = b"", env: Mapping[str, str] | None = None
    ) -> bytes:
        """Run git with every filter turned off, since a patch may have changed what one runs."""
        variables = {"GIT_LITERAL_PATHSPECS": "1", **self._turning_filters_off(), **(env or {})}
        return git(*arguments, cwd=self.folder, input=input, env=variables)

    def _turning_filters_off(self) -> dict[str, str]:
        off = {"clean": "", "smudge": "", "process": "", "required": "false"}
        settings = {f"filter.{name}.{key}": off[key] for name in self.filters for key in off}
        variables = {"GIT_CONFIG_COUNT": str(len(settings))}
        for number, (key, value) in enumerate(settings.items()):
            variables[f"GIT_CONFIG_KEY_{number}"] = key
            variables[f"GIT_CONFIG_VALUE_{number}"] = value
        return variables

    def is_ancestor(self, commit: str, of: str = "HEAD") -> bool:
        return if_able(self.git, "merge-base", "--is-ancestor", commit, of) is not None

    def refs_with(self, commit: str, among: str = "refs") -> list[str]:
        """The branches and other refs whose history holds a commit, unless it has been pruned."""
        asked = ("for-each-ref", "--format=%(refname)", f"--contains={commit}", among)
        return os.fsdecode(if_able(self.git, *asked) or b"").split()

    def diff(self, *arguments: str) -> bytes:
        """On a copy of the index, since `git diff` refreshes it whatever it is told."""
        with tempfile.TemporaryDirectory() as temporary:
            with contextlib.suppress(FileNotFoundError):
                shutil.copy2(self.git_dir / "index", temporary)
            env = self._variables() | {"GIT_INDEX_FILE": f"{temporary}/index"}
            return git("-c", "core.splitIndex=false", "diff", *arguments, cwd=self.folder, env=env)

    def resolve(self, revision: str) -> str | None:
        found = if_able(self.git, "rev-parse", "--quiet", "--verify", revision)
        return line(found) if found else None

    def submodules(self) -> dict[str, str]:
        """The commit that the index gives each submodule, by its path."""
        listed = rows(self.git("ls-files", "-z", "--stage"))
        return {path: id for path, (mode, id, _) in listed if mode == "160000"}

    def object_folders(self) -> list[Path]:
        """Its own object folder, and those that it borrows from, as a `clone --shared` does."""
        folders = [(self.common_dir / "objects").resolve()]
        for folder in folders:
            for row in os.fsdecode(_read(folder / "info/alternates")).splitlines():
                other = (folder / row).resolve()
                if row and not row.startswith("#") and other.is_dir() and other not in folders:
                    folders.append(other)
        return folders

    def private_ignore_rules(self) -> bytes:
        """The checkout's ignore rules that are not in its .gitignore files."""
        return self._private_file("core.excludesfile", "ignore", "info/exclude")

    def private_attributes(self) -> bytes:
        return self._private_file("core.attributesfile", "attributes", "info/attributes")

    def _private_file(self, setting: str, default: str, own: str) -> bytes:
        general = Unix("git").user_config_path / default
        general = self.folder / os.path.expanduser(self.config.get(setting, general))
        return _read(general) + b"\n" + _read(self.common_dir / own) + b"\n"


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError:
        return b""
