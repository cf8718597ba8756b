"""Spells the conditions around a call from the index's terms, so no source text is needed."""

from __future__ import annotations

from collections.abc import Sequence

from opfinder.indexers.facts import last_name
from opfinder.indexers.terms import Op, Term
from opfinder.resolve.evaluation.frame import Frame
from opfinder.resolve.linking.steps import Link
from opfinder.resolve.values import Surprise

UNKNOWN = "..."
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def open_conditions(frame: Frame, link: Link) -> list[str]:
    """What must hold for a call, and the query does not settle: `["inner_size == 1", "dim_size <= 1024"]`.

    A part that the index lacks is `UNKNOWN`. So is the failure of several tests at once, which says little.
    """
    found: list[str] = []
    pending = [link.site.guard] if link.site and link.site.guard else []
    while pending:
        position = pending.pop()
        op, _, *operands = _term(frame.terms, position)
        if op in (Op.BRANCH, Op.PROVIDED, Op.AND):
            pending += reversed(operands if operands[0] or op == Op.AND else operands[1:])
        elif frame.truth(position).fails < Surprise.UNUSUAL:
            text = _spelled(frame, position)
            found.append(text if any(map(str.isalpha, text)) and not text.startswith("!(") else UNKNOWN)
    return found


def _spelled(frame: Frame, position: int, inside: str = "") -> str:
    """A term as C++. `inside` is the op of the term around it, which may call for brackets."""
    op, payload, *operands = _term(frame.terms, position)
    match op:
        case Op.CONSTANT:
            return "nullopt" if payload is None else str(payload).lower()
        case Op.VARIABLE | Op.MEMBER:
            return str(payload)
        case Op.SYMBOL if " " not in payload:
            return last_name(payload)
        case Op.PARAMETER | Op.TEMPLATE_PARAMETER:
            return str(payload[1])
        case Op.RESULT:
            return f"{last_name(frame.sites[payload].name)}()"
        case Op.NOT:
            inner, sign, *sides = _term(frame.terms, operands[0])
            if inner == Op.BINARY and sign in _OPPOSITES:
                return f" {_OPPOSITES[sign]} ".join(_spelled(frame, side, inner) for side in sides)
            return f"!{_spelled(frame, operands[0], op)}"
        case Op.BINARY:
            return f" {payload} ".join(_spelled(frame, side, op) for side in operands)
        case Op.AND | Op.OR:
            parts = [_spelled(frame, side, op) for side in operands]
            text = f" {op * 2} ".join(dict.fromkeys(parts))
            return text if inside == op else f"({text})"
    return UNKNOWN


def _term(terms: Sequence[Term], position: int) -> Term:
    return terms[position - 1] if position else ("", "")
