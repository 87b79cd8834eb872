"""How to start each agent against a loopback server, and how each says the same four things."""

from dataclasses import dataclass
from pathlib import Path

from tests.scripting import bash, fenced
from tests.servers import Say

FILE = "django/db/models/query.py"
LINE = 41  # MAX_GET_RESULTS = 21
TERM = "def get_or_create"
MODEL = "openai/gpt-4o"
ISSUE = "This run only measures the harness."


@dataclass(frozen=True)
class Contestant:
    venv: Path
    name = ""
    most_steps = 410
    last_action = "submit"

    def command(self, url: str, repo: Path, record: Path) -> list[str]:
        raise NotImplementedError

    def say(self, action: str) -> Say:
        return bash(action)

    def action(self, kind: str, n: int) -> str:
        """`n` makes each one differ, as a guard against repetition would demand."""
        return {
            "echo": f"echo hi {n}",
            "view": f"open {FILE} {n + 20}",
            "search": f"search_dir '{TERM}' .{'/' * n}",
            "edit": f"edit {LINE}:{LINE}\nMAX_GET_RESULTS = {n}\nend_of_edit",
        }[kind]


class Handrail(Contestant):
    name = "Handrail"

    def command(self, url, repo, record):
        flags = [f"--repo={repo}", f"--out={record}", f"--model={MODEL}", f"--base-url={url}"]
        flags += ["--sandbox=bwrap", "--max-steps=1000", "--set=limits.cost=none", "--no-evidence"]
        return [f"{self.venv}/bin/handrail", "fix", ISSUE, *flags]


class Earlier(Handrail):
    name = "Earlier Handrail"


def plain_action(kind: str, n: int) -> str:
    return {
        "echo": f"echo hi {n}",
        "view": f"nl -ba {FILE} | sed -n '{n + 5},{n + 104}p'",
        "search": f"grep -rn --exclude-dir=.git '{TERM}' .",
        "edit": f"sed -i '{LINE}s/.*/MAX_GET_RESULTS = {n}/' {FILE}; sed -n {LINE}p {FILE}",
    }[kind]


class Mini(Contestant):
    name = "mini-swe-agent"
    last_action = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"

    def command(self, url, repo, record):
        flags = ["-y", "--exit-immediately", "-l", "0", "-m", MODEL, "-o", f"{record}/run.json"]
        flags += ["-c", "mini.yaml", "-c", f"model.model_kwargs.api_base={url}"]
        return [f"{self.venv}/bin/mini", "-t", ISSUE, *flags]

    def action(self, kind, n):
        return plain_action(kind, n)


@dataclass(frozen=True)
class SweAgent(Contestant):
    source: Path
    name = "SWE-agent"
    most_steps = 50  # it writes gigabytes by step 400

    def command(self, url, repo, record):
        # Run locally it writes to / and /root, so it gets a / of its own.
        argv = ["bwrap", "--unshare-user", "--uid", "0", "--unshare-pid", "--dev", "/dev"]
        argv += ["--proc", "/proc", "--dir", "/root", "--dir", "/tmp", "--setenv", "HOME", "/root"]
        for path in ("/usr", "/bin", "/lib", "/lib64", "/etc", self.venv, self.source):
            argv += ["--ro-bind-try", str(path), str(path)]
        argv += ["--bind", str(repo.parent), str(repo.parent), f"{self.venv}/bin/sweagent", "run"]
        return [
            *argv,
            f"--config={self.source}/config/sweagent_0_7/07.yaml",
            f"--agent.model.name={MODEL}",
            f"--agent.model.api_base={url}",
            "--agent.model.per_instance_cost_limit=0",
            "--agent.model.max_input_tokens=0",
            "--env.deployment.type=local",
            f"--env.repo.path={repo}",
            f"--problem_statement.text={ISSUE}",
            f"--output_dir={record}",
        ]

    def say(self, action):
        return fenced(action)
