"""Calls a lookup command directly when its arguments are plain.

To parse even one argument, typer imports pydantic, which takes longer than a whole query. The options
are read from the command's own signature, and typer still gets help, mistakes and unusual spellings.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_type_hints

from typer.models import OptionInfo


def shortcut(words: Sequence[str]) -> Callable[[], None] | None:
    """The call that the command line `words` stands for; None if typer must read it."""
    if not words or words[0] not in ("where", "callers"):
        return None
    from opfinder.cli import where

    command = getattr(where, words[0])
    options = _options(command)
    names: list[str] = []
    values: dict[str, Any] = {}
    rest = iter(words[1:])
    try:
        for word in rest:
            if word == "--":
                names += rest
            elif not word.startswith("-"):
                names.append(word)
            else:
                parameter, kind = options[word]
                values[parameter] = True if kind is bool else _value(kind, next(rest), values.get(parameter))
    except (KeyError, StopIteration, ValueError):
        return None
    return partial(command, names, **values) if names else None


def _options(command: Callable[..., None]) -> dict[str, tuple[str, object]]:
    options = {}
    for parameter, hint in get_type_hints(command, include_extras=True).items():
        match get_args(hint):
            case (kind, OptionInfo(default=str(flag), callback=None)) if "/" not in flag:
                options[flag] = parameter, kind
    return options


def _value(kind: object, text: str, earlier: list[object] | None) -> object:
    if kind == str | None:
        return text
    if kind == list[str] | None:
        return [*(earlier or ()), text]
    if kind == list[Path] | None:
        return [*(earlier or ()), Path(text)]
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(text)
    raise ValueError(kind)
