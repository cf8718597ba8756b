"""Describes an overload: what it writes, whether it is a view, and its other forms."""

from __future__ import annotations

from opfinder.aten.names import OpName
from opfinder.aten.operator_roles import undeclared_stores
from opfinder.aten.schema import Schema, parse_schema
from opfinder.aten.value_kinds import Kind
from opfinder.indexers.facts import OperatorEntry
from opfinder.model import Operator
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.overloads import TENSOR_OPTIONS
from opfinder.resolve.linking.steps import TrailStep


def describe(graph: Graph, step: TrailStep) -> Operator:
    """The public description of an operator's step."""
    entry = step.entry
    if not entry:
        return _describe_generated(step)
    schema, name = parse_schema(entry.schema), OpName.parse(entry.op)
    return Operator(
        op=entry.op,
        schema=entry.schema,
        path=step.path or "",
        line=step.line,
        variants=tuple(entry.variants),
        python_module=entry.python_module or None,
        dispatch_keys=_dispatch_keys(graph, entry),
        tags=tuple(entry.tags),
        writes=tuple(parameter.name for parameter in (*schema.inputs, *schema.outs) if parameter.written),
        undeclared_writes=tuple(schema.parameters[position].name for position in undeclared_stores(schema)),
        returns_view=schema.returns_view,
        in_place=_form(graph, name.in_place, schema, is_out=False),
        out=_form(graph, name.functional, schema, is_out=True),
    )


def _form(graph: Graph, name: OpName, schema: Schema, is_out: bool) -> str | None:
    """The overload of `name` that takes the same inputs as a schema."""
    inputs = _inputs(schema)
    for _, entry in graph.catalog.entries[name.packet]:
        other = parse_schema(entry.schema)
        if bool(other.outs) == is_out and _inputs(other) == inputs:
            return entry.op
    return None


def _inputs(schema: Schema) -> list[tuple[str, Kind]]:
    """Without a factory's options, which its `out=` form takes from the tensor."""
    return [
        (parameter.name, parameter.kind)
        for parameter in schema.inputs
        if not (parameter.keyword_only and parameter.name in TENSOR_OPTIONS)
    ]


def _dispatch_keys(graph: Graph, entry: OperatorEntry) -> tuple[str, ...]:
    """The keys that have a kernel, as the source spells them."""
    written = [key for key, _ in entry.dispatch]
    written += (registration.key for _, registration in graph.catalog.op_kernels[entry.op])
    spelling = {key.lower(): key for key in ("CompositeImplicitAutograd", *written)}
    return tuple(spelling.get(key, key.upper()) for key in graph.dispatcher.keys(entry))


def _describe_generated(step: TrailStep) -> Operator:
    return Operator(
        op=step.name,
        schema="",
        path=step.path or "",
        line=step.line,
        dispatch_keys=("CompositeExplicitAutograd",),
        writes=("out",) if "out" in OpName.parse(step.name).overload else (),
        generated=True,
    )
