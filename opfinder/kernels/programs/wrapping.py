"""Writes a program as its target's settings have it run: compiled, under autocast, or on wider operands.

A worker runs this text and a reproduction prints it, so the two cannot disagree.
"""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Mapping

from opfinder.aten.dtypes import dtype_names
from opfinder.runtime.settings import Settings


def wrapped(code: str, operands: Mapping[str, str], settings: Settings) -> str:
    """`code`, which ends in an expression, under the settings. `operands` gives each variable's dtype."""
    changes = [(setting, value) for setting, value in settings.items() if setting.changes_program]
    if not changes:
        return code
    *statements, last = map(ast.unparse, ast.parse(code).body)
    parameters = ", ".join(operands)
    definition, function = "", f"lambda {parameters}: {last}"
    if statements:
        body = textwrap.indent("\n".join([*statements, f"return {last}"]), "    ")
        definition, function = f"def program({parameters}):\n{body}\n", "program"
    arguments = {name: name for name in operands}
    for setting, value in changes:
        if setting.wraps:
            function = setting.wraps.format(function=function, value=value, device=settings.device_type)
        if setting.converts:
            floats = [name for name, dtype in operands.items() if dtype in dtype_names("floating")]
            arguments.update({name: setting.converts.format(operand=name, value=value) for name in floats})
    callee = f"({function})" if function.startswith("lambda") else function
    return f"{definition}{callee}({', '.join(arguments.values())})"
