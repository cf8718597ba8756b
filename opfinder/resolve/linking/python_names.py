"""Looks up a dotted Python name through imports, aliases and base classes, without importing anything."""

from __future__ import annotations

from typing import NamedTuple

from opfinder.aten.python_api import NAMESPACES
from opfinder.indexers.facts import Definition
from opfinder.resolve.linking.catalog import Catalog

TENSOR_CLASS = "torch._tensor.Tensor"
# What the compiled extension offers, by the `python_module` of its operators.
METHODS, FUNCTIONS, EXTENSION, STORAGE, OPS = "Tensor", "", "_C", "storage", "ops"
_COMPILED = {
    **dict.fromkeys(("torch._C.TensorBase", "torch._C._TensorBase"), METHODS),
    **dict.fromkeys(("torch._C._VariableFunctions", "torch._VF"), FUNCTIONS),
    **{f"torch._C._{home.python_module}": home.python_module for home in NAMESPACES if home.python_module},
    "torch._C": EXTENSION,
    "torch._C.StorageBase": STORAGE,
    "torch.ops": OPS,
    "torch._ops.ops": OPS,
}
_DEEPEST = 12  # aliases can form a loop


class CompiledName(NamedTuple):
    """A name inside the compiled extension; a namespace if `name` is empty."""

    owner: str
    name: str = ""


class WrittenName(NamedTuple):
    """A name that Python code defines."""

    path: str
    definition: Definition


class Meaning(NamedTuple):
    """What a name stands for."""

    target: WrittenName | CompiledName
    aliases: tuple[WrittenName, ...] = ()  # the assignments that led to it


def scope_of(name: str) -> str:
    """The module or class that holds a dotted name."""
    return name.rpartition(".")[0]


class PythonNames:
    """Python's name lookup, on the index."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._members: dict[tuple[str, str], list[Meaning]] = {}

    def lookup(self, dotted: str, scope: str = "", depth: int = 0) -> list[Meaning]:
        """What a name means in a module or class: usually one thing, but two where a flag picks."""
        first, *rest = dotted.split(".")
        meanings = self._namespace("torch") if first == "torch" else []
        while scope and not meanings:
            meanings = self._defined(scope, first, depth)
            scope = "" if scope == self.module_of(scope) else self.module_of(scope)
        for name in rest:
            meanings = self.member(meanings[0].target, name, depth) if meanings else []
        return meanings

    def tensor_member(self, name: str) -> list[Meaning]:
        """A method or property of tensors."""
        classes = [pair for pair in self._catalog.definitions[TENSOR_CLASS] if pair[1].kind == "class"]
        found = self.member(WrittenName(*classes[0]), name) if classes else []
        return found or [Meaning(CompiledName(METHODS, name))]

    def module_of(self, scope: str) -> str:
        """The module that a class is in; a module itself."""
        while any(found.kind == "class" for _, found in self._catalog.definitions[scope]):
            scope = scope_of(scope)
        return scope

    def member(self, owner: WrittenName | CompiledName, name: str, depth: int = 0) -> list[Meaning]:
        """What `owner.name` means."""
        if isinstance(owner, CompiledName):
            inner = _COMPILED.get(f"torch._C.{name}") if owner == CompiledName(EXTENSION) else None
            if inner is not None:
                return [Meaning(CompiledName(inner))]
            return [Meaning(CompiledName(owner.owner, f"{owner.name}.{name}".lstrip(".")))]
        key = (owner.definition.name, name)
        if key not in self._members:
            self._members[key] = []  # a loop of imports finds nothing
            self._members[key] = self._member(owner.definition, name, depth)
        return self._members[key]

    def inherited(self, owner: Definition, name: str, depth: int = 0) -> list[Meaning]:
        """A member of a class's bases, or of what a module imports with `*`. Compiled ones come last."""
        scope = scope_of(owner.name)
        found = [
            meaning
            for parent in owner.targets
            for base in self.lookup(parent, scope, depth + 1)[:1]
            for meaning in self.member(base.target, name, depth + 1)
        ]
        written = [meaning for meaning in found if isinstance(meaning.target, WrittenName) or meaning.aliases]
        if written and written[0].aliases:
            return written[:2]  # an alias may be one of two functions that a flag picks from
        return written[:1] or found[:1]

    def _member(self, owner: Definition, name: str, depth: int) -> list[Meaning]:
        if (compiled := _COMPILED.get(f"{owner.name}.{name}")) is not None:
            return [Meaning(CompiledName(compiled))]
        if name == "torch" and owner.kind == "module":  # nearly every module imports it, `torch` included
            return self._namespace(name)
        found = self._defined(owner.name, name, depth) or self.inherited(owner, name, depth)
        if owner.name == "torch" and (not found or found[0].target == CompiledName(EXTENSION, name)):
            return [Meaning(CompiledName(FUNCTIONS, name))]  # copied into `torch` by a loop
        return found

    def _namespace(self, module: str) -> list[Meaning]:
        found = [WrittenName(*pair) for pair in self._catalog.definitions[module] if pair[1].kind == "module"]
        return [Meaning(found[0] if found else WrittenName("", Definition(module, "module", 0)))]

    def _defined(self, scope: str, name: str, depth: int) -> list[Meaning]:
        if depth >= _DEEPEST:
            return []
        # What a package binds to a name hides its submodule of that name.
        rows = sorted(self._catalog.definitions[f"{scope}.{name}"], key=lambda pair: pair[1].kind == "module")
        for path, definition in rows:
            written = WrittenName(path, definition)
            if definition.kind not in ("import", "alias"):
                return [Meaning(written)]
            shown = (written,) if definition.kind == "alias" else ()
            if found := [
                Meaning(meaning.target, shown + meaning.aliases)
                for target in definition.targets
                for meaning in self.lookup(target, scope, depth + 1)
            ]:
                return found
        return []
