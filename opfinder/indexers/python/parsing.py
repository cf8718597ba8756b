"""Parses a Python file, and reports one that cannot be parsed."""

import ast
import warnings

from opfinder.indexers.extraction import Extraction


def parse_module(text: str, found: Extraction) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in docstrings, which are not ours to report
            return ast.parse(text)
    except SyntaxError as error:
        found.problems.append(f"line {error.lineno}: this Python cannot parse it ({error.msg})")
        return None
