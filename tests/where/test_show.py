"""`--show` prints the lines that compute, and folds the rest."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opfinder import Finder
from opfinder.excerpts.cpp import read_cpp
from opfinder.excerpts.python import PythonFile
from tests.sources.trees import write
from tests.trees import finder_for, write_tree

BOOKKEEPING = "\n".join(f"  int64_t offset{n} = stride * {n} + 1;" for n in range(200))
TREE = f"""
--- native/native_functions.yaml
- func: ease(Tensor self) -> Tensor
  dispatch:
    CPU, CUDA: ease

- func: sprawl(Tensor self) -> Tensor
  dispatch:
    CPU: sprawl_cpu

- func: soothe(Tensor self) -> Tensor
--- tools/autograd/derivatives.yaml
- name: ease(Tensor self) -> Tensor
  self: grad * ease(self)

- name: sprawl(Tensor self) -> Tensor
  self: grad
--- native/Ease.h
namespace at::native {{
template <typename T>
T ease_curve(T x) {{
  return x * x * (3 - 2 * x);
}}
template <typename T>
T ease_curve_inverse(T x) {{
  return 0.5 - std::sin(std::asin(1 - 2 * x) / 3);
}}
template <typename T>
T ease_on_circle(T z) {{
  return z / std::abs(z);
}}
template <typename scalar_t>
struct EaseOps {{
  scalar_t reduce(scalar_t total, scalar_t x) const {{
    return total + x * x;
  }}
}};
}}
--- native/Ease.cpp
namespace at::native {{
DEFINE_DISPATCH(ease_stub);
Tensor ease(const Tensor& self) {{
  ease_stub(self.device().type(), self);
  return self;
}}
Tensor soothe(const Tensor& self) {{
  return at::ease(self);
}}
Tensor sprawl_cpu(const Tensor& self) {{
  int64_t stride = self.stride(0);
  float* data = self.data_ptr<float>();
{BOOKKEEPING}
  for (int64_t i = 0; i < self.numel(); i++) {{
    data[i * stride] = std::exp(data[i * stride]) - 1;
  }}
  return self;
}}
}}
--- native/cpu/EaseKernel.cpp
#include <ATen/native/Ease.h>
namespace at::native {{
void ease_kernel(TensorIteratorBase& iter, bool inverse) {{
  TORCH_CHECK(iter.numel() > 0,
      "nothing to ease");
  if (isComplexType(iter.dtype())) {{
    cpu_kernel(iter, [](scalar_t z) {{ return ease_on_circle(z); }});
  }} else {{
#ifdef USE_ROCM
    prepare_for_another_build();
#endif
    cpu_kernel(iter, [=](scalar_t x) {{ return inverse ? ease_curve_inverse(x) : ease_curve(x); }});
  }}
}}
REGISTER_DISPATCH(ease_stub, &ease_kernel);
}}
--- native/cuda/EaseKernel.cu
#include <ATen/native/Ease.h>
namespace at::native {{
template <typename scalar_t>
void launch_ease(TensorIterator& iter) {{
  gpu_reduce_kernel<scalar_t>(iter, EaseOps<scalar_t>{{}});
}}
void ease_kernel_cuda(TensorIterator& iter) {{
  launch_ease<float>(iter);
}}
REGISTER_DISPATCH(ease_stub, &ease_kernel_cuda);
}}
"""
WHEEL = {
    "torch-2.99.0.dist-info/METADATA": "Name: torch\nVersion: 2.99.0\n",
    "torch/__init__.py": "from torch import nn\n",
    "torch/version.py": "__version__ = '2.99.0'\n",
    "torch/nn/functional.py": "import torch\n",
    "torchgen/packaged/ATen/native/native_functions.yaml": "".join(
        f"- func: {name}(Tensor self) -> Tensor\n  dispatch:\n    CPU: {name}_cpu\n\n"
        for name in ("glow", "fade")
    ),
    "torch/_decomp/decompositions.py": '''\
def _halo(x):
    return torch.exp(-x * x)


@register_decomposition(aten.glow)
def glow(x):
    """Brightens the middle."""
    torch._check(x.dim() > 0, lambda: "glow needs a dimension")
    return _halo(x)
''',
}


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    return finder_for(tmp_path_factory, TREE)


def shown(finder, query, device="cpu", backward=False, **options):
    """Each excerpt's text, by the name of its function."""
    listing = finder.code(finder.where(query, [device], backward=backward), **options)
    return {one.node.name: "\n".join(line.text for line in one.lines) for one in listing.excerpts}


def test_a_header_helper_is_followed_but_not_its_variant_or_another_dtypes(finder):
    code = shown(finder, "ease")
    assert list(code) == ["ease_kernel", "ease_curve"]
    assert "x * x * (3 - 2 * x)" in code["ease_curve"]


def test_checks_other_dtypes_and_other_builds_are_folded_and_named(finder):
    kernel = shown(finder, "ease")["ease_kernel"]
    assert not any(text in kernel for text in ("nothing to ease", "ease_on_circle", "another_build"))
    assert {"checks", "other dtypes", "other builds"} <= set(kernel.split("\n"))


def test_another_dtype_keeps_its_branch(finder):
    assert "ease_on_circle" in shown(finder, "ease", dtype="complex64")


def test_a_functor_is_reached_through_a_template_wrapper(finder):
    assert "total + x * x" in shown(finder, "ease", "cuda")["EaseOps"]


def test_a_long_function_keeps_its_arithmetic_and_loses_its_indices(finder):
    code = shown(finder, "sprawl")["sprawl_cpu"]
    assert "std::exp" in code and "for (int64_t i" in code and "offset7" not in code


def test_without_a_limit_nothing_is_folded(finder):
    assert "offset199" in shown(finder, "sprawl", most_lines=None)["sprawl_cpu"]
    assert "nothing to ease" in shown(finder, "ease", most_lines=None)["ease_kernel"]


def test_a_composite_shows_its_call_and_the_kernel_below(finder):
    code = shown(finder, "soothe")
    assert "at::ease(self)" in code["soothe"] and "ease_curve" in code


def test_a_backward_starts_with_its_own_formula(finder):
    name, formula = next(iter(shown(finder, "ease", backward=True).items()))
    assert name == "EaseBackward0"
    assert formula.endswith("self: grad * ease(self)")


def test_every_line_has_its_number_in_the_file(finder):
    for excerpt in finder.code(finder.where("ease")).excerpts:
        source = finder.source.local_file(excerpt.node.path).read_text().split("\n")
        assert all(source[number - 1].strip() == text.strip() for number, text in excerpt.lines if number)


def test_the_command_keeps_to_150_lines_unless_all_is_given(cli, tmp_path):
    tree = write_tree(tmp_path, TREE.replace("int64_t offset", "data[0] *= 2; int64_t offset"))
    short, whole = (
        cli("where", "sprawl", "--show", "--source", tree, *more).stdout for more in ([], ["--all"])
    )
    assert "std::exp" in short
    assert short.count("\n") <= 150 < whole.count("\n")


def test_a_wheel_shows_the_python_reference_and_says_that_it_is_no_kernel(cli, tmp_path):
    printed = cli("where", "aten::glow", "--show", "--source", write(tmp_path, WHEEL)).stdout
    assert "reference for aten::glow, and not the kernel" in printed and "torch.exp(-x * x)" in printed
    assert "Brightens" not in printed and "needs a dimension" not in printed
    assert "opfinder fetch 2.99.0" in printed.splitlines()[-1]


def test_a_wheel_without_a_reference_shows_the_schema(tmp_path):
    (entry,) = shown(Finder(write(tmp_path, WHEEL)), "aten::fade").values()
    assert entry.startswith("- func: fade(") and entry.endswith("CPU: fade_cpu")


@pytest.mark.parametrize(
    ("statement", "computes"),
    [
        ("out[i] = in[i] * alpha;", True),
        ("auto v = Vec::loadu(in + i).exp();", True),
        ("*out += in[0];", True),
        ("Moments found = moments_of(in, i); out[0] = found.mean * 2;", True),
        ("auto x = in[i]; out[i] = x > 0 ? x : 0;", True),
        ("out[i * 2 + 1] = in[i - 1];", False),
        ("const scalar_t* row = in + i * 4;", False),
        ("auto end = std::min(i + 4, self.size(0) - 1);", False),
    ],
)
def test_arithmetic_on_elements_is_told_from_that_on_indices(statement, computes):
    source = [
        "void f(Tensor self, const scalar_t* in, scalar_t* out, float alpha, int64_t i) {",
        statement,
        "}",
    ]
    assert bool(read_cpp("f.cpp", source, range(1, 4), True).operations) == computes


TOKENS = [
    *"(){}[];<>*=!,:",
    "if",
    "else",
    "float",
    "x",
    "x",
    "[&]",
    "&&",
    "#if A",
    "#else",
    "#endif",
    "def",
    "/*",
]


@given(st.lists(st.lists(st.sampled_from(TOKENS), max_size=8).map(" ".join), min_size=1, max_size=6))
def test_broken_code_is_read_without_lines_from_elsewhere(source):
    lines = range(1, len(source) + 1)
    assert read_cpp("f.cu", source, lines, True).essence(lines, 100) <= set(lines)
    assert set(PythonFile.parse(source).by_line) <= set(lines)


@pytest.mark.slow
def test_a_composite_on_the_installed_torch_shows_the_references_of_its_parts():
    names = " ".join(shown(Finder("installed"), "F.cross_entropy(x, idx)"))
    assert "log_softmax" in names and "nll_loss" in names


@pytest.mark.real_source
@pytest.mark.parametrize(
    ("query", "device", "arithmetic"),
    [
        ("torch.lerp", "cuda", "self + weight * (end - self)"),
        ("torch.std", "cpu", "acc.m2 + delta * new_delta"),
        ("F.gelu", "cpu", "std::erf("),
        ("F.layer_norm", "cpu", "std::sqrt(rstd_val + eps)"),
        ("F.layer_norm", "cuda", "rsqrt(wd.sigma2 + eps)"),
        ("torch.logsumexp", "cpu", ".exp_()"),
        ("torch._fused_sgd_", "cuda", "momentum * "),
        ("torch.floor_divide", "cuda", "std::fmod(a, b)"),
    ],
)
def test_real_kernels_are_followed_to_their_arithmetic(real_tree, query, device, arithmetic):
    assert arithmetic in "".join(shown(Finder(real_tree), query, device).values())
