"""`opfinder.diff`: pairs the steps of two trails and compares their code."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from opfinder.api import Finder
from opfinder.aten.dispatch_keys import DEFAULT_DEVICES
from opfinder.changes.code import CodeReader, hunks
from opfinder.changes.results import Change, Difference, SchemaChange
from opfinder.errors import NotFoundError
from opfinder.indexers.facts import last_name
from opfinder.model import Answer, Identity, Node, identity, walk

SourceLike = Finder | str | os.PathLike[str] | None
_RENAMED_FROM_LIKENESS = 0.7


def diff(
    query: str, before: SourceLike, after: SourceLike = None, devices: Sequence[str] = DEFAULT_DEVICES
) -> Difference:
    """What changed in the trail and code of `query`. None stands for the source that `where` would use."""
    old, new = (_Side(source, query, devices) for source in (before, after))
    if old.missing and new.missing:
        raise new.missing
    changes, uncompared, unchanged = [], [], 0
    for was, now in () if old.missing or new.missing else _pairs(old, new):
        main = old.is_main(was) or new.is_main(now)
        backward = not (old.is_forward(was) or new.is_forward(now))
        if not was or not now:
            changes.append(Change("added" if now else "removed", was, now, main, backward))
            continue
        change, compared = _compare(old, was, new, now)
        changes += [replace(change, main=main, backward=backward)] if change else []
        uncompared += [] if compared else [now]
        unchanged += compared and not change
    return Difference(
        query,
        old.finder.source,
        new.finder.source,
        {device: (old.best(device), new.best(device)) for device in (*new.answer.answer, *old.answer.answer)},
        tuple(_schema_changes(old.answer, new.answer)),
        tuple(sorted(_outermost(changes), key=lambda change: (not change.main, change.backward))),
        unchanged,
        tuple(uncompared),
        tuple(_notes(old, new, len(uncompared))),
    )


class _Side:
    def __init__(self, source: SourceLike, query: str, devices: Sequence[str]) -> None:
        self.finder = source if isinstance(source, Finder) else Finder(source)
        self.missing: NotFoundError | None = None
        try:
            self.answer = self.finder.where(query, devices=devices)
        except NotFoundError as error:
            self.answer, self.missing = Answer(query, self.finder.source, {}, ()), error
        self.reader = CodeReader(self.finder.source, self.answer.answer.keys())

        best = [node for nodes in self.answer.answer.values() for node in nodes]
        trail = list(walk(self.answer.nodes))
        at_work = set(map(identity, best))
        below = [step for node in trail if identity(node) in at_work for step in _own_code(node)]
        main = list(_with_macros([*best, *below, *(node for node in trail if node.main)]))
        self._main = set(map(identity, main))
        entry = self.answer.nodes[:1]
        forward = [*entry, *(node for node in self.answer.nodes if node.role != "backward")]
        self._forward = set(map(identity, _with_macros([*best, *walk(forward)])))
        steps: dict[Identity, Node] = {}
        for node in (*main, *_with_macros(trail)):
            steps.setdefault(identity(node), replace(node, children=()))
        self.steps = list(steps.values())

    def best(self, device: str) -> Node | None:
        return next(iter(self.answer.answer.get(device, ())), None)

    def is_main(self, node: Node | None) -> bool:
        return bool(node and identity(node) in self._main)

    def is_forward(self, node: Node | None) -> bool:
        return bool(node and identity(node) in self._forward)

    def words(self, node: Node) -> list[str]:
        code = self.reader.code(node)
        return " ".join(code.bare).split() if code else []


def _own_code(node: Node) -> Iterator[Node]:
    """A step and what it calls, short of other operators."""
    yield node
    for child in node.children:
        if child.role != "op":
            yield from _own_code(child)


def _with_macros(nodes: Iterable[Node]) -> Iterator[Node]:
    """The body of a kernel that a macro makes is in the macro's definition."""
    for node in nodes:
        yield node
        if node.macro:
            yield Node("helper", *node.macro, devices=node.devices, note="macro", note_kind="macro")


def _pairs(old: _Side, new: _Side) -> Iterator[tuple[Node | None, Node | None]]:
    """Matches namesakes in the same file, then those that moved to another, then what was renamed:
    two macros that make the same function, or two functions of one file that are much alike.
    """
    partners: dict[Identity, Node] = {}
    waiting = {identity(node): node for node in old.steps}
    products = {tuple(node.macro): node.name for node in (*old.steps, *new.steps) if node.macro}
    passes: list[tuple[Callable[[Node], object], float]] = [
        (lambda node: (node.name if node.role == "op" else last_name(node.name), node.path), 0),
        (lambda node: (node.name, node.role, node.devices), 0),
        (lambda node: products.get(identity(node)) or id(node), 0),
        (lambda node: (node.path, node.role, node.name if node.role == "op" else ""), _RENAMED_FROM_LIKENESS),
    ]
    for key, least_likeness in passes:
        alike = defaultdict(list)
        for node in waiting.values():
            alike[key(node)].append(node)
        candidates = [
            (_likeness(old.words(was), new.words(now)), was, now)
            for now in new.steps
            if identity(now) not in partners
            for was in alike.get(key(now), ())
        ]
        # Overloads share a name, so those whose code is most alike pair first.
        for likeness, was, now in sorted(candidates, key=lambda candidate: -candidate[0]):
            if likeness >= least_likeness and identity(was) in waiting and identity(now) not in partners:
                partners[identity(now)] = waiting.pop(identity(was))
    yield from ((partners.get(identity(node)), node) for node in new.steps)
    yield from ((node, None) for node in waiting.values())


def _likeness(was: list[str], now: list[str]) -> float:
    return SequenceMatcher(None, was, now).quick_ratio() if was and now else 0


def _compare(old: _Side, was: Node, new: _Side, now: Node) -> tuple[Change | None, bool]:
    """The change, if any, and whether the code could be compared."""
    digests = [side.finder.workspace.index.digest(node.path or "") for side, node in ((old, was), (new, now))]
    if was.generated or now.generated:  # its place is a generator shared by every operator
        return None, True
    if digests[0] and digests[0] == digests[1] and identity(was) == identity(now):
        return None, True
    before, after = old.reader.code(was), new.reader.code(now)
    found = tuple(hunks(before, after)) if before and after and before.meaning != after.meaning else ()
    gained = tuple(dtype for dtype in now.dtypes if dtype not in was.dtypes)
    lost = tuple(dtype for dtype in was.dtypes if dtype not in now.dtypes)
    compared = bool(before and after)
    if gained or lost or not all(hunk.minor for hunk in found):
        return Change("changed", was, now, hunks=found, dtypes_added=gained, dtypes_removed=lost), compared
    if was.path != now.path:
        return Change("moved", was, now, hunks=found), compared
    return (Change("minor", was, now, hunks=found) if found else None), compared


def _outermost(changes: Sequence[Change]) -> Iterator[Change]:
    """Leaves out a patch that is part of another, such as that of a kernel string inside its launcher."""
    patched = [change for change in changes if change.hunks]
    for change in changes:
        node = change.node
        if not change.hunks or not any(
            outer.node.path == node.path
            and (outer.node.line or 0) < (node.line or 0) <= (outer.node.end_line or 0)
            and (outer.main, not outer.backward) >= (change.main, not change.backward)
            for outer in patched
        ):
            yield change


def _schema_changes(old: Answer, new: Answer) -> Iterator[SchemaChange]:
    before, after = ({operator.op: operator.schema for operator in side.operators} for side in (old, new))
    for op in {**after, **before}:
        if before.get(op) != after.get(op) and old.nodes and new.nodes:
            yield SchemaChange(op, before.get(op), after.get(op))


def _notes(old: _Side, new: _Side, uncompared: int) -> Iterator[str]:
    if old.finder.source.root == new.finder.source.root:
        yield "both sides are the same source"
    for side, which in ((old, "first"), (new, "second")):
        source = side.finder.source
        if side.missing:
            yield f"{side.answer.query} is not in the {which} source, PyTorch {source.version}"
        if uncompared and not source.root:
            yield (
                "the bundled index holds no source text, so only names, schemas and dtypes were compared; "
                f"for the code run: {side.finder.workspace.fetch_hint(source.version)}"
            )
