"""Sandboxes made from an image by Docker, Podman or Apptainer."""

import contextlib
import csv
import io
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from handrail.config.sandbox import SandboxSettings
from handrail.errors import SandboxError
from handrail.sandbox.cgroups import Cgroup
from handrail.sandbox.environment import image_environment
from handrail.sandbox.launcher import Launcher, Layout, Mount
from handrail.sandbox.link import new_key, script

# Enough for root to edit the user's files, run a package manager and stop any user's process.
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID")
_KEEPER = script("keeper.sh").decode()
# Apptainer cleans up from the process group that it starts us in. The supervisor ends by killing
# its own group, so it must first leave Apptainer's.
_IN_NEW_SESSION = ("sh", "-c", 'exec $(command -v setsid) "$@"', "sh")


class _Image(Launcher):
    def __init__(self, settings: SandboxSettings, layout: Layout) -> None:
        self.engine, _, self.image = settings.kind.partition(":")
        super().__init__(settings, layout)
        self.variables = image_environment(settings)

    def _mounts(self) -> list[str]:
        return [f"--mount={_bind(mount)}" for mount in self.project_mounts()]


def platform_options(settings: SandboxSettings) -> list[str]:
    return [f"--platform={settings.platform}"] if settings.platform else []


def _bind(mount: Mount) -> str:
    """Engines read --mount as one row of CSV, which lets a path hold a comma or a colon."""
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}"]
    if mount.access != "write":
        fields.append("ro")
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(fields)
    return row.getvalue()


class ContainerEngine(_Image):
    """One container for the run, so that its files outlast a restart of the supervisor."""

    may_run_as_real_root = True
    writes_elsewhere = True

    def __init__(self, settings: SandboxSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self._name = f"handrail-{new_key()}"
        self._bridge = "bridge" if self.engine == "docker" else "podman"
        self._keeper: subprocess.Popen[bytes] | None = None
        self._connected = False

    def command(self, network: bool) -> tuple[list[str], dict[str, str]]:
        if not self._keeper:
            self._create(network, self._limits())
        elif self._connected and not network:
            self._engine("network", "disconnect", self._bridge, self._name)
        self._connected = network
        # Any user can read a command line, so a variable of our own is passed by its name alone.
        variables = [
            f"--env={name}" if os.environ.get(name) == value else f"--env={name}={value}"
            for name, value in self.variables.items()
        ]
        arguments = ["exec", "--interactive", f"--workdir={self.root}", *variables]
        if self.engine == "podman":  # it looks for Ctrl-P Ctrl-Q even in a file that we send
            arguments.append("--detach-keys=")
        return [self.engine, *arguments, self._name], dict(os.environ)

    def shares_network(self, network: bool) -> bool:
        return False

    def keeper(self) -> int | None:
        """None if the engine runs in a virtual machine."""
        ending = [os.fsencode(word) for word in ("-c", _KEEPER, self.top, self._name)]
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                words = file.read_bytes().split(b"\0")[:-1]
                # The engine's own command ends in the same words.
                if words[-4:] == ending and b"--entrypoint=sh" not in words:
                    return int(file.parent.name)
        return None

    def root_on_host(self) -> Path | None:
        """None if the container's files are closed to this user."""
        root = Path(f"/proc/{self.keeper()}/root")
        return root if os.access(root, os.R_OK) else None

    def shared_folders(self) -> list[Path]:
        if root := self.root_on_host():
            return [root]
        field = "DockerRootDir" if self.engine == "docker" else "Store.GraphRoot"
        with contextlib.suppress(SandboxError):
            return [Path(self._engine("info", f"--format={{{{.{field}}}}}").strip())]
        return []

    def hidden_bytes(self) -> int:
        if not self.root_on_host():
            with contextlib.suppress(SandboxError, ValueError):
                return int(self._engine("inspect", "--size", "--format={{.SizeRw}}", self._name))
        return 0

    def kill_inside(self) -> None:
        with contextlib.suppress(SandboxError):
            self._engine("exec", self._name, "sh", "-c", "kill -9 -1")

    def _limits(self) -> list[str]:
        memory = self.limits.memory
        return [
            f"--memory={memory}",
            f"--memory-swap={memory}",
            f"--pids-limit={self.limits.processes}",
        ]

    def _create(self, network: bool, limits: list[str]) -> None:
        arguments = [
            *("run", "--rm", "--interactive", f"--name={self._name}", "--user=0:0"),
            f"--network={self._bridge if network else 'none'}",
            "--cap-drop=ALL",
            *(f"--cap-add={name}" for name in (*_CAPABILITIES, *self.settings.capabilities)),
            *platform_options(self.settings),
            *("--security-opt=no-new-privileges", "--security-opt=label=disable"),
            *limits,
            f"--shm-size={self.limits.memory_folder}",
            *self._mounts(),
            *("--entrypoint=sh", self.image, "-c", _KEEPER, self.top, self._name),
        ]
        log = self.layout.scratch / "engine.log"
        with log.open("wb") as errors:
            self._keeper = subprocess.Popen(
                [self.engine, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        assert self._keeper.stdout
        ready = self._keeper.stdout.readline()  # after the pull, however long that takes
        said = log.read_text(errors="replace").strip().splitlines()
        if not ready:
            self.close()
            # A rootless engine may have no cgroup to set the limits in. The watcher holds them.
            if limits and re.search(r"cgroup|memory\.|pids\.", " ".join(said)):
                self._create(network, [])
                return
            raise SandboxError(f"{self.engine} did not start {self.image}: {' '.join(said[-3:])}")
        warnings = (line for line in said if "warning" in line.lower())
        # Where the kernel lacks a limit, the engine warns, but the watcher holds it.
        self.notes += [f"{self.engine}: {line}" for line in warnings if "limit" not in line.lower()]

    def _engine(self, *arguments: str) -> str:
        done = subprocess.run([self.engine, *arguments], capture_output=True, text=True)
        if done.returncode:
            raise SandboxError(f"{self.engine} {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout

    def close(self) -> None:
        if keeper := self._keeper:
            self._keeper = None
            try:
                keeper.communicate(timeout=60)
            except subprocess.TimeoutExpired:
                keeper.kill()
                keeper.communicate()
                self._engine("rm", "--force", self._name)


class Apptainer(_Image):
    # Each start may pull, convert or unpack the image, and each stop removes what was unpacked.
    start_seconds = 3600
    stop_seconds = 60

    def __init__(self, settings: SandboxSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self._layers = layout.scratch  # holds the changes to the image, and its /tmp
        if re.search(r'[,:"\\]', str(layout.scratch)):  # no quoting gets these into --overlay
            self._layers = Path(tempfile.mkdtemp(prefix="handrail-"))
        for name in ("overlay", "tmp"):
            (self._layers / name).mkdir(exist_ok=True)
        self.writable[self._layers / "overlay/upper"] = "/"
        self.writable[self._layers / "tmp"] = "/"
        # Apptainer's own flags for limits stop it from starting where the user has no cgroup.
        self._cgroup = Cgroup(self.limits.memory, self.limits.processes)

    def close(self) -> None:
        self._cgroup.close()
        if self._layers != self.layout.scratch:
            # An overlay leaves a folder with no permissions.
            subprocess.run(["chmod", "-R", "u+rwX", self._layers], capture_output=True)
            shutil.rmtree(self._layers, ignore_errors=True)

    def command(self, network: bool) -> tuple[list[str], dict[str, str]]:
        arguments = [
            *("--quiet", "exec", "--containall", "--no-home", "--no-eval"),
            "--no-mount=bind-paths,cwd",
            f"--overlay={self._layers / 'overlay'}",
            f"--workdir={self._layers / 'tmp'}",
            f"--pwd={self.root}",
            *self._mounts(),
        ]
        if not network:
            arguments += ["--net", "--network=none"]
        # The user's own APPTAINER_BIND or APPTAINERENV_* could bring in folders or keys.
        dropped = ("APPTAINER_BIND", "APPTAINER_MOUNT", "APPTAINERENV_", "SINGULARITY")
        env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        env |= {f"APPTAINERENV_{name}": value for name, value in self.variables.items()}
        return [*self._cgroup.prefix, self.engine, *arguments, self.image, *_IN_NEW_SESSION], env
