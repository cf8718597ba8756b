"""The judges, on small logs. Nothing here imports torch."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import opfinder
from opfinder.errors import UsageError
from opfinder.render.run.html import page_of
from opfinder.runtime.places import CallSite
from opfinder.runtime.protocol import Environment
from opfinder.scripts import log
from opfinder.scripts.fingerprints import Fingerprint, OwnCall, OwnResult, Summary
from opfinder.scripts.judge.logs import LaunchLogs, ProcessLog, read_launches
from opfinder.scripts.judge.saved_run import SavedComparison
from opfinder.scripts.judge.verdict import judge
from opfinder.scripts.results import Ending

MACHINE = Environment("2.13.0", "3.11", "linux x86_64", "a processor", "avx2", 2, True)
RUNS = Path(__file__).parents[2] / "fixtures" / "runs"


def site(op="div", line=1, **fields):
    return CallSite(op=f"aten::{op}", path="job.py", line=line, call=line, **{"dtype": "float32", **fields})


def origin(op="div", line=1, source="computed", is_nan=True, step=0, **fields):
    return log.Origin(site=site(op, line, step=step), source=source, is_nan=is_nan, **fields)


def reached(made, sink="loss", **fields):
    return log.Reached(origin=made, sink=sink, what=f"the {sink}", **{"is_nan": made.is_nan, **fields})


def process(*records, rank=None, size=2, pid=1, parent=0, compared=0):
    joined = [] if rank is None else [log.Joined(rank=rank, world_size=size)]
    life = [log.Started(pid=pid, parent=parent), log.Greeted(host=MACHINE, other=MACHINE), *joined]
    return ProcessLog([*life, *records, log.Counts(calls=9, steps=1, compared=compared), log.Ended()])


def judged(*processes, **launch):
    return judge([LaunchLogs(log.Launch(format=1, script="job.py", **launch), list(processes))]).run


def test_no_judge_imports_torch():
    code = "import sys, opfinder.scripts.judge.verdict, opfinder.scripts.judge.saved_run; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "opfinder.scripts.judge.nonfinite" in loaded and "torch" not in loaded.split()


def test_the_rank_that_made_a_nan_is_named_and_none_that_received_it():
    made = origin("log", 7, step=3)
    received = origin("copy_", 2, "received", step=3, came_in=site("allreduce_"))
    mask = log.Sent(origin=origin("full", 1, "literal", is_nan=False), step=3, is_nan=False)
    run = judged(
        process(mask, reached(received, "gradient"), rank=0, size=3),
        process(log.Sent(origin=received, step=3, is_nan=True), reached(received, "weight"), rank=1, size=3),
        process(log.Sent(origin=made, step=3, is_nan=True), rank=2, size=3),
    )
    assert [(one.op, one.rank) for one in run.findings] == [("aten::log", 2)]
    assert "on rank 0" in run.culprit.text


def test_a_loaders_worker_has_the_rank_of_its_parent():
    run = judged(process(rank=0, size=1, pid=5), process(reached(origin()), pid=6, parent=5))
    assert (run.culprit.rank, [one.rank for one in run.processes]) == (0, [0, 0])


@pytest.mark.parametrize(
    ("logs", "launch", "words"),
    [
        ([], {}, "no Python process"),
        ([process(rank=0)], {}, "no log of rank 1"),
        ([process(log.Remark(kind="gap", text="memory ran out"))], {}, "memory ran out"),
        ([process()], {"ending": Ending("crash", "the script was killed by SIGKILL")}, "killed by SIGKILL"),
        ([process()], {"devices": ("cpu", "cuda")}, "no call could be compared"),
        (
            [ProcessLog([log.Greeted(host=MACHINE), log.Progress(calls=5, step=0, is_behind=True)])],
            {},
            "killed before",
        ),
    ],
)
def test_what_was_not_seen_is_in_the_headline_and_never_passes(logs, launch, words):
    run = judged(*logs, **launch)
    assert run.verdict == "incomplete"
    assert words in " ".join(run.report().split("\n\n")[0].split()).partition("incomplete: ")[2][:90]


def test_a_missing_second_target_is_incomplete():
    logged = process()
    logged.records[1] = log.Greeted(host=MACHINE, other="no driver")
    assert judged(logged, devices=("cpu", "cuda")).gaps == ("cuda is unavailable",)


@pytest.mark.parametrize(
    ("source", "sink", "facts", "fails"),
    [
        ("literal", "shown", {"is_untouched": True}, False),
        ("literal", "weight", {"is_mask_like": True}, False),
        ("literal", "shown", {}, True),
        ("literal", "loss", {"is_untouched": True}, True),
        ("literal", "shown", {"is_untouched": True, "is_nan": True}, True),
        ("computed", "shown", {"is_mask_like": True}, True),
        ("computed", "variable", {"is_mask_like": True}, False),
        ("unknown", "shown", {"is_untouched": True}, True),
    ],
)
def test_only_an_infinity_that_was_meant_may_reach_a_result(source, sink, facts, fails):
    assert bool(judged(process(reached(origin(source=source, is_nan=False), sink, **facts))).culprit) == fails


@pytest.mark.parametrize(("times", "fails"), [(16, False), (32, True)])
def test_a_scaler_may_skip_steps_but_not_for_ever(times, fails):
    made = origin(is_nan=False, is_scaled=True)
    assert (
        bool(judged(process(reached(made, "shown"), log.Skipped(origin=made, times=times))).culprit) == fails
    )


def test_tf32_is_the_named_cause_between_targets_and_no_fault_of_one():
    error = log.Deviated(site=site("convolution"), largest=1e-3, scale=1, score=900, without_tf32=2e-7)
    alone = judged(process(error), devices=("cuda",))
    assert (alone.culprit, alone.findings[0].causes[0].kind) == (None, "tf32")
    culprit = judged(
        process(replace(error, other="cuda", further="cuda"), compared=1), devices=("cpu", "cuda")
    ).culprit
    assert (culprit.kind, culprit.causes[0].kind, culprit.remedy.after) == ("precision", "tf32", "2.0e-07")


@pytest.mark.parametrize(
    ("magnitudes", "start"),
    [
        ([1, 40, 900, 6e4], 1),
        ([10, 11, 9, 10, 12, 50, 800, 5e4], 5),
        (range(600, 60_000, 3000), 1),
        ([10, 11, 9, 10, 12, 5e4], None),
        ([0.001, 10, 11, 9, 10, 12, 11, 10, 5e4], None),
        ([6e4] * 8, None),
    ],
)
def test_growth_needs_a_rise_over_several_steps(magnitudes, start):
    spot = log.Spot(site=site("mm", dtype="float16"), value=float("inf"), exact=1e5)
    made = origin("mm", is_nan=False, magnitudes=tuple(enumerate(magnitudes)), study=log.Study(spot=spot))
    run = judged(process(reached(made, spread=(site("add", 4, module="<b>"),))))
    causes, page = run.culprit.causes, page_of(run)
    assert [cause.kind for cause in causes] == ["overflow", *(["growth"] if start else [])]
    assert not start or f"began to grow in step {start}." in causes[1].text
    assert ("Growth over the steps" in page, "From the origin to the result" in page) == (bool(start), True)
    assert "job.py:4" in page and "<b>" not in page


def test_a_change_that_did_not_work_is_no_remedy():
    trial = log.Trial(change="use float64", before="NaN", after="NaN", worked=False)
    assert judged(process(reached(origin(study=log.Study(trials=(trial,)))))).culprit.remedy is None


def test_of_ranks_that_fail_in_turn_the_one_whose_operator_raised_is_named():
    refusal = log.Refused(site=site("mm"), message="shapes cannot be multiplied")
    run = judged(
        process(log.Failed(summary="RuntimeError: Connection closed by peer"), rank=0),
        process(log.Failed(summary="RuntimeError: shapes", refusal=refusal), rank=1),
        ending=Ending("exit", "the script exited with status 1"),
    )
    assert (run.culprit.rank, run.ending.message) == (1, "rank 1 raised RuntimeError: shapes")


def call(line, output=1, low=(0.5,) * 4):
    summary = Summary(low_phases=low)
    known = Fingerprint(step=0, key="sum", line=line, inputs=1, output=output, summary=summary)
    return OwnCall(fingerprint=known, site=site("sum", line), size=1, own_error=0.0)


@pytest.mark.parametrize(
    ("own", "verdict"),
    [
        ([call(5), call(9, output=2)], "identical"),
        ([call(5)], "incomplete"),
        ([call(1), call(2, output=3, low=(0.2, 0.9, 0.1, 0.7))], "beyond tolerance"),
    ],
    ids=["moved lines", "few pairs", "large negative"],
)
def test_a_saved_run_is_compared_from_its_fingerprints(own, verdict):
    saved, logged = [call(1).fingerprint, call(2, output=2).fingerprint], process()
    lines = [*own, OwnResult(call=own[-1].site.call, what="the loss")]
    logged.records += SavedComparison(lambda: lines, lambda: saved, False).records(logged.counts)
    launch = LaunchLogs(log.Launch(format=1, script="job.py"), [logged])
    assert judge([launch], judged(logged).targets[0]).run.verdict == verdict


def write_logs(folder, *records):
    folder.mkdir(parents=True)
    log.LogWriter(folder / log.LAUNCH_LOG).append(log.Launch(format=1, script="job.py"))
    for record in records:
        log.LogWriter(folder / "1-1.jsonl").append(record)
    return folder / "1-1.jsonl"


def test_a_log_reads_back_as_it_was_written_without_a_line_that_a_crash_cut(tmp_path):
    spot = log.Spot(site=site(module="é\udcff"), value=float("inf"), exact=None, operands=(1.0, 0.0))
    records = process(reached(origin(study=log.Study(spot=spot), magnitudes=((0, 1.5),)))).records
    with write_logs(tmp_path / "a", *records).open("a") as file:
        file.write('{"record": "Reac')
    assert read_launches([tmp_path])[0].processes[0].records == records


def test_damaged_newer_and_mixed_logs_are_refused(tmp_path):
    file = write_logs(tmp_path / "a", *process(rank=0).records)
    write_logs(tmp_path / "b", *process(rank=0).records)
    with pytest.raises(UsageError, match="more than one run"):
        read_launches([tmp_path])
    for line, words in (("[1]", "damaged at line 1"), (json.dumps({"format": 99}), "upgrade opfinder")):
        file.write_text(line + "\n")
        with pytest.raises(UsageError, match=words):
            read_launches([tmp_path / "a"])


def test_kept_logs_of_format_1_open():
    culprit = opfinder.judge_logs([RUNS / "two-ranks-logs-format1"]).culprit
    assert (culprit.op, culprit.rank, culprit.causes[0].kind) == ("aten::log", 1, "domain")
