"""Picks the launcher that the settings name."""

import shutil

from handrail.config.sandbox import SandboxSettings
from handrail.errors import SandboxError
from handrail.sandbox.bubblewrap import LocalBubblewrap, RootFolder, why_unusable
from handrail.sandbox.engines import Apptainer, ContainerEngine
from handrail.sandbox.host import Host
from handrail.sandbox.launcher import Launcher, Layout

_LAUNCHERS: dict[str, type[Launcher]] = {
    "auto": LocalBubblewrap,
    "bwrap": LocalBubblewrap,
    "host": Host,
    "rootfs": RootFolder,
    "docker": ContainerEngine,
    "podman": ContainerEngine,
    "apptainer": Apptainer,
}
_BY_BUBBLEWRAP = ("auto", "bwrap", "rootfs")


def why_unavailable(settings: SandboxSettings) -> str | None:
    kind = settings.kind.partition(":")[0]
    if kind in _BY_BUBBLEWRAP:
        return why_unusable()
    if kind != "host" and not shutil.which(kind):
        return f"{kind} is not installed, or is not on PATH"
    return None


def check_available(settings: SandboxSettings) -> None:
    if not (problem := why_unavailable(settings)):
        return
    if settings.kind.partition(":")[0] in _BY_BUBBLEWRAP:
        raise SandboxError(
            f"no sandbox: {problem}. To run the model's commands unconfined, use --sandbox host"
        )
    raise SandboxError(problem)


def make_launcher(settings: SandboxSettings, layout: Layout) -> Launcher:
    check_available(settings)
    return _LAUNCHERS[settings.kind.partition(":")[0]](settings, layout)
