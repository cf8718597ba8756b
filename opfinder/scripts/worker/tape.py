"""Records the calls of some code as a graph, any stretch of which can then be compiled on its own."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import TorchDispatchMode

from opfinder.scripts.results import Site
from opfinder.scripts.worker.calls import Call, copy_of, mapped_arguments
from opfinder.scripts.worker.findings import SeenCall
from opfinder.scripts.worker.places import Places
from opfinder.scripts.worker.replaying import layout_of

Values = dict[fx.Node, Any]
Compiler = Callable[[fx.GraphModule], Callable[..., Any]]


class Tape(TorchDispatchMode):
    """Enter it around the code, and then `finish` it with the code's results."""

    def __init__(self, places: Places, first_call: int, step: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nodes: list[fx.Node] = []  # the calls, and the items that are taken from their results
        self.sites: dict[fx.Node, Site] = {}
        self.results: list[fx.Node] = []
        self._places = places
        self._first_call = first_call
        self._step = step
        self._graph = fx.Graph()
        self._inputs: Values = {}
        self._by_view: dict[object, fx.Node] = {}
        self._alive: list[torch.Tensor] = []  # so that no address is used twice

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Call(func, args, kwargs or {})
        self._places.remember(call)
        arguments = mapped_arguments(call.args, call.kwargs, self._argument)
        result = func(*call.args, **call.kwargs)
        if outputs := call.outputs(result):  # a number that is read out stands in later calls as it is
            node = self._add(func, *arguments, result)
            seen = SeenCall(call, None, outputs, self._first_call, self._step, self._places.locate)
            self.sites[node] = seen.site(outputs[0])
        return result

    def finish(self, results: Sequence[torch.Tensor]) -> None:
        self.results = list(map(self._argument, results))
        self._alive.clear()

    def site_of(self, node: fx.Node) -> Site:
        """The call that a node is, or whose result it takes an item from."""
        return self.sites.get(node) or self.site_of(node.all_input_nodes[0])

    def run(self, stretch: range = range(0), compiler: Compiler | None = None) -> Values:
        """The value of each node, with those in `stretch` compiled together and the others run eagerly."""
        values: Values = {node: copy_of(tensor) for node, tensor in self._inputs.items()}
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            _interpret(self.nodes[: stretch.start], values)
            if compiler:
                module, inputs, outputs = self._cut_out(self.nodes[stretch.start : stretch.stop])
                values.update(zip(outputs, compiler(module)(*map(values.get, inputs)), strict=True))
            _interpret(self.nodes[stretch.stop :], values)
        return values

    def _cut_out(self, nodes: Sequence[fx.Node]) -> tuple[fx.GraphModule, list[fx.Node], list[fx.Node]]:
        inside = set(nodes)
        inputs = list(dict.fromkeys(a for node in nodes for a in node.all_input_nodes if a not in inside))
        outputs = [node for node in nodes if node in self.results or not inside.issuperset(node.users)]
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in inputs}
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in outputs])
        return fx.GraphModule(torch.nn.Module(), graph), inputs, outputs

    def _argument(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if _view_of(value) not in self._by_view:
            node = self._graph.placeholder(f"input{len(self._inputs)}")
            self._inputs[node] = copy_of(value.detach())
            self._bind(value, node)
        return self._by_view[_view_of(value)]

    def _add(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: object) -> fx.Node:
        node = self._graph.call_function(target, args, kwargs)
        self.nodes.append(node)
        if isinstance(result, torch.Tensor):
            self._bind(result, node)
        elif isinstance(result, list | tuple):
            for position, item in enumerate(result):
                if isinstance(item, torch.Tensor):
                    self._add(operator.getitem, (node, position), {}, item)
        return node

    def _bind(self, tensor: torch.Tensor, node: fx.Node) -> None:
        self._by_view[_view_of(tensor)] = node
        self._alive.append(tensor)


def _view_of(tensor: torch.Tensor) -> tuple[object, ...]:
    """The same for two objects that show the same elements, as a saved tensor and its original do."""
    return tensor.untyped_storage()._cdata, *layout_of(tensor)


def _interpret(nodes: Sequence[fx.Node], values: Values) -> None:
    for node in nodes:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        assert callable(node.target)
        values[node] = node.target(*args, **kwargs)
