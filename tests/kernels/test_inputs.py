"""The user's own shapes and files."""

import os

import numpy as np
import pytest
import safetensors.torch
import torch

from opfinder.errors import UsageError
from tests.kernels.helpers import differing, matching, printed_by

VALUES = torch.arange(1, 201).reshape(10, 20) / 7
EXPECTED = int((VALUES / 3 != VALUES * (1 / 3)).sum())
WRITERS = {
    "plain.npy": lambda path: np.save(path, VALUES.numpy()),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(VALUES.numpy())),
    "big endian.npy": lambda path: np.save(path, VALUES.numpy().astype(">f4")),
    "one.safetensors": lambda path: safetensors.torch.save_file({"weight": VALUES}, path),
    "two.safetensors:a.b": lambda path: safetensors.torch.save_file({"a.b": VALUES, "c": -VALUES}, path),
    "tensor.pt": lambda path: torch.save(torch.nn.Parameter(VALUES.T.contiguous().T), path),
    "dict.pt": lambda path: torch.save({"x": VALUES, "y": VALUES * 0, "epoch": 3}, path),
    "list.pth:1": lambda path: torch.save([VALUES * 0, VALUES], path),
    "nested.pt:model.weight": lambda path: torch.save({"model": {"weight": VALUES, "b": -VALUES}}, path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_give_their_very_values(run, tmp_path, name):
    WRITERS[name](tmp_path / name.partition(":")[0])
    report = run("x / 3", inputs={"x": tmp_path / name}, axes="spelling")
    assert {(c.elements, c.differing) for c in differing(report, "spelling")} == {(200, EXPECTED)}


@pytest.mark.parametrize("name", WRITERS)
def test_a_reproduction_reads_the_file_again(run, tmp_path, name):
    WRITERS[name](tmp_path / name.partition(":")[0])
    # All 200 elements are needed, so they cannot be shrunk to a literal.
    report = run("x.view(200)[-50:] / 3", inputs={"x": tmp_path / name}, axes="spelling")
    reproduction = report.findings[0].reproduction
    assert name.partition(":")[0] in reproduction.code
    assert printed_by(reproduction, tmp_path) == reproduction.values


def test_a_file_keeps_its_dtype_unless_one_is_asked_for(run, tmp_path):
    inputs = {"x": tmp_path / "x.safetensors"}
    safetensors.torch.save_file({"x": VALUES.bfloat16()}, inputs["x"])
    assert run("neg", inputs=inputs).dtypes == ("bfloat16",)
    assert {c.dtype for c in run("neg", inputs=inputs, dtypes="float64").comparisons} == {"float64"}


def test_operands_go_by_the_names_of_the_schema_too(run, tmp_path):
    np.save(tmp_path / "w.npy", VALUES.numpy())
    report = run("linear", inputs={"weight": tmp_path / "w.npy"}, shapes=["input=3x20"], axes="target")
    assert [(c.case, c.elements) for c in report.comparisons] == [("given inputs, 3x20 and 10x20", 30)]


def test_shapes_go_to_the_operands_in_order(run):
    report = run("a @ b", shapes=["4x9", "9x2"], axes="target")
    assert {comparison.elements for comparison in report.comparisons} == {8}


def test_the_seed_changes_the_inputs(run):
    def count(seed):
        report = run("x / 3", shapes=["4096"], seed=seed, axes="spelling", ordinary=True)
        return matching(report, "spelling", b="x * (1 / 3)")[0].differing

    assert (count(0), count(0)) == (1311, 1311)
    assert count(1) != 1311


class Payload:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


@pytest.mark.parametrize("name", ["x.pt", "x.npy"])
def test_a_pickle_is_never_executed(run, tmp_path, name):
    payload, path = Payload(tmp_path / "made"), tmp_path / name
    torch.save(payload, path) if name == "x.pt" else np.save(path, np.array([payload]))
    with pytest.raises(UsageError, match="save the tensor again"):
        run("neg", inputs={"x": path})
    assert not payload.folder.exists()


@pytest.mark.parametrize("name", ["plain.npy", "one.safetensors", "tensor.pt"])
@pytest.mark.parametrize("kept", [0, 20, -30])
def test_a_truncated_file_is_refused(run, tmp_path, name, kept):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UsageError, match=f"cannot use .*{name}"):
        run("neg", inputs={"x": path})


@pytest.mark.parametrize(
    ("suffix", "entry", "kind"),
    [
        (".safetensors", lambda: VALUES.to(torch.float8_e4m3fn), "float8_e4m3 tensor"),
        (".safetensors", lambda: VALUES.to(torch.float8_e5m2), "float8_e5m2 tensor"),
        (".pt", lambda: VALUES.to(torch.float8_e4m3fn), "float8_e4m3fn tensor"),
        (".pt", lambda: VALUES.to_sparse(), "sparse tensor"),
        (".pt", lambda: VALUES.to("meta"), "meta tensor"),
        (".pt", lambda: [1.0, 2.0], "Python list"),
    ],
)
def test_an_entry_that_is_no_input_is_refused_and_never_replaced(run, tmp_path, suffix, entry, kind):
    path = tmp_path / f"f{suffix}"
    (torch.save if suffix == ".pt" else safetensors.torch.save_file)({"x": entry(), "scale": VALUES[0]}, path)
    with pytest.raises(UsageError, match=f"^x in .* is a {kind}"):
        run("neg", inputs={"x": path})
    assert run("neg", inputs={"x": f"{path}:scale"}, axes="target").comparisons[0].elements == 20


def test_entries_that_share_a_key_are_not_taken_for_one(run, tmp_path):
    torch.save({"a.b": VALUES, "a": {"b": VALUES[0]}}, tmp_path / "f.pt")
    with pytest.raises(UsageError, match="pick one"):
        run("neg", inputs={"x": tmp_path / "f.pt"})
    report = run("neg", inputs={"x": f"{tmp_path}/f.pt:['a']['b']"}, axes="target")
    assert report.comparisons[0].elements == 20


def test_a_complex_safetensors_entry_is_read(run, tmp_path):
    safetensors.torch.save_file({"x": VALUES * 1j}, tmp_path / "f.safetensors")
    assert run("neg", inputs={"x": tmp_path / "f.safetensors"}, axes="target").dtypes == ("complex64",)


def test_mistakes_name_the_next_step(run, tmp_path):
    WRITERS["two.safetensors:a.b"](tmp_path / "two.safetensors")
    (tmp_path / "x.csv").write_text("1,2")
    for operand, file, advice in [
        ("x", "absent.npy", "No such file"),
        ("x", "x.csv", r"does not end in \.npy"),
        ("x", "two.safetensors", r"pick one with --input x=.*:a\.b"),
        ("w", "two.safetensors:c", "has no operand 'w'; its operands for --input and --shape are: x"),
    ]:
        with pytest.raises(UsageError, match=advice):
            run("neg", inputs={operand: tmp_path / file})
