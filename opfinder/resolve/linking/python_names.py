"""Looks up a dotted Python name through imports, aliases and base classes, without importing anything."""

from __future__ import annotations

import re
from typing import NamedTuple

from opfinder.aten.python_api import NAMESPACES
from opfinder.aten.value_kinds import is_class
from opfinder.indexers.facts import Definition, last_name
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
# C++ makes these in a loop over dtypes and devices, and gives each the members of Tensor.
_TYPED_TENSOR = re.compile(
    r"torch\.(?:cuda\.|sparse\.)*(?:Bool|Byte|Char|Short|Int|Long|Half|BFloat16|Float|Double)Tensor"
)
_DEEPEST = 12  # aliases can form a loop


class CompiledName(NamedTuple):
    """A name inside the compiled extension; a namespace if `name` is empty."""

    owner: str
    name: str = ""


class WrittenName(NamedTuple):
    """A name that Python code defines."""

    path: str
    definition: Definition


Target = WrittenName | CompiledName


class Meaning(NamedTuple):
    """What a name stands for."""

    target: Target
    aliases: tuple[WrittenName, ...] = ()  # the assignments that led to it


def scope_of(name: str) -> str:
    """The module or class that holds a dotted name."""
    return name.rpartition(".")[0]


def is_written(meaning: Meaning | None, *kinds: str) -> bool:
    """Whether a meaning is a definition of one of these kinds."""
    return (
        meaning is not None
        and isinstance(meaning.target, WrittenName)
        and meaning.target.definition.kind in kinds
    )


def _owner(meaning: Meaning) -> str:
    """The class in whose body a member stands."""
    written = meaning.aliases[0] if meaning.aliases else meaning.target
    return scope_of(written.definition.name) if isinstance(written, WrittenName) else ""


class PythonNames:
    """Python's name lookup, on the index."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._members: dict[tuple[str, str, str], Meaning | None] = {}

    def lookup(self, dotted: str, scope: str = "", depth: int = 0) -> Meaning | None:
        """What a name means in a module or class."""
        first, *rest = dotted.split(".")
        is_own_package = first == "torch" or (rest and scope.startswith(f"{first}.")) or scope == first
        meaning = self._module(first) if is_own_package else None
        while scope and not meaning:
            compiled = _COMPILED.get(f"{scope}.{first}")
            meaning = (
                self._defined(scope, first, depth) if compiled is None else Meaning(CompiledName(compiled))
            )
            scope = "" if scope == self.module_of(scope) else self.module_of(scope)
        for name in rest:
            meaning = self.member(meaning.target, name, depth) if meaning else None
        return meaning

    def forget(self) -> None:
        self._members.clear()

    def tensor_member(self, name: str) -> Meaning:
        """A method or property of tensors."""
        tensor = self.written(TENSOR_CLASS, "class")
        return (tensor and self.member(tensor, name)) or Meaning(CompiledName(METHODS, name))

    def written(self, name: str, kind: str) -> WrittenName | None:
        """The definition of this kind that has exactly this name."""
        return next(
            (WrittenName(*pair) for pair in self._catalog.definitions[name] if pair[1].kind == kind), None
        )

    def module_of(self, scope: str) -> str:
        """The module that a class is in; a module itself."""
        while self.written(scope, "class"):
            scope = scope_of(scope)
        return scope

    def member(self, owner: Target, name: str, depth: int = 0) -> Meaning | None:
        """What `owner.name` means. A function stands for what it returns."""
        if isinstance(owner, CompiledName):
            inner = _COMPILED.get(f"torch._C.{name}") if owner == CompiledName(EXTENSION) else None
            if inner is not None:
                return Meaning(CompiledName(inner))
            return Meaning(CompiledName(owner.owner, f"{owner.name}.{name}".lstrip(".")))
        key = (owner.definition.name, owner.definition.kind, name)
        if key not in self._members:
            self._members[key] = None  # a loop of imports finds nothing
            self._members[key] = self._member(owner.definition, name, depth)
        return self._members[key]

    def class_of(self, definition: Definition, depth: int = 0) -> Target | None:
        """The class of a value, or of a function's result."""
        if not is_class(definition.returns) or depth >= _DEEPEST:
            return None
        found = self.lookup(definition.returns, self.module_of(scope_of(definition.name)), depth + 1)
        if found and isinstance(found.target, WrittenName) and found.target.definition.kind == "function":
            return self.class_of(found.target.definition, depth + 1)
        return found.target if found else None

    def bases(self, owner: Definition, depth: int = 0) -> list[Target]:
        """A class's bases, or what a module imports with `*`."""
        scope = owner.name if owner.kind == "module" else scope_of(owner.name)
        found = (self._exact_module(base) or self.lookup(base, scope, depth + 1) for base in owner.targets)
        return [base.target for base in found if base]

    def inherited(self, owner: Definition, name: str, depth: int = 0) -> Meaning | None:
        """A member of the bases. Compiled ones come last."""
        found = [
            meaning for base in self.bases(owner, depth) if (meaning := self.member(base, name, depth + 1))
        ]
        written = [meaning for meaning in found if isinstance(meaning.target, WrittenName) or meaning.aliases]
        if (
            len(written) > 1 and owner.kind == "class"
        ):  # a class comes before its bases, whichever is listed first
            overridden = {base for meaning in written for base in self.lineage(_owner(meaning))[1:]}
            written = [meaning for meaning in written if _owner(meaning) not in overridden]
        return next(iter(written or found), None)

    def lineage(self, name: str) -> list[str]:
        """A class and all its bases in Python."""
        found = [name]
        for ancestor in found:  # grows as it goes
            owner = self.written(ancestor, "class")
            for base in self.bases(owner.definition) if owner else ():
                if isinstance(base, WrittenName) and base.definition.name not in found:
                    found.append(base.definition.name)
        return found

    def _member(self, owner: Definition, name: str, depth: int) -> Meaning | None:
        hides_module = owner.kind == "function" and last_name(owner.name) == last_name(scope_of(owner.name))
        if hides_module and (found := self._defined(scope_of(owner.name), name, depth)):
            return found
        if owner.kind in ("value", "function"):
            made = self.class_of(owner, depth)
            return self.member(made, name, depth + 1) if made else None
        dotted = f"{owner.name}.{name}"
        if (compiled := _COMPILED.get(dotted)) is not None:
            return Meaning(CompiledName(compiled))
        if name == "torch" and owner.kind == "module":  # nearly every module imports it, `torch` included
            return self._module(name)
        if name.endswith("Tensor") and _TYPED_TENSOR.fullmatch(dotted):
            tensor = self.written(TENSOR_CLASS, "class")
            return Meaning(tensor) if tensor else None
        found = self._defined(owner.name, name, depth) or self.inherited(owner, name, depth)
        if owner.kind == "module" and is_written(found, "module"):  # `from .quantize import *` hides it too
            starred = self._defined(dotted, name, depth) if dotted in owner.targets else None
            found = starred or found
        if owner.name == "torch" and (not found or found.target == CompiledName(EXTENSION, name)):
            return Meaning(CompiledName(FUNCTIONS, name))  # copied into `torch` by a loop
        return found

    def _module(self, name: str) -> Meaning:
        return Meaning(self.written(name, "module") or WrittenName("", Definition(name, "module", 0)))

    def _exact_module(self, name: str) -> Meaning | None:
        """The module that an import statement names, which no function of its package can hide."""
        found = self.written(name, "module") if name not in _COMPILED else None
        return Meaning(found) if found else None

    def _defined(self, scope: str, name: str, depth: int) -> Meaning | None:
        if depth >= _DEEPEST:
            return None
        # What a package binds to a name hides its submodule of that name.
        rows = sorted(self._catalog.definitions[f"{scope}.{name}"], key=lambda pair: pair[1].kind == "module")
        for path, definition in rows:
            written = WrittenName(path, definition)
            if definition.kind not in ("import", "alias"):
                return Meaning(written)
            target = definition.targets[0]
            module = self._exact_module(scope_of(target)) if definition.kind == "import" else None
            if module:
                found = self.member(module.target, target.rpartition(".")[2], depth + 1)
            else:
                found = self.lookup(target, scope, depth + 1)
            if found:
                return (
                    found if definition.kind == "import" else Meaning(found.target, (written, *found.aliases))
                )
            if definition.kind == "alias" and not target.startswith("torch."):  # of something outside PyTorch
                return Meaning(written)
        return None
