"""Finds the function that raised a dtype error or failed a device assertion."""

from __future__ import annotations

from collections.abc import Iterable
from posixpath import basename

from opfinder.indexers.facts import ErrorSite, assertion_checksum
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.queries.cpp_lookup import MOST_DEFINITIONS, find_cpp_name, functions_start
from opfinder.resolve.queries.query import Assertion, DtypeError
from opfinder.resolve.queries.start import Start


def find_dtype_error(graph: Graph, query: DtypeError) -> Start | None:
    """The functions whose dtype switch has the error's label."""
    sites = graph.catalog.dtype_labels[query.label]
    start = _start_at_sites(graph, sites) or find_cpp_name(graph, query.label)
    if not start:
        return None
    for path, site in sites[:MOST_DEFINITIONS]:
        if site.dtypes:
            start.notes.append(f"the dtype switch at {path}:{site.line} admits {', '.join(site.dtypes)}")
    return start


def find_assertion(graph: Graph, query: Assertion) -> Start | None:
    """The function that the message names, or else those that assert its condition."""
    if query.function and (start := find_cpp_name(graph, query.function)):
        return start
    sites = graph.catalog.assertions[assertion_checksum(query.condition)]
    if not (location := query.location):
        return _start_at_sites(graph, sites)
    # The message may come from another version, whose lines differ: the text counts for more.
    in_file = [pair for pair in sites if basename(pair[0]) == basename(location.path)]
    in_file.sort(key=lambda pair: abs(pair[1].line - location.line))
    if in_file and in_file[0][1].line == location.line:
        in_file = in_file[:1]
    return _start_at_sites(graph, in_file or sites)


def _start_at_sites(graph: Graph, sites: Iterable[tuple[str, ErrorSite]]) -> Start | None:
    functions = [
        (path, function)
        for site_path, site in sites
        for path, function in graph.catalog.functions[site.function]
        if path == site_path and function.line <= site.line <= function.end_line
    ]
    return functions_start(graph, functions)
