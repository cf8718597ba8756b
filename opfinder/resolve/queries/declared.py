"""Finds the C++ names that are no functions: aliases, enums, constants and macros."""

from __future__ import annotations

from opfinder.indexers.facts import Declaration, Mark, last_name
from opfinder.resolve.linking.functions import spellings_in_scope
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.queries.start import QueryWords, Start
from opfinder.resolve.words import words_of

_NOTES = {"alias": "an alias", "enum": "an enum", "constant": "a constant", "macro": "a macro"}
_LONGEST_CHAIN = 6  # aliases can form a loop
_MOST_DECLARATIONS = 8


def find_declaration(graph: Graph, name: str) -> Start | None:
    """The start at a declared name, such as `torch::NoGradGuard`. An alias leads on to what it stands for."""
    steps = _declared(graph, name, _LONGEST_CHAIN)
    return Start(steps[:_MOST_DECLARATIONS], QueryWords(words_of(last_name(name)))) if steps else None


def declaration_step(path: str, name: str, found: Declaration, links: list[Link] | None = None) -> TrailStep:
    return TrailStep(
        "helper", name, path, found.line, end_line=found.end_line, note=_NOTES[found.kind], known_links=links
    )


def _declared(graph: Graph, name: str, hops: int) -> list[TrailStep]:
    last = last_name(name)
    declarations = graph.catalog.declarations[last]
    if "::" in name:
        scopes = [spelling.rpartition("::")[0] for spelling in spellings_in_scope(name)]
        by_scope = ([pair for pair in declarations if pair[1].scope == scope] for scope in scopes)
        declarations = next(filter(None, by_scope), [])
    return [
        declaration_step(path, last, found, [Link(step) for step in _target(graph, found, hops - 1)[:1]])
        for path, found in declarations
    ]


def _target(graph: Graph, alias: Declaration, hops: int) -> list[TrailStep]:
    """The class, or the next alias, that an alias stands for."""
    if not alias.target or not hops:
        return []
    name = alias.target.removeprefix("::") if "::" in alias.target else f"{alias.scope}::{alias.target}"
    for spelling in spellings_in_scope(name):
        scope, _, last = spelling.rpartition("::")
        for path, function in graph.catalog.functions[last]:
            if function.marks & Mark.CLASS and function.scope == scope:
                return [graph.steps.function(path, function)]
    return _declared(graph, name, hops)
