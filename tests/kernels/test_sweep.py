"""Sweeps over a few operators. `benchmarks/run.py` measures the whole one."""

import json
from dataclasses import replace

import pytest

from opfinder.errors import NotFoundError
from opfinder.kernels.results import VERDICTS, SweepEntry
from opfinder.kernels.sweeping import sweep
from opfinder.render.run.html import sweep_page
from opfinder.render.run.sweep import sweep_lines
from opfinder.render.views import ViewOptions
from tests.kernels.helpers import CPUS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def swept():
    steps = []
    return sweep("*sig*", devices=CPUS, progress=lambda *step: steps.append(step)), steps


def test_operators_come_from_opinfo_and_from_schemas(swept):
    result, steps = swept
    ran = {entry.op: entry.origin for entry in result.entries if entry.cases}
    assert (ran["sigmoid"], ran["aten::sigmoid_backward"]) == ("opinfo", "schema")
    assert steps == [(done + 1, len(result.entries)) for done in range(len(result.entries))]
    assert sum(sum(counts.values()) for counts in result.counts.values()) == len(result.entries)


def test_the_gravest_come_first(swept):
    verdicts = [entry.verdict for entry in swept[0].entries if entry.cases and not entry.failure]
    assert verdicts == sorted(verdicts, key=VERDICTS.index, reverse=True)
    assert {entry.op: entry.verdict for entry in swept[0].entries}["signbit"] == "identical"


def test_a_sweep_is_shown_with_the_command_that_looks_deeper(swept):
    first = swept[0].entries[0].op
    assert f"opfinder run {first} " in sweep_lines(swept[0], ViewOptions())[-1].plain
    assert f"<code>{first}</code>" in sweep_page(swept[0])


@pytest.mark.slow
def test_operators_that_did_not_run_are_in_the_headline_and_fail_the_check():
    result = sweep("jiterator_*nary", devices="cpu", axes="layout")
    assert (result.verdict, result.problems) == ("not compared", ("2 did not run",))

    ran = SweepEntry(op="neg", origin="opinfo", verdict="identical", cases=1)
    mixed = replace(result, verdict="identical", entries=(ran, *result.entries))
    said = "identical, but all or part of 2 operators not compared"
    assert said in sweep_lines(mixed, ViewOptions())[0].plain
    assert said in sweep_page(mixed)


def test_a_sweep_goes_on_after_its_worker_dies(tmp_path, monkeypatch):
    # Makes one operator fatal in every worker, since no real one crashes on all versions of torch.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, torch\ndef sinh(*_): os.abort()\ntorch.sinh = sinh"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    result = sweep("sin[ch]", devices="cpu", axes="layout")
    crashed, survivor = result.entries
    assert (crashed.op, crashed.failure.kind) == ("sinh", "crash")
    assert (survivor.op, survivor.failure, survivor.cases > 0) == ("sinc", None, True)
    assert "1 failed on a target" in result.problems


def test_an_interrupted_sweep_keeps_what_is_done():
    def interrupt(done, total):
        raise KeyboardInterrupt

    result = sweep("*cos*", devices="cpu", axes="layout", progress=interrupt)
    assert (len(result.entries), result.interrupted) == (1, True)
    assert "interrupted" in result.problems


def test_a_pattern_that_matches_nothing():
    with pytest.raises(NotFoundError, match="no operator matches"):
        sweep("zz*", devices="cpu")


def test_a_sweep_as_a_gate(cli):
    done = cli("run", "true_div*", "--devices", "cpu", "--ulp", "0", "--check", "--json")
    entry = json.loads(done.stdout)["entries"][0]
    assert (entry["op"], entry["worst"]["axis"]) == ("true_divide", "spelling")
    assert (done.returncode, done.stderr) == (1, "opfinder: check failed: 1 beyond tolerance\n")
