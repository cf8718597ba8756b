"""Finds the source behind one name of a profile, from that name and the operator that launched it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from opfinder.api import Finder
from opfinder.aten.mangling import mentioned_names
from opfinder.aten.names import ATEN, OpName
from opfinder.errors import OpfinderError
from opfinder.model import Answer, Node, walk
from opfinder.profiles.timings import Context
from opfinder.resolve.layers.fused_names import fused_name
from opfinder.resolve.queries.kernel_names import KernelFamily, kernel_dtype, kernel_family
from opfinder.resolve.words import words_of

_MOST_GUESSES = 3
_WORD = r"[A-Za-z_][\w:]*"
_ANONYMOUS = r"(?:\(anonymous namespace\)|<unnamed>)::"
_OWN_NAMESPACES = ("at", "c10", "at_cuda_detail", "caffe2", "torch", "c10d")
_SHARED_LOOP = r"elementwise_kernel$|^reduce_kernel$|multi_tensor_apply_kernel|grid_stride_kernel"
# The profiler's names for collectives, and those of ProcessGroupNCCL's methods where they differ.
_COLLECTIVES = {"all_reduce": "allreduce", "all_gather": "allgather", "all_to_all": "alltoall_base"}


class Attributed(NamedTuple):
    """The source of a profile's row, and the operators that its name points to."""

    source: Node | None = None
    note: str | None = None
    operators: tuple[str, ...] = ()
    is_guess: bool = True  # the operators yield to those that a trace names


class Attribution:
    """Looks up the rows of one profile."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._answers: dict[tuple[str, str, str | None, bool], Answer | None] = {}

    def of_operator(self, name: str, device: str) -> Attributed:
        """A label of the user's own, such as `forward`, is not taken for a function of that name."""
        if fused_name(name):
            return self._generated(name)
        answer = self._where(name, device) if "::" in name or "Backward" in name else None
        if not answer:
            is_runtime = re.match(r"(?:cuda?|hip)[A-Z]", name)
            return Attributed(note="a call of the GPU's runtime" if is_runtime else "not in PyTorch's source")
        return Attributed(_alone(answer.best[0]), None, _packets(answer)[:1], is_guess=False)

    def of_kernel(self, name: str, context: Context) -> Attributed:
        """The name decides where it is one of PyTorch's own. Otherwise the operator's trail does."""
        if fused_name(name) or name.startswith("triton_"):
            return self._generated(name)
        if re.fullmatch(rf"{ATEN}::[\w.]+|\w+Backward\d*|autograd::.*", name):
            return self.of_operator(name, "cuda")
        family, function = kernel_family(name), _function(name)
        if family and not family.call:
            return Attributed(note=f"a kernel of {family.maker}, not of PyTorch")
        if family and family.maker == "NCCL":
            return self._collective(name, family, context)
        namespace = function.partition("::")[0] if "::" in function else ""
        launcher = context.operator.partition("::")[0] if "::" in context.operator else ""
        is_extensions = re.fullmatch(r"\w+::\w+", context.operator) and launcher not in (
            ATEN,
            *_OWN_NAMESPACES,
        )
        if (
            not family
            and is_extensions
            and namespace not in _OWN_NAMESPACES
            and not self._where(context.operator)
        ):
            return Attributed(note=f"a kernel of {launcher}, not of PyTorch")
        own = None if family else self._own(name, function)
        if own and own.source and not re.search(_SHARED_LOOP, own.source.name):
            return own
        if launcher == ATEN and (found := self._by_operator(name, family, context)):
            return found
        if family and (answer := self._where(_as_signature(name))):
            return Attributed(_alone(answer.nodes[0], inferred=True), family.description, family.operators)
        is_fill = re.match(r"Memset|\[CUDA memset", name)
        return own or Attributed(note="a fill by the GPU's runtime" if is_fill else "not in PyTorch's source")

    def _generated(self, name: str) -> Attributed:
        if not fused_name(name) or not (answer := self._where(name)):
            return Attributed(note="Inductor generated this kernel, and its name holds no operator")
        return Attributed(_alone(answer.best[0]), answer.notes[0], _packets(answer), is_guess=False)

    def _collective(self, name: str, family: KernelFamily, context: Context) -> Attributed:
        """Some builds of NCCL have one kernel for every collective, so the trace's word counts first."""
        method = re.sub("|".join(_COLLECTIVES), lambda found: _COLLECTIVES[found[0]], context.collective)
        named = self._where(f"ProcessGroupNCCL::{method}") if method.isidentifier() else None
        if answer := named or self._where(_as_signature(name)):
            calls = (
                node for node in walk(answer.nodes[:1]) if node.role == "library" and "nccl" in node.name
            )
            own = next((node for node in calls if node.path == answer.nodes[0].path), answer.nodes[0])
            is_certain = named and own.name == family.call
            return Attributed(_alone(own, inferred=not is_certain), family.description, family.operators)
        return Attributed(note=family.description)

    def _own(self, name: str, function: str) -> Attributed | None:
        """A kernel that PyTorch defines. One that only takes PyTorch's types as arguments is none."""
        defined = self._where(function) if re.search(r"::|_|[a-z][A-Z]", function) else None
        is_kernel = (
            defined and defined.nodes[0].role != "python" and "/cpu/" not in str(defined.nodes[0].path)
        )
        answer = self._where(name) if is_kernel or function.partition("::")[0] in _OWN_NAMESPACES else None
        if answer and "/cpu/" in str(
            answer.best[0].path
        ):  # a name that is cut short can spell a CPU kernel's
            answer = defined
        if not answer:
            return None
        source = _alone(answer.best[0])
        if re.search(_SHARED_LOOP, source.name):
            return Attributed(source, "a loop that many operators share, and the name does not say which")
        return Attributed(source, answer.notes[0] if source.inferred else None, _ordinary(answer, source))

    def _by_operator(self, name: str, family: KernelFamily | None, context: Context) -> Attributed | None:
        """The library call on the operator's trail that launches such a kernel, or else its own code."""
        answer = self._where(context.operator, dtype=kernel_dtype(name), complete=True)
        if not answer or not (shortlist := answer.answer["cuda"]):
            return None
        usual = next((node for node in shortlist[:2] if node.role == "library"), None)
        maker = family.maker if family else ""
        if (
            usual and usual.note == "cuDNN" and maker != "MIOpen"
        ):  # it runs GEMMs, FFTs and memsets of its own
            return Attributed(_alone(usual, inferred=True), "a kernel inside cuDNN, or one that it calls")
        if family and (call := _library_call(answer, family, _preferred_caller(name, context))):
            return Attributed(_alone(call, inferred=True), family.description)
        note = (
            family.description
            if family
            else "the name does not lead to the source; this is its operator's code"
        )
        return Attributed(_alone(usual if usual and not family else shortlist[0], inferred=True), note)

    def _where(
        self, query: str, device: str = "cuda", dtype: str | None = None, complete: bool = False
    ) -> Answer | None:
        if (key := (query, device, dtype, complete)) not in self._answers:
            try:
                answer = self._finder.where(query, [device], dtype=dtype, complete=complete)
                self._answers[key] = None if answer.failure else answer
            except OpfinderError:
                self._answers[key] = None
        return self._answers[key]


def _function(name: str) -> str:
    """A kernel's qualified name, without its return type and arguments."""
    if name.startswith("_Z"):
        return next(iter(mentioned_names(name)), "")
    found = re.search(r"[\w:]+(?=[<(]|\.\.\.$|$)", re.sub(_ANONYMOUS, "", name[:500]).removeprefix("void "))
    return found[0] if found else ""


def _as_signature(name: str) -> str:
    """A library's kernel as a query that cannot be taken for Python or a message."""
    return f"void kernel<{', '.join(re.findall(_WORD, name[:400]))}>()"


def _library_call(answer: Answer, family: KernelFamily, preferred: str) -> Node | None:
    """Of a library's calls on a trail, one in the preferred function, and then the likeliest."""
    calls = [
        (not (preferred and re.search(preferred, caller.name)), call.name != family.call, not call.main, call)
        for caller in walk(answer.nodes[:1])
        for call in caller.children
        if call.role == "library" and call.note == family.maker != "CUDA runtime"
    ]
    return min(calls, key=lambda ranked: ranked[:3])[3] if calls else None


def _preferred_caller(name: str, context: Context) -> str:
    """A product has three ways into cuBLAS. Its operator, its bias and the kernel's name tell which."""
    has_bias = re.match(r"\[\d+\],", context.shapes) if context.shapes else "linear" in context.outer_operator
    if "cublasLt" in name or ("addmm" in context.operator and has_bias):
        return "gemm_and_bias"
    if "_UserArgs_" in name:  # hipBLASLt's
        return "gemm_internal_cublaslt"
    return "bgemm_internal_cublas$" if "bmm" in context.operator else ""


def _alone(node: Node, inferred: bool = False) -> Node:
    return replace(node, children=(), inferred=node.inferred or inferred, ruled_out=False, condition=None)


def _packets(answer: Answer) -> tuple[str, ...]:
    return tuple(dict.fromkeys(OpName.parse(operator.op).packet for operator in answer.operators))


def _ordinary(answer: Answer, kernel: Node) -> tuple[str, ...]:
    """The operators that reach a kernel, if they are few; or else only those that it is named after."""
    packets = [*dict.fromkeys(OpName.parse(name).packet for name in answer.reached_from if "::" in name)]
    packets = [packet for packet in packets if not (packet.endswith("_") and packet[:-1] in packets)]
    words = words_of(kernel.name)
    shared = {packet: words_of(OpName.parse(packet).base) for packet in packets}
    first_words = {packet: words_of(OpName.parse(packet).base.strip("_").split("_")[0]) for packet in packets}
    named = [packet for packet in packets if first_words[packet] & words]
    named = named or [packet for packet in packets if shared[packet] & words]
    named.sort(key=lambda packet: (len(shared[packet] - words), -len(shared[packet]), "::_" in packet))
    if named:
        fewest = len(shared[named[0]] - words)
        return tuple(packet for packet in named if len(shared[packet] - words) == fewest)[:_MOST_GUESSES]
    return tuple(packets) if len(packets) <= _MOST_GUESSES else ()
