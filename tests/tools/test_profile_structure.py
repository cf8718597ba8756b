"""A profile's figures are its own, and a kernel gets the place that its launch and its name support."""

import io
import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import opfinder
from opfinder.errors import NotFoundError, UsageError
from opfinder.profiles import trace_events

GEMM = "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_16x6_tn_align4>(Params)"
SEND = "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclDevComm*, unsigned long, ncclWork*)"


def event(category, name, start, duration, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": 1,
        "ts": start,
        "dur": duration,
        "args": args,
    }


def launched(kernel, *around):
    """A trace of one kernel, launched within these pairs of category and name, outermost first."""
    spans = [
        event(category, name, at, 100 - 2 * at, **dict(args))
        for at, (category, name, *args) in enumerate(around)
    ]
    ids = {"correlation": 9, "External id": 9}
    decoy = event("cpu_op", "aten::view", 500, 5, **{"External id": 9})
    return [
        *spans,
        decoy,
        event("cuda_runtime", "cudaLaunchKernel", 40, 4, **ids),
        event("kernel", kernel, 900, 7, **ids),
    ]


@pytest.fixture(scope="module")
def bundled():
    return opfinder.Finder("bundled")


@pytest.fixture
def read(bundled):
    def profile(content):
        text = content if isinstance(content, str) else json.dumps({"traceEvents": content})
        return opfinder.profile(io.BytesIO(text.encode()), finder=bundled)

    return profile


@pytest.mark.parametrize(
    ("kernel", "operators", "function", "file"),
    [
        (
            "void cudnn::bn_bw_1C11_kernel_new<float>(float)",
            ["cudnn_batch_norm_backward"],
            "Backward",
            "BatchNorm.cpp",
        ),
        (GEMM, ["cudnn_convolution"], "cudnnBackendExecute", "cudnn/Conv_v8.cpp"),
        (GEMM, ["mm"], "cublasSgemm", "CUDABlas.cpp"),
        (GEMM, ["bmm"], "cublasSgemmStridedBatched", "CUDABlas.cpp"),
        (GEMM, ["linear", "addmm"], "cublasLtMatmul", "CUDABlas.cpp"),
        ("void vector_fft<256u, float>(arguments_t)", ["_fft_r2c"], "cufftXtExec", "SpectralOps.cpp"),
        (
            "Memcpy DtoH (Device -> Pinned)",
            ["_local_scalar_dense"],
            "_local_scalar_dense_cuda",
            "CUDAScalar.cu",
        ),
    ],
)
def test_a_librarys_kernel_follows_the_operator_around_its_launch(read, kernel, operators, function, file):
    (found,) = read(launched(kernel, *(("cpu_op", f"aten::{name}") for name in operators))).hotspots
    assert (found.operators, found.operators_inferred) == ((f"aten::{operators[-1]}",), False)
    assert function in found.source.name and found.source.path.endswith(file) and found.source.inferred


@pytest.mark.parametrize(
    ("kernel", "operators", "file"),
    [
        (GEMM, ["aten::mm", "aten::addmm", "aten::bmm"], "CUDABlas.cpp"),
        (
            "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16...",
            ["aten::mm", "aten::addmm", "aten::bmm"],
            "CUDABlas.cpp",
        ),
        ("sm80_xmma_dgrad_implicit_gemm_tf32f32", ["aten::convolution_backward"], "cudnn/Conv_v8.cpp"),
        (
            "ncclDevKernel_AllGather_RING_LL(ncclDevComm*, unsigned long)",
            ["c10d::_allgather_base_"],
            "GroupNCCL.cpp",
        ),
        ("[CUDA memcpy Host-to-Device]", ["aten::copy_"], "Copy.cu"),
        ("void at::native::vectorized_elementwise_kernel<4, at...", [], "CUDALoops.cuh"),
        ("triton_red_fused_mul_sum_native_lay...", ["aten::mul", "aten::sum"], "lowering.py"),
    ],
)
def test_a_name_alone_gets_the_ordinary_operators_or_none(read, kernel, operators, file):
    (found,) = read(launched(kernel)).hotspots
    assert list(found.operators) == operators and found.source.path.endswith(file)


def test_a_gemm_is_placed_at_the_call_for_its_dtype(bundled):
    half, brain = (
        bundled.where(f"ampere_{kind}_s16816gemm_{kind}_64x64_tn").nodes[0] for kind in ("fp16", "bf16")
    )
    assert half.name == brain.name == "cublasGemmEx" and half.line < brain.line


def test_a_collective_is_told_by_its_annotation(read):
    around = [
        ("cpu_op", "c10d::alltoall_base_"),
        ("cpu_op", "record_param_comms"),
        ("user_annotation", "nccl:all_to_all"),
    ]
    (found,) = read(launched(SEND, *around)).hotspots
    assert (found.operators, found.source.name) == (
        ("c10d::alltoall_base_",),
        "ProcessGroupNCCL::alltoall_base",
    )


@pytest.mark.parametrize(
    ("kernel", "operator", "owner"),
    [
        ("void multi_tensor_apply_kernel<TensorListMetadata<4>, AdamFunctor<float>>(int)", "step", "Apex"),
        (
            "void fbgemm_gpu::permute_2D_data_kernel<int>(at::GenericPackedTensorAccessor<int>)",
            "step",
            "FBGEMM",
        ),
        ("void spin_kernel_of_mine<float>(at::GenericPackedTensorAccessor<int>)", "yarn::spin", "yarn"),
    ],
)
def test_another_packages_kernel_is_said_to_be_theirs(read, kernel, operator, owner):
    (found,) = read(launched(kernel, ("cpu_op", operator))).hotspots
    assert found.source is None and f"a kernel of {owner}" in found.note


def test_a_single_row_of_another_package(bundled):
    with pytest.raises(NotFoundError, match="a kernel of vLLM"):
        bundled.where("void vllm::rms_norm_kernel<float>(float*)")


def test_the_module_line_shapes_and_file_of_a_launch(read, cli, tmp_path):
    name = "triton_poi_fused_add_sin_0"
    events = launched(
        name,
        ("python_function", "model.py(12): forward"),
        ("python_function", "nn.Module: Block_3"),
        ("python_function", "torch/nn/modules/module.py(1740): _call_impl"),
        ("cpu_op", name, ("Input Dims", [[4, 8], []]), ("kernel_file", "/tmp/inductor/ab.py")),
    )
    (found,) = read(events).hotspots
    facts = ("Block_3", "model.py:12 in forward", "[4, 8]", "/tmp/inductor/ab.py")
    assert (found.module, found.user_line, found.shapes, found.kernel_file) == facts
    (file := tmp_path / "trace.json").write_text(json.dumps(events))
    printed = cli("where", "--source", "bundled", "--profile", file).stdout
    assert all(fact in printed for fact in facts)


def test_an_operator_that_launches_untimed_kernels_gets_its_cuda_code(read):
    events = [*launched(GEMM, ("cpu_op", "aten::addmm"))[:-1], event("cpu_op", "aten::mul", 200, 50)]
    found = read(events)
    assert [one.source.name for one in found.hotspots[:2]] == ["addmm_out_cuda", "mul_kernel"]
    assert found.clock == "cpu" and "does not time them" in found.notes[0]


def table(*rows, total="10.000ms"):
    """Each row is a name, its own time on the CPU, and that on the GPU, in milliseconds."""
    lines = [f"{name}  1.00%  {cpu}ms  {gpu}ms  {10 * gpu:.2f}%  2" for name, cpu, gpu in rows]
    heading = "Name  Self CPU %  Self CPU  Self CUDA  Self CUDA %  # of Calls"
    return "\n".join([heading, *lines, *([f"Self CUDA time total: {total}"] if total else []), ""])


def figures(profile):
    return profile.microseconds, [(one.name, one.microseconds, one.calls) for one in profile.hotspots]


@pytest.mark.parametrize(
    "text",
    [
        table(("aten::mm", 1, 6), (GEMM, 0, 6)),
        table(("aten::mm", 1, 6), (GEMM, 0, 6), total=""),
        table((GEMM, 0, 6)) + table(("aten::mm", 1, 6), (GEMM, 0, 6)),
        table((GEMM, 0, 6)) + table((GEMM, 0, 7), total="9.000ms"),
        table(("inference", 0, 9), ("inference", 1, 0), (GEMM, 0, 6)),
        table(("inference", 0, 12), (GEMM, 0, 6)),
        table(("## Call CompiledFxGraph f3 ##", 0, 3), ("Optimizer.step#SGD.step", 0, 1), (GEMM, 0, 6)),
    ],
    ids=["cut", "no total", "printed twice", "two profiles", "label", "label alone", "annotations"],
)
def test_a_table_keeps_its_own_total_and_counts_each_kernel_once(read, text):
    assert figures(found := read(text)) == (10_000, [(GEMM, 6000, 2)])
    assert "60% of its total" in found.notes[-1]


def test_operators_stand_for_the_kernels_that_a_table_leaves_out(read):
    found = read(table(("inference", 0, 10), ("aten::cudnn_convolution", 1, 8)))
    assert figures(found) == (10_000, [("aten::cudnn_convolution", 8000, 2)])
    assert found.hotspots[0].source.name == "cudnn_convolution"


def test_rows_that_are_cut_to_one_name_stay_apart(read):
    cut = "void at::native::vectorized_elementwise_kernel<4, at..."
    assert figures(read(table((cut, 0, 6), (cut, 0, 4)))) == (10_000, [(cut, 6000, 2), (cut, 4000, 2)])


def test_torchs_own_export_with_a_quote_in_a_label(bundled, tmp_path):
    x = torch.ones(300, 300)
    with (
        torch.profiler.profile(record_shapes=True) as recorded,
        torch.profiler.record_function('the "first" one'),
    ):
        x @ x
    recorded.export_chrome_trace(str(tmp_path / "trace.json"))
    by_name = {one.name: one for one in opfinder.profile(tmp_path / "trace.json", finder=bundled).hotspots}
    assert by_name["aten::mm"].shapes == "[300, 300], [300, 300]"


@given(
    st.lists(st.text('ab "(),\\', max_size=12), max_size=6), st.integers(1, 80), st.sampled_from(["", "\n  "])
)
def test_events_survive_any_block_size_and_unescaped_names(names, block, space):
    written = (
        f'{{{space}"ph": "X", "name": "{name}x", "pid": {at}, "args": {{}}{space}}}'
        for at, name in enumerate(names)
    )
    text = f'{{"devices": [{{"id": 0}}], "traceEvents": [{",".join(written)}]}}'
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace_events, "_BLOCK", block)
        events = list(trace_events.trace_events(text[:1], io.StringIO(text[1:])))
    assert [one["pid"] for one in events] == list(range(len(names)))
    assert all(one["name"] == f"{name}x" for one, name in zip(events, names, strict=True) if "\\" not in name)


PIECES = [
    "Name",
    "Self CPU",
    "Self CUDA",
    "Total Time (ns)",
    "Duration",
    "Metric Name",
    "Kernel Name",
    "5",
    "1.0%",
]


@given(
    st.lists(
        st.sampled_from([*PIECES, "2ms", ",", "  ", "\n", '"', "--", "[{", '"ph": "X"', "}]"]), max_size=30
    )
)
def test_any_text_gives_a_profile_or_a_refusal(bundled, pieces):
    try:
        assert opfinder.profile(io.BytesIO("".join(pieces).encode()), finder=bundled).names
    except UsageError as error:
        assert len(str(error)) < 250
