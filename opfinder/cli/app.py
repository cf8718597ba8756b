"""The table of commands. Only the module of the command that is asked for gets imported."""

import gc
from importlib import import_module
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from opfinder import __version__
from opfinder.cli.text_command import TextCommand

EXAMPLES = """\b
Examples:
  opfinder where torch.div
  opfinder trace "x[0,1]=1"
  opfinder run div --devices cpu,cuda
"""


class CommandEntry(NamedTuple):
    """Where a command is. Its module has a function, or a `Typer`, of the command's name."""

    module: str
    examples: str = "EXAMPLES"  # the module's constant that ends the help, if it has one
    command_class: type[TyperCommand] = TyperCommand


COMMANDS = {
    "where": CommandEntry("where", "WHERE_EXAMPLES", TextCommand),
    "trace": CommandEntry("trace"),
    "run": CommandEntry("run"),
    "callers": CommandEntry("where", "CALLERS_EXAMPLES", TextCommand),
    "ops": CommandEntry("ops", command_class=TextCommand),
    "affected": CommandEntry("affected", command_class=TextCommand),
    "diff": CommandEntry("diff", command_class=TextCommand),
    "fetch": CommandEntry("fetch"),
    "doctor": CommandEntry("doctor"),
    "mcp": CommandEntry("mcp"),
    "cache": CommandEntry("cache"),
}
_SETTINGS = {"help_option_names": ["-h", "--help"]}


# Commands and contexts are click's or typer's own, by typer's version.
def load_command(name: str) -> Any:
    """Imports a command's module, and builds the command."""
    entry = COMMANDS[name]
    gc.disable()  # imports make many objects and no garbage
    module = import_module(f"opfinder.cli.{entry.module}")
    gc.freeze()
    gc.enable()
    definition = getattr(module, name)
    holder = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False)
    if isinstance(definition, typer.Typer):
        holder.add_typer(definition, context_settings=_SETTINGS)
    else:
        examples = getattr(module, entry.examples, None)
        holder.command(cls=entry.command_class, epilog=examples, context_settings=_SETTINGS)(definition)
    return typer.main.get_group(holder).commands[name]


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        # typer suggests a name for a mistyped one from the commands that are loaded.
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            if name not in self.commands:
                self.add_command(load_command(name))
        return self.commands.get(cmd_name)


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings=_SETTINGS,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"opfinder {__version__}")
        raise typer.Exit


@app.callback(epilog=EXAMPLES)
def _opfinder(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Show where a PyTorch operator is implemented, what code really calls, and why results differ."""


def run_command(words: list[str]) -> None:
    """Runs a command line and exits. A command that comes first needs none of the top level's parsing."""
    if words and words[0] in COMMANDS:
        load_command(words[0])(words[1:], prog_name=f"opfinder {words[0]}")
    else:
        typer.main.get_command(app)(words, prog_name="opfinder")
