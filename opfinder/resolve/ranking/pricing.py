"""Which features a link has, and which a way has that ends at a step."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from opfinder.aten.dispatch_keys import backend
from opfinder.aten.schema import parse_schema
from opfinder.indexers.facts import Mark, OperatorEntry, Use, last_name
from opfinder.resolve.evaluation.frame import Frame
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.libraries import is_auxiliary
from opfinder.resolve.linking.plumbing import is_plain_reduction, is_tensor_code
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.queries.start import QueryWords
from opfinder.resolve.ranking import features
from opfinder.resolve.ranking.features import Charge, Feature
from opfinder.resolve.ranking.name_likeness import name_charges
from opfinder.resolve.values import Surprise
from opfinder.resolve.words import Words, is_dimension, shared_words, words_of

WORKS_ITSELF = Mark.LOOPS | Mark.GLOBAL | Mark.JITERATOR
# Words for a special kind of tensor. A query or device that has one is asking for that kind.
_SPECIAL_WORDS = re.compile(r"sparse|[bc]s[rc]|quantized|nested")
_BY_SURPRISE = {Surprise.UNUSUAL: features.RARE_BRANCH, Surprise.IMPOSSIBLE: features.RULED_OUT}
_MOST_COUNTED_SITES = 4
# Words for a GPU kernel that needs contiguous, aligned memory. A fresh tensor has that.
_FAST_PATH_WORDS = frozenset({"vec", "vectorized", "aligned", "contig"})


class Visit(NamedTuple):
    """How the search reached a step."""

    cost: float
    parent: TrailStep | None
    link: Link
    share: float  # how much the choices below it count
    words: Words  # the query's, and those of the nearest operator above
    unwrapped: bool  # inside a sparse, nested or quantized kernel that takes its tensors apart
    frame: Frame
    is_below_operator: bool  # or below a backward node
    is_aside: bool  # a call on the way is for something else than the result


class Pricing:
    """The features of links and endings, for one query on one device."""

    def __init__(self, graph: Graph, device: str, words: QueryWords) -> None:
        self._dispatcher = graph.dispatcher
        self._device = device
        self._backend = backend(device)
        self._words = words
        self._asked_for = frozenset(_SPECIAL_WORDS.findall(" ".join([*words.name, device])))

    def is_named(self, step: TrailStep) -> bool:
        """Whether a step's name has a word of the query's."""
        return bool(shared_words(self._words.all, step.own_name))

    def is_asked_for(self, name: str) -> bool:
        """Whether a name is for a special kind of tensor, and the query or the device names that kind."""
        special = _SPECIAL_WORDS.findall(name)
        return bool(special) and self._asked_for.issuperset(special)

    def link_charges(self, visit: Visit, link: Link) -> list[Charge] | None:
        """The features of a link out of a visited step; None if it leads to another device's code."""
        caller, device = visit.link.step, link.step.device
        if device and device != self._backend and (link.is_call or not link.device):
            falls_back = device == "cpu" and caller.device == self._backend
            return [(features.CPU_FALLBACK, 1)] if falls_back else None
        charges = self._choice_charges(visit, link)
        if visit.share != 1:
            charges = [(feature, times * visit.share) for feature, times in charges]
        if link.step.role in ("op", "library") and self._is_incidental(visit, link):
            charges.append((features.INCIDENTAL, 1))
        return self._rarity_charges(link) + charges

    def sibling_charges(self, visit: Visit, links: Sequence[Link]) -> dict[TrailStep, Charge]:
        """The features that callees have only beside the other likely callees of the same step."""
        caller = visit.link.step
        calls = [
            link for link in links if link.is_call and link.surprise < Surprise.UNUSUAL and not link.tier
        ]
        if caller.device == "cuda":
            speeds = {link.step: len(words_of(link.step.name) & _FAST_PATH_WORDS) for link in calls}
            fastest = max(speeds.values(), default=0)
            slower = [step for step in speeds if speeds[step] < fastest and step.marks & Mark.GLOBAL]
            return {
                step: (features.GENERAL_KERNEL, (fastest - speeds[step]) * visit.share) for step in slower
            }
        if caller.role != "python" or visit.is_below_operator or len(self._words.name) < 2:
            return {}
        helpers = [link for link in calls if link.step.role == "python"]
        namesakes = [
            link
            for link in helpers
            if shared_words(self._words.name, last_name(link.step.name)) == len(self._words.name)
        ]
        others = [link for link in helpers if namesakes and link not in namesakes]
        return {link.step: (features.BESIDE_NAMESAKE, 1) for link in others}

    def is_aside(self, link: Link) -> bool:
        """Whether a call neither makes its caller's result nor is named as the query."""
        is_named = shared_words(self._words.all, last_name(link.step.name))
        return link.is_call and not link.flags & Use.RETURNED and not is_named

    def _is_incidental(self, visit: Visit, link: Link) -> bool:
        """Modules and optimizers also work in place. Other code that does so has another job."""
        caller = visit.link.step
        if visit.is_below_operator or not link.is_call or is_tensor_code(caller.path or ""):
            return False
        if caller.role == "python" and self.is_named(link.step):
            return False
        return visit.is_aside or not link.flags & Use.RETURNED

    def ending_charges(self, visit: Visit, likely: Sequence[Link]) -> list[Charge] | None:
        """The features of ending a way here, given the step's likely links; None if it does no work."""
        feature = self._ending(visit, likely)
        if feature is None:
            return None
        if feature is features.COMPOSITE:
            return [(feature, 1)]
        step = visit.link.step
        charges: list[Charge] = [(feature, 1)]
        if feature is features.LOOP and step.marks & Mark.GLOBAL and not _implemented_operator(visit):
            # Of a function's several kernels, most only prepare.
            charges += name_charges(visit.words, step.name)
        return [(feature, times * visit.share) for feature, times in charges]

    def _ending(self, visit: Visit, likely: Sequence[Link]) -> Feature | None:
        link, step = visit.link, visit.link.step
        if step.role == "library":
            return features.AUXILIARY_CALL if is_auxiliary(step.name) else features.LIBRARY_CALL
        if step.role == "op" and step.undefined:  # another package's, whose code is compiled
            return features.LIBRARY_CALL
        if step.generated or not (step.path or step.function) or step.marks & Mark.PLACEHOLDER:
            return None
        if link.role == "kernel":
            return features.REGISTERED_KERNEL
        loops = (
            step.marks & WORKS_ITSELF
            and not _hands_on(likely)
            and not (step.path or "").startswith("torch/csrc/")
        )
        entry = _implemented_operator(visit)
        if not entry:
            return features.LOOP if loops else None
        is_explicit = not self._dispatcher.is_implicit(entry, self._device)
        if is_explicit and parse_schema(entry.schema).returns_view:
            return features.VIEW
        if loops:
            return features.LOOP
        if link.device:
            return features.DEVICE_FUNCTION
        is_nested = visit.share < 1
        if is_explicit and is_nested and not likely and self.is_named(step):
            return features.NAMESAKE_COMPOSITE  # as `constant_pad_nd` is for `pad`
        return features.COMPOSITE

    def _rarity_charges(self, link: Link) -> list[Charge]:
        charges: list[Charge] = []
        is_for_index = self._words.arguments and shared_words(self._words.arguments, link.step.name)
        if link.surprise in _BY_SURPRISE and not is_for_index:  # the kinds of index are not evaluated
            charges.append((_BY_SURPRISE[link.surprise], 1))
        if link.flags & Use.CHECK:
            charges.append((features.CHECK, 1))
        if link.flags & Use.OTHER_BUILD:
            charges.append((features.OTHER_BUILD, 1))
        return charges

    def _choice_charges(self, visit: Visit, link: Link) -> list[Charge]:
        charges: list[Charge] = [(features.LINK, 1)]
        if link.depth:
            # A GPU kernel that is launched in many branches is one template, made for each size.
            is_for_each_size = link.step.marks & Mark.GLOBAL and link.sites > _MOST_COUNTED_SITES
            charges.append((features.BRANCH, link.depth - bool(is_for_each_size)))
        if link.surprise == Surprise.SECOND_CHOICE:
            charges.append((features.SECOND_CHOICE, 1))
        if link.tier:
            charges.append((features.MINOR_TIER, link.tier))
        if link.inferred:
            charges.append((features.INFERRED, 1))
        if link.is_call:
            charges += self._call_charges(visit, link)
            charges += self._callee_charges(visit, link)
        return charges

    def _call_charges(self, visit: Visit, link: Link) -> list[Charge]:
        step = link.step
        charges: list[Charge] = []
        if not link.flags & Use.RETURNED:
            charges.append((features.RESULT_UNUSED, 1))
        if visit.link.step.marks & Mark.GLOBAL:
            charges.append((features.PART_OF_GPU_KERNEL, 1))
        if (
            visit.unwrapped
            and step.role == "op"
            and not (self.is_asked_for(step.name) and self.is_named(step))
        ):
            charges.append((features.DENSE_INSIDE, 1))
        return charges

    def _callee_charges(self, visit: Visit, link: Link) -> list[Charge]:
        step, argument_words = link.step, self._words.arguments
        if not step.is_dispatched and link.role != "kernel":
            return []
        charges = list(name_charges(visit.words, step.name))
        if argument_words and not shared_words(argument_words, step.name):
            charges.append((features.LACKS_ARGUMENT_WORD, 1))
        if step.entry:
            charges.append((features.FEW_CALL_SITES, 1 / min(link.sites, _MOST_COUNTED_SITES)))
            if self._dispatcher.is_implicit(step.entry, self._device):
                charges.append((features.IMPLICIT_COMPOSITE, 1))
            if visit.link.step.device:
                charges.append((features.FROM_DEVICE_CODE, 1))
            if any(map(is_dimension, words_of(step.name))) and not any(map(is_dimension, visit.words)):
                charges.append((features.UNASKED_DIMENSION, 1))
            reduces_result = is_plain_reduction(step) and not visit.link.device
            is_glue = reduces_result or self._dispatcher.is_pointwise(step.entry)
            if is_glue and not shared_words(visit.words, step.name):
                charges.append((features.GLUE, 1))
        return charges


def _implemented_operator(visit: Visit) -> OperatorEntry | None:
    return visit.parent.entry if visit.parent and visit.link.role == "impl" else None


def _hands_on(likely: Sequence[Link]) -> bool:
    """Whether a function calls a stub or launches a kernel, which then counts for more than its loops."""
    return any(
        link.step.role == "stub" or link.role == "kernel" or link.step.marks & Mark.GLOBAL for link in likely
    )
