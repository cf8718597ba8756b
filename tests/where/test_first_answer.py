"""Which code leads an answer: the GPU kernel of an ordinary call, and the kernels of a composite."""

import pytest

from tests.trees import finder_for

TREE = """
--- native/native_functions.yaml
- func: squash(Tensor self, int dim) -> Tensor
  dispatch:
    CUDA: squash_cuda
- func: pick(Tensor self, Tensor index) -> Tensor
  dispatch:
    CUDA: pick_cuda
- func: level(Tensor self) -> Tensor
  dispatch:
    CUDA: level_cuda
- func: spread(Tensor self) -> Tensor
  dispatch:
    CUDA: spread_cuda
- func: score(Tensor self, Tensor index) -> Tensor
- func: choose(Tensor mask) -> Tensor
- func: choose.self(Tensor mask, Tensor self) -> Tensor
--- native/Score.cpp
namespace at::native {
Tensor score(const Tensor& self, const Tensor& index) {
  return at::pick(at::squash(self, -1), index);
}
Tensor choose(const Tensor& mask) { return at::spread(mask); }
Tensor choose(const Tensor& mask, const Tensor& self) { return at::level(self); }
}
--- native/cuda/Kernels.cu
namespace at::native {
__global__ void squash_strided(float* x) {}
__global__ void squash_in_one_warp(float* x, int n) {}
__global__ void squash_in_a_whole_block(float* x, int n) {}
Tensor squash_cuda(const Tensor& self, int64_t dim) {
  int64_t inner_size = 1;
  for (int64_t i = dim + 1; i < self.dim(); ++i) inner_size *= self.size(i);
  int64_t row = self.size(dim);
  if (inner_size == 1) {
    if (row <= 512) {
      squash_in_one_warp<<<1, 32>>>(self.data_ptr<float>(), row);
    } else {
      squash_in_a_whole_block<<<1, 256>>>(self.data_ptr<float>(), row);
    }
  } else {
    squash_strided<<<1, 256>>>(self.data_ptr<float>());
  }
  return self;
}

__global__ void pick_few(float* x) {}
__global__ void pick_many(float* x) {}
Tensor pick_cuda(const Tensor& self, const Tensor& index) {
  auto count = index.numel();
  if (count <= 8) {
    pick_few<<<1, 8>>>(self.data_ptr<float>());
  } else {
    pick_many<<<1, 256>>>(self.data_ptr<float>());
  }
  return self;
}

__global__ void level_kernel(float* x) {}
__global__ void level_kernel_vec(float* x) {}
Tensor level_cuda(const Tensor& self) {
  bool fits = line_up(self);
  if (!fits) {
    level_kernel<<<1, 256>>>(self.data_ptr<float>());
  } else {
    level_kernel_vec<<<1, 256>>>(self.data_ptr<float>());
  }
  return self;
}

struct RunningMoments {
  float reduce(float sum, float x) const { return sum + x * x; }
};
Tensor spread_cuda(const Tensor& self) {
  gpu_reduce_kernel(self, RunningMoments{});
  return self;
}
}
"""


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    return finder_for(tmp_path_factory, TREE)


def on(finder, query, device="cuda"):
    return finder.where(query, complete=False).answer[device]


@pytest.mark.parametrize(
    ("query", "kernels"),
    [
        (
            "torch.squash(x, -1)",
            [("squash_in_one_warp", "row <= 512"), ("squash_in_a_whole_block", "row > 512")],
        ),
        ("torch.pick", [("pick_many", "count > 8"), ("pick_few", "count <= 8")]),
        ("torch.level", [("level_kernel_vec", "fits"), ("level_kernel", "!fits")]),
        ("torch.spread", [("RunningMoments", None)]),
    ],
    ids=["the last dimension", "many elements", "aligned memory", "a functor of another name"],
)
def test_an_ordinary_calls_kernel_comes_first_and_its_rivals_have_conditions(finder, query, kernels):
    assert [(node.name, node.condition) for node in on(finder, query)[1:]] == kernels


def test_another_dimension_takes_the_strided_kernel(finder):
    launched = on(finder, "torch.squash(x, 0)")[1]
    assert (launched.name, launched.condition) == ("squash_strided", "inner_size != 1")


def test_a_composite_leads_with_its_operators_kernels_in_the_order_of_their_calls(finder):
    assert [(node.name, node.note) for node in on(finder, "torch.score")] == [
        ("squash_cuda", "for squash"),
        ("squash_in_one_warp", "for squash"),
        ("pick_cuda", "for pick"),
        ("pick_many", "for pick"),
        ("score", None),
    ]


def test_a_name_without_an_overload_means_the_one_on_a_tensor(finder):
    assert on(finder, "aten::choose")[0].name == "level_cuda"
    assert on(finder, "aten::choose.default")[0].name == "spread_cuda"


@pytest.mark.parametrize(
    ("query", "kernel"),
    [
        ("F.softmax(x, dim=-1)", "softmax_warp_forward"),
        ("F.softmax(x, dim=0)", "cunn_SpatialSoftMaxForward"),
        ("aten::_log_softmax_backward_data", "softmax_warp_backward"),
        ("F.layer_norm", "vectorized_layer_norm_kernel"),
        ("F.dropout", "fused_dropout_kernel_vec"),
        ("x.index_add_(0, idx, y)", "indexFuncLargeIndex"),
        ('F.nll_loss(x, idx, reduction="none")', "nll_loss_forward_no_reduce_cuda_kernel"),
        ("torch.std", "WelfordOps"),
        ("torch.argmax", "ArgMaxOps"),
        ("x + y", "CUDAFunctor_add"),
    ],
)
def test_the_second_cuda_answer_is_what_is_launched(bundled, query, kernel):
    assert on(bundled, query)[1].name == kernel


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("F.cross_entropy(x, idx)", ["log_softmax_lastdim_kernel_impl", "nll_loss_forward_out_cpu"]),
        ("torch.einsum", ["bmm_out_cpu"]),
        ("F.rms_norm", ["rms_norm_symint"]),
        ("F.one_hot", ["one_hot"]),
        ("nn.GRU", ["gru"]),
        ("flex_attention", ["math_attention"]),
        ("clip_grad_norm_", ["_clip_grads_with_norm_"]),
    ],
)
def test_a_composite_leads_only_with_code_that_makes_its_result(bundled, query, first):
    assert [node.name.rpartition(".")[2] for node in on(bundled, query, "cpu")[: len(first)]] == first


def test_code_that_allocates_its_result_does_not_end_at_the_allocation(bundled):
    assert on(bundled, "DataParallel")[0].name.endswith("DataParallel")


def test_the_terminal_names_each_kernel_with_its_condition(cli):
    headline = cli("where", "torch.index_select", "--device", "cuda").stdout.partition("\n\n")[0].split()
    assert " ".join(word for word in headline if "/" not in word).endswith(
        "indexSelectLargeIndex if numIndices > 16 indexSelectSmallIndex if numIndices <= 16"
    )


def test_why_weighs_the_first_part_of_a_composite(bundled):
    first = bundled.where("F.cross_entropy", devices=["cpu"], why=True, complete=False).why["cpu"][0]
    assert first.node.name == "log_softmax_lastdim_kernel_impl" and first.reasons
