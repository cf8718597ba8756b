"""`opfinder fetch`: get and index the source of a PyTorch version."""

import sys
from typing import Annotated

import typer

from opfinder.cli.common import JsonOption
from opfinder.cli.progress import progress_bar
from opfinder.cli.streams import notice, reporting_errors
from opfinder.render.json import json_line, source_json
from opfinder.render.terminal import printable
from opfinder.sources.fetch import fetch as fetch_source
from opfinder.workspace.snapshot import open_workspace


def fetch(
    version: Annotated[
        str | None,
        typer.Argument(
            metavar="VERSION|COMMIT",
            help="A release, a full commit id or a branch. Default: that of the installed torch.",
            show_default=False,
        ),
    ] = None,
    repo: Annotated[
        str | None, typer.Option("--repo", metavar="URL", help="A fork or mirror: a git URL or a folder.")
    ] = None,
    tests: Annotated[
        bool, typer.Option("--tests", help="Also the test folder, for affected and --tests.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Download and index the source of your PyTorch version."""
    with reporting_errors(as_json):
        try:
            with progress_bar("Downloading") as progress:
                fetched = fetch_source(version, repo=repo, tests=tests, progress=progress)
        except (KeyboardInterrupt, SystemExit):
            notice("the download was interrupted; nothing was kept")
            raise
        if fetched.downloaded and not sys.stderr.isatty():  # a log gets no bars
            notice(f"downloaded {fetched.name}; indexing it")
        with progress_bar("Indexing") as progress:
            workspace = open_workspace(fetched.root, (), progress)
    for message in workspace.index_notices:
        notice(message)
    if as_json:
        fields = {"name": fetched.name, "commit": fetched.commit, "downloaded": fetched.downloaded}
        print(json_line({"source": source_json(workspace.source), **fields}))
        return
    verb = "Fetched" if fetched.downloaded else "Already had"
    print(printable(f"{verb} PyTorch {workspace.source.version} ({fetched.commit[:12]}) in {fetched.root}"))
    if fetched.is_installed:
        print("It matches the installed torch, so queries now use it.")
    else:
        print(f"To use it: opfinder where --source {fetched.name} torch.div")
