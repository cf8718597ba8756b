"""The values that undefined names get."""

import ast

import pytest
import torch

from opfinder.errors import UsageError
from opfinder.runtime.operands import assume, parse_overrides
from opfinder.runtime.options import OPERAND_DTYPES


def assumed(code, shape=(), dtype=(), **options):
    overrides = parse_overrides(shape, dtype, **options)
    return {name: value for name, value, *_ in assume(ast.parse(code).body, overrides)}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x[0,1]=1", ["x"]),
        ("y = 1; x + y", ["x"]),
        ("x = x + 1", ["x"]),
        ("[v * w for v in range(3)]", ["w"]),
        ("def f(a): return a + b\nf(c)", ["b", "c"]),
        ("torch.relu(input)", ["input"]),
        ("import math; math.pi * len(np.ones(2))", []),
        ("model(x)", ["x"]),
        ("os.getcwd(); opt.step()", []),
        ("x: Tensor = y", ["y"]),
    ],
)
def test_which_names_are_undefined(code, expected):
    assert list(assumed(code)) == expected


@pytest.mark.parametrize(
    "code",
    [
        "a @ b",
        "k @ q",
        "q @ k.T",
        "x[k] + k.sum()",
        "x[input_ids]",
        "x.flatten(start_dim)",
        "F.cross_entropy(logits, target, ignore_index=i)",
        "a.T @ b",
        "a @ b.T",
        "a @ b @ c",
        "torch.bmm(a, b)",
        "a.mv(v)",
        "torch.addmm(c, a, b)",
        "F.linear(x, w, b)",
        "F.conv2d(x, w, b)",
        "F.max_pool2d(x, 2)",
        "F.batch_norm(x, mean, var, training=True)",
        "F.layer_norm(x, (4,), w, b)",
        "F.cross_entropy(logits, target)",
        "F.embedding(ids, table)",
        "F.scaled_dot_product_attention(q, k, v)",
        "torch.linalg.inv(a)",
        "torch.linalg.cholesky(a)",
        "x.item()",
        "float(x)",
        "x.sum().backward()",
        "torch.autograd.grad(x.sum(), x)",
        "x[mask] = 0",
        "(x @ x)[mask]",
        "x[idx]",
        "x[i, j]",
        "x[:n]",
        "x.float() @ y",
        "x & y",
        "~x",
        "x << 1",
        "x.gather(dim, index)",
        "x.softmax(dim=d)",
        "x.to(device, dtype)",
        "torch.where(c, x, y)",
        "torch.zeros(shape)",
        "torch.from_numpy(a)",
    ],
)
def test_the_assumed_values_suit_their_use(code):
    scope = {"torch": torch, "F": torch.nn.functional}
    values = {name: eval(value, scope) for name, value in assumed(code).items()}
    assert values
    exec(code, scope | values)


def test_options_apply_to_all_names_or_to_one():
    assert assumed("x + y", shape=["2x3", "y=(3,)"], dtype=["x=half"]) == {
        "x": "torch.rand(2, 3, dtype=torch.float16)",
        "y": "torch.rand(3)",
    }


def test_the_spellings_that_run_takes_work_here_too():
    assert assumed("x + y", shape=(2, 3), dtype="x=BF16, y=torch.uint16") == {
        "x": "torch.rand(2, 3, dtype=torch.bfloat16)",
        "y": "torch.randint(1, 10, (2, 3), dtype=torch.uint16)",
    }


def test_the_last_of_a_repeated_option_holds():
    assert assumed("x", shape=["2", "3"], dtype=["half", "double"]) == {
        "x": "torch.rand(3, dtype=torch.float64)"
    }


@pytest.mark.parametrize("dtype", OPERAND_DTYPES)
def test_every_dtype_that_the_option_takes_can_be_drawn(dtype):
    assert eval(assumed("x", dtype=dtype)["x"]).dtype == getattr(torch, dtype)


def test_a_general_dtype_leaves_masks_and_indices_usable():
    values = assumed("x[mask]; x[idx]", dtype=["float64"], requires_grad=True, device="cuda")
    assert values == {
        "x": "torch.rand(3, 4, dtype=torch.float64, device='cuda', requires_grad=True)",
        "mask": "torch.rand(3, 4, device='cuda') > 0.5",
        "idx": "torch.randint(0, 3, (2,), device='cuda')",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": ["2,-1"]}, "'2,-1' is not a shape"),
        ({"shape": ["z=2"]}, "z is not an undefined name in the snippet; these are: x"),
        ({"dtype": ["half,float"]}, "gives several dtypes"),
        ({"dtype": "all"}, "gives several dtypes"),
        ({"dtype": ["float31"]}, "'float31' is not a dtype"),
        ({"dtype": ["int32"], "requires_grad": True}, "int32 tensors cannot require gradients"),
    ],
)
def test_unusable_options_name_their_fault(options, message):
    with pytest.raises(UsageError, match=message):
        assumed("x + 1", **options)
