"""Hands a file to the indexer for its kind. Each is imported on first use, so one edit loads only one."""

import ast
import warnings

from opfinder.indexers.cpp.macros import SharedMacros
from opfinder.indexers.extraction import Extraction


def index_file(path: str, text: str, macros: SharedMacros) -> Extraction:
    found = Extraction()
    if path.endswith("derivatives.yaml"):
        from opfinder.indexers.tables.derivatives import index_derivatives

        index_derivatives(text, found)
    elif path.endswith(".yaml"):
        from opfinder.indexers.tables.native_functions import index_native_functions

        index_native_functions(text, found)
    elif path.endswith(".py"):
        _index_python(path, text, found)
    else:
        from opfinder.indexers.cpp.pipeline import index_cpp

        index_cpp(path, text, macros, found)
    found.mentions.discard("")
    return found


def _index_python(path: str, text: str, found: Extraction) -> None:
    from opfinder.indexers.python.generators import index_generator
    from opfinder.indexers.python.module import ModuleReader

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in docstrings, which are not ours to report
            module = ast.parse(text)
    except SyntaxError as error:
        found.problems.append(f"line {error.lineno}: this Python cannot parse it ({error.msg})")
        return
    if path.startswith("torch/"):
        ModuleReader(path, module, found)
    else:
        index_generator(module, found)
