"""What decided the ranking, in the terminal."""

from collections.abc import Iterator, Mapping, Sequence

from opfinder.model import Ranked
from opfinder.render.styled import Text
from opfinder.render.where.layout import labelled

_MOST_REASONS = 3
_LEAST_WEIGHT = 0.05


def reason_lines(why: Mapping[str, Sequence[Ranked]], width: int) -> Iterator[Text]:
    """For each device, the first answer's cost, and what each rival pays beyond that."""
    for device, (first, *rivals) in why.items():
        if not first.reasons:
            paragraphs = [f"{first.node.name} runs no kernel, so nothing was ranked"]
        else:
            paragraphs = [f"{first.node.name} costs {first.cost:g}: {_listed(dict(first.reasons))}"]
            paragraphs += (
                f"{rival.node.name} costs {rival.cost:g}: {_beyond(rival, first)}" for rival in rivals
            )
        yield from labelled(f"why {device.upper()} ", paragraphs, width)


def _beyond(rival: Ranked, first: Ranked) -> str:
    paid = dict(first.reasons)
    extra = {name: weight - paid.get(name, 0) for name, weight in rival.reasons}
    return _listed(extra) or "a tie, and it comes later in the source"


def _listed(weights: Mapping[str, float]) -> str:
    names = sorted(
        (name for name in weights if weights[name] >= _LEAST_WEIGHT), key=lambda name: -weights[name]
    )
    return "; ".join(f"{name} (+{round(weights[name], 2):g})" for name in names[:_MOST_REASONS])
