"""The [sandbox] settings."""

import re
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from handrail.config.section import Flag, Section

_KIND = re.compile(r"auto|host|bwrap|landlock|seatbelt|(docker|podman|apptainer|rootfs):[^-].*")
LOCAL_KINDS = ("auto", "bwrap", "landlock", "seatbelt")  # confined, on this machine's system
_Command = Annotated[str, Field(min_length=1)]
_Platform = Annotated[str, Field(pattern=r"^\w+/[\w/]+$")]
_Port = Annotated[int, Field(ge=1, le=65535)]


class SandboxSettings(Section):
    kind: Annotated[str, Flag("sandbox", "--sandbox", "S")] = "auto"
    """`auto`, `bwrap`, `landlock`, `seatbelt`, `host`, `docker:IMAGE`, `podman:IMAGE`,
    `apptainer:IMAGE` or `rootfs:DIR`."""
    network: Annotated[bool, Flag("sandbox", "--network")] = False
    """Allow the network."""
    setup: Annotated[str | None, Flag("sandbox", "--setup", "CMD")] = None
    """A command that runs first, with the network."""
    setup_timeout: PositiveFloat = 1800
    """Seconds for the set-up."""
    services: Annotated[tuple[_Command, ...], Flag("sandbox", "--service", "CMD")] = ()
    """Servers to keep running in the sandbox."""
    service_timeout: PositiveFloat = 60
    """Seconds for each of them to start listening."""
    allow_ports: Annotated[tuple[_Port, ...], Flag("sandbox", "--allow-port", "PORT")] = ()
    """Ports of this machine's loopback that the sandbox may reach."""
    mounts: Annotated[tuple[str, ...], Flag("sandbox", "--mount", "DIR")] = ()
    """Folders to show, read-only."""
    env: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Variables to set."""
    pass_env: tuple[str, ...] = ()
    """Names of your own variables to pass on. Otherwise only the toolchains' variables pass, and
    proxy and certificate variables while there is a network."""
    mask_env_files: bool = True
    """Mask credentials files, and redact private secrets."""
    in_place: bool = False
    """Work on the folder itself, and not on a copy. For a machine that is thrown away."""
    workdir: str | None = None
    """Where the copy stands in a sandbox. When unset, at the repository's path."""
    dependencies_from: str | None = None
    """Another checkout of the project. The copy stands at its path, with its installed
    dependencies."""
    memory_mb: PositiveInt | None = None
    """The most memory in use, swap included. When unset, three quarters of the machine's, or of the
    container that Handrail runs in."""
    max_processes: PositiveInt | None = None
    """The most processes and threads. When unset, 4,096, or 128 for each CPU if that is more."""
    disk_mb: PositiveInt = 32_768
    """The most that the sandbox may have written and still hold, anywhere."""
    hide_packages: tuple[Annotated[str, Field(pattern=r"^\w+(\.py)?$")], ...] = ()
    """Python packages that are hidden in a sandbox with no image, such as `click` or `six.py`."""
    platform: Annotated[_Platform | None, Flag("images", "--platform", "P")] = None
    """The platform of Docker's and Podman's images, such as `linux/amd64`."""
    capabilities: tuple[Annotated[str, Field(pattern=r"^[A-Z_]+$")], ...] = ()
    """More capabilities for Docker and Podman, such as `NET_RAW`."""

    @property
    def reaches_network(self) -> bool:
        """Whether a command could reach a server outside its own sandbox."""
        return self.kind == "host" or self.network or bool(self.allow_ports)

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        if not _KIND.fullmatch(kind):
            raise ValueError(
                "use auto, host, bwrap, landlock, seatbelt, docker:IMAGE, podman:IMAGE, "
                "apptainer:IMAGE or rootfs:DIR"
            )
        return kind

    @field_validator("workdir")
    @classmethod
    def _absolute(cls, workdir: str | None) -> str | None:
        if workdir is not None and not (workdir.startswith("/") and workdir.strip("/")):
            raise ValueError("use an absolute path other than /")
        return workdir and workdir.rstrip("/")
