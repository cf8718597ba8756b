"""Compares the variables before and after a statement, and says what happened to each."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opfinder.tracing.memory.regions import element_addresses, overlap, ranges_meet
from opfinder.tracing.memory.stores import RecordedStore, find_copies, find_stores
from opfinder.tracing.ops.recording import Recording
from opfinder.tracing.protocol import RESULT, SMALL_TENSOR, Finished, Region, Variable
from opfinder.tracing.results import Effect, EffectKind, Layout


class EffectFinder:
    """Finds the effects of one statement."""

    def __init__(self, finished: Finished, recording: Recording) -> None:
        self._before, self._after, self._result = finished.before, finished.after, finished.result
        self._shared_before = _sharing(self._before)
        self._shared_after = _sharing({**self._after, RESULT: self._result} if self._result else self._after)
        self._copies = find_copies(recording)
        self._stores: dict[str, list[RecordedStore]] = defaultdict(list)
        for owner, store in find_stores(recording, self._before):
            for name in (owner, *self._shared_before[owner]):
                self._stores[name].append(store)

    def of_variables(self) -> tuple[Effect, ...]:
        """What happened to each variable that is new or changed."""
        return tuple(effect for name, now in self._after.items() for effect in self._of(name, now))

    def of_result(self) -> Effect | None:
        """The tensor that a bare expression gave, unless a variable holds it."""
        if self._result is None or self._other_name(RESULT, self._result):
            return None
        return replace(self._bound(RESULT, self._result), variable="result")

    def _of(self, name: str, now: Variable) -> Iterator[Effect]:
        old = self._before.get(name)
        if old is None:
            yield self._bound(name, now)
        elif old.identity != now.identity:
            yield self._rebound(name, old, now)
        else:
            if _placement(old) != _placement(now):
                yield self._rearranged(name, old, now)
            if write := self._write(name, old, now):
                yield write

    def _effect(self, name: str, kind: EffectKind, now: Variable) -> Effect:
        sharers = tuple(other for other in self._shared_after[name] if other != RESULT)
        return Effect(
            name,
            kind,
            _layout(now),
            shares_with=sharers,
            holder=now.holder,
            mapped_file=now.mapped_file,
            read_only=now.read_only,
        )

    def _other_name(self, name: str, now: Variable) -> str | None:
        others = self._shared_after[name] if now.storage else self._after
        names = (other for other in others if other not in (name, RESULT))
        return next((other for other in names if self._after[other].identity == now.identity), None)

    def _bound(self, name: str, now: Variable) -> Effect:
        effect = self._effect(name, "new", now)
        same_as = self._other_name(name, now)
        if effect.shares_with or same_as:
            return replace(effect, kind="view", same_as=same_as)
        return replace(effect, copy_of=self._copies.get(name))

    def _left_behind(self, name: str) -> tuple[str, ...]:
        """The variables that shared memory with `name` before the statement, and not after it."""
        still_sharing = set(self._shared_after[name])
        return tuple(
            other
            for other in self._shared_before[name]
            if other in self._after
            and self._after[other].identity == self._before[other].identity
            and other not in still_sharing
        )

    def _rebound(self, name: str, old: Variable, now: Variable) -> Effect:
        left_behind = self._left_behind(name)
        hint = None
        if left_behind and old.shape == now.shape:
            ways = f"{name}.copy_(...)" if old.holder == "tensor" else f"{name}[...] = ..."
            hint = f"To write into {left_behind[0]} instead, use {ways} or pass out={name}."
        return replace(
            self._bound(name, now),
            kind="rebind",
            before=_layout(old),
            same_storage=_share_storage(old, now),
            left_behind=left_behind,
            hint=hint,
        )

    def _rearranged(self, name: str, old: Variable, now: Variable) -> Effect:
        moved = old.storage_identity == now.storage_identity and old.storage.start != now.storage.start
        same_storage = _share_storage(old, now) and not moved
        hint = None
        if moved and old.storage:
            hint = "Its storage was moved to a new allocation; raw pointers to the old one are invalid."
        return replace(
            self._effect(name, "metadata", now),
            before=_layout(old),
            same_storage=same_storage,
            left_behind=self._left_behind(name),
            hint=hint,
        )

    def _write(self, name: str, old: Variable, now: Variable) -> Effect | None:
        if old.region is None:
            return self._effect(name, "write", now) if old.version != now.version else None
        comparable = old.region == now.region and old.content is not None and now.content is not None
        changed = old.content != now.content if comparable else None
        stores = [store for store in self._stores[name] if _reaches(store, name, old, now, bool(changed))]
        if not stores and not changed:
            return None
        targets = {store.target for store in stores}
        return replace(
            self._effect(name, "write", now),
            by=tuple(dict.fromkeys(store.op for store in stores)),
            through=targets.pop() if len(targets) == 1 and name not in targets else None,
            changed=changed,
            written=_written_elements(old, now, stores) if comparable else (),
        )


def _reaches(store: RecordedStore, name: str, old: Variable, now: Variable, changed: bool) -> bool:
    """Whether a store to a variable's storage touched the variable's own elements."""
    if store.target == name:
        return 0 not in now.shape
    if old.region is None or old.storage != now.storage:
        return False  # the old addresses may since belong to another tensor
    if store.selective and not changed:
        return store.region == old.region
    return overlap(store.region, old.region)


def _written_elements(old: Variable, now: Variable, stores: Sequence[RecordedStore]) -> tuple[int, ...]:
    if not (old.region and old.content and now.content) or math.prod(old.shape) > SMALL_TENSOR:
        return ()
    size = old.region.itemsize
    whole = {store.region for store in stores if not store.selective}
    return tuple(
        index
        for index, address in enumerate(element_addresses(old.region))
        if old.content[index * size : (index + 1) * size] != now.content[index * size : (index + 1) * size]
        or any(overlap(Region(address, (), (), size), region) for region in whole)
    )


def _placement(variable: Variable) -> object:
    return variable.region, variable.shape, variable.dtype, variable.device


def _layout(variable: Variable) -> Layout:
    region = variable.region
    if region is None:
        return Layout(variable.shape, (), 0, variable.dtype, variable.device)
    size, start = region.itemsize, variable.storage.start
    stride = tuple(step // size for step in region.strides)
    aligned = not any(step % size for step in (*region.strides, region.address - start))
    small = aligned and 0 < math.prod(region.shape) <= SMALL_TENSOR
    cells = tuple((address - start) // size for address in element_addresses(region)) if small else ()
    return Layout(
        region.shape, stride, (region.address - start) // size, variable.dtype, variable.device, cells
    )


def _share_storage(first: Variable, second: Variable) -> bool:
    same_storage = first.storage_identity and first.storage_identity == second.storage_identity
    return first.device == second.device and (
        bool(same_storage) or ranges_meet(first.storage, second.storage)
    )


def _sharing(variables: Mapping[str, Variable]) -> dict[str, list[str]]:
    """For each name, the others whose storage has a byte in common with its own. One sweep by address."""
    shared: dict[str, list[str]] = defaultdict(list)
    reaching: list[str] = []
    by_address = sorted(
        (name for name, variable in variables.items() if variable.region),
        key=lambda name: (
            variables[name].device,
            variables[name].storage.start,
            variables[name].storage_identity,
        ),
    )
    for name in by_address:
        reaching = [other for other in reaching if _share_storage(variables[other], variables[name])]
        for other in reaching:
            shared[name].append(other)
            shared[other].append(name)
        reaching.append(name)
    order = {name: index for index, name in enumerate(variables)}
    for names in shared.values():
        names.sort(key=order.__getitem__)
    return shared
