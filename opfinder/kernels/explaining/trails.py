"""What the source says about a run: each device's kernels, where their trails part, and their traits."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from opfinder.errors import NotFoundError, UsageError
from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.subject import Subject
from opfinder.kernels.results import Cause, CauseKind, SourceNote
from opfinder.model import Answer, Node, TraitKind, identity

if TYPE_CHECKING:
    from opfinder.api import Finder

_MOST_KERNELS = 5
_TRAIT_WORDS: dict[TraitKind, str] = {
    "scalar-reciprocal": "multiplies by the reciprocal of a CPU scalar instead of dividing by it",
    "atomic": "accumulates with atomics, whose order can change from run to run",
    "tf32": "can compute in TF32, which keeps 10 bits of the mantissa",
}
# The trait of a kernel that a measured cause points at.
_CAUSE_TRAITS: dict[CauseKind, TraitKind] = {
    "reciprocal": "scalar-reciprocal",
    "unsteady": "atomic",
    "threads": "parallel",
    "tf32": "tf32",
    "vector": "vectorized",
    "level": "vectorized",
}


class Trails:
    def __init__(self, finder: Finder, subject: Subject, devices: Sequence[str]) -> None:
        self._devices = tuple(dict.fromkeys(devices))
        self._answers: list[Answer] = []
        for query in _queries(subject):
            # The installed torch may have operators that the source lacks.
            with suppress(NotFoundError, UsageError):
                self._answers.append(finder.where(query, devices=self._devices, complete=False))
                if not subject.code:
                    break
        # Beside operators, a call such as torch.manual_seed is not what computes the result.
        self._answers = [answer for answer in self._answers if answer.operators] or self._answers

    @property
    def has_branches(self) -> bool:
        """Whether a device's kernels lie behind different operators, as those of matmul do."""
        return any(
            len({_operator_of(answer, kernel) for kernel in kernels}) > 1
            for answer in self._answers
            for kernels in answer.answer.values()
        )

    def follow(self, seen: Mapping[str, Collection[str]]) -> None:
        """Puts first the kernel behind an operator that each device was seen to run."""
        self._answers = [_following(answer, seen) for answer in self._answers]

    def kernels(self, device: str) -> tuple[Node, ...]:
        """For an expression of several operators, each one's first kernel comes before the rest."""
        lists = [answer.answer.get(device, ()) for answer in self._answers]
        ordered = [*(nodes[0] for nodes in lists if nodes), *(node for nodes in lists for node in nodes[1:])]
        return tuple({identity(node): node for node in ordered}.values())[:_MOST_KERNELS]

    def parting(self) -> Node | None:
        """The last step that the ways to the first two devices' kernels share."""
        if len(self._devices) < 2 or len(self._answers) != 1:
            return None
        answer = self._answers[0]
        first, second = (
            _way_to(answer.nodes, kernels[0]) if (kernels := answer.answer.get(device)) else []
            for device in self._devices[:2]
        )
        shared = None
        for a, b in zip(first, second, strict=False):
            if a is not b:
                return shared and replace(shared, children=())
            shared = a
        return None

    def notes(self) -> tuple[SourceNote, ...]:
        return tuple(
            SourceNote(kind, device, words, node)
            for device in self._devices
            for kind, words in _TRAIT_WORDS.items()
            if (device != "cpu" or kind != "tf32") and (node := self._with_trait(device, kind))
        )

    def located(self, cause: Cause) -> Cause:
        kind = _CAUSE_TRAITS.get(cause.kind)
        return replace(cause, node=self._with_trait(cause.device, kind)) if kind and cause.device else cause

    def _with_trait(self, device: str, kind: TraitKind) -> Node | None:
        """The step on the way to the device's first kernel that has the trait, moved to the trait's line."""
        for answer in self._answers:
            for kernel in answer.answer.get(device, ())[:1]:
                for node in (kernel, *reversed(_way_to(answer.nodes, kernel))):
                    if line := next((trait.line for trait in node.traits if trait.kind == kind), None):
                        url = node.url and re.sub(r"#L[\dL-]+$", f"#L{line}", node.url)
                        return replace(node, line=line, url=url, children=())
        return None


def _queries(subject: Subject) -> Iterator[str]:
    if subject.code is None:
        yield subject.text
        yield from subject.functions[:1]
        return
    operations = [node for node in ast.walk(ast.parse(subject.code)) if syntax.operation(node)]
    yield from dict.fromkeys(map(ast.unparse, operations)) if operations else [subject.text]


def _following(answer: Answer, seen: Mapping[str, Collection[str]]) -> Answer:
    def ordered(device: str, ran: Collection[str | None]) -> tuple[Node, ...]:
        return tuple(
            sorted(answer.answer[device], key=lambda kernel: _operator_of(answer, kernel) not in ran)
        )

    lists = {device: ordered(device, seen[device]) for device in answer.answer if device in seen}
    # A device that did not run takes the branch of one that did, if it has that branch.
    taken = {_operator_of(answer, kernels[0]) for kernels in lists.values() if kernels} - {None}
    return replace(
        answer, answer={device: lists.get(device) or ordered(device, taken) for device in answer.answer}
    )


def _operator_of(answer: Answer, kernel: Node) -> str | None:
    """The last operator on the way to `kernel`, named as the profiler names it."""
    names = [node.name.partition(".")[0] for node in _way_to(answer.nodes, kernel) if node.role == "op"]
    return names[-1] if names else None


def _way_to(nodes: Sequence[Node], goal: Node) -> list[Node]:
    """The steps from a root down to `goal`, by the main trail if that leads there."""
    for node in sorted(nodes, key=lambda node: not node.main):
        if identity(node) == identity(goal):
            return [node]
        if below := _way_to(node.children, goal):
            return [node, *below]
    return []
