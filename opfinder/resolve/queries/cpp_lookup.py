"""Finds the C++ side of PyTorch by name: stubs, functions, library calls and backward nodes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Final

from opfinder.aten.names import OpName, aten_op
from opfinder.indexers.facts import Mark, last_name
from opfinder.resolve.linking.devices import device_of_path
from opfinder.resolve.linking.functions import Located, spellings_in_scope
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.libraries import library_of
from opfinder.resolve.linking.plumbing import function_tier, is_plumbing_file
from opfinder.resolve.linking.steps import Tier, TrailStep
from opfinder.resolve.queries.start import QueryWords, Start
from opfinder.resolve.values import NOTHING_KNOWN
from opfinder.resolve.words import words_of

MOST_DEFINITIONS: Final = 8
_MOST_NAMES = 40
# The names that the generator gives to the loops around a ufunc.
_UFUNC_LOOPS = (r"CUDAFunctor(?:OnSelf|OnOther)?_(\w+)", r"ufunc_(\w+?)(?:_CPU|_CUDA)?", r"(\w+)_kernel")
_SHARED_LOOP = re.compile(r"elementwise_\w*kernel|apply_kernel|^gpu_\w*kernel")
_CAPABILITY_NAMESPACE = re.compile(r"DEFAULT|AVX\w+|CPU_\w+|")


def find_cpp_name(graph: Graph, name: str) -> Start | None:
    """The stub, functions, generated loop or library calls of a name, which may be qualified."""
    name = re.sub(r"structured_(\w+?)(?:::(?:impl|meta))?$", r"\1", name)
    if stub := graph.stubs.find(name):
        return internal_start([stub] if "::" in name else graph.stubs.named(name))
    functions = next(filter(None, (_functions_named(graph, one) for one in spellings_in_scope(name))), [])
    return (
        functions_start(graph, sorted(functions, key=lambda pair: _obscurity(graph, pair)))
        or _ufunc_loop(graph, last_name(name))
        or _library_calls(graph, name)
        or _compiled_function(graph, last_name(name))
    )


def find_signature(graph: Graph, names: Sequence[str]) -> Start | None:
    """What a profiler's kernel runs. It is often a shared loop, whose template arguments say that."""
    # A lone lower-case word is a keyword, a type or a namespace.
    names = [name for name in names[:_MOST_NAMES] if not (name.isalpha() and name.islower())]
    found = [start for name in names if (start := find_cpp_name(graph, name))]
    telling = [start for start in found if _says_what_runs(start.roots[0])]
    if not telling:
        return found[0] if found else None
    start = next((start for start in telling if not _SHARED_LOOP.search(start.roots[0].name)), telling[0])
    if telling[-1] is not start:
        start.specific = telling[-1].roots
        start.roots = [*start.roots, *start.specific]
    return start


def find_backward_node(graph: Graph, name: str) -> Start | None:
    """The formulas of a generated backward node, such as `MulBackward0`."""
    nodes = graph.catalog.backward_nodes[name] or graph.catalog.backward_nodes[name + "0"]
    steps = [
        graph.steps.backward(path, derivative)
        for _, node in nodes
        for path, derivative in graph.catalog.derivatives[node.op]
        if derivative.node == node.node
    ]
    if not steps:
        return None
    op = nodes[0][1].op
    operator = graph.dispatcher.operator(OpName.parse(op))
    return Start(
        steps,
        QueryWords(words_of(name)),
        operators=[operator] if operator else [],
        notes=[f"{steps[0].name} is the backward of {op}"],
    )


def functions_start(graph: Graph, found: list[Located]) -> Start | None:
    """A start at these functions, without those that only throw if there are others."""
    found = [pair for pair in found if not pair[1].marks & Mark.PLACEHOLDER] or found
    steps = list(dict.fromkeys(graph.steps.function(*pair) for pair in found))
    if not steps:
        return None
    start = internal_start(steps)
    if function_tier(*found[0]) == Tier.PLUMBING:
        start.tier = Tier.PLUMBING
    if len(steps) > MOST_DEFINITIONS:
        start.notes.append(f"{len(steps)} definitions have this name; to pick one, ask for its path:line")
    return start


def internal_start(steps: list[TrailStep]) -> Start:
    """A start at C++ code, whose callers are part of the answer."""
    words = QueryWords(words_of(last_name(steps[0].name)))
    return Start(steps[:MOST_DEFINITIONS], words, is_internal=True, given=NOTHING_KNOWN)


def _functions_named(graph: Graph, name: str) -> list[Located]:
    qualifiers = [part for part in name.split("::")[:-1] if not _CAPABILITY_NAMESPACE.fullmatch(part)]
    functions = graph.catalog.functions
    found = [pair for pair in functions[last_name(name)] if _is_within(pair[1].scope.split("::"), qualifiers)]
    found = [pair for pair in found if not pair[1].marks & (Mark.BOUND_LAMBDA | Mark.CONSTRUCTOR)] or found
    if any(function.marks & Mark.CLASS for _, function in found):
        # The work of a hand-written backward node is in its `apply`.
        applies = [pair for pair in functions["apply"] if last_name(pair[1].scope) == last_name(name)]
        if applies:
            return applies + [pair for pair in found if pair[1].marks & Mark.CLASS]
    return [pair for pair in found if pair[1].scope == "::".join(qualifiers)] or found


def _obscurity(graph: Graph, located: Located) -> tuple[int, ...]:
    """Sorts first the one of several namesakes that people most likely mean."""
    path, function = located
    is_elementwise_namesake = not function.returns and graph.catalog.entries[aten_op(function.name).packet]
    return (
        function.marks & Mark.OUTER,
        function.marks & Mark.OTHER_BUILD,
        device_of_path(path) not in ("", "cpu", "cuda"),
        function.marks & Mark.METHOD and function.name != "apply",
        bool(is_elementwise_namesake),
        function.element_type not in ("", "float"),
    )


def _compiled_function(graph: Graph, name: str) -> Start | None:
    compiled = graph.compiled
    step = compiled and (
        compiled.function(name, "helper") or compiled.function(name, "impl", marks=Mark.IMPL)
    )
    return internal_start([step]) if step else None


def _library_calls(graph: Graph, name: str) -> Start | None:
    rows = graph.catalog.index.mentioning(last_name(name)) if library_of(name) else []
    callers = [step for row in rows if (step := graph.step_of(row))]
    callees = (link.step for caller in callers for link in graph.links(caller))
    sites = [step for step in callees if step.role == "library" and step.name == name]
    return internal_start(sites) if sites else None


def _ufunc_loop(graph: Graph, name: str) -> Start | None:
    ufunc = next((found[1] for pattern in _UFUNC_LOOPS if (found := re.fullmatch(pattern, name))), None)
    if not ufunc:
        return None
    loops = [link.step for link in graph.stubs.links(f"{ufunc}_stub", "cuda" if "CUDA" in name else "cpu")]
    return internal_start(loops) if loops and loops[0].generated else None


def _says_what_runs(step: TrailStep) -> bool:
    is_data = step.marks & (Mark.CLASS | Mark.FUNCTOR) == Mark.CLASS
    return not is_data and not step.marks & Mark.OUTER and not is_plumbing_file(step.path or "")


def _is_within(scope: list[str], qualifiers: list[str]) -> bool:
    """Whether the qualifiers are in a scope, in order, with any others between them."""
    remaining = iter(scope)
    return all(qualifier in remaining for qualifier in qualifiers)
