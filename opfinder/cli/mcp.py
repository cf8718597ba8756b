"""`opfinder mcp`: serve coding agents over stdin and stdout."""

from pathlib import Path
from typing import Annotated

import typer

from opfinder.cli.common import ExtraOption, SourceOption
from opfinder.cli.streams import reporting_errors
from opfinder.errors import UsageError
from opfinder.sources.choice import choose, extension_folders
from opfinder.sources.wheel import installed_torch


def mcp(
    source: SourceOption = None,
    extra: ExtraOption = None,
    allow_run: Annotated[
        bool, typer.Option("--allow-run", help="Also offer the tools that execute any Python code.")
    ] = False,
) -> None:
    """Serve where, callers, ops, affected and diff to a coding agent (MCP, on stdio)."""
    folders = [Path(folder) for folder in extra or ()]
    with reporting_errors():
        choose(source, installed_torch())  # a mistyped path should fail now, not in the agent's first call
        extension_folders(folders)
        try:
            from opfinder.cli.mcp_commands import end_on_signals
            from opfinder.cli.mcp_server import build_server
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] not in ("mcp", "pydantic", "anyio"):
                raise
            raise UsageError(
                "the server needs version 2 of the MCP SDK: pip install 'opfinder[mcp]'"
            ) from None
    end_on_signals()
    build_server(source, folders, allow_run=allow_run).run()
