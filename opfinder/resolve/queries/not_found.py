"""Says why a query has no answer, and what may have been meant."""

from __future__ import annotations

from opfinder.errors import NotFoundError
from opfinder.indexers.corpus import wanted_folder
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.queries.expression import SpecialMethod
from opfinder.resolve.queries.kernel_names import completions
from opfinder.resolve.queries.query import CppNames, CutName, OperatorName, Query
from opfinder.resolve.queries.reports import Location, Report
from opfinder.resolve.queries.suggestions import near_names

_LONGEST_SHOWN_NAME = 100
_MOST_COMPLETIONS = 8


def not_found(graph: Graph, query: Query, version: str) -> NotFoundError:
    """The error for a query that no reading fits."""
    source = f"PyTorch {version}"
    match query:
        case Location(path):
            return NotFoundError(f"{source} defines nothing in {path[-_LONGEST_SHOWN_NAME:]}")
        case Report():
            return NotFoundError(f"no frame of this stack is in {source}, and no error's line follows it")
        case CutName(start):
            names = completions(graph, start)
            count = f"{len(names)} names start" if names else f"no name in {source} starts"
            return NotFoundError(f"{count} with {start[:_LONGEST_SHOWN_NAME]}", names[:_MOST_COMPLETIONS])
        case SpecialMethod(method):
            return NotFoundError(f"Tensor has no {method} in {source}")
        case OperatorName(op):
            if overloads := [step.name for step in graph.dispatcher.overloads(op)]:
                return NotFoundError(f"{op.packet} has no overload {op.overload}", overloads)
            return _unknown_name(graph, op.packet, source)
        case CppNames(names):
            return _unknown_name(graph, next((name for name in names if name != "void"), "void"), source)
    return _unknown_name(graph, query.name, source)


def _unknown_name(graph: Graph, name: str, source: str) -> NotFoundError:
    shown = name.lstrip(".")[:_LONGEST_SHOWN_NAME]
    if package := _left_out(name):
        return NotFoundError(
            f"{package} is outside opfinder's index, which leaves out tests and vendored code"
        )
    suggestions = near_names(graph.catalog, name)
    advice = "" if suggestions else "; to list the operators run: opfinder ops"
    return NotFoundError(f"found nothing named {shown} in {source}{advice}", suggestions)


def _left_out(name: str) -> str:
    """The package of a dotted name, if that is one of PyTorch's that is not indexed."""
    parts = name.split(".")
    for length in range(2, len(parts) + 1) if parts[0] in ("torch", "torchgen") else ():
        if not wanted_folder("/".join(parts[:length])):
            return ".".join(parts[:length])
    return ""
