"""Judges each link out of a step by the conditions around its call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opfinder.aten.dtypes import BY_SCALAR_TYPE, DType
from opfinder.indexers.facts import CALLBACK, Mark, Use, last_name
from opfinder.indexers.terms import Op
from opfinder.resolve.evaluation.frame import Frame
from opfinder.resolve.evaluation.profile import FLOAT32, dtype_of_symbol, judge
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.values import OPEN, RARELY, TRUE, Surprise

_ASIDE = Use.OTHER_BUILD | Use.CHECK
_C_TYPES = {
    "float": "Float",
    "double": "Double",
    "complex<float>": "ComplexFloat",
    "complex<double>": "ComplexDouble",
}


def judged_links(frame: Frame, links: Sequence[Link]) -> dict[TrailStep, list[Link]]:
    """The links to each callee, the likeliest first, with their surprise and their open branches."""
    if frame.comparer.profile.dtype != FLOAT32:
        links = _for_dtype(links, frame.comparer.profile.dtype)
    groups: dict[TrailStep, list[Link]] = {}
    for link in links:
        if link.step.role == "stub" and link.flags & Use.PASSED:
            link = link._replace(surprise=max(link.surprise, _surprise_of_callback(frame, link)))
        if (link.is_override or link.is_guess) and _is_for_unusual_objects(frame, link.step):
            link = link._replace(surprise=max(link.surprise, Surprise.UNUSUAL))
        groups.setdefault(link.step, []).append(
            _judged(frame, link) if link.site and link.site.guard else link
        )
    if any(link.surprise < Surprise.IMPOSSIBLE for link in groups.pop(frame.step, ())):
        # It may call itself with other arguments, so nothing in it is ruled out.
        for group in groups.values():
            group[:] = [link._replace(surprise=min(link.surprise, Surprise.UNUSUAL)) for link in group]
    return {callee: group if len(group) == 1 else _likeliest_first(group) for callee, group in groups.items()}


def choosing_calls(frame: Frame, link: Link) -> list[Link]:
    """The calls whose result picks the branch of a link, where the query does not settle it."""
    guard = link.site.guard if link.site else 0
    while guard:
        _, _, guard, condition = frame.terms[guard - 1]
        is_settled = frame.truth(condition).fails >= Surprise.UNUSUAL
        for position in () if is_settled else _compared_results(frame, condition):
            if found := frame.links_of_call(position):
                return found[:1]
    return []


def _judged(frame: Frame, link: Link) -> Link:
    assert link.site
    guard, depth = link.site.guard, link.depth
    try:
        surprise = max(link.surprise, frame.truth(guard).holds)
    except RecursionError:  # hundreds of conditions depend on each other, so leave this one open
        return link._replace(depth=depth + 1)
    while guard and surprise < Surprise.IMPOSSIBLE:
        op, _, guard, condition = frame.terms[guard - 1]
        if op == Op.BRANCH and frame.truth(condition) == OPEN:
            depth += not (link.step.marks & Mark.GLOBAL and _is_asked_for(frame, condition))
    return link._replace(surprise=surprise, depth=depth)


def _is_asked_for(frame: Frame, condition: int) -> bool:
    """Whether the call's arguments meet an `==` on one side of an `&&`, as `reduction="none"` does.

    A GPU kernel under such a condition is made for that setting, and the other side only tests a shape.
    """
    op, _, *sides = frame.terms[condition - 1] if condition else ("", "")
    return op == Op.AND and any(
        side and frame.terms[side - 1][1] == "==" and frame.truth(side) == TRUE for side in sides
    )


def _is_for_unusual_objects(frame: Frame, method: TrailStep) -> bool:
    """Whether a method's class is named for other tensors or backends, as `SparseTensorImpl` is."""
    owner = method.name.rpartition("::")[0] if method.marks & Mark.METHOD else ""
    return judge(owner, frame.comparer.profile) == RARELY


def _surprise_of_callback(frame: Frame, passed: Link) -> int:
    """That the helper which is handed a stub calls it."""
    surprises = []
    for position, site in enumerate(frame.sites):
        for index, value in enumerate(site.values):
            if _names(frame, value, passed.step):
                helpers = [] if site.name.startswith(".") else frame.links_of_call(position)
                surprises += [_surprise_of_parameter(frame.enter([helper]), index) for helper in helpers]
    return min(surprises, default=Surprise.NONE)


def _names(frame: Frame, position: int, stub: TrailStep) -> bool:
    op, payload, *_ = frame.terms[position - 1] if position else ("", "")
    return op == Op.SYMBOL and last_name(payload) == last_name(stub.name)


def _surprise_of_parameter(helper: Frame, index: int) -> int:
    """That a function uses its parameter: by calling it, or by handing it to another."""
    own = {at for at, term in enumerate(helper.terms, 1) if term[0] == Op.PARAMETER and term[1][0] == index}
    uses = [site for site in helper.sites if not own.isdisjoint(site.values)]
    if not any(site.name == CALLBACK for site in uses):
        return Surprise.NONE
    return min(helper.truth(site.guard).holds if site.guard else Surprise.NONE for site in uses)


def _likeliest_first(group: list[Link]) -> list[Link]:
    """The first stands for the callee, with the number of likely calls. A mention is no call."""
    calls = [
        link for link in group if not link.site or link.site.args or not link.flags & Use.PASSED
    ] or group
    calls.sort(key=lambda link: (_unlikeliness(link), link.tier, link.inferred, link.surprise, link.depth))
    usual = [link for link in calls if not _unlikeliness(link)]
    flags = calls[0].flags
    for link in usual:
        flags |= link.flags & Use.RETURNED
    return [calls[0]._replace(flags=flags, sites=max(len(usual), 1)), *calls[1:]]


def _unlikeliness(link: Link) -> int:
    if link.surprise == Surprise.IMPOSSIBLE:
        return 4
    return (link.flags & _ASIDE).bit_count() + int(link.surprise == Surprise.UNUSUAL)


def _for_dtype(links: Sequence[Link], dtype: DType) -> list[Link]:
    """Of a function's versions by dtype, makes that for `dtype` the usual one, or else the general one."""
    versions: dict[int, list[Link]] = {}
    for link in links:
        versions.setdefault(id(link.site or link), []).append(link)
    judged = []
    for group in versions.values():
        usual = [link for link in group if _element_dtype(link.step) == dtype]
        usual = usual or [
            link for link in group if link.step.function and not link.step.function.element_type
        ]
        if usual and any(link.is_for_other_dtype for link in group):
            group = [
                link._replace(surprise=Surprise.NONE if link in usual else Surprise.UNUSUAL) for link in group
            ]
        judged += group
    return judged


def _element_dtype(step: TrailStep) -> DType | None:
    written = last_name(step.function.element_type) if step.function else ""
    return BY_SCALAR_TYPE.get(_C_TYPES.get(written, written))


def _compared_results(frame: Frame, condition: int) -> Iterator[int]:
    """The positions of the calls whose results a condition compares with an enumerator."""
    op, payload, *operands = frame.terms[condition - 1] if condition else ("", "")
    if op == Op.OR:
        for operand in operands:
            yield from _compared_results(frame, operand)
    elif op == Op.BINARY and payload == "==" and all(operands):
        op, name = frame.terms[operands[1] - 1][:2]
        if op == Op.SYMBOL and "::" in name and not dtype_of_symbol(name):
            yield from _results_in(frame, operands[0])


def _results_in(frame: Frame, position: int) -> Iterator[int]:
    op, payload, *operands = frame.terms[position - 1] if position else ("", "")
    if op == Op.RESULT:
        yield int(payload)
    elif op in (Op.VARIABLE, Op.LIKELY, Op.CHOICE):
        for operand in operands[1:] if op == Op.CHOICE else operands:
            yield from _results_in(frame, operand)
