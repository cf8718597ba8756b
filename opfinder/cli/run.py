"""`opfinder run`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from opfinder.cli.common import ExtraOption, JsonOption, SourceOption, complete_operator
from opfinder.cli.output import print_rendering, view_options
from opfinder.cli.signals import interrupt_on_signals
from opfinder.cli.streams import notice, open_finder, pasted_argument, reporting_errors
from opfinder.errors import UsageError
from opfinder.runtime.settings import SETTINGS

if TYPE_CHECKING:
    from opfinder.kernels.results import Run, Sweep
    from opfinder.scripts.job import Job
    from opfinder.scripts.results import ScriptRun

EXAMPLES = """\b
Examples:
  opfinder run div --devices cpu,cuda
  opfinder run "x / 3" --dtype float16,float32
  opfinder run sum --devices cpu+threads=1,cpu+threads=2
  opfinder run "x @ w" --input x=x.npy --input w=model.safetensors:fc.weight
  opfinder run softmax --save laptop.zip     then, on another machine:
  opfinder run --against laptop.zip --report softmax.html
  opfinder run --all --devices cpu:default,cpu:avx2
  opfinder run -f train.py --devices cpu,cuda -- --steps 3
  opfinder run -f model.py --devices cpu,cpu+autocast=bfloat16
  opfinder run --nan-only --exec -- torchrun --nproc-per-node 2 train.py
"""
_INTERRUPTED = 130
_STDERR = 2
_NOT_FOR_SCRIPTS = "an operator, not for a script; leave it out, or put the script's own options after --"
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
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS]", help="With -f, the script's own arguments.")
    ] = None,
    *,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file", "-f", metavar="SCRIPT", help="Run a script, and find the call to blame in it."
        ),
    ] = None,
    python_module: Annotated[
        str | None, typer.Option("-m", metavar="MODULE", help="Like -f, for a module, as python -m runs it.")
    ] = None,
    command: Annotated[
        bool, typer.Option("--exec", help="Like -f, for the command after --, such as torchrun or pytest.")
    ] = False,
    devices: Annotated[
        list[str] | None,
        typer.Option(
            "--devices",
            "--device",
            metavar="T,T",
            help="Targets: cpu, cuda, cuda:1, mps, cpu:default, cpu:avx2, cpu:avx512 or cpu:plain, each with "
            f"any of {_SETTINGS_HELP}, +python=PATH. Default: cpu, cpu:plain and the GPU; for a script, cpu.",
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
    thorough: Annotated[
        bool,
        typer.Option(
            "--thorough",
            help="Also other dtypes, optional arguments, the backward, special values in each operand, "
            "the unfused form and torch.compile.",
        ),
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
        typer.Option(
            "--timeout",
            metavar="SECONDS",
            help="Time for one case. Default: 60; 20 in a sweep. With -f, for the script; default: no limit.",
        ),
    ] = None,
    module: Annotated[
        list[str] | None,
        typer.Option(
            "--module", metavar="PATH", help="With -f: only these modules, such as 'blocks.*.attn'."
        ),
    ] = None,
    steps: Annotated[
        list[str] | None,
        typer.Option("--steps", metavar="N-M", help="With -f: only these steps, such as 300, 10-20 or 300-."),
    ] = None,
    nan_only: Annotated[
        bool,
        typer.Option("--nan-only", help="With -f: only trace NaN and infinities, which is much quicker."),
    ] = False,
    save_inputs: Annotated[
        Path | None,
        typer.Option(
            "--save-inputs", metavar="FILE", help="With -f: write the culprit's inputs as safetensors."
        ),
    ] = None,
    memory: Annotated[
        str | None,
        typer.Option(
            "--memory", metavar="SIZE", help="With -f: room for replays. Default: half of what is free."
        ),
    ] = None,
    pure: Annotated[
        list[str] | None,
        typer.Option(
            "--pure", metavar="OP", help="With -f: custom operators that may run again, such as 'mylib::*'."
        ),
    ] = None,
    logs: Annotated[
        Path | None,
        typer.Option("--logs", metavar="FOLDER", help="With -f: keep this machine's logs, for --judge."),
    ] = None,
    judge: Annotated[
        list[Path] | None,
        typer.Option(
            "--judge", metavar="FOLDER", help="Run nothing, and judge the logs of several machines."
        ),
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
    """Find numeric differences in an operator or a whole script, and their cause."""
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
    result: Run | Sweep | ScriptRun
    with reporting_errors(as_json):
        for_scripts = {
            "--module": module,
            "--steps": steps,
            "--nan-only": nan_only,
            "--save-inputs": save_inputs,
            "--memory": memory,
            "--pure": pure,
            "--logs": logs,
        }
        for_operators = {
            "--dtype": dtype,
            "--shape": shape,
            "--input": inputs,
            "--seed": seed,
            "--axes": axes,
            "--opinfo": opinfo,
            "--thorough": thorough,
            "--ordinary": ordinary,
            "--backward": backward,
            "--rtol": rtol,
            "--atol": atol,
            "--ulp": ulp,
            "--all": every,
        }
        words = [] if op is None else [op, *(arguments or ())]
        job = _job(file, python_module, command, words)
        if judge:
            others = {
                "--devices": devices,
                "--timeout": timeout,
                "--save": save,
                "--against": against,
                "a job": job,
            }
            _refuse_given(
                {**for_scripts, **for_operators, **others}, "a run, and --judge runs nothing; leave it out"
            )
        elif job:
            _refuse_given(for_operators, _NOT_FOR_SCRIPTS)
        else:
            _refuse_given(for_scripts, "a script; add -f SCRIPT")
            op = _subject_text(op, arguments)
        files = _parse_inputs(inputs or [])
        outputs = {"--report": report, "--save": save, "--save-inputs": save_inputs}
        check_outputs(outputs, read=[file, against, *files.values()])
        if judge:
            from opfinder.scripts.api import judge_logs

            result = judge_logs([*judge, *words], finder=open_finder(source, extra))
        elif job:
            from opfinder.cli.progress import script_progress
            from opfinder.scripts.api import run_script

            interrupt_on_signals()
            progress = script_progress()
            result = run_script(
                job.subject,
                job.arguments,
                form=job.form,
                devices=shared["devices"],
                modules=module or (),
                steps=steps or (),
                nan_only=nan_only,
                memory=memory,
                pure=pure or (),
                logs=logs,
                announce=notice,
                timeout=timeout,
                save=save,
                against=against,
                save_inputs=save_inputs,
                output=_STDERR if as_json else None,  # the JSON has stdout to itself
                progress=lambda done: progress(done.calls, done.step),
                finder=open_finder(source, extra, _first_python(devices)),
            )
        elif every or is_pattern(op or ""):
            if shape or inputs or save or against or thorough:
                raise UsageError(
                    "a sweep makes its own inputs and saves none; "
                    "name one operator for --shape, --input, --save, --against or --thorough"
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
                thorough=thorough,
                explain_all=verbose or report is not None,
                save=save,
                against=against,
                finder=open_finder(source, extra, _first_python(devices)),
                **shared,
            )
        _show(result, as_json, verbose, report)
    raise typer.Exit(_exit_code(result, check))


def _first_python(devices: list[str] | None) -> str | None:
    """The interpreter of the first target, whose torch the source should match."""
    from opfinder.runtime.targets import parse_targets

    return parse_targets(",".join(devices))[0].python if devices else None


def _job(file: Path | None, module: str | None, is_command: bool, words: list[str]) -> Job | None:
    """The job that the options name, if they name one. `words` are the positional arguments."""
    given = (file is not None) + (module is not None) + is_command
    if given > 1:
        raise UsageError(
            "-f, -m and --exec each name the job; use one, and put the job's own options after --"
        )
    if is_command and not words:
        raise UsageError("--exec needs a command, as in --exec -- torchrun train.py")
    if not given:
        return None
    from opfinder.scripts.job import Job

    if is_command:
        return Job("command", words[0], tuple(words[1:]))
    return Job("script", str(file), tuple(words)) if module is None else Job("module", module, tuple(words))


def _refuse_given(options: Mapping[str, object], purpose: str) -> None:
    """Refuses the first of these options that has a value, since it would have no effect."""
    for flag, value in options.items():
        if value is not None and value is not False:
            raise UsageError(f"{flag} is for {purpose}")


def _subject_text(op: str | None, further: list[str] | None) -> str | None:
    if op and op.endswith(".py") and os.path.isfile(op):
        raise UsageError(f"{op} is a file; to check it, run: opfinder run -f {shlex.quote(op)}")
    if further:
        raise UsageError(f"{further[0]!r} is one argument too many; put quotes around an expression")
    return op and pasted_argument(op)


def _exit_code(result: Run | Sweep | ScriptRun, check: bool) -> int:
    """The exit code for a result. Prints why `--check` fails, if it does."""
    from opfinder.kernels.results import Sweep
    from opfinder.scripts.results import ScriptRun

    failed = check and result.problems
    if failed:
        notice(f"check failed: {'; '.join(result.problems)}")
    if isinstance(result, Sweep) and result.interrupted:
        return _INTERRUPTED
    if isinstance(result, ScriptRun) and result.ending:
        return _INTERRUPTED if result.ending.kind == "interrupt" else 1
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


def _show(result: Run | Sweep | ScriptRun, as_json: bool, verbose: bool, report: Path | None) -> None:
    from opfinder.kernels.results import Run
    from opfinder.render.run.formats import FORMATS

    print_rendering(FORMATS["json" if as_json else "terminal"].view(result, view_options(verbose)))
    if report:
        from opfinder.kernels.storage.output_file import replacing
        from opfinder.render.run.html import page_of

        page = page_of(result)
        with reporting_errors(), replacing(report) as stream:  # the result is out; no second JSON object
            stream.write(page.encode(errors="backslashreplace"))
    for message in result.notices if isinstance(result, Run) else ():
        notice(message)
