"""The conditions and arguments of a function's body, as small trees.

A body's terms stand in one list, and refer to each other by their position in it, counted from 1. They hold
names and short constants, and say nothing of what is likely: the ranking evaluates them for each query.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Final

# An `Op`, then a payload whose type the op decides, then the positions of the operands.
Term = Sequence[Any]

OPAQUE: Final = 0  # the position of anything that no term describes
ALWAYS: Final = 0  # the guard of code that stands in no branch


class Op:
    """What a term is. Stored as a letter or two, since an index holds hundreds of thousands."""

    CONSTANT: Final = "k"  # payload: None, a boolean, a number or a word
    SYMBOL: Final = "s"  # payload: a name from outside the function, such as an enumerator
    PARAMETER: Final = "p"  # payload: its position, or None if keyword-only, and its name; operand: a default
    TEMPLATE_PARAMETER: Final = "t"  # payload: its position and its name
    REST: Final = "*"  # payload: the position from which a function hands on its arguments; None: keywords
    THIS: Final = "o"  # the object that a method is called on
    VARIABLE: Final = "v"  # payload: its name; operand: its value
    RESULT: Final = "c"  # payload: the position of a call
    MEMBER: Final = "."  # payload: a field, or an accessor such as `size`; operand: its owner
    RECORD: Final = "{"  # payload: names of fields; operands: an object, then those fields' new values
    LIST: Final = "["  # operands: the items
    ITEM: Final = "]"  # payload: an index; operand: a list
    BINARY: Final = "b"  # payload: a comparison, an arithmetic sign or `in`
    NOT: Final = "!"
    AND: Final = "&"
    OR: Final = "|"
    CHOICE: Final = "?"  # operands: a condition, the value if it holds, and the value if not
    ONLY_IF: Final = "?!"  # operands: a condition, and a value that the code has only if that holds
    IS_INSTANCE: Final = "i"  # payload: names of types
    LIKELY: Final = "~"  # its operand, unless something that the indexer cannot see has changed it
    # Guards. Operands: the enclosing guard, and a condition.
    BRANCH: Final = "if"  # the code stands in one of several branches
    PROVIDED: Final = "so"  # the code comes after an early exit, or before an `else if`


_LONGEST_WORD = 32
_COMPARISONS = frozenset({"==", "!=", "in"})


class TermTable:
    """Builds the terms of one body. Equal terms get one position, and what says nothing is `OPAQUE`."""

    def __init__(self) -> None:
        self._terms: list[Term] = [()]
        self._positions: dict[Term, int] = {}
        self.true = self.add(Op.CONSTANT, True)
        self.false = self.add(Op.CONSTANT, False)

    def __getitem__(self, position: int) -> Term:
        return self._terms[position]

    def op(self, position: int) -> str:
        return self._terms[position][0] if position else ""

    def add(self, op: str, payload: object = 0, *operands: int) -> int:
        term = (op, payload, *operands)
        key = (*term, type(payload)) if op == Op.CONSTANT else term  # True equals 1
        position = self._positions.get(key)
        if position is None:
            position = self._positions[key] = len(self._terms)
            self._terms.append(term)
        return position

    def constant(self, value: object) -> int:
        """A literal. Of strings, only a word that could name a mode is kept."""
        if isinstance(value, str):
            is_word = len(value) <= _LONGEST_WORD and value.replace("-", "_").isidentifier()
            return self.add(Op.CONSTANT, value) if is_word else OPAQUE
        is_finite = isinstance(value, int | float) and abs(value) < 2**63
        return self.add(Op.CONSTANT, value) if is_finite or value is None else OPAQUE

    def negation(self, condition: int) -> int:
        if condition in (self.true, self.false):
            return self.false if condition == self.true else self.true
        if self.op(condition) == Op.NOT:
            return int(self._terms[condition][2])
        return self.add(Op.NOT, 0, condition) if condition else OPAQUE

    def both(self, first: int, second: int) -> int:
        if self.false in (first, second):
            return self.false
        if first in (self.true, second):
            return second
        return first if second == self.true else self.add(Op.AND, 0, first, second)

    def either(self, first: int, second: int) -> int:
        if self.true in (first, second):
            return self.true
        if first in (self.false, second):
            return second
        return first if second == self.false else self.add(Op.OR, 0, first, second)

    def choice(self, condition: int, if_true: int, if_false: int) -> int:
        if if_true == if_false or condition == self.true:
            return if_true
        if condition == self.false:
            return if_false
        if (if_true, if_false) == (self.true, self.false):
            return condition
        if (if_true, if_false) == (self.false, self.true):
            return self.negation(condition)
        return self.add(Op.CHOICE, 0, condition, if_true, if_false)

    def binary(self, sign: str, left: int, right: int) -> int:
        """Comparing anything with a symbol or a word still says something, by that name."""
        if not (left and right) and not (sign in _COMPARISONS and self._has_name(left or right)):
            return OPAQUE
        return self.add(Op.BINARY, sign, left, right)

    def is_present(self, value: int) -> int:
        """Whether an optional value is given."""
        return self.binary("!=", value, self.constant(None))

    def without_name(self, position: int) -> int:
        """A variable's value. As an argument it takes the name of the parameter."""
        return int(self._terms[position][2]) if self.op(position) == Op.VARIABLE else position

    def extract(self, roots: Iterable[int]) -> tuple[list[Term], dict[int, int]]:
        """The terms that the roots need, and the new position of each."""
        needed = set[int]()
        pending = list(roots)
        while pending:
            position = pending.pop()
            if position and position not in needed:
                needed.add(position)
                pending += self._terms[position][2:]
        moved = {OPAQUE: OPAQUE}
        kept: list[Term] = []
        for position in sorted(needed):
            op, payload, *operands = self._terms[position]
            kept.append((op, payload, *[moved[operand] for operand in operands]))
            moved[position] = len(kept)
        return kept, moved

    def _has_name(self, position: int) -> bool:
        op = self.op(position)
        return op == Op.SYMBOL or (op == Op.CONSTANT and isinstance(self._terms[position][1], str))
