"""The formats of `where` and `callers`. A new one is a module and a row here."""

from collections.abc import Callable
from typing import NamedTuple

from opfinder.model import Answer
from opfinder.render.json import answer_json, json_line
from opfinder.render.views import Rendering, ViewOptions
from opfinder.render.where.dot import dot
from opfinder.render.where.markdown import markdown
from opfinder.render.where.quickfix import quickfix
from opfinder.render.where.terminal import answer_lines


class AnswerFormat(NamedTuple):
    view: Callable[[Answer, ViewOptions], Rendering]
    needs_whole_trail: bool = False  # even without --all
    blank_line_between_answers: bool = False


FORMATS = {
    "terminal": AnswerFormat(answer_lines, blank_line_between_answers=True),
    "json": AnswerFormat(lambda answer, _: json_line(answer_json(answer)), needs_whole_trail=True),
    "quickfix": AnswerFormat(quickfix),
    "markdown": AnswerFormat(markdown, blank_line_between_answers=True),
    "dot": AnswerFormat(dot),
}
