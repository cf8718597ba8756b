"""Answers for a module's name: its file and its main names, or the C++ function that builds it."""

from __future__ import annotations

from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.python_names import (
    EXTENSION,
    FUNCTIONS,
    METHODS,
    OPS,
    CompiledName,
    WrittenName,
)
from opfinder.resolve.linking.steps import TrailStep
from opfinder.resolve.queries.start import Start

_MOST_NAMES = 12
# The function that fills a namespace of `torch._C`. That of any other is named like `initNNFunctions`.
_BUILDERS = {EXTENSION: "initModule", FUNCTIONS: "initTorchFunctions", METHODS: "THPVariable_initModule"}


def find_module(graph: Graph, name: str) -> Start | None:
    """The start for a module's full name, such as `torch.optim` or `torch._C._nn`."""
    meaning = graph.names.lookup(name)
    if not meaning:
        return None
    if isinstance(target := meaning.target, CompiledName):
        return _compiled(graph, target, name)
    return _written(graph, target) if target.definition.kind == "module" and target.path else None


def _written(graph: Graph, module: WrittenName) -> Start:
    """The module, then those of its public functions and classes that PyTorch's own code uses most."""
    name = module.definition.name
    homes = [name, *module.definition.targets]  # and those that it imports with `*`
    members = dict.fromkeys(
        dotted.removeprefix(f"{home}.")
        for home in homes
        for dotted in graph.catalog.definitions.names(f"{home}.")
    )
    public = [member for member in members if member.isidentifier() and not member.startswith("_")]
    public.sort(key=lambda member: -graph.catalog.index.count_mentions(member))
    steps = [TrailStep("python", name, module.path, 1, note="a module")]
    for member in public:
        found = graph.names.member(module, member)
        target = found and found.target
        if not isinstance(target, WrittenName) or not target.definition.name.startswith(f"{name}."):
            continue
        if target.definition.kind in ("function", "class"):
            steps.append(graph.steps.python(*target))
        if len(steps) > _MOST_NAMES:
            steps[0].note = "a module; its most used names follow"
            break
    return Start(steps, file=module.path)


def _compiled(graph: Graph, namespace: CompiledName, name: str) -> Start | None:
    if namespace.name or namespace.owner == OPS:
        return None
    owner = namespace.owner
    builders = [_BUILDERS[owner]] if owner in _BUILDERS else []
    builders += (f"init{spelling}Functions" for spelling in (owner.upper(), owner.title()))
    for builder in builders:
        for path, function in graph.catalog.functions[builder]:
            if owner != EXTENSION or not function.scope:  # submodules have an `initModule` in a namespace
                note = f"builds {name}, which is compiled"
                step = TrailStep(
                    "binding", builder, path, function.line, end_line=function.end_line, note=note
                )
                return Start([step], file=path)
    return None
