"""What the user types: targets, shapes, dtypes, names and expressions."""

import contextlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opfinder.errors import UsageError
from opfinder.kernels.arrays import Array
from opfinder.kernels.explaining.reproduce import tensor_code
from opfinder.kernels.inputs import values
from opfinder.kernels.options import parse_options
from opfinder.kernels.programs.division import times_reciprocal
from opfinder.kernels.programs.subject import is_pattern, parse_subject
from opfinder.kernels.programs.syntax import variables
from opfinder.runtime.options import OPERAND_DTYPES, parse_dtypes, parse_shape
from opfinder.runtime.protocol import RawTensor
from opfinder.runtime.settings import Settings
from opfinder.runtime.targets import Target, parse_targets


@pytest.mark.parametrize(
    ("text", "settings", "level", "python"),
    [
        ("cuda:1+tf32=on", Settings("cuda:1", {"tf32": True}), None, None),
        ("CPU:AVX2+threads=3+mkldnn=off", Settings("cpu", {"threads": 3, "mkldnn": False}), "avx2", None),
        ("cpu:plain+threads=2", Settings("cpu", {"threads": 2, "mkldnn": False}), "default", None),
        ("cpu+python=/envs/c++/python+threads=1", Settings("cpu", {"threads": 1}), None, "/envs/c++/python"),
    ],
)
def test_targets(text, settings, level, python):
    assert parse_targets(text) == (Target(text, settings, level, python),)


def test_a_target_named_twice_is_two_targets():
    assert [target.name for target in parse_targets("cpu, cpu,")] == ["cpu", "cpu#2"]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("gpu", "use cpu, cuda"),
        ("cpu:0", "not a target"),
        ("cpu+threads=0", "from 1 to"),
        ("cpu+tf32=on", "only to cuda"),
        ("cpu+speed=3", "unknown setting"),
        ("cpu+mkldnn=maybe", "mkldnn=on"),
        ("cpu+threads=1+threads=2", "twice"),
        (" ,", "names no target"),
    ],
)
def test_bad_targets(text, advice):
    with pytest.raises(UsageError, match=advice):
        parse_targets(text)


@given(
    st.lists(st.integers(0, 99), min_size=1, max_size=4),
    st.sampled_from(["x", ",", ", ", " x ", "X"]),
    st.sampled_from(["{}", "({})", "[{}]"]),
)
def test_shapes_in_every_notation(sizes, separator, brackets):
    assert parse_shape("y=" + brackets.format(separator.join(map(str, sizes)))) == ("y", tuple(sizes))
    assert parse_shape(sizes) == (None, tuple(sizes))


@pytest.mark.parametrize("shape", ["2X3", "(2,3", "torch.Size([2, 3])", (2, 3)], ids=str)
def test_a_run_takes_the_shapes_that_a_trace_takes(shape):
    assert parse_options(shapes=[shape]).shapes == ((None, (2, 3)),)


def test_dtypes_by_their_common_names():
    assert parse_options(dtypes="half, torch.float32,BF16,fp16").dtypes == ("float16", "float32", "bfloat16")


@pytest.mark.parametrize(
    "options",
    [
        {"shapes": ["3x-1"]},
        {"shapes": ["99999x99999"]},
        {"dtypes": "float128"},
        {"axes": "time"},
        {"rtol": float("nan")},
        {"ulp": -1},
        {"seed": -1},
        {"timeout": 0},
    ],
    ids=str,
)
def test_bad_options_name_a_way_out(options):
    with pytest.raises(UsageError, match=r"; (use|give|write|keep) "):
        parse_options(**options)


@pytest.mark.parametrize("parse", [parse_targets, parse_shape, parse_dtypes, parse_subject, is_pattern])
@given(st.text() | st.text("cpuda:+=,x019 .*()[]/\n"))
def test_any_text_is_parsed_or_refused(parse, text):
    with contextlib.suppress(UsageError):
        assert parse(text) is not None


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("div", "torch.div"),
        ("torch.div", "torch.div"),
        (">>> torch.div", "torch.div"),
        ("aten::div.Tensor", "torch.ops.aten.div.Tensor"),
        ("Tensor.item", "torch.Tensor.item"),
        (".item()", "torch.Tensor.item"),
        ("F.gelu", "torch.nn.functional.gelu"),
        ("linalg.svd", "torch.linalg.svd"),
        ("torch::ones_like", "torch.ones_like"),
    ],
)
def test_names(text, function):
    assert parse_subject(text).functions[0] == function


@pytest.mark.parametrize(
    ("text", "code", "names"),
    [
        ("x/3", "x / 3", ["x"]),
        ("x.sum()", "x.sum()", ["x"]),
        ("x[0,1]=1", "x[0, 1] = 1\nx", ["x"]),
        ("h = a @ w; F.relu(h)", "h = a @ w\nF.relu(h)", ["a", "w"]),
        ("sum(t * input for t in x)", "sum((t * input for t in x))", ["x", "input"]),
        ("x * np.pi + pi", "x * np.pi + pi", ["x"]),
        ("signal.mean()*2", "signal.mean() * 2", ["signal"]),
        (">>> y = x / 3\n>>> y.sum()\ntensor(1.)", "y = x / 3\ny.sum()", ["x"]),
        ("    y = x / 3\r\n    y.sum()\r\n", "y = x / 3\ny.sum()", ["x"]),
        (" if True:\n x += 1\nx", "if True:\n    x += 1\nx", ["x"]),
    ],
)
def test_expressions_and_their_operands(text, code, names):
    assert parse_subject(text).code == code
    assert variables(code) == names
    assert parse_subject(parse_subject(text).text).code == code  # a replay reads the text again


def test_a_product_is_not_a_pattern():
    assert [is_pattern(text) for text in ("linalg.*", "*norm*", "x*y", "x**2")] == [True, True, False, False]


def test_only_divisions_by_a_number_have_a_reciprocal_spelling():
    assert times_reciprocal("torch.div(x + 1, 3) + 2 / y + z / 0") == "(x + 1) * (1 / 3) + 2 / y + z / 0"
    assert times_reciprocal("x[0] /= 3; x.div_(7)") == "x[0] *= 1 / 3\nx.mul_(1 / 7)"


def rebuilt(code):
    tensor = eval(code, {"torch": torch, "np": np, "inf": np.inf, "nan": np.nan})
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("dtype", OPERAND_DTYPES)
def test_the_code_for_an_input_makes_its_very_bytes(dtype):
    patterns = (values.usual(dtype), *values.unusual(dtype, True), *values.unusual(dtype, False))
    arrays = [
        values.generate(pattern, shape, dtype, 3) for pattern in patterns for shape in ((), (5,), (4, 9))
    ]
    for array in (*arrays, *values.crossed_specials(1, dtype, 0)):
        again = Array.from_raw(RawTensor(dtype, array.shape, rebuilt(tensor_code(array))))
        np.testing.assert_array_equal(again.values(), array.values())
        zeros = array.values() == 0
        np.testing.assert_array_equal(*(np.signbit(side.values().real)[zeros] for side in (again, array)))


@given(st.floats(width=32, allow_nan=False) | st.sampled_from([np.nan, -np.nan]))
def test_a_printed_float32_reads_back_exactly(value):
    array = Array.of([value], "float32")
    assert rebuilt(tensor_code(array)) == array.bytes
