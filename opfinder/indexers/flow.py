"""Follows the control flow of one body, in C++ or Python: which branch a statement is in, what each variable
holds there, and what the body returns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from opfinder.aten.value_kinds import UNKNOWN
from opfinder.indexers.facts import Value
from opfinder.indexers.terms import ALWAYS, OPAQUE, Op, TermTable

Reading = Callable[[], Value]  # reads a part of the body, and gives the kind of its value

_MOST_RETURNS = 32  # with more, a function is a table of cases that no condition looks into


class BranchContext(NamedTuple):
    """What the enclosing code says about a call. The fields are those of `CallSite`."""

    flags: int = 0
    branch: int = 0
    guard: int = ALWAYS

    def flagged(self, flags: int) -> BranchContext:
        return BranchContext(self.flags | flags, self.branch, self.guard)


class BranchEnd(NamedTuple):
    """How a branch ends."""

    value: Value
    changes: dict[str, int]  # the variables from outside that it assigns
    onward: int  # the condition under which it reaches its end
    throws: bool


class Flow:
    """The state of a walk through a body. A field of a variable counts as a variable, named `owner.field`."""

    def __init__(self) -> None:
        self.terms = TermTable()
        self.context = BranchContext()
        self._values: dict[str, int] = {}
        self._fields: dict[str, dict[str, None]] = {}  # the assigned fields of each variable, in order
        self._journals: list[dict[str, int | None]] = []  # for each open branch, the values to put back
        self._declared: list[set[str]] = []
        self._onward = self.terms.true
        self._throws = False
        self._returns: list[tuple[int, int]] = []  # a guard and a value

    def holds(self, variable: str) -> bool:
        return variable in self._values

    def value(self, variable: str) -> int:
        """What a variable holds, with the fields that were assigned since."""
        value = self._values.get(variable, OPAQUE)
        fields = [
            field for field in self._fields.get(variable, ()) if self._values.get(f"{variable}.{field}")
        ]
        if not fields:
            return value
        stored = [self._values[f"{variable}.{field}"] for field in fields]
        return self.terms.add(Op.RECORD, tuple(fields), value, *stored)

    def object_from_parameters(self, variable: str) -> int:
        """What a constructor leaves in its object. A field that starts as a constant is one that changes."""
        for field in self._fields.get(variable, ()):
            if self.terms.op(self._values.get(f"{variable}.{field}", OPAQUE)) == Op.CONSTANT:
                self.assign(f"{variable}.{field}", OPAQUE)
        return self.value(variable)

    def named_value(self, variable: str) -> int:
        """The same under the variable's name, which may tell more than its value does."""
        value = self.value(variable)
        if self.terms.op(value) in (Op.PARAMETER, Op.CONSTANT):
            return value
        return self.terms.add(Op.VARIABLE, variable, value)

    def member(self, variable: str, field: str) -> int:
        if (stored := self._values.get(f"{variable}.{field}")) is not None:
            return self.terms.add(Op.VARIABLE, field, stored)
        return self.terms.add(Op.MEMBER, field, self._values.get(variable, OPAQUE))

    def assign(self, variable: str, value: int) -> None:
        if self._journals:
            self._journals[-1].setdefault(variable, self._values.get(variable))
        self._values[variable] = self.terms.without_name(value)

    def assign_field(self, variable: str, field: str, value: int) -> None:
        self._fields.setdefault(variable, {})[field] = None
        self.assign(f"{variable}.{field}", value)

    def declare(self, variable: str, value: int) -> None:
        """Assigns a variable that lives only as long as the current branch."""
        self.assign(variable, value)
        if self._declared:
            self._declared[-1].add(variable)

    def forget(self, variables: Iterable[str]) -> None:
        """Notes that these variables change in a way that is not followed."""
        for variable in variables:
            if self._values.get(variable):
                self.assign(variable, OPAQUE)

    def returns(self, value: int) -> None:
        self._returns.append((self.context.guard, self.terms.without_name(value)))
        self.leaves()

    def leaves(self) -> None:
        """Notes a `break` or `continue`."""
        self._onward = self.terms.false

    def throws(self) -> None:
        """A call that throws is of no interest, so its branch says nothing about the code after it."""
        self._throws = True

    def result(self) -> int:
        """The value of the first `return` whose guard holds."""
        if not self._returns or len(self._returns) > _MOST_RETURNS:
            return OPAQUE
        guard, result = self._returns[-1]
        if guard and result and len(self._returns) > 1:  # the code may also throw before it gets there
            result = self.terms.add(Op.ONLY_IF, 0, guard, result)
        for guard, value in reversed(self._returns[:-1]):
            result = self.terms.choice(guard or self.terms.true, value, result)
        return result

    def within(self, kind: str, condition: int, line: int | None = None) -> BranchContext:
        """The context of code under one more condition. `kind` is `Op.BRANCH` or `Op.PROVIDED`."""
        flags, branch, guard = self.context
        return BranchContext(
            flags, branch if line is None else line, self.terms.add(kind, 0, guard, condition)
        )

    def read_in(self, context: BranchContext, read: Reading) -> Value:
        """Reads an expression in another context, and keeps its assignments."""
        outer, self.context = self.context, context
        value = read()
        self.context = outer
        return value

    def read_branch(self, context: BranchContext, read: Reading) -> BranchEnd:
        """Reads code that may not run, and then undoes its assignments."""
        outer = self.context, self._onward, self._throws
        self.context, self._onward, self._throws = context, self.terms.true, False
        self._journals.append({})
        self._declared.append(set())
        value = read()
        journal, declared = self._journals.pop(), self._declared.pop()
        changes = {variable: self._values[variable] for variable in journal if variable not in declared}
        for variable, before in journal.items():
            if before is None:
                del self._values[variable]
            else:
                self._values[variable] = before
        end = BranchEnd(value, changes, self._onward, self._throws)
        self.context, self._onward, self._throws = outer
        return end

    def read_if(
        self,
        condition: int,
        line: int | None,
        taken: Reading,
        skipped: Reading | None,
        is_chain: bool = False,
    ) -> tuple[Value, Value]:
        """Reads both sides of a condition, and joins them. With `is_chain`, the second is an `else if`."""
        first = self.read_branch(self.within(Op.BRANCH, condition, line), taken)
        second = BranchEnd(UNKNOWN, {}, self.terms.true, throws=False)
        if skipped:
            kind = Op.PROVIDED if is_chain else Op.BRANCH
            context = self.within(kind, self.terms.negation(condition), line and -line)
            second = self.read_branch(context, skipped)
        self._join(condition, first, second)
        return first.value, second.value

    def read_optional(self, read: Reading) -> Value:
        """Reads code that may run, under no condition that is known, such as a loop's body."""
        end = self.read_branch(self.within(Op.PROVIDED, OPAQUE), read)
        self.forget(end.changes)
        return end.value

    def read_closure(self, context: BranchContext, read: Reading) -> int:
        """Reads a function inside the body, and returns the term for its result."""
        outer, self._returns = self._returns, []
        end = self.read_branch(context, read)
        result, self._returns = self.result(), outer
        self.forget(end.changes)
        return result

    def _join(self, condition: int, first: BranchEnd, second: BranchEnd) -> None:
        terms = self.terms
        if first.throws or first.onward == terms.false:
            survivor = terms.false
        elif second.throws or second.onward == terms.false:
            survivor = terms.true
        else:
            survivor = condition
        for variable in first.changes | second.changes:
            before = self._values.get(variable, OPAQUE)
            values = first.changes.get(variable, before), second.changes.get(variable, before)
            self.assign(variable, terms.choice(survivor, *values))
        self._throws |= first.throws and second.throws
        onward = terms.choice(condition, first.onward, second.onward)
        self._onward = terms.both(self._onward, onward)
        # What follows two exits is the other half of an `#if`, and not dead.
        if onward not in (terms.true, terms.false, OPAQUE):
            self.context = self.within(Op.PROVIDED, onward)
