"""The JSON contract for `diff`. Fields may be added, never renamed."""

from typing import Any

from opfinder.changes.results import Difference
from opfinder.model import Node
from opfinder.render.json import node_json, source_json


def difference_json(difference: Difference) -> dict[str, Any]:
    return {
        "query": difference.query,
        "from": source_json(difference.before),
        "to": source_json(difference.after),
        "answer": {device: _sides(*nodes) for device, nodes in difference.answer.items()},
        "schemas": [{"op": op, "from": before, "to": after} for op, before, after in difference.schemas],
        "changes": [
            {
                "kind": change.kind,
                "name": change.node.name,
                "main": change.main,
                "backward": change.backward,
                **_sides(change.before, change.after),
                "hunks": [
                    {"from_line": old, "to_line": new, "lines": lines, "minor": minor}
                    for old, new, lines, minor in change.hunks
                ],
                "dtypes_added": change.dtypes_added,
                "dtypes_removed": change.dtypes_removed,
            }
            for change in difference.changes
        ],
        "unchanged": difference.unchanged,
        "uncompared": list(map(node_json, difference.uncompared)),
        "notes": difference.notes,
    }


def _sides(before: Node | None, after: Node | None) -> dict[str, Any]:
    return {"from": before and node_json(before), "to": after and node_json(after)}
