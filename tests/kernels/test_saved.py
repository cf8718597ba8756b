"""Saving a run, and replaying it."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from opfinder.errors import UsageError
from opfinder.kernels.results import SAVED_PREFIX
from opfinder.kernels.storage.output_file import check_outputs, replacing
from opfinder.kernels.storage.saved import SavedRun, saving
from tests.kernels.helpers import differing, printed_by

FIXTURES = Path(__file__).parents[2] / "fixtures" / "runs"
OPERATOR_RUNS = sorted(path for path in FIXTURES.glob("*.zip") if "-script-" not in path.name)


@pytest.fixture(scope="module")
def saved(run, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "div.zip"
    run("div", shapes=["67"], axes="target", save=path)
    return path


def edited(path, folder, change):
    """A copy of a saved run after `change(manifest, members)`."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("run.json"))
    change(manifest, members)
    with zipfile.ZipFile(folder / "edited.zip", "w") as archive:
        for name, content in {"run.json": json.dumps(manifest), **members}.items():
            archive.writestr(name, content)
    return folder / "edited.zip"


def test_a_replay_on_the_same_machine_is_identical(run, saved):
    report = run(against=saved)
    assert (report.op, report.verdict, report.problems) == ("div", "identical", ())
    assert {c.a for c in report.comparisons if c.axis == "target"} == {
        "saved:cpu+threads=2",
        "saved:cpu:plain",
    }


def test_the_file_holds_json_and_raw_tensors_only(saved):
    with zipfile.ZipFile(saved) as archive:
        case = json.loads(archive.read("run.json"))["cases"][0]
        x, y, quotient = (
            np.frombuffer(archive.read(spec["file"]), spec["dtype"])
            for spec in (*case["inputs"].values(), case["outcomes"]["cpu:plain"]["outputs"][""])
        )
        assert all(name == "run.json" or name.startswith("tensors/") for name in archive.namelist())
    np.testing.assert_array_equal(x / y, quotient)


@pytest.mark.slow
def test_a_file_of_format_1_from_a_gpu_opens_and_is_explained(run, tmp_path):
    """Made on an H100; see fixtures/runs/README.md. Every later release must pass this unchanged."""
    report = run(against=FIXTURES / "div-h100-format1.zip")
    assert "H100" in report.targets[0].environment.hardware
    finding = report.findings[0]
    assert (finding.worst.a, finding.worst.max_ulp, finding.causes[0].kind) == ("saved:cuda", 1, "reciprocal")
    assert finding.causes[0].node.path.endswith("cuda/BinaryDivTrueKernel.cu")
    assert finding.reproduction.shrunk
    assert printed_by(finding.reproduction, tmp_path) == finding.reproduction.values[1:]


def test_a_file_of_format_1_keeps_an_operand_whose_name_is_now_provided(run):
    report = run("x * pi", against=FIXTURES / "pi-operand-format1.zip", axes="target")
    assert (report.dtypes, report.failures) == (("bfloat16", "complex64"), ())
    assert {comparison.output for comparison in report.comparisons} == {"", "x.grad", "pi.grad"}
    assert not any(comparison.beyond for comparison in report.comparisons)


@pytest.mark.parametrize("path", OPERATOR_RUNS, ids=lambda path: path.name)
def test_a_file_of_format_1_opens_whole(path, tmp_path):
    """Written again from what was read, it has every field and every byte."""
    saved = SavedRun(path)
    targets = [replace(t, name=t.name.removeprefix(SAVED_PREFIX)) for t in saved.heading.targets]
    with saving(tmp_path / "again.zip", replace(saved.heading, targets=targets)) as writer:
        for case in saved.cases():
            writer.add(case, {name.removeprefix(SAVED_PREFIX): known for name, known in case.known.items()})

    def contents(file):
        with zipfile.ZipFile(file) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        return {**json.loads(members.pop("run.json")), "opfinder": None}, members

    assert contents(tmp_path / "again.zip") == contents(path)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("topk", {}),
        ("linalg.cholesky", {}),
        ("linspace", {}),
        ("mul", {"dtypes": "bfloat16,complex64,bool", "shapes": ["9"], "backward": True}),
    ],
)
@pytest.mark.slow
def test_what_the_harness_writes_passes_its_own_vetting(run, tmp_path, op, options):
    first = run(op, axes="target", save=tmp_path / "run.zip", **options)
    again = run(against=tmp_path / "run.zip", axes="target")
    assert again.cases == first.cases
    assert not [c for c in differing(again, "target") if c.a == f"saved:{c.b}"]


def test_an_expression_runs_only_when_it_is_typed_again(run, tmp_path):
    code, path = "torch.add(x, y, alpha=1 / 4)", tmp_path / "run.zip"
    run(code, shapes=["8"], axes="target", ordinary=True, save=path)
    for typed in (None, "x + y"):
        with pytest.raises(UsageError, match="run only if you type it"):
            run(typed, against=path)
    assert run("torch.add(x,y,alpha=1/4)", against=path).verdict == "identical"


@pytest.mark.parametrize(
    "code",
    [
        "__import__('os').mkdir({made!r})",
        "torch.div(x, __import__('os').mkdir({made!r}))",
        "torch.os.mkdir({made!r})",
        "torch.save(x, {made!r})",
        "torch.from_file({made!r}, True, 8)",
        "import os; os.mkdir({made!r}); x",
        "x.numpy().tofile({made!r})",
        "x.apply_(print)",
        "x / (",
    ],
)
def test_code_put_into_a_file_is_not_run(run, saved, tmp_path, code):
    made = tmp_path / "made"
    path = edited(
        saved, tmp_path, lambda manifest, _: manifest["cases"][-1].update(code=code.format(made=str(made)))
    )
    with pytest.raises(UsageError, match="nothing was run"):
        run(against=path)
    assert not made.exists()


def test_a_run_of_another_operator_is_refused(run, saved):
    with pytest.raises(UsageError, match="a run of div, not of mul"):
        run("mul", against=saved)


def test_a_newer_format_asks_for_an_upgrade(run, saved, tmp_path):
    with pytest.raises(UsageError, match=r"format 2.*upgrade opfinder"):
        run(against=edited(saved, tmp_path, lambda manifest, _: manifest.update(version=2, cases=None)))


DAMAGE = {
    "a tensor is missing": lambda _, members: members.popitem(),
    "a tensor is short": lambda _, members: members.update({next(iter(members)): b"1234"}),
    "no cases": lambda manifest, _: manifest.pop("cases"),
    "an unknown dtype": lambda manifest, _: manifest["cases"][0]["inputs"]["x"].update(dtype="object"),
    "code as a name": lambda manifest, _: (inputs := manifest["cases"][0]["inputs"]).update(
        {"f()": inputs["x"]}
    ),
    "a seed that is text": lambda manifest, _: manifest.update(seed="0"),
    "an unknown device": lambda manifest, _: manifest["targets"][0].update(device="<b>"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_manifest_is_refused(run, saved, tmp_path, damage):
    with pytest.raises(UsageError, match="is damaged"):
        run(against=edited(saved, tmp_path, DAMAGE[damage]))


def test_the_field_that_is_damaged_is_named(saved, tmp_path):
    with pytest.raises(UsageError, match=r"Expected `int`, got `str` - at `\$\.seed`"):
        SavedRun(edited(saved, tmp_path, DAMAGE["a seed that is text"]))


def test_damaged_bytes_are_refused(run, saved, tmp_path):
    whole, path = saved.read_bytes(), tmp_path / "damaged.zip"
    for content in (b"", b"text", whole[:-40], whole[:100] + bytes([whole[100] ^ 1]) + whole[101:]):
        path.write_bytes(content)
        with pytest.raises(UsageError, match="is damaged"):
            run(against=path)


def test_an_interrupted_write_keeps_the_older_file(tmp_path):
    path = tmp_path / "run.zip"
    path.write_text("older")
    with pytest.raises(KeyboardInterrupt), replacing(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("run.zip", "older")]


def test_outputs_are_checked_before_the_work(tmp_path):
    for path, advice in [
        (tmp_path, "not a regular file"),
        (tmp_path / "absent" / "run.zip", "does not exist"),
        (tmp_path / "x.pt", "already uses"),
    ]:
        with pytest.raises(UsageError, match=advice):
            check_outputs({"--save": path}, read=[f"{tmp_path}/x.pt:key"])
