"""What a log says of the call that failed: the user's line, the operator, and how to learn more."""

from __future__ import annotations

import re
import shlex
from functools import cached_property

from opfinder.aten.names import OpName
from opfinder.errors import OpfinderError
from opfinder.indexers.facts import last_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Tier
from opfinder.resolve.queries.query import parse_query
from opfinder.resolve.queries.reports import Location, Message, Report
from opfinder.resolve.queries.start import Start
from opfinder.resolve.queries.starts import Starts
from opfinder.resolve.ranking.search import Search

_MOST_REACHED = 80
_NAMED_OPERATOR = r"in method wrapper_[A-Za-z]+_(?:[A-Z][a-z]\w*?_|out_)?(\w+)\)|\baten(?:::|\.)(\w+)"
_NOT_AN_OPERATOR = r"self\.|forward_call|raise |assert |Variable\._execution_engine"
# Errors whose cause is an earlier call, which only a watched run can name.
_RUN_TELLS = (
    (r"modified by an inplace operation", "names the call that overwrote the tensor"),
    (r"(?i)\bnans?\b|non-finite", "finds the call that made the first NaN"),
    (
        r"(?i)shape|size|dimension|dtype|scalar type|same device|should be the same|ind(?:ex|ices)",
        "shows each operand, and the line that made it",
    ),
)


class FailingCall:
    """The call in a message's innermost Python frame."""

    def __init__(self, graph: Graph, starts: Starts, message: Message, report: Report) -> None:
        self._graph = graph
        self._starts = starts
        self._message = message
        self._report = report

    @cached_property
    def reached(self) -> dict[tuple[str, str], float]:
        """The path and name of each function near the call, with the cost of the path to it."""
        if not self._start:
            return {}
        device = next((one for one in ("cuda", "mps") if one in self._message.text.lower()), "cpu")
        search = Search(self._graph, self._start, device, Tier.PLUMBING).explore(most=_MOST_REACHED)
        visits = reversed(search.visits.items())  # so that the cheapest of two namesakes stays
        return {(step.path or "", last_name(step.name)): visit.cost for step, visit in visits}

    def operator(self) -> str | None:
        """The operator that the message names, or that the innermost frame calls."""
        if found := re.search(_NAMED_OPERATOR, self._message.text):
            packet = OpName("aten", found[1] or found[2]).packet
            if self._graph.catalog.entries[packet]:
                return packet
        if self._start and self._start.operators and self._is_one_call:
            return OpName.parse(self._start.operators[0].name).packet
        return None

    @cached_property
    def user_line(self) -> Location | None:
        """The innermost frame in the user's own files, or else in a package other than PyTorch."""
        message = self._message
        same_process = [other for other in self._report.messages if other.stream == message.stream]
        others = self._report.messages if message.is_assertion else same_process
        frames = [*message.traced, *message.python_frames]
        if not message.is_warning:
            frames += [frame for other in others if not other.is_warning for frame in other.python_frames]
        own = (frame for frame in frames if not frame.package)
        outside = (frame for frame in frames if frame.package not in ("torch", "Python", "Inductor"))
        return next(own, None) or next(outside, None)

    def command(self, path: str) -> tuple[str, str] | None:
        """The `run` command that would tell more about an error from this file, and what it tells."""
        tells = next((tells for sign, tells in _RUN_TELLS if re.search(sign, self._message.heading)), "")
        is_operators = path.startswith(("aten/", "c10/core/", "torch/csrc/autograd/", "torch/nn/functional"))
        frames = [frame for message in self._report.messages for frame in message.python_frames[::-1]]
        scripts = [frame.path for frame in frames if frame.function == "<module>" and not frame.package]
        if not tells or not is_operators or self._message.is_warning:
            return None
        if self._message.rank is not None:
            return "opfinder run --exec -- YOUR LAUNCH COMMAND", tells
        if scripts and scripts[0].endswith(".py") and not scripts[0].startswith("-"):
            return f"opfinder run -f {shlex.quote(scripts[0])}", tells
        return ("opfinder run -f SCRIPT", tells) if tells != _RUN_TELLS[-1][1] else None

    @cached_property
    def _code(self) -> str:
        frames = self._message.python_frames
        code = (frames[0].marked or frames[0].code) if frames and not self._message.wrappers else ""
        return self._report.call or (
            "" if re.match(rf"(?:return |\w+ = )?(?:{_NOT_AN_OPERATOR})\w*\(", code) else code
        )

    @property
    def _is_one_call(self) -> bool:
        """In `f(g(x) + 1)`, any of three calls may have failed, unless carets mark one."""
        frames = self._message.python_frames
        operations = re.findall(r"[\w)\]][(\[]|[-+*/@%]", self._code)
        return len(operations) <= 1 or bool(frames and frames[0].marked)

    @cached_property
    def _start(self) -> Start | None:
        code = self._code.removeprefix("return ")
        if code.count("(") > code.count(")"):  # the call goes on in lines that the traceback leaves out
            code = code.partition("(")[0].rpartition(" ")[2]
        try:
            query = parse_query(code)
            return None if isinstance(query, Report) else self._starts.find(query)
        except OpfinderError:
            return None
