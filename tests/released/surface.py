"""Describes the commands and Python names as they are now, in the form of `surface.json`."""

import dataclasses
import inspect
import typing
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
    """A function's parameters, or a class's attributes, bases and methods."""
    if not inspect.isclass(thing):
        return {"parameters": _parameters(thing)}
    own = {
        name: member for base in thing.__mro__[::-1] if _is_ours(base) for name, member in vars(base).items()
    }
    public = {name: member for name, member in own.items() if not name.startswith("_") or name == "__init__"}
    return {
        "attributes": sorted(attributes(thing)),
        "bases": [base.__name__ for base in thing.__mro__[1:-1] if issubclass(base, BaseException)],
        "methods": {
            name: _parameters(member)
            for name, member in public.items()
            if inspect.isfunction(member) and not (dataclasses.is_dataclass(thing) and name == "__init__")
        },
    }


def result_class(path):
    """The class at the end of a path such as `opfinder.run().findings.worst`, wherever it is defined."""
    function, _, names = path.partition("()")
    found = public_object(function)
    returned = found.__annotations__["return"]  # the parameters' types may be imported only for mypy
    found = eval(returned, inspect.unwrap(found).__globals__) if isinstance(returned, str) else returned
    for name in names.split(".")[1:]:
        found = our_class(typing.get_type_hints(found)[name])
    return found


def our_class(annotation):
    """The class of ours in an annotation such as `tuple[Finding, ...] | None`."""
    if arguments := typing.get_args(annotation):
        return next(filter(None, map(our_class, arguments)), None)
    return annotation if inspect.isclass(annotation) and _is_ours(annotation) else None


def attributes(cls):
    """The names of a class's fields and properties."""
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    properties = [name for name, member in inspect.getmembers(cls) if isinstance(member, property)]
    return {name for name in (*fields, *getattr(cls, "_fields", ()), *properties) if not name.startswith("_")}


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
