"""The JSON contract for `trace`. Fields may be added, never renamed."""

import math
from typing import Any

from opfinder.render.json import node_json, source_json
from opfinder.tracing.results import Call, Effect, Failure, Layout, Step, TensorInfo, Trace, Value


def trace_json(trace: Trace) -> dict[str, Any]:
    """The object that `trace --json` prints."""
    return {
        "torch": trace.torch,
        "device": trace.device,
        "executed": trace.executed,
        "source": source_json(trace.source),
        "assumed": dict(trace.assumed),
        "error": trace.error,
        "failure": trace.failure and _failure(trace.failure),
        "steps": [_step(step) for step in trace.steps],
        "notes": trace.notes,
        **_if_set(
            not_executed_because=trace.not_executed_because,
            confirmed=trace.confirmed,
            gdb_script=trace.gdb_script,
            summary=[{**vars(row), "kernel": row.kernel and node_json(row.kernel)} for row in trace.summary],
        ),
    }


def _if_set(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}


def _failure(failure: Failure) -> dict[str, Any]:
    places = [node_json(node) for node in failure.places]
    return {
        **vars(failure),
        "places": places,
        "operands": [vars(one) for one in failure.operands],
        "raised": failure.raised and node_json(failure.raised),
    }


def _step(step: Step) -> dict[str, Any]:
    return {
        "code": step.code,
        "line": step.line,
        "entry": step.entry and node_json(step.entry),
        "ops": [_call(call) for call in step.ops],
        "op_count": step.op_count,
        "effects": [_effect(effect) for effect in step.effects],
        "result": step.result and _effect(step.result),
        **_if_set(
            stdout=step.stdout,
            stderr=step.stderr,
            notes=step.notes,
            keys=[one._asdict() for one in step.keys],
        ),
    }


def _call(call: Call) -> dict[str, Any]:
    return {
        "op": call.op,
        "kind": call.kind,
        "count": call.count,
        **_if_set(
            device=call.device,
            inputs=[{"name": argument.name, "value": _value(argument.value)} for argument in call.inputs],
            outputs=[_value(value) for value in call.outputs],
            modules=call.modules,
            backward=call.backward,
            raised=call.raised,
            inferred=call.inferred,
            entered=call.entered,
            note=call.note,
            role=call.role,
        ),
        "answer": [node_json(node) for node in call.answer],
        "children": [_call(child) for child in call.children],
    }


def _value(value: Value) -> object:
    if isinstance(value, TensorInfo):
        tensor = {"shape": value.shape, "dtype": value.dtype, "device": value.device, "layout": value.layout}
        return {**tensor, **_if_set(variable=value.variable)}
    if isinstance(value, tuple):
        return [_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return "..." if value is ... else value


def _layout(layout: Layout) -> dict[str, Any]:
    return {name: value for name, value in vars(layout).items() if name != "cells" or value}


def _effect(effect: Effect) -> dict[str, Any]:
    known = {"same_storage": effect.same_storage, "changed": effect.changed}
    return {
        "variable": effect.variable,
        "kind": effect.kind,
        **_layout(effect.layout),
        "shares_with": effect.shares_with,
        "holder": effect.holder,
        **{name: value for name, value in known.items() if value is not None},
        **_if_set(
            mapped_file=effect.mapped_file,
            read_only=effect.read_only,
            before=effect.before and _layout(effect.before),
            same_as=effect.same_as,
            copy_of=effect.copy_of,
            left_behind=effect.left_behind,
            by=effect.by,
            through=effect.through,
            written=effect.written,
            hint=effect.hint,
        ),
    }
