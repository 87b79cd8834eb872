"""handrail mcp"""

from argparse import ArgumentParser, Namespace

from handrail import extras
from handrail.cli import flags


def configure(parser: ArgumentParser) -> None:
    flags.add_workspace_flags(parser)
    flags.add_settings(parser, "evidence")
    parser.epilog = f"It speaks on standard input and output. {flags.EDITS_REACH_THE_FOLDER}"


def run(options: Namespace) -> int:
    extras.require("mcp", "mcp", "Serving MCP")
    from handrail.sandbox.kinds import check_available
    from handrail.serving.episodes import open_episode, settings_for_folder
    from handrail.serving.mcp_server import describe_server, describe_tools, serve

    repo = flags.repository(options)
    settings, mode = settings_for_folder(repo, options.preset, flags.overrides(options))
    check_available(settings.sandbox)
    serve(
        describe_server(settings.sandbox.workdir or str(repo), is_copy=mode == "mirror"),
        describe_tools(settings),
        lambda listener: open_episode("mcp", repo, settings, mode, options.out, listener=listener),
    )
    return 0
