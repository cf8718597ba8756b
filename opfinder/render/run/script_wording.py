"""The words that the terminal and the HTML report share for a script."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePath

from opfinder.render.run.wording import counted
from opfinder.runtime.places import CallSite
from opfinder.scripts.explaining import DEFAULT_INPUTS_FILE
from opfinder.scripts.results import DRAWS, Layer, Remedy, ScriptRun, Site

_SMALLEST_SHARE = 0.01


def headline(run: ScriptRun) -> str:
    """The verdict, in the words for a script."""
    if run.culprit:
        return "a culprit"
    if run.verdict == "incomplete":
        return f"incomplete: {_main_gap(run)}"
    return "no NaN" if run.verdict == "not compared" else f"no culprit, {run.verdict}"


def _main_gap(run: ScriptRun) -> str:
    """Why a run is incomplete, without the advice or the error's own words."""
    reason = run.ending.message if run.ending else run.gaps[0]
    return re.split(r"; |: |, since | \(", reason)[0]


def amount(run: ScriptRun) -> str:
    """`94 calls in 3 steps`, with the processes if there are several."""
    processes = f", {len(run.processes)} processes" if len(run.processes) > 1 else ""
    return f"{counted(run.calls, 'call')} in {counted(run.steps, 'step')}{processes}"


def remedy(tried: Remedy) -> str:
    """A change, with the figures of its trial."""
    return (
        f"{_sentence(tried.change)} Tried on the same values: before, {tried.before}; after, {tried.after}."
    )


def way(site: Site) -> list[CallSite]:
    """A culprit, and the later calls that carried its NaN on, one for each place."""
    here = (site.module, site.path, site.line, site.phase)
    return [site, *(call for call in site.spread if (call.module, call.path, call.line, call.phase) != here)]


def module_name(owner: CallSite | Layer) -> str:
    """`blocks.1.attn (Attention)`."""
    if owner.module is None:
        return "outside any module"
    return f"{owner.module} ({owner.module_type})" if owner.module else str(owner.module_type)


def when(site: CallSite) -> str:
    """`backward (SqrtBackward0), step 3`."""
    rank = f", rank {site.rank}" if isinstance(site, Site) and site.rank is not None else ""
    return f"{site.phase}{f' ({site.node})' if site.node else ''}, step {site.step}{rank}"


def line_of(site: CallSite) -> str:
    return f"{site.path}:{site.line}" if site.path else ""


def library_line(site: Site) -> str:
    """The library's own line, below the folder that it is installed in."""
    if not site.library_path:
        return ""
    parts = PurePath(site.library_path).parts
    start = max((i + 1 for i, part in enumerate(parts) if part.endswith("-packages")), default=0)
    return f"{PurePath(*parts[start:])}:{site.library_line}"


def fused_kernel(site: Site) -> str:
    return f"`{site.fused_kernel}`, which Inductor made of {', '.join(site.fused_operators)}"


def summary(site: Site) -> str:
    """A site on one line."""
    call = site.op if site.module is None else f"{site.op} in {module_name(site)}"
    return ", ".join(filter(None, [call, line_of(site), when(site)]))


def first_difference(run: ScriptRun) -> str:
    """Keeps the call that differs first apart from the one that matters."""
    site = run.first_difference
    if not site:
        return ""
    if run.culprit and run.culprit.identity == site.identity:
        return "The culprit is also the first call that differs."
    return f"{summary(site)}. {site.text}" + (
        " That is harmless." if run.verdict == "within rounding" else ""
    )


def result_error(run: ScriptRun) -> str:
    """How far the results are apart, where a free run was followed to them."""
    if not run.result_error or sum(target.available for target in run.targets) < 2:
        return ""
    gradients = f" For the gradients alone it is {run.gradient_error:.1e}." if run.gradient_error else ""
    if run.gradient_error == run.result_error:
        gradients = " That is in a gradient."
    return f"They differ by at most {run.result_error:.1e} of their size.{gradients}"


def layers_by_share(run: ScriptRun) -> list[Layer]:
    """The modules that add to the error of the result, the largest part first."""
    if not result_error(run):
        return []
    return sorted(
        (layer for layer in run.layers if layer.share >= _SMALLEST_SHARE), key=lambda one: -one.share
    )


def unchecked_lines(run: ScriptRun, with_draws: bool = True) -> list[str]:
    """The calls that were not checked in full, by reason. Every model draws its weights, which is no news."""
    reasons = run.unchecked_reasons.items()
    return [f"{count:,} x {reason}" for reason, count in reasons if with_draws or reason != DRAWS]


def remarks(run: ScriptRun) -> Iterator[str]:
    """What limits the result."""
    if run.ending and not (run.culprit and run.culprit.kind == "raised"):
        yield f"{_sentence(run.ending.message)} This is what was found until then."
    yield from map(_sentence, run.gaps)
    yield from run.notes


def inputs_hint(site: Site) -> str:
    """Says how to get the file that a reproduction reads, unless the user has asked for it."""
    is_missing = site.reproduction is not None and repr(DEFAULT_INPUTS_FILE) in site.reproduction.code
    return f"# --save-inputs {DEFAULT_INPUTS_FILE} writes the file that this reads" if is_missing else ""


def _sentence(text: str) -> str:
    """The text as a sentence. A name of code, such as an operator's or a target's, keeps its case."""
    is_word = re.match(r"(?!cpu|cuda|mps|xpu)[a-z]+ ", text)
    text = text[:1].upper() + text[1:] if is_word else text
    return text if text.endswith(".") else f"{text}."
