"""handrail fix"""

import contextlib
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from handrail.cli import flags

if TYPE_CHECKING:
    from handrail.cli.announcing import Announcer
    from handrail.cli.terminal import Terminal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "issue",
        metavar="ISSUE",
        help="its text, a file's path, its URL on GitHub or GitLab, or - for standard input",
    )
    add = parser.add_argument
    add("--image", metavar="FILE", action="append", default=[], help="a screenshot; repeatable")
    add("--instructions", metavar="FILE", help="your own rules for the model")
    flags.add_project_flags(parser)
    flags.add_settings(parser, "choice")
    flags.add_run_flags(parser)
    parser.epilog = (
        "Exit status: 0 a non-empty patch was submitted, 1 the run ended otherwise, "
        "2 bad usage or input, 3 the provider or sandbox failed."
    )


def run(options: Namespace) -> int:
    from handrail.cli.announcing import announcing
    from handrail.cli.json_lines import reporting

    with reporting(options) as terminal, announcing(options, terminal) as announcer:
        return _fix(options, terminal, announcer)


def _fix(options: Namespace, terminal: "Terminal", announcer: "Announcer") -> int:
    from handrail.agent import launch
    from handrail.agent.images import linked_images, read_image
    from handrail.cli.closing import close
    from handrail.cli.issue import read_issue, read_text_file
    from handrail.cli.terminal import confirm_sandbox
    from handrail.config.project import with_project
    from handrail.config.settings import load_settings
    from handrail.forge.address import parse_address
    from handrail.messages import Image
    from handrail.runs import catalogue

    address = parse_address(options.issue)
    forge = announcer.connect(options.issue, is_new_run=True)
    given = flags.overrides(options)
    if options.instructions:
        given["agent.instructions"] = read_text_file(options.instructions)
    settings = load_settings(options.preset, given)
    url = request = None
    if forge and options.pr:
        from handrail.cli.pull_request import PullRequest

        request = PullRequest(options, forge, terminal)
    images: tuple[Image, ...] = ()
    if address:
        from handrail.forge import issues, remotes, services

        settings = confirm_sandbox(settings)
        launch.check(settings)  # before a long clone
        forge = forge or services.connect(address, options.token_env, terminal.note)
        fetched = issues.fetch_issue(forge)
        issue, images, url = fetched.text, fetched.images, forge.address.url
        repo = flags.repository(options) if options.repo else remotes.find_or_clone(forge)
    else:
        issue, repo = read_issue(options.issue), flags.repository(options)
        settings = confirm_sandbox(settings)
        if os.path.isfile(file := os.path.expanduser(options.issue)):
            images = linked_images(issue, Path(file), repo, terminal.note)
    images = tuple(dict.fromkeys([*map(read_image, options.image), *images]))
    given["sandbox.kind"] = settings.sandbox.kind
    settings = load_settings(options.preset, with_project(repo, given))
    if issue.strip() and not options.repo and repo in (here := Path.cwd().resolve()).parents:
        issue += f"\n\n(The user asked for this from the folder {here.relative_to(repo)}.)"
    terminal.hint_for_failed_check = flags.subfolder_hint(options, repo)
    if options.out:
        catalogue.remember(options.out)
    starting = request.starting(repo, settings) if request else contextlib.nullcontext()
    with starting as published, terminal.taking_signals():
        result = launch.start(
            issue + request.caveats if request else issue,
            repo,
            settings,
            options.out,
            terminal,
            issue_url=url,
            images=images,
            published=published,
        )
    return close(result, terminal, options, request.open_draft if request else None)
