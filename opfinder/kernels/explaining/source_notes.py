"""What the source says about a run: each device's kernels, where their trails part, and their traits."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from opfinder.aten.names import OpName
from opfinder.kernels.comparing.trial import Trial
from opfinder.kernels.programs import syntax
from opfinder.kernels.programs.subject import Subject
from opfinder.kernels.protocol import GRADIENT_SUFFIX
from opfinder.kernels.results import Cause, SourceNote
from opfinder.model import Answer, Node, TraitKind, identity
from opfinder.runtime.kernel_links import MOST_KERNELS, KernelLinks, owner, path_to, prefer_seen
from opfinder.runtime.settings import SETTINGS

_TRAIT_WORDS: dict[TraitKind, str] = {
    "scalar-reciprocal": "multiplies by the reciprocal of a CPU scalar instead of dividing by it",
    "atomic": "accumulates with atomics, whose order can change from run to run",
    "tf32": "can compute in TF32, which keeps 10 bits of the mantissa",
}
# The trait of a kernel that a measured cause points at.
_CAUSE_TRAITS: dict[str, TraitKind | None] = {
    "reciprocal": "scalar-reciprocal",
    "unsteady": "atomic",
    "vector": "vectorized",
    "level": "vectorized",
    **{name: setting.trait for name, setting in SETTINGS.items()},
}


class SubjectKernels:
    """The kernels of a run's operator, or of each operation in its expression, on some devices."""

    def __init__(self, links: KernelLinks, subject: Subject, devices: Sequence[str]) -> None:
        self._links = links
        self._devices = tuple(dict.fromkeys(devices))
        # A call of a module or of a function of the user's may hide any number of operations.
        self._is_one_operation = not subject.code or _is_one_operation(subject.code)
        answers: list[Answer] = []
        for query in _queries(subject):
            if answer := links.lookup(query, self._devices):
                answers.append(answer)
                if not subject.code:
                    break
        # Beside operators, a call such as torch.manual_seed is not what computes the result.
        self._answers = [answer for answer in answers if answer.operators] or answers

    def blame(self, trial: Trial) -> None:
        """Keeps only the operation whose own result differs in a trial; none if that is not known."""
        function = None if self._is_one_operation else trial.first_differing_call()
        if function:
            found = self._links.lookup(function, self._devices)
            written = [one for one in self._answers if found and _operator(one) == _operator(found)]
            # As it is written, the call also says which branch it takes.
            self._answers = written if len(written) == 1 else [found] if found else []
        elif not self._is_one_operation:
            self._answers = []
        elif trial.output.endswith(GRADIENT_SUFFIX):
            backward = (self._links.backward(one.query, self._devices) for one in self._answers)
            self._answers = [answer for answer in backward if answer]

    @property
    def has_branches(self) -> bool:
        """Whether a device's kernels lie behind different operators, as those of matmul do."""
        return any(
            len({owner(answer, kernel) for kernel in kernels}) > 1
            for answer in self._answers
            for kernels in answer.answer.values()
        )

    def follow(self, seen: Mapping[str, Collection[str]]) -> None:
        """Puts first the kernel behind an operator that each device was seen to run."""
        self._answers = [prefer_seen(answer, seen) for answer in self._answers]

    def kernels(self, device: str) -> tuple[Node, ...]:
        """A device's kernels. With several operations, each one's first kernel comes before the rest."""
        lists = [answer.answer.get(device, ()) for answer in self._answers]
        ordered = [*(nodes[0] for nodes in lists if nodes), *(node for nodes in lists for node in nodes[1:])]
        return tuple({identity(node): node for node in ordered}.values())[:MOST_KERNELS]

    def parting(self) -> Node | None:
        """The last step that the paths to the first two devices' kernels share."""
        if len(self._devices) < 2 or len(self._answers) != 1:
            return None
        first, second = (_path_to_first_kernel(self._answers[0], device) for device in self._devices[:2])
        shared = None
        for a, b in zip(first, second, strict=False):
            if a is not b:
                return shared and replace(shared, children=())
            shared = a
        return None

    def notes(self) -> tuple[SourceNote, ...]:
        """The traits of each device's kernel that can change its numbers."""
        return tuple(
            SourceNote(kind, device, words, node)
            for device in self._devices
            for kind, words in _TRAIT_WORDS.items()
            if (device != "cpu" or kind != "tf32") and (node := self._with_trait(device, kind))
        )

    def located(self, cause: Cause) -> Cause:
        """The cause with the line of the kernel that it points at, if there is one."""
        kind = _CAUSE_TRAITS.get(cause.kind)
        return replace(cause, node=self._with_trait(cause.device, kind)) if kind and cause.device else cause

    def _with_trait(self, device: str, kind: TraitKind) -> Node | None:
        """The step on the path to the device's first kernel that has the trait, moved to the trait's line."""
        for answer in self._answers:
            for kernel in answer.answer.get(device, ())[:1]:
                for node in (kernel, *reversed(path_to(answer.nodes, kernel))):
                    if line := next((trait.line for trait in node.traits if trait.kind == kind), None):
                        url = node.url and re.sub(r"#L[\dL-]+$", f"#L{line}", node.url)
                        return replace(node, line=line, url=url, children=())
        return None


def _queries(subject: Subject) -> list[str]:
    """What to ask `where`: the spellings of a name, or each operation of an expression."""
    if subject.code is None:
        return [subject.text, *subject.functions[:1]]
    operations = [node for node in ast.walk(ast.parse(subject.code)) if syntax.operation(node)]
    return list(dict.fromkeys(map(ast.unparse, operations))) or [subject.text]


def _is_one_operation(code: str) -> bool:
    parts = (ast.Call, ast.BinOp, ast.Compare, ast.Subscript, ast.AugAssign)
    return sum(isinstance(node, parts) for node in ast.walk(ast.parse(code))) <= 1


def _operator(answer: Answer) -> str | None:
    return OpName.parse(answer.operators[0].op).packet if answer.operators else None


def _path_to_first_kernel(answer: Answer, device: str) -> list[Node]:
    kernels = answer.answer.get(device)
    return path_to(answer.nodes, kernels[0]) if kernels else []
