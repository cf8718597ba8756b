"""Records calls as a graph, which can be run again in part, in another dtype, or compiled."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx

from opfinder.aten.operator_roles import OperatorRole, stores_of_call
from opfinder.runtime.worker.observe.calls import Call, mapped_arguments, traits_of
from opfinder.runtime.worker.observe.places import Stamp
from opfinder.runtime.worker.observe.tensors import copy_of, is_inexact, layout_of
from opfinder.scripts.replay.budget import bytes_of

Values = dict[fx.Node, Any]
Compiler = Callable[[fx.GraphModule], Callable[..., Any]]
Change = Callable[[fx.Node, Call], Any]  # computes a node in another way


class Tape:
    """A graph of operator calls. A tensor that no recorded call made is an input, and is copied."""

    def __init__(self) -> None:
        self.nodes: list[fx.Node] = []  # the calls, and the items that are taken from their results
        self.inputs: Values = {}
        self.stamps: dict[fx.Node, Stamp] = {}
        self.needs_gradient: list[fx.Node] = []  # the inputs that required one
        self.is_whole = True  # no call was left out, and no value left as a Python number
        self.bytes = 0
        self._graph = fx.Graph()
        self._by_view: dict[tuple[object, ...], fx.Node] = {}
        self._alive: list[torch.Tensor] = []  # so that no address is used twice

    def node_of(self, tensor: torch.Tensor) -> fx.Node | None:
        """The node that has a tensor's present values, if the tape knows the tensor."""
        return self._by_view.get(view_of(tensor))

    def input(self, tensor: torch.Tensor, values: torch.Tensor | None = None) -> fx.Node:
        """A tensor's node, which is a new input if it is unknown.

        A weight is not copied unless it is written.
        """
        if not (node := self.node_of(tensor)):
            node = self._graph.placeholder(f"input{len(self.inputs)}")
            is_weight = values is None and isinstance(tensor, torch.nn.Parameter)
            self.inputs[node] = (
                tensor.detach() if is_weight else copy_of(tensor if values is None else values)
            )
            self.bytes += 0 if is_weight else bytes_of([tensor])
            if tensor.requires_grad and is_inexact(tensor):
                self.needs_gradient.append(node)
            self._bind(tensor, node)
        return node

    def prepare(self, call: Call) -> None:
        """Takes the inputs of a call that is about to run."""
        for tensor in call.tensors:
            self.input(tensor)
        written = {view_of(tensor)[0] for tensor in call.written}
        for node, tensor in self.inputs.items() if written else ():
            if view_of(tensor)[0] in written:
                self.inputs[node] = copy_of(tensor)

    def add(self, call: Call, result: object, stamp: Stamp) -> fx.Node | None:
        """Records a call that has run. One that gave no tensor has no node."""
        if call.traits.base == "detach" or not call.outputs(result):
            self.is_whole &= not isinstance(result, float | complex)
            return None
        arguments = mapped_arguments(
            call.args,
            call.kwargs,
            lambda value: self.input(value) if isinstance(value, torch.Tensor) else value,
        )
        self.bytes += 0 if call.traits.schema.returns_view else bytes_of(call.outputs(result))
        node = self._add(call.op, *arguments, result)
        self.stamps[node] = stamp
        return node

    def leave_out(self, outputs: Iterable[torch.Tensor]) -> None:
        """Makes inputs of the results of a call that must not run again, such as a random draw."""
        self.is_whole = False
        storages = {view_of(tensor)[0] for tensor in outputs}
        self._by_view = {view: node for view, node in self._by_view.items() if view[0] not in storages}

    def close(self) -> None:
        """Lets go of the job's tensors. Nothing more can be added."""
        self._alive.clear()
        self._by_view.clear()

    def stamp_of(self, node: fx.Node) -> Stamp:
        """The call that a node is, or whose result it takes an item from."""
        return self.stamps.get(node) or self.stamp_of(node.all_input_nodes[0])

    def fresh_inputs(self, change: Callable[[fx.Node, torch.Tensor], torch.Tensor] | None = None) -> Values:
        """The inputs for one run, after `change`. Those that the run may write to are copies."""
        written = {one for node in self.nodes for one in _written_inputs(node)}
        values = {node: change(node, tensor) if change else tensor for node, tensor in self.inputs.items()}
        return {node: tensor.clone() if node in written else tensor for node, tensor in values.items()}

    def run(self, values: Values, nodes: Sequence[fx.Node], change: Change | None = None) -> Values:
        """Adds the values of some nodes to `values`, which has those of all before them."""
        for node in nodes:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            assert callable(node.target)
            if change and _is_operator(node):
                values[node] = change(node, Call(node.target, args, dict(kwargs)))
            else:
                values[node] = node.target(*args, **kwargs)
        return values

    def run_compiled(
        self, values: Values, stretch: range, compiler: Compiler, kept: Sequence[fx.Node]
    ) -> Values:
        """Runs all nodes, with those in `stretch` compiled together.

        The values of `kept` are not fused away.
        """
        self.run(values, self.nodes[: stretch.start])
        nodes = self.nodes[stretch.start : stretch.stop]
        inside = set(nodes)
        inputs = list(dict.fromkeys(a for node in nodes for a in node.all_input_nodes if a not in inside))
        outputs = [node for node in nodes if node in kept or not inside.issuperset(node.users)]
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in inputs}
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in outputs])
        compiled = compiler(fx.GraphModule(torch.nn.Module(), graph))
        values.update(zip(outputs, compiled(*map(values.get, inputs)), strict=True))
        return self.run(values, self.nodes[stretch.stop :])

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
        self._by_view[view_of(tensor)] = node
        self._alive.append(tensor)


def view_of(tensor: torch.Tensor) -> tuple[object, ...]:
    """A key that is the same for two objects that show the same elements."""
    return tensor.untyped_storage()._cdata, *layout_of(tensor)


def operator_of(node: object) -> str | None:
    """The base name of a node's operator, such as `add`; None for an input, an item or a number."""
    return traits_of(node.target).base if isinstance(node, fx.Node) and _is_operator(node) else None


def computes(node: fx.Node) -> bool:
    """Whether a node computes or copies elements, and is no mere view."""
    return _is_operator(node) and traits_of(node.target).role in (OperatorRole.COMPUTES, OperatorRole.COPIES)


def ancestors(nodes: Iterable[fx.Node]) -> set[fx.Node]:
    """The nodes, and all from which they are computed."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found


def _is_operator(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def _written_inputs(node: fx.Node) -> list[fx.Node]:
    """The inputs of the tape that a node may write to, directly or through views."""
    if not _is_operator(node) or not traits_of(node.target).may_write:
        return []
    schema = traits_of(node.target).schema
    given = [node.args[position] for position in stores_of_call(schema, ()) if position < len(node.args)]
    pending: list[fx.Node] = []
    fx.node.map_arg((given, node.kwargs), pending.append)
    found = []
    while pending:
        one = pending.pop()
        if one.op == "placeholder":
            found.append(one)
        elif not _is_operator(one) or traits_of(one.target).role is OperatorRole.VIEWS:
            pending += one.all_input_nodes[:1]
    return found
