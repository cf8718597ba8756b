"""The table of dtypes, against the running torch."""

import pytest
import torch

from opfinder.aten.dtypes import DTYPES, dtype_names, find_dtype, in_dtype_order

REAL = [dtype for dtype in DTYPES if hasattr(torch, dtype.name)]


def category(dtype):
    if dtype is torch.bool:
        return "bool"
    if dtype.is_complex:
        return "complex"
    if dtype.is_floating_point:
        return "floating"
    return "quantized" if torch.empty(0, dtype=dtype).is_quantized else "integer"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("dtype", REAL, ids=lambda dtype: dtype.name)
def test_category_and_cpp_name_are_torchs(dtype):
    theirs = getattr(torch, dtype.name)
    assert dtype.category == category(theirs)
    assert torch.empty(0, dtype=theirs).type().rpartition(".")[2] == f"{dtype.scalar_type}Tensor"


def test_every_name_that_torch_has_for_a_listed_dtype_finds_it():
    listed = {getattr(torch, dtype.name): dtype for dtype in REAL}
    spellings = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
    assert {"half", "cdouble", "long"} <= set(spellings)
    for name, value in spellings.items():
        if value in listed:
            assert find_dtype(name) == find_dtype(f"torch.{name}") == listed[value]


def test_nicknames_and_unknown_names():
    assert [find_dtype(text).name for text in ("bf16", " Half", "FP32")] == ["bfloat16", "float16", "float32"]
    assert find_dtype("float33") is None


def test_order():
    assert in_dtype_order(["float32", "bool", "int8", "float32"]) == ["bool", "int8", "float32"]
    assert dtype_names("complex") == ("complex32", "complex64", "complex128")
