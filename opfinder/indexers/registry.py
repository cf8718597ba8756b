"""Hands a file to the indexer for its kind. Each is imported on first use, so one edit loads only one."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from opfinder.indexers.corpus import HEADERS, Depth, depth_of
from opfinder.indexers.extraction import Extraction, HeaderMacros

_Indexer = Callable[[str, str, HeaderMacros, Extraction], None]


def _derivatives(path: str, text: str, macros: HeaderMacros, found: Extraction) -> None:
    from opfinder.indexers.tables.derivatives import index_derivatives

    index_derivatives(text, found)


def _native_functions(path: str, text: str, macros: HeaderMacros, found: Extraction) -> None:
    from opfinder.indexers.tables.native_functions import index_native_functions

    index_native_functions(text, found)


def _backend_table(path: str, text: str, macros: HeaderMacros, found: Extraction) -> None:
    from opfinder.indexers.tables.native_functions import index_backend_table

    index_backend_table(text, found)


def _opinfos(path: str, text: str, macros: HeaderMacros, found: Extraction) -> None:
    from opfinder.indexers.python.opinfos import index_opinfos

    index_opinfos(text, found)


def _metal(path: str, text: str, macros: HeaderMacros, found: Extraction) -> None:
    from opfinder.indexers.cpp.idioms.shaders import index_shaders

    index_shaders(text, found)


def _python_module(path: str, text: str, macros: HeaderMacros, found: Extraction) -> None:
    from opfinder.indexers.python.module import index_module

    index_module(path, text, found)


def _code_generator(path: str, text: str, macros: HeaderMacros, found: Extraction) -> None:
    from opfinder.indexers.python.generators import index_generator

    index_generator(text, found)


def _cpp(path: str, text: str, macros: HeaderMacros, found: Extraction) -> None:
    from opfinder.indexers.cpp.pipeline import index_cpp

    index_cpp(path, text, macros, found)


# The first pattern that matches a path decides. `corpus.py` says which files come here at all.
_INDEXERS: dict[str, _Indexer] = {
    "*/derivatives.yaml": _derivatives,
    "/*/native_functions.yaml": _backend_table,
    "*/native_functions.yaml": _native_functions,
    "torchgen/*.py": _code_generator,
    "tools/autograd/*.py": _code_generator,
    "torch/testing/_internal/*.py": _opinfos,
    "*.metal": _metal,
    "*.py": _python_module,
    "*": _cpp,
}


def index_file(path: str, text: str, macros: HeaderMacros) -> Extraction:
    """The facts of one file."""
    found = Extraction()
    indexer = next(indexer for pattern, indexer in _INDEXERS.items() if fnmatchcase(path, pattern))
    indexer(path, text, macros, found)
    found.mentions.discard("")
    return found


def macros_of_header(path: str, text: str) -> dict[str, str]:
    """What a header of the core or of vmap adds to the `HeaderMacros`: its encoded macros by name."""
    if not path.endswith(HEADERS) or (depth_of(path) != Depth.CORE and "/ATen/functorch/" not in path):
        return {}
    from opfinder.indexers.cpp.idioms.known import CLAIMS
    from opfinder.indexers.cpp.macros import exported_macros

    return exported_macros(path, text, CLAIMS)
