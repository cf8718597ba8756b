"""The command that starts a job, and how a report names it without the values of its arguments."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, Literal

from opfinder.errors import UsageError
from opfinder.runtime.snippet import read_script
from opfinder.support.processes import find_python

JobForm = Literal["script", "module", "command"]

HIDDEN: Final = "..."
_OPTION = re.compile(r"(--[A-Za-z][\w.-]{0,40}=|--[A-Za-z][\w.-]{0,40}$|--$|-[A-Za-z])(.*)", re.DOTALL)
_SHORTEST_PRIVATE = 4  # characters; hiding a shorter value would garble a message


@dataclass(frozen=True)
class Job:
    """A script, a module or a program, with its arguments."""

    form: JobForm
    subject: str
    arguments: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """What a report calls the job. For a launcher that includes the script, as in `torchrun train.py`."""
        if self.form != "command":
            return self.subject
        scripts = (word for word in self.arguments if word.endswith(".py") and os.path.isfile(word))
        return " ".join(filter(None, [os.path.basename(self.subject), next(scripts, None)]))

    @property
    def shown_arguments(self) -> tuple[str, ...]:
        """The arguments with only the names of their options, since a value may be a token or a path."""
        return tuple(name + (HIDDEN if value else "") for name, value in map(_split, self.arguments))

    @property
    def private(self) -> tuple[str, ...]:
        """The values that `shown_arguments` hides, and the right-hand side of each KEY=VALUE."""
        values = [value for _, value in map(_split, self.arguments)]
        return (*values, *(value.partition("=")[2] for value in values))

    def command(self, python: str | None) -> list[str]:
        """The command line. Raises UsageError for a job that cannot start."""
        if self.form == "command":
            if python:
                raise UsageError("a command chooses its own interpreter; put +python= on the second target")
            if not shutil.which(self.subject):
                raise UsageError(f"{self.subject} is not a program on the PATH; for a script, use -f")
            return [self.subject, *self.arguments]
        if self.form == "module":
            if self.subject.endswith(".py") or not all(map(str.isidentifier, self.subject.split("."))):
                raise UsageError(f"{self.subject} is not a module's name; write package.train, or use -f")
            return [find_python(python), "-m", self.subject, *self.arguments]
        _check_syntax(self.subject)
        path = os.path.join(os.curdir, self.subject) if self.subject.startswith("-") else self.subject
        return [find_python(python), path, *self.arguments]


def without_values(text: str, values: Iterable[str]) -> str:
    """A message in which each of the values is hidden."""
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST_PRIVATE:
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", HIDDEN, text)
    return text


def _split(argument: str) -> tuple[str, str]:
    """An argument as the name of an option, which may be empty, and a value."""
    match = _OPTION.fullmatch(argument)
    return (match[1], match[2]) if match else ("", argument)


def _check_syntax(path: str) -> None:
    try:
        compile(read_script(path), path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise UsageError(f"{path}, line {error.lineno}: {error.msg}; Python cannot run it either") from None
    except (RecursionError, MemoryError):
        raise UsageError(f"{path} is nested too deeply for Python; simplify it") from None
