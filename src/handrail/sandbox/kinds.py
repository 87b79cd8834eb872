"""Picks the launcher that the settings name."""

import shutil

from handrail.config.sandbox import SandboxSettings
from handrail.errors import SandboxError
from handrail.sandbox import policy
from handrail.sandbox.bubblewrap import LocalBubblewrap, RootFolder, why_unusable
from handrail.sandbox.confined import Confined
from handrail.sandbox.engines import Apptainer, ContainerEngine
from handrail.sandbox.host import Host
from handrail.sandbox.launcher import Launcher, Layout
from handrail.sandbox.self_test import why_unsafe

_LAUNCHERS: dict[str, type[Launcher]] = {
    "bwrap": LocalBubblewrap,
    "landlock": Confined,
    "seatbelt": Confined,
    "host": Host,
    "rootfs": RootFolder,
    "docker": ContainerEngine,
    "podman": ContainerEngine,
    "apptainer": Apptainer,
}
_ENGINES = ("docker", "podman", "apptainer")


def kind_of(settings: SandboxSettings) -> str:
    """The kind without its image. `auto` is bubblewrap wherever that works."""
    if settings.kind == "auto":
        return policy.KIND if why_unusable() else "bwrap"
    return settings.kind.partition(":")[0]


def launcher_class(settings: SandboxSettings) -> type[Launcher]:
    return _LAUNCHERS[kind_of(settings)]


def why_unavailable(settings: SandboxSettings) -> str | None:
    kind = kind_of(settings)
    if kind in _ENGINES:
        return None if shutil.which(kind) else f"{kind} is not installed, or is not on PATH"
    if kind in ("bwrap", "rootfs"):
        return why_unusable()
    if kind == "host":
        return None
    if kind != policy.KIND:
        return f"{kind} is for another system than this one"
    problem = why_unsafe() or _unmet_need(settings)
    if problem and settings.kind == "auto" and kind == "landlock":
        return f"{why_unusable()}, and {problem}"
    return problem


def _unmet_need(settings: SandboxSettings) -> str | None:
    """A sandbox with no mounts cannot mask a file in place, and has no loopback of its own."""
    name = policy.KIND.capitalize()
    if settings.in_place:
        return f"{name} can work only in a copy, and not in place"
    if (settings.services or settings.allow_ports) and not settings.network:
        return f"{name} has no loopback of its own, so services and ports need --network"
    return None


def check_available(settings: SandboxSettings) -> None:
    if not (problem := why_unavailable(settings)):
        return
    if kind_of(settings) in _ENGINES:
        raise SandboxError(problem)
    raise SandboxError(
        f"no sandbox: {problem}. To run the model's commands unconfined, use --sandbox host"
    )


def make_launcher(settings: SandboxSettings, layout: Layout) -> Launcher:
    check_available(settings)
    return launcher_class(settings)(settings, layout)
