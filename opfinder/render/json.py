"""The JSON contract for lookups. Fields may be added, never renamed."""

import json
from collections.abc import Mapping
from typing import Any

from opfinder.errors import NotFoundError, OpfinderError
from opfinder.model import Affected, Answer, Failure, Node, Operator, Ranked, Source

SCHEMA = 1


def json_line(fields: Mapping[str, Any]) -> str:
    """One object of output, with the number of the format first."""
    return json.dumps({"schema": SCHEMA, **fields}, allow_nan=False)


def node_json(node: Node) -> dict[str, Any]:
    optional = {
        "end_line": node.end_line,
        "note": node.note,
        "called_at": node.called_at,
        "condition": node.condition,
        "macro": node.macro and node.macro._asdict(),
        "dtypes": node.dtypes,
        "traits": [trait._asdict() for trait in node.traits],
        "main": node.main,
        "note_kind": node.note_kind,
        "condition_kind": node.condition_kind,
        "called_elsewhere": node.called_elsewhere,
        "ruled_out": node.ruled_out,
        "file": node.file and str(node.file),
        "version": node.version,
        "confirmed": node.confirmed,
        "values": [value._asdict() for value in node.values],
    }
    return {
        "role": node.role,
        "name": node.name,
        "devices": node.devices,
        "path": node.path,
        "line": node.line,
        "url": node.url,
        "generated": node.generated,
        "inferred": node.inferred,
        **{key: value for key, value in optional.items() if value},
        "children": [node_json(child) for child in node.children],
    }


def source_json(source: Source) -> dict[str, Any]:
    return {"version": source.version, "kind": source.kind, "root": source.root and str(source.root)}


def operator_json(operator: Operator) -> dict[str, Any]:
    fields = {**vars(operator), "binding": operator.binding and operator.binding._asdict()}
    fields["signature"] = fields.pop("schema")  # `schema` is the number of the JSON format
    return fields


def _ranked_json(ranked: Ranked) -> dict[str, Any]:
    features = [{"name": name, "weight": weight} for name, weight in ranked.reasons]
    return {**node_json(ranked.node), "cost": ranked.cost, "features": features}


def _failure_json(failure: Failure) -> dict[str, Any]:
    why = [
        {**node_json(one.node), "score": one.cost, "features": _ranked_json(one)["features"]}
        for one in failure.why
    ]
    return {**failure._asdict(), "user_line": failure.user_line and failure.user_line._asdict(), "why": why}


def answer_json(answer: Answer) -> dict[str, Any]:
    optional = {
        "file": answer.file,
        "raised": [node_json(node) for node in answer.raised],
        "failure": answer.failure and _failure_json(answer.failure),
        "layers": {layer: [node_json(node) for node in nodes] for layer, nodes in answer.layers.items()},
        "compiled": answer.compiled,
        "unsupported": dict(answer.unsupported),
        "falls_back": dict(answer.falls_back),
        "why": {device: list(map(_ranked_json, ranked)) for device, ranked in answer.why.items()},
    }
    return {
        "query": answer.query,
        "source": source_json(answer.source),
        "answer": {device: [node_json(node) for node in nodes] for device, nodes in answer.answer.items()},
        "nodes": [node_json(node) for node in answer.nodes],
        "operators": [operator_json(operator) for operator in answer.operators],
        "reached_from": answer.reached_from,
        "notes": answer.notes,
        "is_device_specific": answer.is_device_specific,
        "is_search": answer.is_search,
        **{key: value for key, value in optional.items() if value},
    }


def affected_json(affected: Affected) -> dict[str, Any]:
    return {
        "source": source_json(affected.source),
        "base": affected.base,
        "functions": [node_json(node) for node in affected.functions],
        "operators": affected.operators,
        "python": affected.python,
        **tests_json(affected),
        "is_broad": affected.is_broad,
        "notes": affected.notes,
    }


def tests_json(affected: Affected) -> dict[str, Any]:
    return {
        "opinfos": [entry.name for entry in affected.opinfos],
        "opinfo_places": [entry._asdict() for entry in affected.opinfos],
        "tests": [test._asdict() for test in affected.tests],
        "commands": affected.commands,
    }


def error_json(error: OpfinderError) -> dict[str, Any]:
    return {"error": str(error), "suggestions": error.suggestions if isinstance(error, NotFoundError) else ()}
