"""One step of a way, with the arguments that it got: the values of its terms, and what it passes on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import BOOL
from opfinder.indexers.facts import CallSite, Mark, Use, last_name
from opfinder.indexers.terms import Op, Term
from opfinder.resolve.evaluation.comparison import (
    COMPARISONS,
    Comparer,
    arithmetic,
    is_instance,
    is_last_dimension,
    symbol,
)
from opfinder.resolve.evaluation.passing import bound_to_schema, with_default
from opfinder.resolve.evaluation.profile import judge
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.overloads import passed_parameters
from opfinder.resolve.linking.plumbing import is_plumbing_file
from opfinder.resolve.linking.python_calls import CONSTRUCTOR
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.values import (
    ANYTHING,
    DEFAULTS,
    NOTHING_KNOWN,
    OPEN,
    RARELY,
    TRUE,
    Constant,
    Given,
    Items,
    Lazy,
    Possibility,
    Record,
    Surprise,
    Truth,
    Unknown,
    Value,
    anything,
    boolean,
    likely,
    only,
    union,
)

_DEEPEST_CALLEE = 6  # of the functions whose results are worked out for one condition
_INNER_SIZE = "inner_size"  # kernels' name for the product of the sizes after `dim`


class Frame:
    """Evaluates on demand, and remembers. `calls` gives the arguments of each call that may lead here."""

    def __init__(
        self,
        graph: Graph,
        comparer: Comparer,
        step: TrailStep,
        calls: Callable[[], Sequence[Given]],
        depth: int = 0,
    ) -> None:
        self.step = step
        self.comparer = comparer
        body = step.function or step.definition
        self.terms: Sequence[Term] = body.terms if body else ()
        self.sites: Sequence[CallSite] = body.calls if body else ()
        self._result = body.result if body else 0
        self._graph = graph
        self._calls = calls
        self._depth = depth
        self._operator = self if step.entry else None  # the frame of the nearest operator above
        self._values: dict[int, Value] = {0: ANYTHING}
        self._truths: dict[int, Truth] = {0: OPEN}

    def enter(self, links: Sequence[Link], comparer: Comparer | None = None, depth: int = 0) -> Frame:
        """The frame of the step that these links lead to."""
        calls = partial(self._passed_by, links)
        frame = Frame(self._graph, comparer or self.comparer, links[0].step, calls, depth)
        frame._operator = frame._operator or self._operator
        return frame

    def assuming(self, guard: int) -> Frame:
        """The same frame on a run that takes the branch with this guard."""
        frame = Frame(self._graph, self.comparer, self.step, self._calls, self._depth)
        frame._operator = self._operator
        pending = [(guard, True)]
        while pending:
            position, holds = pending.pop()
            if position:
                frame._truths[position] = TRUE if holds else TRUE.negated()
                op, _, *operands = self.terms[position - 1]
                if op == Op.NOT:
                    pending.append((operands[0], not holds))
                elif op in ((Op.AND, Op.BRANCH, Op.PROVIDED) if holds else (Op.OR,)):
                    pending += ((operand, holds) for operand in operands)
        return frame

    def value(self, position: int) -> Value:
        if (value := self._values.get(position)) is None:
            op, payload, *operands = self.terms[position - 1]
            evaluate = _EVALUATORS.get(op)
            value = evaluate(self, payload, *operands) if evaluate else boolean(self.truth(position))
            self._values[position] = value
        return value

    def truth(self, position: int) -> Truth:
        if (truth := self._truths.get(position)) is None:
            truth = self._truths[position] = self._truth(position, *self.terms[position - 1])
        return truth

    def known_words(self) -> set[str]:
        """The strings that the step's arguments, and the variables that it has tested, are likely to be."""
        values = [argument() for given in self._givens for argument in given.positional]
        values += (value for at, value in self._values.items() if at and self.terms[at - 1][0] == Op.VARIABLE)
        usual = (possibility for value in values for possibility, surprise in value if not surprise)
        return {
            found.literal for found in usual if isinstance(found, Constant) and isinstance(found.literal, str)
        }

    def links_of_call(self, position: int) -> list[Link]:
        site = self.sites[position]
        return [link for link in self._graph.links(self.step) if link.site is site]

    def _truth(self, position: int, op: str, payload: Any, *operands: int) -> Truth:
        if op == Op.NOT:
            return self.truth(operands[0]).negated()
        if op in (Op.AND, Op.BRANCH, Op.PROVIDED):
            first = self.truth(operands[0]) if operands[0] or op == Op.AND else TRUE
            return first if first.holds == Surprise.IMPOSSIBLE else first.both(self.truth(operands[1]))
        if op == Op.OR:
            first = self.truth(operands[0])
            return first if first == TRUE else first.either(self.truth(operands[1]))
        if op == Op.IS_INSTANCE:
            return is_instance(self.value(operands[0]), payload)
        if op == Op.BINARY and (payload in COMPARISONS or payload == "in"):
            return self.comparer.compare(payload, self.value(operands[0]), self.value(operands[1]))
        return self.comparer.truth(self.value(position))

    # The terms that are values.

    def _constant(self, literal: object) -> Value:
        return only(Constant(literal))

    def _symbol(self, name: str) -> Value:
        return only(symbol(name))

    def _parameter(self, payload: tuple[int | None, str], default: int | None = None) -> Value:
        position, name = payload
        values = []
        for given in self._givens:
            if name in given.keywords:
                value = given.keywords[name]()
            elif position is not None and position < len(given.positional):
                value = given.positional[position]()
            else:
                value = ANYTHING if default is None else with_default(self.value(default), given.more)
            values.append((value, given.surprise))
        return self._named(union(values), name)

    def _template_parameter(self, payload: tuple[int, str]) -> Value:
        return self._parameter((None, f"<{payload[0]}>"))

    def _this(self, _: object) -> Value:
        return union((given.this(), given.surprise) for given in self._givens)

    def _variable(self, name: str, value: int) -> Value:
        if name == _INNER_SIZE and not value and self._operator:
            is_last = is_last_dimension(self._operator._parameter((None, "dim")))
            return union([(only(Constant(1)), is_last.holds), (only(Unknown("numel")), is_last.fails)])
        return self._named(self.value(value), name)

    def _likely(self, _: object, value: int) -> Value:
        return likely(self.value(value))

    def _call_result(self, position: int) -> Value:
        name = last_name(self.sites[position].name)
        is_worth_it = self._depth < _DEEPEST_CALLEE and judge(name, self.comparer.profile) != RARELY
        links = self.links_of_call(position) if is_worth_it else []
        value = ANYTHING
        if links and not any(link.is_guess or is_plumbing_file(link.step.path or "") for link in links):
            value = union(
                (self.enter([link], depth=self._depth + 1).result(), link.surprise) for link in links
            )
        return self._named(value, name)

    def result(self) -> Value:
        """What the step returns. A class returns its object."""
        step = self.step
        if step.role == "stub" or (step.definition and step.definition.kind == "class"):
            links = self._graph.links(step, self.comparer.profile.device)
            links = [
                link for link in links if link.role == "kernel" or last_name(link.step.name) == CONSTRUCTOR
            ]
            made = self.enter(links[:1], depth=self._depth + 1).result() if links else ANYTHING
            return made if step.role == "stub" else only(Record({}, lambda: made))
        return self.value(self._result)

    def _member(self, name: str, owner: int) -> Value:
        return self._named(_member_of(self.value(owner), name), name)

    def _record(self, names: Sequence[str], rest: int, *fields: int) -> Value:
        lazy = {name: partial(self.value, field) for name, field in zip(names, fields, strict=True)}
        return only(Record(lazy, partial(self.value, rest)))

    def _list(self, _: object, *items: int) -> Value:
        return only(Items(tuple(map(self.value, items))))

    def _item(self, index: int, container: int) -> Value:
        return union(
            (_item_of(possibility, index), surprise) for possibility, surprise in self.value(container)
        )

    def _binary(self, sign: str, left: int, right: int) -> Value:
        if sign in COMPARISONS or sign == "in":
            return boolean(self.comparer.compare(sign, self.value(left), self.value(right)))
        return arithmetic(sign, self.value(left), self.value(right))

    def _choice(self, _: object, condition: int, if_true: int, if_false: int) -> Value:
        branches = zip((if_true, if_false), self.truth(condition), strict=True)
        return union(
            (self.value(term), surprise) for term, surprise in branches if surprise < Surprise.IMPOSSIBLE
        )

    def _only_if(self, _: object, condition: int, value: int) -> Value:
        return union([(self.value(value), min(self.truth(condition).holds, Surprise.UNUSUAL))])

    def _or(self, _: object, first: int, second: int) -> Value:
        """Python's `or` gives one of its operands, and not a boolean."""
        truthy = [
            pair
            for pair in self.value(first)
            if self.comparer.truth(only(pair[0])).holds < Surprise.IMPOSSIBLE
        ]
        holds, fails = self.truth(first)
        is_flag = all(isinstance(possibility, Unknown) for possibility, _ in truthy) and (holds or fails)
        taken = only(Constant(True)) if is_flag and self._is_boolean(second) else tuple(truthy)
        return union([(taken, holds), (self.value(second) if fails < Surprise.IMPOSSIBLE else (), fails)])

    def _is_boolean(self, position: int) -> bool:
        literals = [
            possibility.literal
            for possibility, _ in self.value(position)
            if isinstance(possibility, Constant)
        ]
        return all(isinstance(literal, bool) for literal in literals)

    def _named(self, value: Value, name: str) -> Value:
        """Where a flag could go either way, its name may tell. That of a rare case outweighs a guess."""
        by_name = judge(name, self.comparer.profile)
        if by_name == OPEN:
            return value
        truth = self.comparer.truth(value)
        if truth != OPEN and (by_name != RARELY or Surprise.IMPOSSIBLE in truth):
            return value
        return only(Unknown(name)) if all(_may_be_flag(possibility) for possibility, _ in value) else value

    # What the step passes on.

    @cached_property
    def _givens(self) -> Sequence[Given]:
        return self._calls()

    def _passed_by(self, links: Sequence[Link]) -> list[Given]:
        least = min(link.surprise for link in links)
        passed = []
        for link in links:
            floor = link.surprise if link.surprise > least else Surprise.NONE
            for given in self._sent_by(link):
                passed.append(received_by(link, given)._replace(surprise=max(given.surprise, floor)))
        return passed

    def _sent_by(self, link: Link) -> Sequence[Given]:
        step = self.step
        if link.site:
            return [self._arguments(link.site, link)]
        if link.is_call:  # read from machine code
            return [NOTHING_KNOWN]
        if step.role == "stub":  # its first argument is the device
            return [given._replace(positional=given.positional[1:]) for given in self._givens]
        if step.entry:
            function = link.step.function
            is_in_order = function and len(function.params) == len(parse_schema(step.entry.schema).parameters)
            return [given if is_in_order else given._replace(positional=()) for given in self._givens]
        if step.definition and step.definition.kind == "class" and last_name(link.step.name) != CONSTRUCTOR:
            if link.inferred:  # a layer that the constructor makes
                return [DEFAULTS]
            return [(given.then or DEFAULTS)._replace(this=self.result) for given in self._givens]
        return self._givens

    def _arguments(self, site: CallSite, link: Link) -> Given:
        is_python = self.step.definition is not None
        if not site.args and site.flags & Use.PASSED and not site.template_values:
            return DEFAULTS if is_python else NOTHING_KNOWN
        terms = [*site.values, *[0] * (len(site.args) - len(site.values))]
        names = [*[""] * (len(terms) - len(site.keywords)), *site.keywords]
        positional: list[Lazy] = []
        keywords: dict[str, Lazy] = {}
        more = Surprise.UNUSUAL if site.flags & Use.PASSED else Surprise.IMPOSSIBLE
        for name, term in zip(names, terms, strict=True):
            if term and self.terms[term - 1][0] == Op.REST:
                own, start = (
                    self._givens[0] if len(self._givens) == 1 else NOTHING_KNOWN,
                    self.terms[term - 1][1],
                )
                positional += own.positional[start:] if start is not None else ()
                keywords |= own.keywords if start is None else {}
                more = own.more
            elif name:
                keywords[name] = partial(self.value, term)
            else:
                positional.append(partial(self.value, term))
        keywords |= {
            f"<{index}>": partial(self.value, term) for index, term in enumerate(site.template_values)
        }
        return self._with_object(Given(positional, keywords, more), site, link)

    def _with_object(self, given: Given, site: CallSite, link: Link) -> Given:
        """Tells a method's object from its arguments."""
        own_object = partial(self._this, None)
        if link.form == "instance":
            return DEFAULTS._replace(then=given)
        if link.form == "method" and not site.name.startswith((".", "operator")):  # of Tensor, on `self`
            return given._replace(positional=[anything, *given.positional])
        if link.form == "member" and site.name.startswith("."):
            return given._replace(positional=given.positional[1:], this=given.positional[0])
        if link.form == "member" or (link.step.marks & Mark.METHOD and "::" not in site.name):
            return given._replace(this=own_object)
        return given


def received_by(link: Link, given: Given) -> Given:
    """The arguments as the step of a link sees them."""
    if not (entry := link.step.entry):
        return given
    schema = parse_schema(entry.schema)
    return bound_to_schema(given, schema, passed_parameters(schema, link.form, len(given.positional)))


def _member_of(owner: Value, name: str) -> Value:
    return union((_field(possibility, name), surprise) for possibility, surprise in owner)


def _field(owner: Possibility, name: str) -> Value:
    if isinstance(owner, Record):
        return owner.fields[name]() if name in owner.fields else _member_of(owner.rest(), name)
    if isinstance(owner, Items) and name in ("size", "empty"):
        return only(Constant(len(owner.items) if name == "size" else not owner.items))
    return only(Unknown(name))


def _item_of(container: Possibility, index: int) -> Value:
    if isinstance(container, Items) and -len(container.items) <= index < len(container.items):
        return container.items[index]
    return ANYTHING


def _may_be_flag(possibility: Possibility) -> bool:
    if isinstance(possibility, Unknown):
        return not possibility.is_present or possibility.kind == BOOL
    return isinstance(possibility, Constant) and possibility.literal in (True, False, None)


_EVALUATORS: dict[str, Callable[..., Value]] = {
    Op.CONSTANT: Frame._constant,
    Op.SYMBOL: Frame._symbol,
    Op.PARAMETER: Frame._parameter,
    Op.TEMPLATE_PARAMETER: Frame._template_parameter,
    Op.REST: lambda frame, _: ANYTHING,
    Op.THIS: Frame._this,
    Op.VARIABLE: Frame._variable,
    Op.RESULT: Frame._call_result,
    Op.MEMBER: Frame._member,
    Op.RECORD: Frame._record,
    Op.LIST: Frame._list,
    Op.ITEM: Frame._item,
    Op.BINARY: Frame._binary,
    Op.CHOICE: Frame._choice,
    Op.ONLY_IF: Frame._only_if,
    Op.OR: Frame._or,
    Op.LIKELY: Frame._likely,
}
