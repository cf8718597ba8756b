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
    old, new = (_SourceSide(source, query, devices) for source in (before, after))
    if old.missing and new.missing:
        raise new.missing
    changes, uncompared, unchanged = [], [], 0
    pairs = () if old.missing or new.missing else _pairs(old, new)
    for was, now in pairs:
        main = old.is_main(was) or new.is_main(now)
        backward = not (old.is_forward(was) or new.is_forward(now))
        if not was or not now:
            changes.append(Change("added" if now else "removed", was, now, main, backward))
            continue
        change, compared = _compare(old, was, new, now)
        if change:
            changes.append(replace(change, main=main, backward=backward))
        if not compared:
            uncompared.append(now)
        elif not change:
            unchanged += 1
    devices = [*new.answer.answer, *old.answer.answer]
    return Difference(
        query=query,
        before=old.finder.source,
        after=new.finder.source,
        answer={device: (old.best(device), new.best(device)) for device in devices},
        schemas=tuple(_schema_changes(old.answer, new.answer)),
        changes=tuple(sorted(_outermost(changes), key=_priority)),
        unchanged=unchanged,
        uncompared=tuple(uncompared),
        notes=tuple(_notes(old, new, len(uncompared))),
    )


class _SourceSide:
    """The answer from one of the two sources, and the nodes of it that are compared."""

    def __init__(self, source: SourceLike, query: str, devices: Sequence[str]) -> None:
        self.finder = source if isinstance(source, Finder) else Finder(source)
        self.missing: NotFoundError | None = None
        try:
            self.answer = self.finder.where(query, devices=devices)
            if self.answer.is_search:
                raise NotFoundError(f"found nothing named {query}; to search for it, use: opfinder where")
        except NotFoundError as error:
            self.answer, self.missing = Answer(query, self.finder.source, {}, ()), error
        self.reader = CodeReader(self.finder.source, self.answer.answer.keys())

        best = [node for nodes in self.answer.answer.values() for node in nodes]
        trail = list(walk(self.answer.nodes))
        best_identities = set(map(identity, best))
        below = [step for node in trail if identity(node) in best_identities for step in _own_code(node)]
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
        return " ".join(code.stripped).split() if code else []


def _own_code(node: Node) -> Iterator[Node]:
    """A node and all that it calls, without entering other operators."""
    yield node
    for child in node.children:
        if child.role != "op":
            yield from _own_code(child)


def _with_macros(nodes: Iterable[Node]) -> Iterator[Node]:
    """Each node, and after it the definition of the macro that made it, which holds its body."""
    for node in nodes:
        yield node
        if node.macro:
            yield Node("helper", *node.macro, devices=node.devices, note="macro", note_kind="macro")


def _pairs(old: _SourceSide, new: _SourceSide) -> Iterator[tuple[Node | None, Node | None]]:
    """Pairs each old node with a new one. A node that was added or removed has None beside it."""
    partners: dict[Identity, Node] = {}
    waiting = {identity(node): node for node in old.steps}
    products = {tuple(node.macro): node.name for node in (*old.steps, *new.steps) if node.macro}
    # Each pass pairs nodes that have the same key, if their code is at least so alike.
    passes: list[tuple[Callable[[Node], object], float]] = [
        # The same name in the same file.
        (lambda node: (node.name if node.role == "op" else last_name(node.name), node.path), 0),
        # Moved to another file.
        (lambda node: (node.name, node.role, node.devices), 0),
        # Two macros that make the same function.
        (lambda node: products.get(identity(node)) or id(node), 0),
        # Renamed within a file.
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


def _compare(old: _SourceSide, was: Node, new: _SourceSide, now: Node) -> tuple[Change | None, bool]:
    """The change, if any, and whether the code could be compared."""
    digests = [side.finder.workspace.index.digest(node.path or "") for side, node in ((old, was), (new, now))]
    if was.generated or now.generated:  # its place is a generator shared by every operator
        return None, True
    if digests[0] and digests[0] == digests[1] and identity(was) == identity(now):
        return None, not (was.version or now.version)  # a wheel only borrows such a line
    before, after = old.reader.code(was), new.reader.code(now)
    found = tuple(hunks(before, after)) if before and after and before.syntax != after.syntax else ()
    gained = tuple(dtype for dtype in now.dtypes if dtype not in was.dtypes)
    lost = tuple(dtype for dtype in was.dtypes if dtype not in now.dtypes)
    compared = bool(before and after)
    if gained or lost or not all(hunk.minor for hunk in found):
        return Change("changed", was, now, hunks=found, dtypes_added=gained, dtypes_removed=lost), compared
    if was.path != now.path:
        return Change("moved", was, now, hunks=found), compared
    return (Change("minor", was, now, hunks=found) if found else None), compared


def _priority(change: Change) -> tuple[bool, bool]:
    """Sorts main nodes before the rest, and the forward before the backward."""
    return not change.main, change.backward


def _outermost(changes: Sequence[Change]) -> Iterator[Change]:
    """Leaves out a patch that is part of another, such as that of a kernel string inside its launcher."""
    patched = [change for change in changes if change.hunks]
    for change in changes:
        is_inner = any(
            _encloses(outer.node, change.node) and _priority(outer) <= _priority(change) for outer in patched
        )
        if not (change.hunks and is_inner):
            yield change


def _encloses(outer: Node, inner: Node) -> bool:
    return outer.path == inner.path and (outer.line or 0) < (inner.line or 0) <= (outer.end_line or 0)


def _schema_changes(old: Answer, new: Answer) -> Iterator[SchemaChange]:
    before, after = ({operator.op: operator.schema for operator in side.operators} for side in (old, new))
    for op in {**after, **before}:
        if before.get(op) != after.get(op) and old.nodes and new.nodes:
            yield SchemaChange(op, before.get(op), after.get(op))


def _notes(old: _SourceSide, new: _SourceSide, uncompared: int) -> Iterator[str]:
    if old.finder.source.root == new.finder.source.root:
        yield "both sides are the same source"
    for side, which in ((old, "first"), (new, "second")):
        source = side.finder.source
        if side.missing:
            yield f"{side.answer.query} is not in the {which} source, PyTorch {source.version}"
        if uncompared and source.kind == "installed":
            hint = side.finder.fetch_hint(source.version)
            yield f"a wheel holds no C++ source but its headers; for the rest run: {hint}"
        if uncompared and not source.root:
            yield (
                "the bundled index holds no source text, so only names, schemas and dtypes were compared; "
                f"for the code run: {side.finder.workspace.fetch_hint(source.version)}"
            )
