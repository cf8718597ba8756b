"""The registrations of one operator in each layer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from posixpath import dirname

from opfinder.aten.dispatch_keys import IMPLICIT
from opfinder.aten.names import OpName
from opfinder.aten.schema import parse_schema
from opfinder.indexers.facts import Derivative, Mark, OperatorEntry, Rule, RuleTable
from opfinder.model import Node
from opfinder.resolve.linking.generated import FUNCTIONALIZED_IN_PLACE, FUNCTIONALIZED_VIEW
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.trails.backward import derivatives_of
from opfinder.resolve.trails.nodes import NodeMaker

Located = tuple[str, Rule]

_POLICIES = {
    "lower_precision_fp": "runs in the autocast dtype",
    "fp32": "runs in float32",
    "fp32_set_opt_dtype": "gives float32 unless a dtype is passed",
    "fp32_append_dtype": "calls the overload that takes a dtype, with float32",
    "promote": "runs in the widest dtype of its inputs",
}
_VMAP_NOTES = {
    "FuncTorchBatched": "a batching rule",
    "FuncTorchBatchedDecomposition": "decomposed: the operators that it calls have the rules",
    "FuncTorchVmapMode": "handles vmap's randomness",
}
_PYTHON_NOTES = {
    RuleTable.META: "in Python",
    RuleTable.FAKE: "for fake tensors",
    RuleTable.DECOMPOSITION: "",
    RuleTable.INDUCTOR_DECOMPOSITION: "Inductor's own",
    RuleTable.LOWERING: "",
    RuleTable.FALLBACK: "a fallback to the eager kernel",
}
_FORWARD_MODES = {"": "no forward-mode formula", "formula": "with a forward-mode formula"}


class OperatorTables:
    """Each method gives the nodes of one layer, for exactly this overload."""

    def __init__(self, graph: Graph, nodes: NodeMaker, step: TrailStep) -> None:
        self.op = OpName.parse(step.name)
        self._graph = graph
        self._nodes = nodes
        self._step = step
        self._entry = step.entry or OperatorEntry(step.name, "", step.line)
        self._keys = graph.dispatcher.keys(self._entry)

    @property
    def is_composite(self) -> bool:
        """Whether it only calls other operators, and leaves every layer to them unless it has a rule."""
        return self._graph.dispatcher.is_implicit(self._entry, "cpu")

    def rules(self, *tables: str) -> list[Located]:
        """The rules in these tables. One that names the overload hides one for all of its name."""
        found = [
            (path, rule) for path, rule in self._graph.catalog.rules[self.op.packet] if rule.table in tables
        ]
        own = [(path, rule) for path, rule in found if not rule.is_packet and rule.target == str(self.op)]
        return own or [(path, rule) for path, rule in found if rule.is_packet]

    def autocast(self) -> Iterator[Node]:
        for path, rule in self._graph.catalog.rules[self.op.packet]:
            if rule.target != str(self.op):
                continue
            uses = (
                self._graph.catalog.rules[rule.functions[0]]
                if rule.table == RuleTable.LIST
                else [(path, rule)]
            )
            for _, use in uses:
                if use.table.startswith("Autocast"):
                    device = use.table.removeprefix("Autocast").lower() or "cuda"
                    meaning = _POLICIES.get(use.policy)
                    note = f"{use.policy}: {meaning}" if meaning else use.policy or "a rule of its own"
                    code = self._policy_code(use.policy) if use.policy else self._code(path, use.functions)
                    yield self._registration(path, rule.line, note, code, devices=(device,))

    def autograd(self) -> Iterator[Node]:
        for path, derivative in derivatives_of(self._graph, self._entry):
            yield self._derivative(path, derivative)
        for key in self._keys:
            if key.startswith("autograd"):
                for link in self._graph.links(self._step, key):
                    yield replace(self._nodes.node(link), note="written by hand", devices=())

    def vmap(self) -> Iterator[Node]:
        for path, rule in self.rules(*_VMAP_NOTES):
            is_decomposed = rule.table.endswith("Decomposition")
            code = self._composite() if is_decomposed else self._code(path, rule.functions)
            yield self._registration(path, rule.line, _VMAP_NOTES[rule.table], code)

    def functionalize(self) -> Iterator[Node]:
        if rules := self.rules("Functionalize"):
            for path, rule in rules:
                yield self._registration(path, rule.line, "written by hand", self._code(path, rule.functions))
            return
        schema = parse_schema(self._entry.schema or self._entry.op)
        writes = any(parameter.written for parameter in schema.parameters)
        if self.is_composite or not self.op.is_aten or not (writes or schema.returns_view):
            return
        kind = FUNCTIONALIZED_IN_PLACE if writes else FUNCTIONALIZED_VIEW
        note = (
            "becomes its out-of-place form"
            if writes
            else "is replayed on its base, and undone by its inverse"
        )
        inverses = [] if writes else self._code("aten/src/ATen/", [f"{self.op.identifier}_inverse"])
        step = self._graph.generated.step(kind, self.op.identifier, [])
        yield replace(self._nodes.node(Link(step)), note=note, children=tuple(inverses))

    def meta(self) -> Iterator[Node]:
        yield from self._python(self.rules(RuleTable.META))
        yield from self._python(self.rules(RuleTable.FAKE))
        if "meta" in self._keys:
            for link in self._graph.links(self._step, "meta"):
                yield replace(self._nodes.node(link), note="in C++", devices=())
        step: TrailStep | None = self._step
        while step:  # a structured operator's is beside the kernels of the overload that it delegates to
            links = self._graph.links(step, next(iter(set(self._keys) & {"cpu"}), "cuda"))
            for link in links:
                if link.step.role == "meta":
                    yield replace(self._nodes.node(link), note="in C++")
            step = next((link.step for link in links if link.step.role == "op" and step is self._step), None)

    def decomposition(self) -> Iterator[Node]:
        yield from self._python(self.rules(RuleTable.INDUCTOR_DECOMPOSITION))
        yield from self._python(self.rules(RuleTable.DECOMPOSITION))

    def lowering(self) -> Iterator[Node]:
        rules = self.rules(RuleTable.LOWERING, RuleTable.FALLBACK)
        # Of the rules for a whole name the first holds, and of those for the overload the last.
        return self._python(rules[:1] if rules and rules[0][1].is_packet else rules[-1:])

    def fallback(self, key: str, note: str) -> Iterator[Node]:
        """The code that serves every operator that has no rule for a dispatch key."""
        for path, registration in self._graph.catalog.fallbacks[key][:1]:
            node = self._registration(path, registration.line, note, self._code(path, [registration.kernel]))
            yield replace(node, name="fallback")

    def _derivative(self, path: str, derivative: Derivative) -> Node:
        mode = derivative.forward_mode
        note = _FORWARD_MODES.get(mode, f"forward mode is derived ({mode})")
        if not derivative.node:
            return self._registration(path, derivative.line, note if mode else "not differentiable", [])
        step = self._graph.steps.backward(path, derivative)
        calls = {link.step: link for link in self._graph.links(step) if not link.tier}
        children = tuple(self._nodes.node(Link(callee)) for callee in list(calls)[:3])
        key = f" for {derivative.key}" if derivative.key else ""
        return replace(self._nodes.node(Link(step)), note=f"backward{key}, {note}", children=children)

    def _python(self, rules: Sequence[Located]) -> Iterator[Node]:
        for path, rule in rules:
            remarks = [_PYTHON_NOTES[rule.table]]
            if rule.table == RuleTable.LOWERING and "/kernel/" in path:
                remarks.append("chooses among templates and the eager kernel")
            if rule.operators:
                remarks.append(f"calls {', '.join(rule.operators)}")
            note = "; ".join(filter(None, remarks)) or None
            code = [
                self._nodes.placed(Node("python", name, path, rule.function_line)) for name in rule.functions
            ]
            if code and rule.line == rule.function_line:
                yield replace(code[0], note=note)
            else:
                yield self._registration(path, rule.line, note, code)

    def _registration(
        self, path: str, line: int, note: str | None, code: Sequence[Node], devices: tuple[str, ...] = ()
    ) -> Node:
        node = Node("rule", self.op.short, path, line, devices=devices, note=note, children=tuple(code))
        return self._nodes.placed(node)

    def _code(self, path: str, names: Sequence[str]) -> list[Node]:
        """The first of these names that is defined in the registering file, or else in its folder."""
        for name in names:
            found = self._graph.catalog.functions[name]
            near = [one for one in found if one[0] == path] or [
                f for f in found if dirname(f[0]) == dirname(path)
            ]
            if near:
                return [self._nodes.node(Link(self._graph.steps.function(*near[-1])))]
        return []

    def _policy_code(self, policy: str) -> list[Node]:
        for path, rule in self._graph.catalog.rules[f"CastPolicy::{policy}"]:
            return [self._nodes.placed(Node("helper", "WrapFunction_", path, rule.line))]
        return []

    def _composite(self) -> list[Node]:
        links = self._graph.links(self._step, IMPLICIT) if IMPLICIT in self._keys else []
        return [self._nodes.node(link) for link in links if not link.step.marks & Mark.META][:1]
