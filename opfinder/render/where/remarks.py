"""Short phrases about dtypes and operators."""

from collections.abc import Sequence

from opfinder.model import Operator

_MOST_OVERLOADS = 5
_DTYPE_GROUPS = {
    "integers": ("uint8", "int8", "int16", "int32", "int64"),
    "uint16/32/64": ("uint16", "uint32", "uint64"),
    "float16/32/64": ("float16", "float32", "float64"),
    "float32/64": ("float32", "float64"),
    "complex32/64/128": ("complex32", "complex64", "complex128"),
    "complex64/128": ("complex64", "complex128"),
}


def dtype_summary(dtypes: Sequence[str]) -> str:
    names = list(dtypes)
    for group, members in _DTYPE_GROUPS.items():
        if set(members) <= set(names):
            names = [group if name == members[0] else name for name in names if name not in members[1:]]
    return ", ".join(names)


def memory_summary(operator: Operator) -> list[str]:
    found = [f"writes {', '.join(operator.writes)}"] if operator.writes else []
    if operator.undeclared_writes:
        found.append(f"can write {', '.join(operator.undeclared_writes)} without declaring it")
    return found + ["can return a view"] * operator.returns_view


def operator_summary(operators: Sequence[Operator]) -> list[str]:
    taken, *others = operators
    facts = memory_summary(taken)
    if not taken.generated:
        if taken.in_place != taken.op:
            facts.append(
                f"in place as {_short(taken.in_place).partition('.')[0]}"
                if taken.in_place
                else "no in-place form"
            )
        facts.append("takes out=" if taken.out else "no out=")
    names = [_short(other.op) for other in others if not other.generated and other.op != other.out]
    hidden = len(names) - _MOST_OVERLOADS
    overloads = ", ".join(names[:_MOST_OVERLOADS]) + f" and {hidden} more" * (hidden > 0)
    return [f"{_short(taken.op)}: " + "; ".join(facts + [f"other overloads: {overloads}"] * bool(names))]


def _short(op: str | None) -> str:
    return (op or "").removeprefix("aten::")
