"""The arguments of a query decide the branch, through wrappers, overloads, enums and parameters."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opfinder.errors import UsageError
from opfinder.resolve.evaluation.profile import CallProfile, judge
from opfinder.resolve.values import FALSE, OPEN, PREFERABLY, RARELY, TRUE, USUALLY
from tests.trees import finder_for
from tests.where.trails import best, node

KERNELS = ("soft", "hard", "short", "long", "seeded", "half", "mean", "plain")
KERNEL = "void NAME_kernel(const Tensor& self) {}\nREGISTER_DISPATCH(NAME_stub, &NAME_kernel);\n"
TREE = f"""
--- native/native_functions.yaml
- func: sand(Tensor self, int[1] passes=1, str grit="soft", bool wet=False, Tensor? seed=None,
    int reduction=Mean) -> Tensor
  dispatch:
    CPU: sand
- func: rub(Tensor self, int reduction=Mean) -> Tensor
  dispatch:
    CPU: rub
- func: buff(Tensor self) -> Tensor
  dispatch:
    CPU: buff
--- native/Sand.cpp
namespace at::native {{
namespace Reduction {{ enum Reduction {{ None, Mean, Sum }}; }}
enum class Grit {{ Soft, Hard }};
{" ".join(f"DEFINE_DISPATCH({name}_stub);" for name in KERNELS)}

static Grit grit_of(std::string_view name) {{
  if (name == "soft") {{ return Grit::Soft; }}
  return Grit::Hard;
}}

template <bool wet>
static void sand_with(const Tensor& self, IntArrayRef passes, Grit grit) {{
  if (wet) {{
    if (passes.size() == 1) {{ short_stub(kCPU, self); }} else {{ long_stub(kCPU, self); }}
    return;
  }}
  switch (grit) {{
    case Grit::Soft: soft_stub(kCPU, self); break;
    case Grit::Hard: hard_stub(kCPU, self); break;
  }}
}}

Tensor sand(const Tensor& self, IntArrayRef passes, std::string_view grit, bool wet,
            const std::optional<Tensor>& seed, int64_t reduction) {{
  if (seed.has_value() && reduction == Reduction::Sum) {{
    seeded_stub(kCPU, self);
  }} else if (wet) {{
    sand_with<true>(self, passes, grit_of(grit));
  }} else {{
    sand_with<false>(self, passes, grit_of(grit));
  }}
  return self;
}}

Tensor rub(const Tensor& self, int64_t reduction) {{
  if (reduction == Reduction::Mean) {{ mean_stub(kCPU, self); }} else {{ plain_stub(kCPU, self); }}
  return self;
}}

Tensor buff(const Tensor& self) {{
  if (self.scalar_type() == kHalf) {{ half_stub(kCPU, self); }} else {{ plain_stub(kCPU, self); }}
  return self;
}}
}}
--- native/cpu/SandKernel.cpp
namespace at::native {{
{"".join(KERNEL.replace("NAME", name) for name in KERNELS)}
}}
--- torch/nn/__init__.py
from .modules import Rub, Sand
--- torch/nn/functional.py
import torch

def as_enum(reduction):
    if reduction == "none":
        number = 0
    elif reduction == "mean":
        number = 1
    else:
        raise ValueError(reduction)
    return number

def rub(input, reduction="mean"):
    return torch.rub(input, as_enum(reduction))

def sand(input, *args, **kwargs):
    return torch.sand(input, *args, **kwargs)

def coarse(input, grit=None):
    return sand(input, grit=grit or "hard")
--- torch/nn/modules.py
from torch.nn import functional as F

class Base:
    def __init__(self, reduction):
        self.reduction = reduction

class Rub(Base):
    def __init__(self, reduction="mean"):
        super().__init__(reduction)

    def forward(self, input):
        return F.rub(input, self.reduction)

class Sand:
    def __init__(self, passes):
        self.passes = _pair(passes)
        self.prepare()

    def prepare(self):
        return None

    def forward(self, input):
        return F.sand(input, self.passes, wet=True)
"""


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    return finder_for(tmp_path_factory, TREE)


@pytest.mark.parametrize(
    ("query", "kernel"),
    [
        ("torch.sand", "soft"),
        ("torch.sand(x)", "soft"),
        ("torch.sand(x, grit='hard')", "hard"),
        ("torch.sand(x, 1, 'hard')", "hard"),
        ("torch.sand(x, 3, wet=True)", "short"),
        ("torch.sand(x, [3, 4], wet=True)", "long"),
        ("torch.sand(x, seed=s, reduction=2)", "seeded"),
        ("torch.sand(x, seed=None, reduction=2)", "soft"),
        ("F.sand(x, grit='hard')", "hard"),
        ("F.coarse(x)", "hard"),
        ("F.coarse(x, 'soft')", "soft"),
        ("F.rub", "mean"),
        ("F.rub(x, reduction='none')", "plain"),
        ("nn.Rub", "mean"),
        ("nn.Rub('none')", "plain"),
        ("nn.Rub(reduction='none')(x)", "plain"),
        ("nn.Rub('none').forward(x)", "plain"),
        ("nn.Sand(3)", "long"),
    ],
)
def test_arguments_pick_the_kernel(finder, query, kernel):
    assert best(finder.where(query))["cpu"] == f"{kernel}_kernel"


def test_a_branch_that_is_ruled_out_stays_in_the_whole_trail_and_is_marked(finder):
    answer = finder.where("torch.sand(x, grit='hard')")
    assert node(answer, "soft_stub").ruled_out and not node(answer, "hard_stub").ruled_out
    assert [kernel.name for kernel in answer.answer["cpu"]] == ["hard_kernel"]


@pytest.mark.parametrize("query", ["torch.sand", "torch.sand(x, grit=g)", "torch.sand(x, **options)"])
def test_what_the_query_leaves_open_is_not_ruled_out(finder, query):
    assert not node(finder.where(query), "hard_stub").ruled_out


def test_dtype_picks_the_branch(finder):
    assert best(finder.where("buff"))["cpu"] == "plain_kernel"
    assert best(finder.where("buff", dtype="fp16"))["cpu"] == "half_kernel"
    with pytest.raises(UsageError, match="no dtype is named float17"):
        finder.where("buff", dtype="float17")


def test_why_names_the_feature_that_decided(finder, cli):
    done = cli("where", "--source", finder.source.root, "--why", "--json", "F.rub(x, reduction='none')")
    first, second = json.loads(done.stdout)["why"]["cpu"]
    assert (first["name"], second["name"]) == ("plain_kernel", "mean_kernel")
    assert second["features"][0]["name"] == "in a branch that the call rules out"
    assert first["cost"] == pytest.approx(sum(feature["weight"] for feature in first["features"]))


def test_a_constructor_shows_its_initialisation(finder):
    assert node(finder.where("nn.Sand(3)"), "torch.nn.modules.Sand.prepare").main


@pytest.mark.parametrize("name", ["relationship", "use_temps", "half_pixel", "metadata", "metallic"])
def test_a_word_inside_another_says_nothing(name):
    assert judge(name, CallProfile("cpu")) == OPEN


TRUTHS = st.sampled_from([TRUE, USUALLY, PREFERABLY, OPEN, PREFERABLY.negated(), RARELY, FALSE])


@given(TRUTHS, TRUTHS)
def test_truths_obey_de_morgan_and_always_leave_one_side_unsurprising(first, second):
    assert first.both(second).negated() == first.negated().either(second.negated())
    assert min(first.both(second)) == 0


@pytest.mark.parametrize(
    ("query", "device", "name"),
    [
        ("torch.multinomial(p, 1)", "cpu", "multinomial"),
        ("torch.multinomial(p, 3, replacement=True)", "cpu", "multinomial_with_replacement_kernel_impl"),
        ("F.gelu(x, approximate='tanh')", "cpu", "GeluKernelImpl"),
        ("F.pad(x, (1, 2), 'reflect')", "cpu", "reflection_pad1d_kernel_impl"),
        ("torch.stft", "cpu", "_fft_r2c_mkl"),
        ("nn.ReflectionPad2d", "cuda", "reflection_pad2d_cuda"),
        ("F.interpolate(x, size=(8, 8, 8), mode='trilinear')", "cpu", "upsample_trilinear3d_kernel_impl"),
        ("F.softmax(x, dim=0)", "cpu", "softmax_kernel_impl"),
        ("F.softmax(x, dim=-1)", "cpu", "softmax_lastdim_kernel_impl"),
        ("torch.max(u, v)", "cpu", "maximum_kernel"),
        ("torch.max(u, dim)", "cpu", "max_kernel_impl"),
        ("optim.Adam(params)", "cuda", "torch.optim.adam._multi_tensor_adam"),
        ("optim.Adam(params, foreach=False)", "cuda", "torch.optim.adam._single_tensor_adam"),
        ("optim.Adam(params, fused=True).step()", "cpu", "fused_adam_kernel"),
    ],
)
def test_real_calls(bundled, query, device, name):
    assert best(bundled.where(query, complete=False))[device] == name


@pytest.mark.parametrize(
    ("query", "options", "device", "routine"),
    [
        ("torch.linalg.lstsq(a, b)", {}, "cpu", "sgelsy_"),
        ("torch.linalg.lstsq(a, b, driver='gelsd')", {}, "cpu", "sgelsd_"),
        ("torch.linalg.svd(a)", {}, "cuda", "cusolverDnSgesvdj"),
        ("torch.mm", {"dtype": "float64"}, "cuda", "cublasDgemm"),
        ("F.conv2d", {}, "cuda", "cudnnBackendExecute"),
    ],
)
def test_real_library_routines(bundled, query, options, device, routine):
    assert bundled.where(query, complete=False, **options).answer[device][1].name == routine


@pytest.mark.parametrize(
    ("query", "chooser"),
    [("F.conv2d", "_select_conv_backend"), ("F.scaled_dot_product_attention", "_fused_sdp_choice_stub")],
)
def test_the_first_screen_names_the_function_that_chooses(bundled, query, chooser):
    found = node(bundled.where(query, complete=False), chooser)
    assert found.main and found.note_kind == "chooses"


def test_attention_does_not_take_the_dtypes_of_its_mask(bundled):
    assert "bool" not in bundled.where("F.scaled_dot_product_attention").answer["cpu"][0].dtypes


def test_no_cpu_answer_is_in_a_cuda_file(bundled):
    assert not [kernel for kernel in bundled.where("nn.Dropout").answer["cpu"] if "/cuda/" in kernel.path]


HANDED_STUBS = f"""
--- native/native_functions.yaml
- func: polish(Tensor self, int? passes=None) -> Tensor
  dispatch:
    CPU: polish
--- native/Polish.cpp
namespace at::native {{
DEFINE_DISPATCH(long_stub); DEFINE_DISPATCH(short_stub);

template <typename Counted, typename Once>
void polish_with(const Tensor& self, Counted& counted, Once& once, std::optional<int64_t> passes) {{
  if (passes.has_value()) {{ counted(kCPU, self); }} else {{ once(kCPU, self); }}
}}

Tensor polish(const Tensor& self, std::optional<int64_t> passes) {{
  polish_with(self, long_stub, short_stub, passes);
  return self;
}}
}}
--- native/cpu/PolishKernel.cpp
namespace at::native {{
{"".join(KERNEL.replace("NAME", name) for name in ("long", "short"))}
}}
"""


def test_a_stub_that_is_handed_to_a_helper_runs_where_the_helper_calls_it(tmp_path_factory):
    finder = finder_for(tmp_path_factory, HANDED_STUBS)
    assert best(finder.where("torch.polish(x)", ["cpu"])) == {"cpu": "short_kernel"}
    assert best(finder.where("torch.polish(x, 3)", ["cpu"])) == {"cpu": "long_kernel"}
