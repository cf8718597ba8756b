"""`where --profile`, on each profiler's format."""

import gzip
import io
import json

import pytest
import torch

import opfinder
from opfinder.errors import NotFoundError, UsageError

ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, Array<3> >(int)"
GEMM = "ampere_sgemm_128x64_tn"
CHROME = {
    "traceEvents": [
        {"ph": "X", "cat": "cpu_op", "name": "aten::addmm", "ts": 0, "dur": 9, "args": {"External id": 7}},
        {"ph": "X", "cat": "kernel", "name": GEMM, "ts": 1, "dur": 200, "args": {"External id": 7}},
        {"ph": "X", "cat": "kernel", "name": GEMM, "ts": 5, "dur": 100, "args": {"External id": 7}},
        {"ph": "X", "cat": "kernel", "name": ADD, "ts": 9, "dur": 50, "args": {"grid": [1, 1, 1]}},
        {"ph": "M", "name": "process_name", "pid": "Spans", "args": {"name": "python"}},
    ]
}
TABLE = f"""
-----------  ----------  --------  ---------  -----------  ----------
       Name  Self CPU %  Self CPU  Self CUDA  Self CUDA %  # of Calls
-----------  ----------  --------  ---------  -----------  ----------
aten::addmm  90.00%  1.2ms  300.000us  85.71%  2
{GEMM}  0.00%  0.000us  300.000us  85.71%  2
{ADD[:86]}...  0.00%  0.000us  50.000us  14.29%  1
Self CPU time total: 1.3ms
"""
NSYS = f'Processing...\nTime (%),Total Time (ns),Instances,Name\n85.7,300000,2,{GEMM}\n14.3,50000,1,"{ADD}"\n'
NSYS_REPORTS = f"""
Time (%),Total Time (ns),Instances,Style,Range
100.0,700000,1,PushPop,step
Time (%),Total Time (ns),Num Calls,Name
100.0,9000000,4,sem_wait
{NSYS}
Time (%),Total Time (ns),Instances,Category,Operation
50.0,500000,1,CUDA_API,cudaFree
42.8,300000,2,CUDA_KERNEL,{GEMM}
"""
NSYS_TEXT = f"""
 Time (%)  Total Time (ns)  Num Calls     Name
 --------  ---------------  ---------  ----------
    100.0        9,000,000          4  cudaMalloc

 ** CUDA GPU Kernel Summary (cuda_gpu_kern_sum):

 Time (%)  Total Time (ns)  Instances     Name
 --------  ---------------  ---------  ----------
     85.7          300,000          2  {GEMM}
     14.3           50,000          1  {ADD[:88]}\u2026
"""
NCU = f"""==PROF== Connected
"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"
"0","{GEMM}","Duration","nsecond","200,000"
"0","{GEMM}","Memory Throughput","%","12"
"1","{GEMM}","Duration","usecond","100"
"2","{ADD}","Duration","usecond","50"
"""


@pytest.fixture(scope="module")
def finder():
    return opfinder.Finder("bundled")


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(CHROME).encode(),
        gzip.compress(json.dumps(CHROME).encode()),
        TABLE.encode(),
        TABLE.replace("\n", "\r\n[rank0]: ").encode("utf-8-sig"),
        NSYS.encode(),
        NCU.encode(),
        NSYS_REPORTS.encode(),
        NSYS_TEXT.encode(),
        NSYS.replace(",", ";", 9).encode(),
        TABLE.replace("\n", "\n(Worker pid=7) ").encode(),
    ],
    ids=["trace", "gzipped", "table", "logged table", "nsys", "ncu", "reports", "text", "semicolons", "ray"],
)
@pytest.mark.slow
def test_every_format_gives_the_same_kernels(finder, data):
    found = opfinder.profile(io.BytesIO(data), finder=finder)
    gemm, add = found.hotspots
    assert (found.clock, found.microseconds) == ("device", 350)
    assert (gemm.microseconds, gemm.calls, gemm.source.name, gemm.source.inferred) == (
        300,
        2,
        "cublasSgemm",
        True,
    )
    assert (add.source.name, add.operators[0]) == ("add", "aten::add")


def test_a_real_trace_and_its_table_agree(finder, tmp_path, cli):
    x = torch.ones(400, 400)
    with torch.profiler.profile() as recorded, torch.profiler.record_function("forward"):
        (x @ x).softmax(1)
    recorded.export_chrome_trace(str(tmp_path / "trace.json"))
    table = io.BytesIO(recorded.key_averages().table().encode())
    by_table = {one.name: one for one in opfinder.profile(table, finder=finder).hotspots}
    done = cli("where", "--source", "bundled", "--json", "--profile", tmp_path / "trace.json")
    by_trace = {one["name"]: one for one in json.loads(done.stdout)["hotspots"]}
    assert by_trace["aten::mm"]["source"]["name"] == by_table["aten::mm"].source.name == "mm_out_cpu"
    assert by_trace["aten::mm"]["microseconds"] == pytest.approx(by_table["aten::mm"].microseconds, rel=0.01)
    assert by_table["forward"].source is None


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (json.dumps(CHROME).encode()[:-9], "no whole Chrome trace"),
        (gzip.compress(NSYS.encode())[:-9], "damaged"),
        (NSYS.encode("utf-16"), "in UTF-8"),
        (NSYS.replace("300000", "3 lakh").encode(), "in place of a number"),
        (TABLE.replace("  90.00%  1.2ms", "\n  90.00%  1.2ms").encode(), "without wrapping"),
        (b'{"traceEvents": []}', "no timed kernel"),
        (b'{"cells": []}', "no traceEvents"),
        (b'[{"ph": "X", "name": "a", "dur": "long"}]', "not torch.profiler's"),
        (NCU.replace(',"Metric Unit"', "").encode(), "no column Metric Unit"),
        (b"Name," + b"a" * 200_000, "no Chrome trace"),
        (b"Total Time (ns),Num Calls,Name\n5,1,poll", "no work on the GPU"),
        (NSYS.replace(f'"{ADD}"', ADD).encode(), "does not have 4 cells"),
    ],
)
def test_a_bad_profile_names_its_fault(finder, data, cause):
    with pytest.raises(UsageError, match=cause):
        opfinder.profile(io.BytesIO(data), finder=finder)


@pytest.mark.parametrize(
    ("row", "name"),
    [
        ("   aten::addmm   10.2%   1.2ms   12.3%", "aten::addmm"),
        ("autograd::engine::evaluate_function: AddmmBackward0   1.2%  3.0ms  5", "AddmmBackward0"),
        ("aten::max_pool2d_with_indices_backwa...", "aten::max_pool2d_with_indices_backward"),
        ("void at::native::(anonymous namespace)::cunn_SoftMaxForw...", "cunn_SoftMaxForward"),
        (
            "fmha_cutlassF_f16_aligned_64x64_rf_sm80(PyTorchMemEffAttention::Params)",
            "_efficient_attention_forward",
        ),
        (
            "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64>(Params)",
            "cublasGemmEx",
        ),
        (
            "frame #2: c10::cuda::c10_cuda_check_implementation(int, bool) + 0x118 (0x7f in /l.so)",
            "c10_cuda_check_implementation",
        ),
    ],
)
def test_a_single_row(finder, row, name):
    assert finder.where(row, complete=False).nodes[0].name == name


def test_a_cut_name_with_several_ends_lists_them(finder):
    with pytest.raises(NotFoundError) as raised:
        finder.where("aten::upsample_b...")
    assert "aten::upsample_bilinear2d" in raised.value.suggestions
