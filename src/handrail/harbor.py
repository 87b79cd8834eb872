"""Handrail as an installed agent of Harbor: harbor run --agent handrail.harbor:Handrail"""

import json
import shlex
import shutil
import tempfile
from importlib.metadata import requires
from pathlib import Path

from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, with_prompt_template
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import Field

from handrail.analysis.export import to_atif
from handrail.errors import InputError
from handrail.runs.folder import RunFolder
from handrail.secrets.values import is_secret_name
from handrail.version import __version__

_HOME = "/installed-agent/handrail"
_KEYS = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY"}
# The variable that each SDK reads, and the other name that Harbor accepts for it.
_URLS = {"ANTHROPIC_BASE_URL": "ANTHROPIC_API_BASE", "OPENAI_BASE_URL": "OPENAI_API_BASE"}
# The image's own Python where it is new enough, and otherwise one that uv fetches.
_INSTALL = f"""
set -e
cd {_HOME}
if python3 -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    python3 -m venv venv
    venv/bin/pip install --quiet -r requirements.txt
else
    curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL={_HOME}/uv sh
    export UV_PYTHON_INSTALL_DIR={_HOME}/python
    uv/uv venv --quiet --python 3.12 venv
    uv/uv pip install --quiet --python venv -r requirements.txt
fi
mv handrail venv/lib/python3*/site-packages/
chmod -R a+rX .
"""


class Options(InstalledAgentOptions):  # type: ignore[misc]
    preset: str = Field(default="default", description="A built-in preset.")
    flags: str = Field(default="", description="More flags for handrail fix, as in a shell.")
    key_env: str | None = Field(default=None, description="The variable with the model's key.")


class Handrail(BaseInstalledAgent):  # type: ignore[misc]
    """Installs the same code that Harbor has loaded, so local changes are measured too."""

    capabilities = AgentCapabilities(atif=True)
    options_model = Options

    @staticmethod
    def name() -> str:
        return "handrail"

    def version(self) -> str:
        return __version__

    async def install(self, environment: BaseEnvironment) -> None:
        await self.ensure_system_dependencies(environment, ("git", "bash", "curl"))
        with tempfile.TemporaryDirectory() as folder:
            caches = shutil.ignore_patterns("__pycache__")
            shutil.copytree(Path(__file__).parent, Path(folder, "handrail"), ignore=caches)
            needed = (line for line in requires("handrail") or () if "extra ==" not in line)
            Path(folder, "requirements.txt").write_text("\n".join(needed))
            await self.exec_as_root(environment, f"mkdir -p {_HOME}")
            await environment.upload_dir(folder, _HOME)
        await self.exec_as_root(environment, _INSTALL)

    @with_prompt_template  # type: ignore[untyped-decorator]
    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        logs = self.environment_logs_dir
        options = self.options
        flags = [f"--preset={options.preset}", *shlex.split(options.flags)]
        if self.model_name:
            flags.append(f"--model={self.model_name}")
        if options.key_env:
            flags.append(f"--api-key-env={options.key_env}")
        env = self._connection_variables()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "issue.md").write_text(instruction, "utf-8")
            await environment.upload_file(Path(folder, "issue.md"), f"{logs}/issue.md")
        # The task needs the image's variables and .bashrc, but the model must not see a key.
        names = (await self.exec_as_agent(environment, "bash -c 'compgen -e'")).stdout.split()
        passed = [each for each in names if each not in env and not is_secret_name(each)]
        flags[:0] = [f"--set=sandbox.pass_env={json.dumps(passed)}", "--setup=. ~/.bashrc || true"]
        # The container is the sandbox, and Harbor grades its files as they stand.
        command = ["env", *(f"-u{name}" for name in _URLS if name not in env)]
        command += [f"{_HOME}/venv/bin/python", "-I", "-m", "handrail", "fix", f"{logs}/issue.md"]
        command += [
            "--repo=.",
            "--sandbox=host",
            "--set=sandbox.in_place=true",
            f"--out={logs}/run",
        ]
        # Status 1 is the model's own failure, which is for the verifier to judge.
        output = shlex.quote(f"{logs}/handrail.txt")
        script = f"{shlex.join(command + flags)} >{output} || [ $? = 1 ]"
        leave_root = '[ "$PWD" != / ] || cd "$(mktemp -d)"'
        await self.exec_as_agent(environment, f"{leave_root}; {script}", env=env)

    def _connection_variables(self) -> dict[str, str]:
        """The host's key, with the URL that it belongs to. An image's own URL must not get it."""
        key = self.options.key_env or _KEYS.get((self.model_name or "").partition("/")[0])
        found = {name: self._get_env(name, alias) for name, alias in _URLS.items()}
        if key:
            found[key] = self._get_env(key)
        return {name: value for name, value in found.items() if value}

    def populate_context_post_run(self, context: AgentContext) -> None:
        run = RunFolder(self.logs_dir / "run")
        try:
            state = run.state  # also of a run that Harbor's timeout cut short
        except InputError as error:
            self.logger.warning("Handrail left no log: %s", error)
            return
        spent = run.spent()
        context.n_input_tokens = spent.usage.input
        context.n_cache_tokens = spent.usage.cached
        context.n_output_tokens = spent.usage.output
        context.cost_usd = spent.cost
        context.metadata = {
            "stop_reason": state.stopped and state.stopped.reason,
            "estimated": spent.estimated,
        }
        (self.logs_dir / "trajectory.json").write_text(json.dumps(to_atif(run.path), indent=1))
