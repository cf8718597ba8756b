"""Steps for code that exists only after a build. Each points at its generator, or at the built file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from opfinder.model import Place, Role
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.steps import Link, TrailStep

BuiltLookup = Callable[[str, Sequence[str]], Place | None]


class GeneratedKind(NamedTuple):
    """One kind of generated code: the function that writes it, and the files that it ends up in."""

    role: Role
    generators: tuple[str, ...]  # its names in different versions
    files: tuple[str, ...]


_ATEN = "build/aten/src/ATen"
_VIEW_COPIES = ("GenCompositeViewCopyKernel", "gen_composite_view_copy_kernel")
_COMPOSITES = (f"{_ATEN}/CompositeViewCopyKernels.cpp",)

METHOD_BINDING = GeneratedKind(
    "binding", ("should_generate_py_binding",), ("torch/csrc/autograd/generated/python_variable_methods.cpp",)
)
FUNCTION_BINDING = METHOD_BINDING._replace(files=("torch/csrc/autograd/generated/python_*_functions*.cpp",))
VIEW_COPY = GeneratedKind("impl", _VIEW_COPIES, _COMPOSITES)
OUT_FORM = GeneratedKind("impl", ("gen_composite_out_kernel",), _COMPOSITES)
FUNCTIONAL_FORM = GeneratedKind("impl", ("gen_composite_functional_kernel",), _COMPOSITES)
_FUNCTIONALIZED = (f"{_ATEN}/RegisterFunctionalization_*.cpp",)
FUNCTIONALIZED_VIEW = GeneratedKind("rule", ("emit_view_functionalization_body",), _FUNCTIONALIZED)
FUNCTIONALIZED_IN_PLACE = GeneratedKind("rule", ("emit_inplace_functionalization_body",), _FUNCTIONALIZED)
UFUNC_IMPL = {
    "cpu": GeneratedKind("impl", ("compute_ufunc_cpu",), (f"{_ATEN}/UfuncCPU_*.cpp",)),
    "cuda": GeneratedKind("impl", ("compute_ufunc_cuda",), (f"{_ATEN}/UfuncCUDA_*.cu",)),
}
UFUNC_KERNEL = {
    "cpu": GeneratedKind("helper", ("compute_ufunc_cpu_kernel",), (f"{_ATEN}/UfuncCPUKernel_*.cpp",)),
    "cuda": GeneratedKind("helper", ("compute_ufunc_cuda_functors",), (f"{_ATEN}/UfuncCUDA_*.cu",)),
}


class GeneratedCode:
    """Makes the steps for generated code, and reads the generator's own lists."""

    def __init__(self, catalog: Catalog, built: BuiltLookup) -> None:
        self._catalog = catalog
        self._built = built

    def step(self, kind: GeneratedKind, name: str, links: list[Link], device: str = "") -> TrailStep:
        """A generated function, at its line in a built checkout or else at its generator."""
        place = self._built(name, kind.files) or self._generator_of(kind)
        path, line = (place.path, place.line) if place else (None, 0)
        return TrailStep(kind.role, name, path, line, generated=True, device=device, known_links=links)

    def listed(self, name: str) -> list[str]:
        """The items of one of the generator's lists."""
        return [item for _, generator in self._catalog.generators[name] for item in generator.items]

    def _generator_of(self, kind: GeneratedKind) -> Place | None:
        for name in kind.generators:
            for path, generator in self._catalog.generators[name]:
                return Place(name, path, generator.line)
        return None
