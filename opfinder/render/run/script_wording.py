"""The words that the terminal and the HTML report share for a script."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePath

from opfinder.render.run.wording import counted
from opfinder.scripts.explaining import DEFAULT_INPUTS_FILE
from opfinder.scripts.results import Layer, ScriptRun, Site

KINDS = {
    "nonfinite": "makes a NaN or an infinity",
    "own": "differs on the same inputs",
    "precision": "loses precision",
    "amplified": "amplifies a small difference",
    None: "differs",
}
_SMALLEST_SHARE = 0.01


def headline(run: ScriptRun) -> str:
    """The verdict, in the words for a script."""
    if run.culprit:
        return "a culprit"
    if run.verdict == "not compared":
        return "no NaN" if not run.problems else "not compared"
    return f"no culprit, {run.verdict}"


def amount(run: ScriptRun) -> str:
    return f"{counted(run.calls, 'call')} in {counted(run.steps, 'step')}"


def module_name(owner: Site | Layer) -> str:
    """`blocks.1.attn (Attention)`."""
    if owner.module is None:
        return "outside any module"
    return f"{owner.module} ({owner.module_type})" if owner.module else str(owner.module_type)


def when(site: Site) -> str:
    """`backward (SqrtBackward0), step 3`."""
    return f"{site.phase}{f' ({site.node})' if site.node else ''}, step {site.step}"


def line_of(site: Site) -> str:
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
    return f"{summary(site)}. {site.text}" + ("" if run.culprit else " That is harmless.")


def result_error(run: ScriptRun) -> str:
    """How far the results are apart, where a free run was followed to them."""
    if not run.result_error or sum(target.available for target in run.targets) < 2:
        return ""
    return f"They differ by at most {run.result_error:.1e} of their size."


def layers_by_share(run: ScriptRun) -> list[Layer]:
    """The modules that add to the error of the result, the largest part first."""
    if not result_error(run):
        return []
    return sorted(
        (layer for layer in run.layers if layer.share >= _SMALLEST_SHARE), key=lambda one: -one.share
    )


def unchecked_lines(run: ScriptRun) -> Iterator[str]:
    for reason, count in run.unchecked_reasons.items():
        yield f"{count:,} x {reason}"


def remarks(run: ScriptRun) -> Iterator[str]:
    """What limits the result."""
    if run.ending:
        yield f"{_sentence(run.ending.message)} This is what was found until then."
    yield from map(_sentence, run.gaps)
    yield from run.notes


def inputs_hint(site: Site) -> str:
    """Says how to get the file that a reproduction reads, unless the user has asked for it."""
    is_missing = site.reproduction is not None and repr(DEFAULT_INPUTS_FILE) in site.reproduction.code
    return f"# --save-inputs {DEFAULT_INPUTS_FILE} writes the file that this reads" if is_missing else ""


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."
