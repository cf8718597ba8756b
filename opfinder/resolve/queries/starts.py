"""Tries each reading of a query in turn, and says what was probably meant when none fits."""

from __future__ import annotations

import re

from opfinder.errors import NotFoundError
from opfinder.indexers.facts import GENERATED_PREFIX
from opfinder.resolve.linking.bindings import Arguments
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.queries.expression import PythonName, Special
from opfinder.resolve.queries.internals import Internals
from opfinder.resolve.queries.lookup import Lookup
from opfinder.resolve.queries.lookup import Start as Start
from opfinder.resolve.queries.query import (
    Assertion,
    BackwardName,
    CppNames,
    DtypeError,
    Location,
    OperatorName,
    Query,
    parse_query,
)
from opfinder.resolve.queries.suggestions import near_names, respelled

# What a profiler shows for a call into a library, and where PyTorch makes such calls.
_LIBRARY_KERNELS = (
    (
        "cuDNN",
        r"^cudnn::|implicit_(?:gemm|convolve)|xmma_(?:fprop|[dw]grad)|_s?cudnn_",
        "cudnnBackendExecute",
    ),
    ("cuBLAS", r"^(?:ampere|volta|turing|maxwell|sm\d+|cutlass)\w*gemm|^nvjet|^gemv2", "cublasSgemm"),
)
_CPP_API = ("at", "torch", "Tensor")


class Starts:
    def __init__(self, graph: Graph, version: str) -> None:
        self.lookup, self.internals = Lookup(graph), Internals(graph)
        self._graph, self._version = graph, version

    def find(self, text: str, prefer_internal: bool = False) -> Start:
        query = parse_query(text)
        start = self._read(query) or self._in_another_case(query)
        if prefer_internal and isinstance(query, PythonName) and not (start and start.operators):
            start = self.internals.named(query.name) or start
        if not start:
            raise self._not_found(query)
        if getattr(query, "nested", False):
            start.notes.append("this is the outermost call; to see them all, use: opfinder trace")
        return start

    def _read(self, query: Query) -> Start | None:
        match query:
            case Special():
                return self.lookup.special(query)
            case PythonName(name) if name.isidentifier():
                stub = self._graph.dispatcher.stub(name)
                return (
                    (None if stub else self.lookup.python(query))
                    or self.internals.backward(name)
                    or self.internals.named(name)
                    or self._generated_binding(name)
                )
            case PythonName():
                return self.lookup.python(query)
            case OperatorName():
                return self._operator(query)
            case BackwardName(name):
                return self.internals.backward(name) or self.internals.named(name)
            case CppNames(names):
                return self._cpp(names)
            case DtypeError():
                return self.internals.dtype_error(query)
            case Assertion():
                return self.internals.assertion(query)
            case Location():
                return self.internals.location(query)

    def _generated_binding(self, name: str) -> Start | None:
        operator = name.removeprefix(GENERATED_PREFIX)
        return self.lookup.python(PythonName(operator)) if operator != name else None

    def _operator(self, query: OperatorName) -> Start | None:
        namespace, _, name = query.name.partition("::")
        start = self.lookup.operator(query.name, query.overload)
        if not start and namespace in _CPP_API:
            start = self._cpp_api(name, query.overload)
        if start:
            start.device = query.device
        return start or (None if query.overload else self.internals.named(query.name))

    def _cpp_api(self, name: str, overload: str | None) -> Start | None:
        name = name.removesuffix("_symint")
        if overload:
            return self.lookup.operator(f"aten::{name}", overload)
        functional, _, suffix = name.rpartition("_")
        if suffix in ("out", "outf") and not self._graph.catalog.entries[f"aten::{name}"]:
            return self.lookup.operator(f"aten::{functional}", None, Arguments([""], ["out"]))
        return self.lookup.operator(f"aten::{name}", None)

    def _cpp(self, names: tuple[str, ...]) -> Start | None:
        if len(names) == 1 or (names and names[0].startswith("torch::")):
            # The C++ frontend mirrors Python's names: `torch::nn::functional::relu`.
            mirrored = names[0].startswith("torch::") and self.lookup.python(
                PythonName(names[0].replace("::", "."))
            )
            return self.internals.named(names[0]) or mirrored or None
        return self.internals.signature(names)

    def _in_another_case(self, query: Query) -> Start | None:
        if isinstance(query, OperatorName):
            name = query.name.lower()
            overloads = [step.name.partition(".")[2] for step in self._graph.dispatcher.overloads(name)]
            overload = next(
                (found for found in overloads if found.lower() == (query.overload or "-").lower()), None
            )
            return self._operator(query._replace(name=name, overload=overload or query.overload))
        if not isinstance(query, PythonName | BackwardName):
            return None
        if start := self._read(PythonName(query.name.lower())) if ".ops." in query.name.lower() else None:
            return start
        for name in respelled(self._graph.catalog, query.name):
            if name != query.name and (start := self._read(query._replace(name=name))):
                start.notes.append(f"read as {name}")
                return start
        return None

    def _not_found(self, query: Query) -> NotFoundError:
        source = f"PyTorch {self._version}"
        if isinstance(query, Assertion | DtypeError):
            return NotFoundError(
                f"nothing in {source} raises this error; if it is from another version, run: opfinder fetch"
            )
        if isinstance(query, OperatorName) and (overloads := self._graph.dispatcher.overloads(query.name)):
            return NotFoundError(
                f"{query.name} has no overload {query.overload}", [step.name for step in overloads]
            )
        if isinstance(query, Special):
            return NotFoundError(f"Tensor has no {query.method} in {source}")
        name = next(iter(query.names), "") if isinstance(query, CppNames) else getattr(query, "name", "")
        if isinstance(query, CppNames) and name == "void" and query.names[1:]:
            name = query.names[1]
        for library, pattern, call in _LIBRARY_KERNELS:
            if re.search(pattern, name):
                return NotFoundError(
                    f"{name[:100]} looks like a kernel inside {library}, whose source is not PyTorch's",
                    [call],
                )
        suggestions = near_names(self._graph.catalog, name)
        advice = "" if suggestions else "; to list the operators run: opfinder ops"
        name = name.lstrip(".")[:100]
        return NotFoundError(f"found nothing named {name} in {source}{advice}", suggestions)
