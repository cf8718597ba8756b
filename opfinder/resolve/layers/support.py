"""Whether a call runs on a device: by its own kernels, on the CPU, or not at all."""

from __future__ import annotations

import re
from typing import NamedTuple

from opfinder.aten.dispatch_keys import DEFAULT_DEVICES, DispatchKey, backend, is_device
from opfinder.aten.names import OpName, aten_op
from opfinder.indexers.facts import Use
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Tier, TrailStep
from opfinder.resolve.queries.start import Start
from opfinder.resolve.ranking.features import UNLIKELY
from opfinder.resolve.ranking.forwarding import aliased_operator
from opfinder.resolve.ranking.main_way import main_way
from opfinder.resolve.ranking.search import Search, best_search
from opfinder.resolve.values import Surprise

_IN_TREE = ("cpu", "cuda", "mps")  # the others have most of their kernels in repositories of their own
_RUNS_ON_CPU = re.compile(r"(?!\w*error)\w*fallback\w*", re.I)
# These composites branch on the device, and hand one that they do not know to a hook, which only raises.
_HOOKS = {
    "convolution": "convolution_overrideable",
    "_convolution": "convolution_overrideable",
    "convolution_overrideable": "convolution_overrideable",
    "convolution_backward": "convolution_backward_overrideable",
    "convolution_backward_overrideable": "convolution_backward_overrideable",
    "copy_": "_copy_from",
}
_USE_COPY_STUB = ("xpu", "hip", "vulkan", "metal")  # `is_supported_device`, in aten/src/ATen/native/Copy.cpp


class Gaps(NamedTuple):
    """The operators on a call's way that a device has no kernel for."""

    missing: tuple[str, ...]
    on_cpu: tuple[str, ...]


def has_its_kernels_here(device: str, has_extras: bool) -> bool:
    """Whether an operator that has no kernel in the index really has none."""
    return has_extras or backend(device) in _IN_TREE


def gaps_on(graph: Graph, start: Start, device: str) -> Gaps:
    """Counts an operator if every ordinary call reaches it, or if the same code takes it on the CPU."""
    search = Search(graph, start, device, Tier.MOVEMENT).explore()
    on_cpu = set(main_way(best_search(graph, start, "cpu"))) if backend(device) == device else set()
    missing, fallbacks = [], []
    hooks: list[str] = []
    for step, visit in search.visits.items():
        if not step.entry or visit.cost >= UNLIKELY or not _is_taken(search, step, on_cpu):
            continue
        if backend(device) != device and not _gets_the_callers_tensors(graph, search, step):
            continue
        if not graph.dispatcher.key_for(step.entry, device, visit.unwrapped):
            if not _may_be_scalar_form(graph, search, step) and not _has_layout_kernel(graph, step, device):
                missing.append(operator_to_implement(step))
        elif falls_back(graph, step, device):
            fallbacks.append(step.name)
        elif hook := _unfilled_hook(graph, step, device):
            has_default = hook.entry and graph.dispatcher.key_for(hook.entry, device)
            (hooks if has_default else missing).append(hook.name)
    if _has_blanket_fallback(graph, device):  # it loses to a default kernel, even one that only raises
        return Gaps(tuple(dict.fromkeys(hooks)), tuple(dict.fromkeys(fallbacks + missing)))
    return Gaps(tuple(dict.fromkeys(missing + hooks)), tuple(fallbacks))


def operator_to_implement(step: TrailStep) -> str:
    """A structured operator is served by its out= form, which is also the one that torch's error names."""
    return str(OpName.parse(step.entry.delegate)) if step.entry and step.entry.delegate else step.name


def falls_back(graph: Graph, operator: TrailStep, device: str) -> bool:
    """Whether the kernel that is registered for the device copies to the CPU and computes there."""
    links = graph.links(operator, device)
    return any(link.device == device and _RUNS_ON_CPU.fullmatch(link.step.name) for link in links)


def _unfilled_hook(graph: Graph, operator: TrailStep, device: str) -> TrailStep | None:
    """The operator that a new backend must implement for this composite, unless it has done so."""
    name = _HOOKS.get(OpName.parse(operator.name).base)
    if not name or backend(device) != device or device in (*_IN_TREE, "meta"):
        return None
    if name == "_copy_from" and device in _USE_COPY_STUB:
        return None
    hook = graph.dispatcher.operator(aten_op(name))
    if not hook or _has_own_kernel(graph, operator, device) or _has_own_kernel(graph, hook, device):
        return None
    return hook


def _has_own_kernel(graph: Graph, operator: TrailStep, device: str) -> bool:
    key = graph.dispatcher.key_for(operator.entry, device) if operator.entry else None
    return bool(key and not DispatchKey.parse(key).is_composite)


def _has_layout_kernel(graph: Graph, operator: TrailStep, device: str) -> bool:
    """Whether an operator is only for sparse, nested or quantized tensors, and has a kernel for the device's.

    Such an operator, like `_coalesce`, needs no dense kernel in order to run on the device.
    """
    keys = graph.dispatcher.keys(operator.entry) if operator.entry else []
    takes_dense = any(key in DEFAULT_DEVICES for key in keys)
    return not takes_dense and any(is_device(key) and backend(key) == device for key in keys)


def _has_blanket_fallback(graph: Graph, device: str) -> bool:
    """One that is only an option beside an error, as on MPS, does not count."""
    kernels = [registration.kernel for _, registration in graph.catalog.fallbacks[device]]
    return bool(kernels) and all("error" not in kernel for kernel in kernels)


def _may_be_scalar_form(graph: Graph, search: Search, step: TrailStep) -> bool:
    """Whether Python code calls it with what may be a number, for which the device has an overload."""
    above = search.way_to(step)[:-1]
    if sum(one.role == "python" for one in above) < 2 or any(one.role == "op" for one in above):
        return False
    scalar = graph.dispatcher.operator(OpName.parse(step.name)._replace(overload="Scalar"))
    return bool(scalar and scalar.entry and graph.dispatcher.key_for(scalar.entry, search.device))


def _gets_the_callers_tensors(graph: Graph, search: Search, step: TrailStep) -> bool:
    """Whether only aliases lie above it. Other code may hand it a sparse tensor's dense parts."""
    above = search.way_to(step)[:-1]
    roles = {one.role for one in above}
    if "python" in roles and "binding" not in roles:  # written in Python, and free to branch on the layout
        return False
    named = OpName.parse(step.name).base
    return all(
        named in (OpName.parse(one.name).base, OpName.parse(aliased_operator(graph, one).name).base)
        for one in above
        if one.entry
    )


def _is_taken(search: Search, step: TrailStep, on_cpu: set[TrailStep]) -> bool:
    """Whether a call surely reaches a step. A branch or a second choice counts only if the CPU takes it."""
    for one in search.way_to(step):
        link = search.link_to(one)
        if link.surprise >= Surprise.UNUSUAL or link.is_guess or link.flags & Use.PASSED:
            return False
        if (link.depth or link.surprise) and one not in on_cpu:
            return False
    return True
