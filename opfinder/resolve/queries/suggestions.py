"""The names that a query may have meant: in another letter case, or mistyped."""

from __future__ import annotations

from collections.abc import Iterator

from opfinder.aten.names import ATEN, OpName, base_name
from opfinder.indexers.facts import last_name
from opfinder.resolve.linking.catalog import Catalog

_MOST_SUGGESTIONS = 5
_LONGEST_COMPARED = 80
_LEAST_LIKENESS = 0.7
_LIKENESS_OF_A_PART = 0.71
_LIKENESS_OF_SWAPPED_LETTERS = 0.95  # the commonest slip
_MODULES = {
    "torch.nn.modules.": "nn.",
    "torch.nn.functional.": "F.",
    "torch.optim.": "optim.",
    "torch._tensor.Tensor.": "Tensor.",
    "torch.functional.": "torch.",
}


def public_names(catalog: Catalog) -> Iterator[str]:
    """Operators, backward nodes, and the Python names that people ask for, each in its usual short form."""
    yield from (OpName.parse(name).short for name in catalog.entries.names())
    for module, short in _MODULES.items():
        for name in catalog.definitions.names(module):
            rest = name.removeprefix(module).split(".")
            holds_classes = short in ("nn.", "optim.")  # each in a module of its own
            if len(rest) == (2 if holds_classes else 1) and rest[-1][0].isupper() == holds_classes:
                yield short + rest[-1]
    yield from catalog.bindings.names()
    yield from catalog.backward_nodes.names()
    yield from catalog.stubs.names()


def completions(catalog: Catalog, prefix: str) -> list[str]:
    """The public names that start with a prefix."""
    if home := next((home for home in ("torch.", f"{ATEN}::") if prefix.startswith(home)), ""):
        names = [home + base_name(name) for name in catalog.entries.names(f"{ATEN}::")]
    else:
        names = list(public_names(catalog))
    return sorted({name for name in names if name.startswith(prefix)})


def respelled(catalog: Catalog, name: str) -> list[str]:
    """The name with each of its parts in the letter case that the source has; several if that differs."""
    *owners, last = name.lower().split(".")
    known = {"torch": "torch", "tensor": "Tensor", "f": "F", "_c": "_C", "_vf": "_VF"}
    spellings: dict[str, dict[str, None]] = {}
    for found in (*public_names(catalog), "Tensor", *catalog.functions.names()):
        spellings.setdefault(last_name(found).lower(), {})[last_name(found)] = None
    prefixes = dict.fromkeys(
        "".join(f"{known.get(owner) or choose(spellings.get(owner) or [owner])}." for owner in owners)
        for choose in (max, min)  # lower case first, then as a class
    )
    return [prefix + spelling for prefix in prefixes for spelling in spellings.get(last, [last])]


def near_names(catalog: Catalog, name: str) -> list[str]:
    """The public names that are spelled most like a name."""
    from difflib import SequenceMatcher  # only a failed query needs it

    wanted = last_name(name).lower()[:_LONGEST_COMPARED]
    matcher = SequenceMatcher(b=wanted)
    scored = []
    for candidate in dict.fromkeys(public_names(catalog)):
        last = last_name(candidate).lower()
        matcher.set_seq1(last)
        score = 0.0
        if matcher.real_quick_ratio() > _LEAST_LIKENESS and matcher.quick_ratio() > _LEAST_LIKENESS:
            score = matcher.ratio()
            if sorted(last) == sorted(wanted):
                score = max(score, _LIKENESS_OF_SWAPPED_LETTERS)
        if len(wanted) > 3 and wanted in last:
            score = max(score, _LIKENESS_OF_A_PART)
        if score > _LEAST_LIKENESS:
            scored.append((-score, len(candidate), candidate))
    return [candidate for *_, candidate in sorted(scored)[:_MOST_SUGGESTIONS]]
