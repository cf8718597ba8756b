"""The generated values expose the usual ways in which a reduction goes wrong."""

import numpy as np
import pytest

from opfinder.kernels.inputs import values

SIGNED = ["int8", "int16", "int32", "int64", "float16", "float32"]
NUMBERS = ["uint8", *SIGNED]
# A right reduction, a wrong one, and the dtypes in which they can be told apart.
FAULTS = {
    "amin starts from 1": (np.min, lambda x: x.min(initial=1), NUMBERS),
    "amin starts from 127": (np.min, lambda x: x.min(initial=127), ["uint8", "int16", "int64", "float32"]),
    "amin starts from int32's largest": (np.min, lambda x: x.min(initial=2**31 - 1), ["int64", "float32"]),
    "amax starts from 0": (np.max, lambda x: x.max(initial=0), SIGNED),
    "amax starts from 1": (np.max, lambda x: x.max(initial=1), ["bool", *NUMBERS]),
    "prod gives 0": (np.prod, lambda x: 0, ["bool", *NUMBERS]),
    "prod drops the tail": (np.prod, lambda x: x[:-1].prod(), ["bool", *NUMBERS]),
    "all gives False": (np.all, lambda x: False, ["bool", *NUMBERS]),
    "all drops the tail": (np.all, lambda x: x[:-1].all(), ["bool", "uint8", "int64"]),
    "any gives True": (np.any, lambda x: True, ["bool", *NUMBERS]),
    "any drops the tail": (np.any, lambda x: x[:-1].any(), ["bool", *NUMBERS]),
    "argmin drops the tail": (np.argmin, lambda x: x[:-1].argmin(), ["bool", *NUMBERS]),
    "argmax drops the tail": (np.argmax, lambda x: x[:-1].argmax(), ["bool", *NUMBERS]),
}


@pytest.mark.parametrize(
    ("fault", "dtype"), [(fault, dtype) for fault, (_, _, dtypes) in FAULTS.items() for dtype in dtypes]
)
def test_some_generated_input_shows_the_fault(fault, dtype):
    right, wrong, _ = FAULTS[fault]
    patterns = (values.usual(dtype), *values.unusual(dtype, elementwise=False))
    inputs = [values.generate(pattern, (131,), dtype, seed=0).data for pattern in patterns]
    with np.errstate(all="ignore"):
        assert any(right(x) != wrong(x) for x in inputs if not np.isnan(right(x)))


def test_the_first_case_already_shows_a_wrong_minimum(run):
    """`--ordinary` has no other values, and `--thorough` compiles few others."""
    code = "x.amin() if torch.get_num_threads() == 1 else x.amin().clamp(max=1)"
    report = run(code, dtypes="uint8", shapes=["4096"], axes="target", ordinary=True)
    assert report.verdict == "beyond tolerance"
