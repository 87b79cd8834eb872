"""handrail doctor"""

import os
import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from handrail import extras
from handrail.cli import flags
from handrail.errors import HandrailError

if TYPE_CHECKING:
    from handrail.config.settings import Settings

# Whether it works (None if it is optional), its name, and its version or how to get it.
Row = tuple[bool | None, str, str]


def configure(parser: ArgumentParser) -> None:
    flags.add_setting(parser, "agent.verify", help="only try this check, as fix would")
    flags.add_repo_and_preset_flags(parser)
    flags.add_set_flag(parser)
    flags.add_settings(parser, "model", "sandbox")
    parser.epilog = (
        "A model named with --model is sent one short request; otherwise nothing is sent. "
        "Exit status: 0 if `handrail fix` has what it needs, else 1. "
        "With --verify no model is used, and the status is 0 if the check passes."
    )


def run(options: Namespace) -> int:
    from handrail.config.settings import load_settings

    given = flags.overrides(options)
    settings = load_settings(options.preset, given)
    if "agent.verify" in given:
        from handrail.cli.doctor_check import try_check
        from handrail.config.project import with_project

        repo = flags.repository(options)
        settings = load_settings(options.preset, with_project(repo, given))
        return try_check(repo, settings, flags.subfolder_hint(options, repo))
    ready = True
    for rows in (_programs(), _sandboxes(settings), _model(settings, "model.name" in given)):
        for works, what, facts in rows:
            mark = "-" if works is None else "ok" if works else "MISSING"
            print(f"{mark:8}{what:19}{facts}", flush=True)
            ready &= works is not False
    return 0 if ready else 1


def _first_line(*command: str) -> str | None:
    """The first line that a program prints, or None if it fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=15)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.partition("\n")[0]


def _install_command(package: str) -> str:
    if sys.platform == "darwin":
        return f"brew install {package}"
    return f"apt install {package}"


def _programs() -> Iterator[Row]:
    for name in ("git", "bash"):
        version = _first_line(name, "--version")
        advice = f"install it, for example with: {_install_command(name)}"
        yield bool(version), name, version or advice
    version = _first_line("tar", "--version")
    usable = bool(version) and "busybox" not in str(version)
    yield usable, "tar", str(version) if usable else "install GNU's or BSD's, and put it on PATH"
    for extra, module in (("eval", "swebench"), ("mcp", "mcp"), ("cluster", "distributed")):
        found = bool(find_spec(module))
        yield found or None, f"extra {extra}", "installed" if found else extras.advice(extra)
    version = _first_line("rg", "--version")
    advice = f"for faster searches: {_install_command('ripgrep')}"
    yield bool(version) or None, "ripgrep", version or advice


def _sandboxes(settings: "Settings") -> Iterator[Row]:
    from handrail.sandbox.bubblewrap import has_overlays, why_unusable
    from handrail.sandbox.policy import KIND
    from handrail.sandbox.self_test import why_unsafe

    if problem := why_unusable():
        yield None, "bubblewrap", problem
        leak = why_unsafe()
        yield not leak or None, KIND, leak or "passed its self-test, and stands in for bubblewrap"
    else:
        overlays = has_overlays(Path(tempfile.gettempdir()))
        lack = "; with no overlays, package stores and large ignored folders are read-only"
        yield True, "bubblewrap", f"{_first_line('bwrap', '--version')}{'' if overlays else lack}"
    for engine in ("docker", "podman", "apptainer"):
        if not shutil.which(engine):
            yield None, engine, f"install it to use --sandbox {engine}:IMAGE"
        elif _first_line(engine, "version") is None:
            yield None, engine, f"installed, but its engine does not answer `{engine} version`"
        else:
            yield True, engine, f"use it with --sandbox {engine}:IMAGE"
    yield from _chosen_sandbox(settings)


def _chosen_sandbox(settings: "Settings") -> Iterator[Row]:
    from handrail.repository.removal import scratch_folder
    from handrail.sandbox.kinds import kind_of
    from handrail.serving.episodes import open_episode

    name = f"--sandbox {settings.sandbox.kind} "
    if settings.sandbox.kind == "auto":
        name += f"({kind_of(settings.sandbox)}) "
    # These need the project, which only --verify uses.
    settings = settings.override({"sandbox.setup": None, "sandbox.services": []})
    try:
        with scratch_folder() as top:
            (top / "project").mkdir()
            episode = open_episode("doctor", top / "project", settings, "copy", top / "run")
            try:
                seen = episode.call("bash", {"command": "echo a > a.txt && open a.txt"})
            finally:
                episode.release()
            yield seen.exit_code == 0, name, seen.text if seen.exit_code else "runs commands"
            yield from ((None, name, note) for note in episode.site.take_notes())
    except HandrailError as error:
        yield False, name, str(error)


def _model(settings: "Settings", ask_it: bool) -> Iterator[Row]:
    from handrail.agent.launch import choose_model
    from handrail.messages import Message
    from handrail.models.estimates import ESTIMATE_NOTE, UNPRICED_NOTE
    from handrail.models.meter import Meter
    from handrail.models.remote import RemoteModel
    from handrail.runs.state import RunState

    for name in filter(None, ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", settings.model.api_key_env)):
        if name.isidentifier():  # never print a key that was given in place of a name
            is_set = bool(os.environ.get(name))
            yield is_set or None, name, "set" if is_set else "not set"
    try:
        model = choose_model(settings.model.model_copy(update={"retries": 0}), RunState())
        if ask_it and isinstance(model, RemoteModel):
            model.meter = Meter(settings.limits)
            model.complete([Message("user", "Reply with the one word: ready")], [])
            yield True, "model", f"{model.name} answers"
        else:
            yield True, "model", f"{model.name}; not asked (name it with --model to try it)"
        if isinstance(model, RemoteModel) and not model.prices:
            yield None, "price", ESTIMATE_NOTE if model.assumes_prices else UNPRICED_NOTE
        model.close()
    except HandrailError as error:
        yield False, "model", str(error)
