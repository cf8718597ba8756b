"""PyTorch's code generator: the functions that generated code is credited to, and its lists of exceptions."""

import ast

from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import GENERATORS, GeneratorDefinition
from opfinder.indexers.python.parsing import parse_module


def index_generator(text: str, found: Extraction) -> None:
    if not (module := parse_module(text, found)):
        return
    for node in module.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found.add(GENERATORS, node.name, GeneratorDefinition(node.lineno))
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.List):
            items = [str(item.value) for item in node.value.elts if isinstance(item, ast.Constant)]
            found.add(GENERATORS, ast.unparse(node.targets[0]), GeneratorDefinition(node.lineno, items))
