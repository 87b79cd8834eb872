"""What each kind of sandbox provides: a command prefix that starts the supervisor inside it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from handrail.config.sandbox import SandboxSettings
from handrail.errors import InputError
from handrail.sandbox.limits import Limits

OUTPUTS_INSIDE = "/run/handrail/outputs"


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    # Writes to a private mount stay in the sandbox; it is read-only where overlays are missing.
    access: Literal["read", "write", "private"] = "read"


@dataclass(frozen=True)
class Layout:
    tree: Path  # the files to work on
    origin: Path  # the user's folder, of which `tree` may be a copy
    scratch: Path  # for the sandbox's home, /tmp and long outputs
    mounts: tuple[Mount, ...] = ()  # a relative target is in the tree
    subfolder: str = ""  # where in the tree the work is, if not at its top
    objects: tuple[Path, ...] = ()  # the folders from which the copy's git borrows
    checkouts: tuple[Path, ...] = ()  # other folders that hold the user's own files


class Launcher(ABC):
    isolated = True
    has_mounts = True  # and so the copy stands at the path of the user's folder
    reads_bashrc = True
    may_run_as_real_root = False  # even where Handrail runs as an ordinary user
    writes_elsewhere = False  # than in the `writable` folders
    memory_folders: tuple[str, ...] = ("/dev/shm",)  # whose files are kept in memory
    control = "/tmp"  # where the supervisor may make its folder
    tmp = "/tmp"
    outputs_inside = OUTPUTS_INSIDE
    start_seconds = 60  # for the supervisor to answer
    stop_seconds = 2  # for the command to end by itself, before it is killed

    def __init__(self, settings: SandboxSettings, layout: Layout) -> None:
        self.settings = settings
        self.layout = layout
        self.tree = layout.tree
        self.top = settings.workdir or str(layout.origin)  # the tree's path inside
        self.outputs = self.scratch_folder("outputs")
        self.limits = Limits.of(settings)
        # The host's folders that hold only what the sandbox writes, each with its path inside.
        self.writable = {self.tree: self.top, self.outputs: self.outputs_inside}
        # Messages for the user, such as that a limit was reached.
        self.notes: list[str] = []

    @property
    def root(self) -> str:
        """The path inside of the folder to work in."""
        return str(Path(self.top, self.layout.subfolder))

    def overlays(self) -> dict[str, Path]:
        """Where the writes to each private mount are kept, by its target."""
        return {}

    @abstractmethod
    def command(self, network: bool) -> tuple[list[str], dict[str, str]]:
        """The argument prefix, and the environment to run it in."""

    def shares_network(self, network: bool) -> bool:
        """Whether the sandbox uses this machine's network stack, when `network` is on or off."""
        return network or not self.isolated

    def root_on_host(self) -> Path | None:
        """Where the host can reach the files of a sandbox that `writes_elsewhere`."""
        return None

    def shared_folders(self) -> list[Path]:
        """A folder on each other disk that the sandbox can fill."""
        return []

    def hidden_bytes(self) -> int:
        """The size of what the sandbox has written where only its engine can look."""
        return 0

    def keeper(self) -> int | None:
        """The host's id of a container's first process, which does not descend from our command."""
        return None

    def kill_inside(self) -> None:  # noqa: B027 (the host can signal most kinds itself)
        """End the processes that the host may not signal."""

    def close(self) -> None:  # noqa: B027 (most kinds leave nothing behind)
        """Remove whatever the launcher made outside its scratch folder."""

    def scratch_folder(self, name: str) -> Path:
        folder = self.layout.scratch / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def user_folders(self) -> list[Path]:
        """Those that the user has asked to be shown."""
        folders = [Path(name).expanduser().absolute() for name in self.settings.mounts]
        for folder in folders:
            if not folder.exists():
                raise InputError(f"cannot mount {folder}: it does not exist")
        return folders

    def project_mounts(self) -> list[Mount]:
        """What every kind with mounts shows: the user's folders, the tree, and long outputs."""
        mounts = [Mount(folder, str(folder)) for folder in self.user_folders()]
        mounts.append(Mount(self.tree, self.top, "write"))
        mounts += [replace(m, target=str(Path(self.top, m.target))) for m in self.layout.mounts]
        return [*mounts, Mount(self.outputs, self.outputs_inside)]
