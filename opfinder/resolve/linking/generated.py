"""Steps for code that exists only after a build. Each points at its generator, or at the built file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from opfinder.model import Place, Role
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.steps import Link, Step

BuiltLookup = Callable[[str, Sequence[str]], Place | None]


class Product(NamedTuple):
    role: Role
    generators: tuple[str, ...]  # its names in different versions
    files: tuple[str, ...]


_ATEN = "build/aten/src/ATen"
_VIEW_COPIES = ("GenCompositeViewCopyKernel", "gen_composite_view_copy_kernel")
_COMPOSITES = (f"{_ATEN}/CompositeViewCopyKernels.cpp",)

METHOD_BINDING = Product(
    "binding", ("should_generate_py_binding",), ("torch/csrc/autograd/generated/python_variable_methods.cpp",)
)
FUNCTION_BINDING = METHOD_BINDING._replace(files=("torch/csrc/autograd/generated/python_*_functions*.cpp",))
VIEW_COPY = Product("impl", _VIEW_COPIES, _COMPOSITES)
OUT_FORM = Product("impl", ("gen_composite_out_kernel",), _COMPOSITES)
FUNCTIONAL_FORM = Product("impl", ("gen_composite_functional_kernel",), _COMPOSITES)
UFUNC_IMPL = {
    "cpu": Product("impl", ("compute_ufunc_cpu",), (f"{_ATEN}/UfuncCPU_*.cpp",)),
    "cuda": Product("impl", ("compute_ufunc_cuda",), (f"{_ATEN}/UfuncCUDA_*.cu",)),
}
UFUNC_KERNEL = {
    "cpu": Product("helper", ("compute_ufunc_cpu_kernel",), (f"{_ATEN}/UfuncCPUKernel_*.cpp",)),
    "cuda": Product("helper", ("compute_ufunc_cuda_functors",), (f"{_ATEN}/UfuncCUDA_*.cu",)),
}


class Generated:
    def __init__(self, catalog: Catalog, built: BuiltLookup) -> None:
        self._catalog, self._built = catalog, built

    def step(self, product: Product, name: str, links: list[Link], device: str = "") -> Step:
        place = self._built(name, product.files) or next(
            (
                Place(name, path, generator.line)
                for written in product.generators
                for path, generator in self._catalog.generators[written]
            ),
            None,
        )
        path, line = (place.path, place.line) if place else (None, 0)
        return Step(product.role, name, path, line, generated=True, device=device, fixed=links)

    def listed(self, name: str) -> list[str]:
        """The items of one of the generator's lists."""
        return [item for _, generator in self._catalog.generators[name] for item in generator.items]
