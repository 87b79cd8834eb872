"""The model's commands and their state. An action goes in, and an observation comes out."""

import posixpath
import shlex
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from handrail.aci import bash_tool, blocks, catalogue, dialects, effects
from handrail.aci.bounding import bounded
from handrail.aci.command import Command
from handrail.aci.context import CommandError, Context, EditInProgress, EditRejected
from handrail.aci.likely_tests import LikelyTests
from handrail.aci.outside_edits import OutsideEdits
from handrail.aci.own_commands import own_commands
from handrail.aci.prose import kept_literal
from handrail.aci.shell_edits import ShellEdits
from handrail.config.interface import InterfaceSettings
from handrail.config.settings import Settings
from handrail.editing.edit import EditError
from handrail.editing.lint import CheckerFailed
from handrail.facts import EditOutcome, EditReport, Facts
from handrail.messages import Tool, parse_arguments
from handrail.printable import listed
from handrail.sandbox.files import FileError, MissingFile
from handrail.sandbox.link import LinkBroken
from handrail.sandbox.services import describe_servers
from handrail.sandbox.shell import Answer, Call, Execution
from handrail.secrets.excerpts import redacting_with
from handrail.site.site import Site

_TAKE_BLOCKS = {"edit", "insert"}
_RESTARTS = {
    "shell": "A new shell was started in {cwd}; exported variables were kept.",
    "sandbox": "The shell and all its processes were restarted in {cwd}; files were kept.",
}


@dataclass(frozen=True)
class Observation:
    text: str
    exit_code: int
    warnings: list[str] = field(default_factory=list)
    submitted: bool = False
    facts: Facts = field(default_factory=Facts, repr=False)
    cancelled: bool = field(default=False, repr=False)


def every_tool(
    settings: InterfaceSettings, commands: dict[str, Command], caveats: Iterable[str] = ()
) -> list[Tool]:
    listed = dialects.listed(commands, settings, "other", native=False)
    bash = bash_tool.DESCRIBED
    bash = replace(bash, description=" ".join([bash.description, *caveats]))
    return [bash, *(command.tool for command in listed)]


class Computer:
    def __init__(self, settings: Settings, site: Site, commands: Iterable[Command] = ()) -> None:
        self.settings = settings.interface
        self.site = site
        self.commands = catalogue.choose(self.settings, settings.agent.interactive)
        own = own_commands(self.settings.own_commands, commands)
        self._built_in = self.commands.keys() - own.keys()
        self._viewers = {name for name in self._built_in if self.commands[name].read_only}
        self.commands |= own
        self._native_tools = settings.agent.replies != "text"
        self._about_servers = [site.redact(each) for each in describe_servers(settings.sandbox)]
        self._in_reply = False
        self._edits: list[EditReport] = []
        self._context = Context(self.settings, site, site.root)
        self._shell_edits = ShellEdits(self._context)
        self._likely_tests = LikelyTests(site, settings.agent.tests)
        self._outside_edits = OutsideEdits(site)
        site.offer_commands({name: each.takes_input for name, each in self.commands.items()})

    def caveats(self) -> list[str]:
        """What the model should know about this site before it starts."""
        site, caveats = self.site, []
        if site.masked:
            names = listed(site.masked, 20)
            caveats.append(f"These files hold the user's credentials, and read as empty: {names}")
        if site.top != site.root:
            caveats.append(
                f"You can read the rest of {site.top}, but only changes in {site.root} are kept."
            )
        return caveats + self._about_servers

    def help(self, family: str = "other") -> str:
        """The commands, as the prompt lists them for a model of this family."""
        listed = dialects.listed(self.commands, self.settings, family, self._native_tools)
        return "\n".join(f"{command.usage}\n    {command.help}" for command in listed)

    def help_with_caveats(self) -> str:
        """The text that another agent puts in its prompt."""
        return "\n\n".join([self.help(), *self.caveats()])

    def tools(self, family: str = "other") -> list[Tool]:
        """The native tools to offer a model of this family."""
        editors = dialects.editor_tools(self.commands, self.settings, family)
        return [bash_tool.DESCRIBED if editors else bash_tool.BARE, *editors]

    def every_tool(self) -> list[Tool]:
        """For another agent: the shell, and each command of the prompt as a tool of its own."""
        return every_tool(self.settings, self.commands, self.caveats())

    @contextmanager
    def one_reply(self) -> Iterator[None]:
        """A context for the calls of one reply, which the model wrote before seeing any result."""
        self._in_reply = True
        try:
            yield
        finally:
            self._in_reply = False
            self._context.memory.delivered()

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str,
        timeout: float | None = None,
        cancel: threading.Event | None = None,
    ) -> Observation:
        """Answer a tool call: `bash`, or any command by its name. A string is read as JSON."""
        if isinstance(arguments, str):
            if (parsed := parse_arguments(arguments)) is None:
                return Observation("Nothing was run: the arguments are not a valid JSON object.", 2)
            arguments = parsed
        context, timeout = self._context, timeout or self.settings.timeout
        with self.site.turn(), redacting_with(self.site.redact):
            context.warnings, context.windows, context.submitted = [], [], False
            context.summary = context.question = None
            context.notes, context.changed, context.own_writes = [], [], set()
            context.actions.append(" ".join(map(str, arguments.values())))
            self.site.redact.before_action(context.actions[-1])
            self._edits, context.cancel = [], cancel
            context.deadline = time.monotonic() + timeout
            self._outside_edits.begin_action()
            if name == "bash":
                try:
                    call = bash_tool.read_call(arguments, timeout)
                    timeout = call.timeout
                    done = self._run_bash(call, cancel)
                except CommandError as error:
                    done = Execution(str(error), 2)
            else:
                done = self._run_tool(name, arguments)
            if refusal := self.site.deliver():
                context.warnings, context.notes, context.submitted = [refusal], [], False
                self._edits = [replace(edit, outcome="failed") for edit in self._edits]
                done = replace(done, status=done.status or 1)
            else:
                self._warn_of_edits_not_kept()
                if context.changed and self.settings.edit_feedback and not context.submitted:
                    context.notes += self._likely_tests.after_change(context.changed)
            context.warnings += self.site.take_warnings()
            return self._observe(done, timeout)

    def _run_bash(self, call: bash_tool.BashCall, cancel: threading.Event | None) -> Execution:
        script = blocks.to_bash(_encodable(call.command), self.commands.keys() & _TAKE_BLOCKS)
        script = kept_literal(script) if self.settings.summary else script
        may_write = effects.may_bypass_editor(script, self._built_in)
        is_watched = may_write and (self.settings.check_shell_edits or self.settings.edit_feedback)
        with self._in_directory(_encodable(call.workdir)):
            if is_watched:
                self._shell_edits.before_script()
            done = self.site.run(
                script,
                call.timeout,
                self._context.capture_limit,
                self._serve,
                cancel,
                may_write=may_write,
                only_views=self.site.mode == "mirror" and effects.only_calls(script, self._viewers),
            )
            done = replace(done, output=bounded(self._context, done, script))
            if is_watched:
                self._shell_edits.after_script(script)
            if may_write:
                self._context.warnings += self._outside_edits.after_script(script)
        return done

    @contextmanager
    def _in_directory(self, folder: str) -> Iterator[None]:
        """Move the shell there and back, unless `folder` is empty."""
        former = self.site.cwd
        if folder and self._change_directory(folder).status:
            raise CommandError(f"Nothing was run: the workdir {folder:.200} cannot be entered.")
        yield
        if folder and not self.site.is_closing:
            self._change_directory(former)

    def _change_directory(self, folder: str) -> Execution:
        script = f"cd -- {shlex.quote(folder)}"
        return self.site.run(script, self.settings.timeout, 100, may_write=False)

    def _run_tool(self, name: str, arguments: Mapping[str, Any]) -> Execution:
        if name not in self.commands:
            return Execution(f"There is no tool named {name}. Use bash.", 127)
        if name not in self._viewers:
            self.site.refresh()
        if name not in self._built_in:  # a command of the user's may write anywhere
            self.site.touch()
        try:
            status, text = self._perform(self.commands[name], arguments, self.site.cwd)
        except LinkBroken:
            return Execution(f"{name} did not finish.", 137, restarted="sandbox")
        done = Execution(self.site.bound(text, self._context.capture_limit), status)
        return replace(done, output=bounded(self._context, done))

    def _warn_of_edits_not_kept(self) -> None:
        """Warn of edits that stay in the sandbox. A mirror's user expects even ignored files."""
        site = self.site
        applied = {path for edit in self._edits if edit.outcome == "applied" for path in edit.paths}
        names = {posixpath.relpath(p, site.root) for p in applied if p.startswith(f"{site.top}/")}
        self._context.warnings += self._outside_edits.after_edits(applied)
        names.difference_update(self._outside_edits.known)
        if site.mode == "mirror" and names:
            self._context.warnings += (
                f"{name} is ignored by git or lies outside the project, so your change to it "
                "stays in the sandbox, and the user will not get it."
                for name in site.unrecorded(names)
            )

    def only_reads(self, name: str, arguments: Mapping[str, Any]) -> bool:
        """Whether a tool call is sure to change nothing."""
        readers = {command.name for command in self.commands.values() if command.read_only}
        if name == "bash":
            return effects.only_reads(str(arguments.get("command")), readers)
        return name in readers or (
            name.startswith("str_replace_") and arguments.get("command") == "view"
        )

    def _serve(self, call: Call) -> Answer:
        if not (command := self.commands.get(call.name)):
            return Answer(127, f"{call.name}: command not found\n")
        try:
            arguments = command.parse(call.arguments, call.input)
        except CommandError as error:
            self._context.edit = EditInProgress()
            self._report_edit(command, {}, "failed")
            return Answer(2, f"{error}\n")
        status, text = self._perform(command, arguments, call.cwd, in_shell=True)
        return Answer(status, text, is_output=command.name == "before")

    def _perform(
        self, command: Command, arguments: Mapping[str, Any], cwd: str, in_shell: bool = False
    ) -> tuple[int, str]:
        self._context.cwd, self._context.edit = cwd, EditInProgress()
        outcome: EditOutcome = "applied"
        try:
            for value in arguments.values():
                _encodable(str(value))
            status, text = 0, command.run(self._context, arguments)
        except (CheckerFailed, CommandError, FileError) as error:
            status, text = 1, str(error)
            outcome = "rejected" if isinstance(error, EditRejected) else "failed"
            # A missing path with no dot in its name is often another argument, in the wrong place.
            missing = posixpath.basename(error.path) if isinstance(error, MissingFile) else ""
            if in_shell and missing and "." not in missing:
                text += f" Usage: {command.usage}"
        except EditError as error:
            self._context.memory.forcible = []  # or `force` would apply some earlier edit
            status, text, outcome = 1, f"Nothing was changed. {error}", "rejected"
        self._report_edit(command, arguments, outcome)
        return status, text.removesuffix("\n") + "\n" if text else ""

    def _report_edit(
        self, command: Command, arguments: Mapping[str, Any], outcome: EditOutcome
    ) -> None:
        name, edit = command.name, self._context.edit
        if name not in self._built_in or command.read_only or name in ("before", "submit"):
            return
        if name.startswith("str_replace_"):  # one command with several verbs
            name = str(arguments.get("command", name))[:40]
        if name != "view":
            paths = edit.written if outcome == "applied" else edit.read
            self._edits.append(EditReport(name, outcome, tuple(dict.fromkeys(paths)), edit.mend))

    def _observe(self, done: Execution, timeout: float) -> Observation:
        if not self._in_reply:
            self._context.memory.delivered()
        warnings = [self.site.redact(warning) for warning in self._context.warnings]
        parts = [done.output.rstrip("\n")] if done.output.strip() else []
        parts += map(self.site.redact, self._context.notes)
        parts += (f"Warning: {warning}" for warning in warnings)
        if done.cancelled:
            parts.append("[The command was interrupted.]")
        elif done.stopped:
            parts.append(
                f"[The command timed out after {timeout:g} seconds, and its processes were "
                "stopped. Run less at once, or run it in the background with its output in a file.]"
            )
        elif not parts:
            parts.append("[The command printed no output.]")
        if self.settings.exit_codes and not done.stopped and (done.status or not done.output):
            parts.append(f"[exit code {done.status}]")
        if done.restarted:
            parts.append(f"[{_RESTARTS[done.restarted].format(cwd=self.site.cwd)}]")
        context, text = self._context, "\n".join(parts)
        words = (each and self.site.redact(each) for each in (context.summary, context.question))
        facts = Facts(tuple(context.windows), tuple(self._edits), *words)
        return Observation(text, done.status, warnings, context.submitted, facts, done.cancelled)

    @property
    def state(self) -> dict[str, Any]:
        """What `restore` needs, beyond the files. It is stored in run logs."""
        context = self._context
        return {
            "cwd": self.site.cwd,
            "open_file": context.open_file,
            "first_line": context.first_line,
            "new_files_listed": context.new_files_listed,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._change_directory(state["cwd"])
        self._context.open_file = state["open_file"]
        self._context.first_line = state["first_line"]
        self._context.new_files_listed = state["new_files_listed"]


def _encodable(text: str) -> str:
    """Refuse text with half of a surrogate pair, which JSON can carry and no file can hold."""
    try:
        text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise CommandError("Nothing was run: the command holds an invalid character.") from None
    return text
