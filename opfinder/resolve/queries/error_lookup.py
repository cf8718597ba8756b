"""Finds what an error message names beside its own line: a dtype switch, an operator or a backward node."""

from __future__ import annotations

import re
from collections.abc import Iterable

from opfinder.aten.dtypes import BY_SCALAR_TYPE
from opfinder.aten.names import OpName
from opfinder.indexers.facts import ErrorSite
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.queries.cpp_lookup import (
    MOST_DEFINITIONS,
    find_backward_node,
    find_cpp_name,
    functions_start,
)
from opfinder.resolve.queries.operator_lookup import find_operator
from opfinder.resolve.queries.reports import Message
from opfinder.resolve.queries.start import Start

_DTYPE_ERROR = r""""?([\w:./-]{1,200})"? not implemented for '?(\w+)"""
_MISSING_KERNEL = (
    r"(?:Could not run|The operator) ['\"](\w+::[\w.]+)['\"](?:.*?(?:from the '(\w+)'|for the (\w+) device))?"
)
_BACKWARD_NODE = r"(?:Function '?|output \d+ of |Error detected in )(\w+Backward\w*)"


def dtype_switches(graph: Graph, message: Message) -> list[tuple[str, ErrorSite, bool]]:
    """The switches with the label of a "not implemented for" error, and whether each admits its dtype."""
    if not (found := re.search(_DTYPE_ERROR, message.text)):
        return []
    dtype = BY_SCALAR_TYPE.get(found[2])
    sites = graph.catalog.dtype_labels[found[1]]
    found_sites = [(path, site, bool(dtype and dtype.name in site.dtypes)) for path, site in sites]
    return sorted(found_sites, key=lambda one: one[2])


def find_subject(graph: Graph, message: Message) -> Start | None:
    """The code that a message is about, whose trail is part of the answer."""
    if found := re.search(_DTYPE_ERROR, message.text):
        sites = dtype_switches(graph, message)
        start = start_at_lines(graph, ((path, site.function, site.line) for path, site, _ in sites))
        for path, site, _ in sites[:MOST_DEFINITIONS]:
            if start and site.dtypes:
                start.notes.append(f"the dtype switch at {path}:{site.line} admits {', '.join(site.dtypes)}")
        return start or find_cpp_name(graph, found[1])
    if found := re.search(_MISSING_KERNEL, message.text):
        if start := find_operator(graph, OpName.parse(found[1])):
            start.device = found[2] or found[3] or ""
        return start
    found = re.search(_BACKWARD_NODE, message.text)
    return find_backward_node(graph, found[1]) if found else None


def start_at_lines(graph: Graph, lines: Iterable[tuple[str, str, int]]) -> Start | None:
    """A start at the functions that these paths, names and lines are in."""
    functions = [
        (path, function)
        for site_path, name, line in lines
        for path, function in graph.catalog.functions[name]
        if path == site_path and function.line <= line <= function.end_line
    ]
    return functions_start(graph, functions)
