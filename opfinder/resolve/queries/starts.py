"""Tries each reading of a query in turn, until one names something in the source.

Most queries name Python code or an operator, so the other lookups are imported where they are needed.
"""

from __future__ import annotations

import re

from opfinder.aten.names import OpName, aten_op
from opfinder.aten.value_kinds import UNKNOWN
from opfinder.indexers.facts import GENERATED_PREFIX, Mark, last_name
from opfinder.resolve.linking.cpp_operators import split_out_form
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.overloads import Arguments
from opfinder.resolve.queries.expression import PythonName, SpecialMethod
from opfinder.resolve.queries.operator_lookup import find_operator
from opfinder.resolve.queries.python_lookup import PythonLookup
from opfinder.resolve.queries.query import (
    BackwardName,
    CppNames,
    CutName,
    OperatorName,
    Query,
    parse_query,
    parse_symbol,
)
from opfinder.resolve.queries.reports import Location, Report
from opfinder.resolve.queries.start import Start

_MIRRORS_PYTHON = Mark.OUTER | Mark.METHOD | Mark.CLASS | Mark.BOUND_LAMBDA
_THROWS = re.compile(r"Exception\w*\.|Logging\.|Backtrace\.")
_MOST_FRAMES = 200
_SHORTEST_SEARCHED = 4
_CPP_API_NAMESPACES = ("at", "torch", "Tensor")


class Starts:
    """Finds the start of the trail for any form of query."""

    def __init__(self, graph: Graph, version: str) -> None:
        self._graph = graph
        self._version = version
        self._python = PythonLookup(graph)

    def find(self, query: Query, prefer_internal: bool = False) -> Start:
        """With `prefer_internal`, a C++ function wins over Python code of the same name."""
        start = self._look_up(query) or self._made_kernel(query) or self._in_another_case(query)
        if prefer_internal and isinstance(query, PythonName) and not (start and start.operators):
            from opfinder.resolve.queries.cpp_lookup import find_cpp_name

            start = find_cpp_name(self._graph, query.name) or start
        if not start:
            from opfinder.resolve.queries.not_found import not_found

            raise not_found(self._graph, query, self._version)
        if isinstance(query, PythonName | SpecialMethod) and query.nested:
            start.notes.append("this is the last, outermost call; to see them all, use: opfinder trace")
        return start

    def find_in_unread_files(self, query: Query) -> Start | None:
        """An installed torch is read on demand, and a bare name does not say which file has it."""
        name = (
            query.name
            if isinstance(query, PythonName)
            else query.op.base
            if isinstance(query, OperatorName)
            else ""
        )
        name = last_name(query.names[0] if isinstance(query, CppNames) and query.names else name)
        is_operator = isinstance(query, OperatorName) or (
            isinstance(query, PythonName) and ".ops." in query.name
        )
        texts = [f'::{name}"', f'"{name}('] if is_operator else []  # as `torch.library` defines one
        texts += [
            f"using {name} ",
            f"#define {name}(",
            f"def {name}(",
            f"class {name}(",
            f"class {name}:",
            f"struct {name} ",
            f" {name}(",
        ]
        if len(name) < _SHORTEST_SEARCHED or not self._graph.catalog.index.discover(texts):
            return None
        self._graph.forget()
        return self._look_up(query)

    def _look_up(self, query: Query) -> Start | None:
        graph = self._graph
        match query:
            case SpecialMethod():
                return self._python.special_method(query)
            case PythonName(name):
                start = self._identifier(query) if name.isidentifier() else self._python.name(query)
                return start or (None if query.is_called else self._python.module(name))
            case OperatorName():
                return self._operator(query)
            case BackwardName(name):
                from opfinder.resolve.queries.cpp_lookup import find_backward_node, find_cpp_name

                return find_backward_node(graph, name) or find_cpp_name(graph, name)
            case CppNames(names):
                from opfinder.resolve.queries.kernel_names import find_made_kernel

                return find_made_kernel(graph, names) or self._cpp(names)
            case CutName():
                return self._cut(query)
            case Location():
                from opfinder.resolve.queries.place_lookup import find_location

                return find_location(graph, query)
            case Report():
                return self._stack(query)

    def _made_kernel(self, query: Query) -> Start | None:
        from opfinder.resolve.queries.kernel_names import find_made_kernel

        if isinstance(query, PythonName):
            return find_made_kernel(self._graph, (query.name,))
        return find_made_kernel(self._graph, (str(query.op),)) if isinstance(query, OperatorName) else None

    def _cut(self, query: CutName) -> Start | None:
        from opfinder.resolve.queries.kernel_names import completions, find_made_kernel

        names = completions(self._graph, query.start)
        if made := find_made_kernel(self._graph, (*query.before, query.start)):
            return made
        # Where the others only add to the first name, they are its variants.
        if not names or not all(name.startswith(names[0]) for name in names):
            return self._cpp(query.before) if query.before else None
        whole = parse_query(names[0])
        start = self._cpp((*query.before, names[0])) if query.before else self._look_up(whole)
        if start and len(names) > 1:
            start.is_guess = True
            start.notes.append(
                f"the name is cut short; it may also be {', '.join(map(last_name, names[1:5]))}"
            )
        return start

    def _stack(self, report: Report) -> Start | None:
        """The innermost frame that is PyTorch's, and more than its error handling."""
        from opfinder.resolve.queries.place_lookup import definition_at, find_location, indexed_paths

        graph = self._graph
        for symbol in filter(None, map(parse_symbol, report.symbols[:_MOST_FRAMES])):
            start = self._look_up(symbol)
            if start and (len(report.symbols) == 1 or not _THROWS.search(start.roots[0].path or "")):
                return start
        for frame in report.frames[:_MOST_FRAMES]:
            paths = indexed_paths(graph, frame)
            if paths and definition_at(graph, paths[0], frame.line, frame.function):
                return find_location(graph, frame)
        if report.frames:
            return find_location(graph, report.frames[0])  # which says that the file is not PyTorch's
        return None

    def _identifier(self, query: PythonName) -> Start | None:
        """One word may be Python's, a backward node's, a C++ function's or a generated binding's."""
        graph, name = self._graph, query.name
        start = None if graph.stubs.find(name) else self._python.name(query)
        if start and not start.is_internal:
            return start
        from opfinder.resolve.queries.cpp_lookup import find_backward_node, find_cpp_name
        from opfinder.resolve.queries.declared import find_declaration

        start = start or find_backward_node(graph, name) or find_cpp_name(graph, name)
        # Classes and methods outside the kernels' code mostly mirror Python's, which is what people mean.
        if not start or (start.is_internal and start.roots[0].marks & _MIRRORS_PYTHON):
            found = self._python.anywhere(query)
            # Words are a topic sooner than they are an attribute of some class.
            start = found if found and not (query.is_words and found.is_guess) else start
        if not start and name.startswith(GENERATED_PREFIX):
            return self._python.name(PythonName(name.removeprefix(GENERATED_PREFIX)))
        return start or find_declaration(graph, name)

    def _operator(self, query: OperatorName) -> Start | None:
        op = query.op
        start = find_operator(self._graph, op, is_packet=query.is_packet)
        if not start and op.namespace in _CPP_API_NAMESPACES:
            start = self._cpp_api(aten_op(op.base.removesuffix("_symint"), op.overload))
        if start:
            start.device = query.device
            return start
        if op.overload:
            return None
        from opfinder.resolve.queries.cpp_lookup import find_cpp_name
        from opfinder.resolve.queries.declared import find_declaration

        return find_declaration(self._graph, op.packet) or find_cpp_name(self._graph, op.packet)

    def _cpp_api(self, op: OpName) -> Start | None:
        """`at::div` or `at::div_out`."""
        functional, form = split_out_form(op.base)
        if form != "function" and not op.overload and not self._graph.dispatcher.overloads(op):
            return find_operator(self._graph, aten_op(functional), Arguments([UNKNOWN], ["out"]))
        return find_operator(self._graph, op)

    def _cpp(self, names: tuple[str, ...]) -> Start | None:
        from opfinder.resolve.queries.cpp_lookup import find_cpp_name, find_signature
        from opfinder.resolve.queries.declared import find_declaration

        if len(names) == 1 and "::" in names[0] and (declared := find_declaration(self._graph, names[0])):
            return declared
        if names and names[0].startswith("torch::"):
            # A module of the C++ frontend is a handle for a class that has `Impl` after its name.
            if found := find_cpp_name(self._graph, f"{names[0]}Impl::forward"):
                return found
            # The rest mirrors Python's names: `torch::nn::functional::relu`.
            mirrored = PythonName(names[0].replace("::", "."))
            return find_cpp_name(self._graph, names[0]) or self._python.name(mirrored)
        return find_cpp_name(self._graph, names[0]) if len(names) == 1 else find_signature(self._graph, names)

    def _in_another_case(self, query: Query) -> Start | None:
        from opfinder.resolve.queries.suggestions import respelled

        if isinstance(query, OperatorName):
            wanted = str(query.op).lower()
            overloads = self._graph.dispatcher.overloads(OpName.parse(wanted))
            spelled = next((step.name for step in overloads if step.name.lower() == wanted), wanted)
            return self._operator(query._replace(op=OpName.parse(spelled)))
        if not isinstance(query, PythonName | BackwardName):
            return None
        if ".ops." in query.name.lower() and (start := self._look_up(PythonName(query.name.lower()))):
            return start
        for name in respelled(self._graph.catalog, query.name):
            if name.isupper() and isinstance(query, PythonName) and query.is_words:
                continue  # words such as "flash attention" are a topic, and not the constant of that name
            if name != query.name and (start := self._look_up(query._replace(name=name))):
                start.notes.append(f"read as {name}")
                return start
        return None
