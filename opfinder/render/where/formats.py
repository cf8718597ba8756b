"""The formats of `where` and `callers`. A new one is a module and a row here."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from opfinder.model import Answer
from opfinder.render.json import answer_json, json_line
from opfinder.render.views import Rendering, ViewOptions
from opfinder.render.where.terminal import answer_lines

View = Callable[[Answer, ViewOptions], Rendering]


class AnswerFormat(NamedTuple):
    view: View
    needs_whole_trail: bool = False  # even without --all
    blank_line_between_answers: bool = False


def _on_first_use(name: str) -> View:
    """The view of this name, in the module of this name, which a lookup for the terminal does not import."""
    return lambda *arguments: getattr(import_module(f"{__package__}.{name}"), name)(*arguments)


FORMATS = {
    "terminal": AnswerFormat(answer_lines, blank_line_between_answers=True),
    "json": AnswerFormat(lambda answer, _: json_line(answer_json(answer)), needs_whole_trail=True),
    "quickfix": AnswerFormat(_on_first_use("quickfix")),
    "markdown": AnswerFormat(_on_first_use("markdown"), blank_line_between_answers=True),
    "dot": AnswerFormat(_on_first_use("dot")),
}
