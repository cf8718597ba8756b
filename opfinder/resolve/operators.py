"""What an operator's schema says: what it writes, whether it is a view, and its other forms."""

from __future__ import annotations

import re

from opfinder.aten.schema import Parameter, Schema, parse_schema
from opfinder.indexers.facts import OperatorEntry
from opfinder.model import Operator
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Step

# Normalisation updates its running statistics, and observers their range, without marking them as written.
_RUNNING_STATE = re.compile(r"running_(?:mean|var|min|max)|noise")
_ONLY_READS = re.compile(r"backward|no_training|functional|_elemt|quantized|jvp")


def undeclared_writes(op: str, schema: Schema) -> tuple[str, ...]:
    if _ONLY_READS.search(op):
        return ()
    return tuple(
        argument.name
        for argument in schema.inputs
        if _RUNNING_STATE.fullmatch(argument.name) and not argument.written
    )


def _signature(schema: Schema) -> list[tuple[str, str]]:
    def is_factory_option(argument: Parameter) -> bool:
        return argument.keyword_only and argument.name in ("dtype", "layout", "device", "pin_memory")

    return [(argument.name, argument.kind) for argument in schema.inputs if not is_factory_option(argument)]


def describe(graph: Graph, step: Step) -> Operator:
    entry = step.fact
    if not isinstance(entry, OperatorEntry):
        return _describe_generated(step)
    schema, name = parse_schema(entry.schema), entry.op.partition(".")[0]
    functional = name if name.endswith("__") else name.removesuffix("_")
    in_place = re.sub(r"::__", "::__i", name) if name.endswith("__") else functional + "_"
    return Operator(
        entry.op,
        entry.schema,
        step.path or "",
        step.line,
        tuple(entry.variants),
        entry.python_module or None,
        tuple(_dispatch_keys(graph, entry)),
        tuple(entry.tags),
        tuple(argument.name for argument in (*schema.inputs, *schema.outs) if argument.written),
        undeclared_writes(entry.op, schema),
        schema.returns_view,
        _form(graph, in_place, entry, is_out=False),
        _form(graph, functional, entry, is_out=True),
    )


def _form(graph: Graph, name: str, entry: OperatorEntry, is_out: bool) -> str | None:
    signature = _signature(parse_schema(entry.schema))
    for _, other in graph.catalog.entries[name]:
        schema = parse_schema(other.schema)
        if bool(schema.outs) == is_out and _signature(schema) == signature:
            return other.op
    return None


def _dispatch_keys(graph: Graph, entry: OperatorEntry) -> list[str]:
    """As the source spells them."""
    written = [key for key, _ in entry.dispatch] + [
        found.key for _, found in graph.catalog.op_kernels[entry.op]
    ]
    spelling = {key.lower(): key for key in ("CompositeImplicitAutograd", *written)}
    return [spelling.get(key, key.upper()) for key in graph.dispatcher.keys(entry)]


def _describe_generated(step: Step) -> Operator:
    is_out = "out" in step.name.partition(".")[2]
    return Operator(
        step.name,
        "",
        step.path or "",
        step.line,
        dispatch_keys=("CompositeExplicitAutograd",),
        writes=("out",) if is_out else (),
        generated=True,
    )
