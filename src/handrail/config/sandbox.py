"""The [sandbox] settings."""

import re
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from handrail.config.section import Section

_KIND = re.compile(r"auto|host|bwrap|(docker|podman|apptainer|rootfs):[^-].*")
_Command = Annotated[str, Field(min_length=1)]
_Port = Annotated[int, Field(ge=1, le=65535)]


class SandboxSettings(Section):
    kind: str = "auto"
    network: bool = False
    setup: str | None = None
    setup_timeout: PositiveFloat = 1800
    services: tuple[_Command, ...] = ()
    service_timeout: PositiveFloat = 60
    allow_ports: tuple[_Port, ...] = ()
    mounts: tuple[str, ...] = ()
    env: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    pass_env: tuple[str, ...] = ()
    mask_env_files: bool = True
    in_place: bool = False
    workdir: str | None = None
    dependencies_from: str | None = None
    memory_mb: PositiveInt | None = None
    max_processes: PositiveInt | None = None
    disk_mb: PositiveInt = 32_768
    hide_packages: tuple[Annotated[str, Field(pattern=r"^\w+(\.py)?$")], ...] = ()
    platform: Annotated[str, Field(pattern=r"^\w+/[\w/]+$")] | None = None
    capabilities: tuple[Annotated[str, Field(pattern=r"^[A-Z_]+$")], ...] = ()

    @property
    def reaches_network(self) -> bool:
        """Whether a command could reach a server outside its own sandbox."""
        return self.kind == "host" or self.network or bool(self.allow_ports)

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        if not _KIND.fullmatch(kind):
            raise ValueError(
                "use auto, host, bwrap, docker:IMAGE, podman:IMAGE, apptainer:IMAGE or rootfs:DIR"
            )
        return kind

    @field_validator("workdir")
    @classmethod
    def _absolute(cls, workdir: str | None) -> str | None:
        if workdir is not None and not (workdir.startswith("/") and workdir.strip("/")):
            raise ValueError("use an absolute path other than /")
        return workdir and workdir.rstrip("/")
