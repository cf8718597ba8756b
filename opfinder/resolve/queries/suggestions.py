"""The names that a query may have meant: in another letter case, or mistyped."""

from __future__ import annotations

from collections.abc import Iterator

from opfinder.resolve.linking.catalog import Catalog

_MOST = 5
_MODULES = {
    "torch.nn.modules.": "nn.",
    "torch.nn.functional.": "F.",
    "torch.optim.": "optim.",
    "torch._tensor.Tensor.": "Tensor.",
    "torch.functional.": "torch.",
}


def public_names(catalog: Catalog) -> Iterator[str]:
    """Operators, backward nodes, and the Python names that people ask for, each in its usual short form."""
    yield from (name.removeprefix("aten::") for name in catalog.entries.names())
    for module, short in _MODULES.items():
        for name in catalog.definitions.names(module):
            rest = name.removeprefix(module).split(".")
            is_class_home = short in ("nn.", "optim.")
            if len(rest) == 1 + is_class_home and rest[-1][0].isupper() == is_class_home:
                yield short + rest[-1]
    yield from catalog.bindings.names()
    yield from catalog.backward_nodes.names()
    yield from catalog.stubs.names()


def completions(catalog: Catalog, prefix: str) -> list[str]:
    if home := next((home for home in ("torch.", "aten::") if prefix.startswith(home)), ""):
        names = [home + name.removeprefix("aten::") for name in catalog.entries.names("aten::")]
    else:
        names = list(public_names(catalog))
    return sorted({name for name in names if name.startswith(prefix)})


def respelled(catalog: Catalog, name: str) -> list[str]:
    """The name with each of its parts in the letter case that the source has; several if that differs."""
    *owners, last = name.lower().split(".")
    known = {"tensor": "Tensor", "f": "F", "_c": "_C", "_vf": "_VF"}
    spellings: dict[str, dict[str, None]] = {}
    for found in (*public_names(catalog), "Tensor", *catalog.functions.names()):
        found = found.rpartition(".")[2].rpartition(":")[2]
        spellings.setdefault(found.lower(), {})[found] = None
    prefixes = dict.fromkeys(
        "".join(f"{known.get(owner) or choose(spellings.get(owner) or [owner])}." for owner in owners)
        for choose in (max, min)  # lower case first, then as a class
    )
    return [prefix + spelling for prefix in prefixes for spelling in spellings.get(last, [last])]


def near_names(catalog: Catalog, name: str) -> list[str]:
    from difflib import SequenceMatcher

    wanted = name.rpartition(".")[2].rpartition(":")[2].lower()[:80]
    matcher, scored = SequenceMatcher(b=wanted), []
    for candidate in dict.fromkeys(public_names(catalog)):
        last = candidate.rpartition(".")[2].rpartition(":")[2].lower()
        matcher.set_seq1(last)
        if matcher.real_quick_ratio() > 0.6 and matcher.quick_ratio() > 0.7:
            # The same letters in another order are the commonest slip.
            score = max(matcher.ratio(), 0.95 * (sorted(last) == sorted(wanted)))
        else:
            score = 0.0
        score = max(score, 0.71 * (len(wanted) > 3 and wanted in last))
        if score > 0.7:
            scored.append((-score, len(candidate), candidate))
    return [candidate for *_, candidate in sorted(scored)[:_MOST]]
