"""`opfinder run`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from opfinder.cli.common import (
    ExtraOption,
    JsonOption,
    SourceOption,
    complete_operator,
    notice,
    open_finder,
    pasted_argument,
    reporting_errors,
)
from opfinder.cli.output import print_rendering, view_options
from opfinder.errors import UsageError
from opfinder.runtime.settings import SETTINGS

if TYPE_CHECKING:
    from opfinder.kernels.results import Run, Sweep

EXAMPLES = """\b
Examples:
  opfinder run div --devices cpu,cuda
  opfinder run "x / 3" --dtype float16,float32
  opfinder run sum --devices cpu+threads=1,cpu+threads=2
  opfinder run "x @ w" --input x=x.npy --input w=model.safetensors:fc.weight
  opfinder run softmax --save laptop.zip     then, on another machine:
  opfinder run --against laptop.zip --report softmax.html
  opfinder run --all --devices cpu:default,cpu:avx2
"""
_INTERRUPTED = 130
_SETTINGS_HELP = ", ".join(setting.help for setting in SETTINGS.values())


class _SharedOptions(TypedDict, total=False):
    """The keywords that both a run and a sweep take."""

    devices: str | None
    dtypes: list[str]
    axes: list[str]
    ordinary: bool
    backward: bool
    rtol: float | None
    atol: float | None
    ulp: int | None
    timeout: float


def run(
    op: Annotated[
        str | None,
        typer.Argument(
            metavar="[OP]",
            help="An operator, an expression, or a pattern such as 'linalg.*'.",
            autocompletion=complete_operator,
        ),
    ] = None,
    *,
    devices: Annotated[
        list[str] | None,
        typer.Option(
            "--devices",
            "--device",
            metavar="T,T",
            help="Targets: cpu, cuda, cuda:1, mps, cpu:default, cpu:avx2, cpu:avx512 or cpu:plain, each with "
            f"any of {_SETTINGS_HELP}, +python=PATH. Default: cpu, cpu:plain and the GPU.",
        ),
    ] = None,
    dtype: Annotated[
        list[str] | None, typer.Option("--dtype", metavar="D,D", help="Dtypes, or all. Default: float32.")
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option("--shape", metavar="SHAPE", help="64x1024 for every operand, or y=1024x64 for one."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", metavar="NAME=FILE", help="An operand from .npy, .safetensors[:KEY] or .pt[:KEY]."
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option("--seed", metavar="N", help="Seed of the inputs. Default: 0.")
    ] = None,
    opinfo: Annotated[
        bool, typer.Option("--opinfo", help="Also try the optional arguments in PyTorch's OpInfo samples.")
    ] = False,
    ordinary: Annotated[
        bool, typer.Option("--ordinary", help="Leave out NaN, infinities and other extreme inputs.")
    ] = False,
    backward: Annotated[bool, typer.Option("--backward", help="Compare gradients too.")] = False,
    axes: Annotated[
        list[str] | None,
        typer.Option(
            "--axes", metavar="A,A", help="Only these of target, spelling, layout, batch, reference."
        ),
    ] = None,
    rtol: Annotated[float | None, typer.Option("--rtol", metavar="X", help="Relative tolerance.")] = None,
    atol: Annotated[float | None, typer.Option("--atol", metavar="X", help="Absolute tolerance.")] = None,
    ulp: Annotated[
        int | None, typer.Option("--ulp", metavar="N", help="Tolerance in ULP; 0 asks for the same bits.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option("--timeout", metavar="SECONDS", help="Time for one case. Default: 60; 20 in a sweep."),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Sweep every operator, or those that OP matches.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 if beyond tolerance, or if a target is missing or fails.")
    ] = False,
    save: Annotated[
        Path | None, typer.Option("--save", metavar="FILE", help="Store inputs, outputs and environment.")
    ] = None,
    against: Annotated[
        Path | None, typer.Option("--against", metavar="FILE", help="Replay a saved run here, and compare.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option("--report", metavar="FILE.html", help="Write a page with plots and links.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show every finding.")] = False,
    as_json: JsonOption = False,
    source: SourceOption = None,
    extra: ExtraOption = None,
) -> None:
    """Find numeric differences between devices, and their cause."""
    from opfinder.kernels.programs.subject import is_pattern
    from opfinder.kernels.storage.output_file import check_outputs

    shared = _SharedOptions(
        devices=None if devices is None else ",".join(devices),
        dtypes=dtype or [],
        axes=axes or [],
        ordinary=ordinary,
        backward=backward,
        rtol=rtol,
        atol=atol,
        ulp=ulp,
    )
    if timeout is not None:
        shared["timeout"] = timeout
    result: Run | Sweep
    with reporting_errors(as_json):
        op = op and pasted_argument(op)
        files = _parse_inputs(inputs or [])
        check_outputs({"--report": report, "--save": save}, read=[against, *files.values()])
        if every or is_pattern(op or ""):
            if shape or inputs or save or against:
                raise UsageError(
                    "a sweep makes its own inputs and saves none; "
                    "name one operator for --shape, --input, --save or --against"
                )
            result = _sweep(op or "*", seed or 0, shared)
        else:
            from opfinder.kernels.harness import run as run_one

            result = run_one(
                op,
                shapes=shape or (),
                inputs=files,
                seed=seed,
                opinfo=opinfo,
                explain_all=verbose or report is not None,
                save=save,
                against=against,
                finder=open_finder(source, extra),
                **shared,
            )
        _show(result, as_json, verbose, report)
    raise typer.Exit(_exit_code(result, check))


def _exit_code(result: Run | Sweep, check: bool) -> int:
    """The exit code for a result. Prints why `--check` fails, if it does."""
    from opfinder.kernels.results import Sweep

    failed = check and result.problems
    if failed:
        notice(f"check failed: {'; '.join(result.problems)}")
    if isinstance(result, Sweep) and result.interrupted:
        return _INTERRUPTED
    return 1 if failed else 0


def _parse_inputs(assignments: list[str]) -> dict[str, str]:
    files: dict[str, str] = {}
    for assignment in assignments:
        name, _, file = (part.strip() for part in assignment.partition("="))
        if not name.isidentifier() or not file:
            raise UsageError(f"--input {assignment} needs an operand and a file, as in --input x=values.npy")
        if name in files:
            raise UsageError(f"--input gives {name} twice; the second operand is y, the third z")
        files[name] = file
    return files


def _sweep(pattern: str, seed: int, options: _SharedOptions) -> Sweep:
    from opfinder.cli.progress import progress_bar
    from opfinder.kernels.sweeping import sweep

    with progress_bar("Sweeping") as progress:
        return sweep(pattern, seed=seed, progress=progress, **options)


def _show(result: Run | Sweep, as_json: bool, verbose: bool, report: Path | None) -> None:
    from opfinder.kernels.results import Run
    from opfinder.render.run.formats import FORMATS

    print_rendering(FORMATS["json" if as_json else "terminal"].view(result, view_options(verbose)))
    if report:
        from opfinder.kernels.storage.output_file import replacing
        from opfinder.render.run.html import run_page, sweep_page

        page = run_page(result) if isinstance(result, Run) else sweep_page(result)
        with reporting_errors(), replacing(report) as stream:  # the result is out; no second JSON object
            stream.write(page.encode(errors="backslashreplace"))
    for message in result.notices if isinstance(result, Run) else ():
        notice(message)
