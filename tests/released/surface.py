"""Describes the commands and Python names as they are now, in the form of `surface.json`."""

import dataclasses
import inspect
from importlib import import_module


def commands():
    """Each command's options and arguments, keyed by the words that call it."""
    import typer

    from opfinder.cli.app import app

    return dict(_commands(typer.main.get_command(app), "opfinder"))


def _commands(command, words):
    yield words, sorted(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))
    if hasattr(command, "list_commands"):
        for name in command.list_commands(None):
            yield from _commands(command.get_command(None, name), f"{words} {name}")


def public_object(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


def describe(thing):
    """A function's parameters, or a class's fields, bases and public members."""
    if not inspect.isclass(thing):
        return {"parameters": _parameters(thing)}
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    own = {
        name: member for base in thing.__mro__[::-1] if _is_ours(base) for name, member in vars(base).items()
    }
    public = {name: member for name, member in own.items() if not name.startswith("_") or name == "__init__"}
    return {
        "fields": fields or list(getattr(thing, "_fields", ())),
        "bases": [base.__name__ for base in thing.__mro__[1:-1]],
        "properties": [name for name, member in public.items() if isinstance(member, property)],
        "methods": {
            name: _parameters(member)
            for name, member in public.items()
            if inspect.isfunction(member) and not (fields and name == "__init__")
        },
    }


def _is_ours(cls):
    return cls.__module__.startswith("opfinder")


def _parameters(function):
    """Spelled `name`, with `*` before one that is keyword-only and `=` after one that has a default."""
    return [
        ("*" if parameter.kind is parameter.KEYWORD_ONLY else "")
        + name
        + ("" if parameter.default is parameter.empty else "=")
        for name, parameter in inspect.signature(function).parameters.items()
    ]
