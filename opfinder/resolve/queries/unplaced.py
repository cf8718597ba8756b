"""Finds a Python name whose module or class the query does not give: `DataLoader`, `model.eval`."""

from __future__ import annotations

from typing import NamedTuple

from opfinder.indexers.corpus import depth_of
from opfinder.indexers.facts import last_name
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.python_names import TENSOR_CLASS, WrittenName, scope_of
from opfinder.resolve.words import Words, words_of

# Conventional names of variables, and a word in the name of their class.
_CLASS_WORDS = {
    **dict.fromkeys(
        "model net network layer block encoder decoder backbone criterion m self".split(), "module"
    ),
    **dict.fromkeys(("opt", "optim"), "optimizer"),
    "dataloader": "loader",
    "sched": "scheduler",
    "prof": "profile",
    "dist": "distribution",
}
_MOST_COMPARED = 40


class Candidate(NamedTuple):
    """A definition that has the name, and whether its class is named as the receiver is."""

    target: WrittenName
    fits_receiver: bool


def receiver_words(variable: str) -> Words:
    return frozenset(_CLASS_WORDS.get(word, word) for word in words_of(variable))


def top_level_named(graph: Graph, name: str) -> list[WrittenName]:
    """The functions, classes and constants of this name in any module, the most public first."""
    found: dict[str, tuple[tuple[int, ...], WrittenName]] = {}
    for dotted in graph.catalog.definitions.names_ending(f".{name}"):
        meaning = (
            None
            if graph.names.written(scope_of(dotted), "class")
            else graph.names.lookup(name, scope_of(dotted))
        )
        if (
            meaning
            and isinstance(target := meaning.target, WrittenName)
            and target.definition.kind != "module"
        ):
            rank = (
                target.definition.kind == "value",
                dotted.count("._"),
                dotted.count("."),
                -depth_of(target.path),
            )
            known = found.get(target.definition.name)
            found[target.definition.name] = min(rank, known[0]) if known else rank, target
    return [target for _, target in sorted(found.values(), key=lambda pair: pair[0])]


def members_named(graph: Graph, name: str, receiver: str = "") -> list[Candidate]:
    """The members of this name in any class but Tensor, the likeliest first.

    That is the one whose class is named like the receiver, and then the one that the others override.
    """
    words = receiver_words(receiver)
    members = [
        WrittenName(*pair)
        for dotted in graph.catalog.definitions.names_ending(f".{name}")
        if scope_of(dotted) != TENSOR_CLASS and graph.names.written(scope_of(dotted), "class")
        for pair in graph.catalog.definitions[dotted]
    ]

    def fits(member: WrittenName) -> bool:
        return bool(words & words_of(last_name(_owner(member))))

    members = sorted(members, key=lambda member: (not fits(member), _obscurity(member)))[:_MOST_COMPARED]
    lineages = {_owner(member): graph.names.lineage(_owner(member)) for member in members}

    def unlikeness(member: WrittenName) -> tuple[object, ...]:
        owner = _owner(member)
        overrides = [lineage for lineage in lineages.values() if owner in lineage]
        uses = graph.catalog.index.count_mentions(last_name(owner))
        return _obscurity(member), -len(overrides), member.definition.kind != "function", -uses

    members.sort(key=unlikeness)
    first = next(filter(fits, members), members[0]) if members else None
    if not first:
        return []
    others = [member for member in members if member is not first]
    overrides = [member for member in others if _owner(first) in lineages[_owner(member)]]
    found = [first, *(overrides if fits(first) or first.definition.is_abstract else others)]
    return [Candidate(member, fits(first)) for member in found]


def is_obscure(target: WrittenName) -> bool:
    """Whether a definition is in a private module or class."""
    return "._" in _owner(target)


def _obscurity(member: WrittenName) -> tuple[bool, int]:
    return is_obscure(member), -depth_of(member.path)


def _owner(member: WrittenName) -> str:
    return scope_of(member.definition.name)
