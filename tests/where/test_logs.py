"""A log is read into exceptions, and its root cause is chosen, before any word is matched."""

import json
import traceback

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opfinder.errors import NotFoundError, OpfinderError
from opfinder.resolve.queries.query import read_report

SITE = "/env/lib/python3.11/site-packages"
SHAPES = "mat1 and mat2 shapes cannot be multiplied (3x4 and 5x6)"
MINE = ("/job/train.py", "<module>", "out = net(batch)")
LINEAR = (f"{SITE}/torch/nn/modules/linear.py", "forward", "return F.linear(input, self.weight, self.bias)")
CAUSE = "\n\nThe above exception was the direct cause of the following exception:\n\n"
WARNING = "a.py:3: UserWarning: Implicit dimension choice for softmax has been deprecated. Change the call\n"
CUBLAS = "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm( handle, opa)`"


def printed(error, *frames):
    lines = [f'  File "{path}", line 7, in {function}\n    {code}' for path, function, code in frames]
    return "\n".join(["Traceback (most recent call last):", *lines, error])


def prefixed(prefix, text):
    return "\n".join(prefix.format(n=9 + 7 * at) + line for at, line in enumerate(text.split("\n")))


FAILURE = printed(f"RuntimeError: {SHAPES}", MINE, LINEAR)
LAUNCHER = printed(
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n" + "=" * 40,
    (f"{SITE}/torch/distributed/launcher/api.py", "launch_agent", "raise ChildFailedError("),
)
PREFIXES = [
    "",
    "[1,3]<stderr>:",
    "gpu-node-2: ",
    "(Core pid=41) ERROR 03-04 10:11:{n} [loop.py:70] ",
    "Mar 04 10:11:{n} box python[77]: ",
    "2031-03-04T10:11:{n}.5+00:00 ",
    "{n:3}: ",
    "#4 {n}.250 ",
    "    | ",
    "E0304 10:11:{n}.000 12 serve.py:8] ",
    "<<made up, {n}>> ",
]


def root_cause(log):
    first = read_report(log).messages[0]
    return first.exception, first.text.partition("\n")[0]


@given(st.lists(st.sampled_from(PREFIXES), max_size=2), st.sampled_from(["", "step 3 done\n", WARNING]))
def test_any_prefix_leaves_the_same_exception(prefixes, noise):
    log = FAILURE
    for prefix in prefixes:
        log = prefixed(prefix, log)
    first, clean = read_report(noise + log).messages[0], read_report(FAILURE).messages[0]
    assert (first.exception, first.text, first.frames) == (clean.exception, clean.text, clean.frames)


def test_the_lines_of_two_ranks_are_taken_apart():
    other = printed(
        "RuntimeError: Connection reset by peer", MINE, ("/job/sync.py", "sync", "dist.barrier()")
    )
    pairs = zip(
        prefixed("[rank2]: ", FAILURE).split("\n"), prefixed("[rank0]: ", other).split("\n"), strict=True
    )
    first, second = read_report("\n".join(line for pair in pairs for line in pair)).messages
    assert (first.rank, [frame.function for frame in first.frames]) == (2, ["forward", "<module>"])
    assert (second.rank, second.frames[0].function, second.is_aftermath) == (0, "sync", True)


@pytest.mark.parametrize(
    "log",
    [
        f"{FAILURE}\n{LAUNCHER}",
        FAILURE
        + CAUSE
        + printed("app.JobError: the job failed", ("/job/a.py", "run", "raise JobError(m) from e")),
        printed("ImportError: no fast path", ("/job/a.py", "probe", "import fast")) + f"\n{FAILURE}",
        printed("RuntimeError: Caught RuntimeError in replica 0 on device 0.", MINE)
        + f"\nOriginal {FAILURE}",
        f"BackendCompilerFailed: backend='inductor' raised:\nLoweringException: RuntimeError: {SHAPES}",
        f"TorchRuntimeError: on fake tensors\n  Explanation: node 4 failed: got RuntimeError('{SHAPES}')",
        f"jobs.TaskError: attempt 2 ended with RuntimeError('{SHAPES}')",
        f"RuntimeError: {SHAPES}\n\nSet TORCH_LOGS=+dynamo for more\n{WARNING}",
        json.dumps({"level": "error", "trace": FAILURE + "\n"}),
        " ".join(FAILURE.split()),
        prefixed("  | ", printed("ExceptionGroup: jobs (1 sub-exception)", MINE))
        + f"\n  +-+------ 1 ------\n{prefixed('    | ', FAILURE)}",
    ],
    ids="torchrun chain survived replica inductor dynamo repr footer json one-line group".split(),
)
def test_the_root_cause_wins(log):
    assert root_cause(log) == ("RuntimeError", SHAPES)


def test_a_chain_and_a_cpp_stack_belong_to_their_exception():
    stack = (
        "\nException raised from check at ../c10/core/A.cpp:9 (most recent call first):\nframe #0: knit(int)"
    )
    first, second = read_report(FAILURE + stack + CAUSE + printed("OSError: late", MINE)).messages
    assert (first.frames[0][:3], first.symbols) == (("../c10/core/A.cpp", 9, "check"), ("knit(int)",))
    assert second.cause.text == SHAPES


@pytest.mark.parametrize(
    "frame",
    [
        "File {path}:125, in Linear.forward(self, input)\n    124 def forward(self):\n--> 125     {code}\n",
        "[{path}](https://localhost:8080/#) in forward(self, input)\n--> 125         {code}\n",
        "{path}:125: in forward\n    {code}",
        "\u2502 {path:.30} \u2502\n\u2502 {rest}:125 in forward   \u2502\n"
        "\u2502 \u2771 125 \u2502   {code}  \u2502",
    ],
    ids=["IPython", "Colab", "pytest", "rich"],
)
def test_other_printers_of_tracebacks(frame):
    path, function, code = LINEAR
    log = frame.format(path=path, rest=path[30:], code=code) + f"\nRuntimeError: {SHAPES}"
    (found,) = read_report(log).messages[0].frames
    assert (found.path, found.function, found.code) == (path, function, code)


def test_the_first_screen_has_the_error_the_users_line_the_operator_and_the_check(cli):
    lines = cli("where", "--source", "bundled", "--why", "-", input=f"{FAILURE}\n{LAUNCHER}").stdout.split(
        "\n"
    )
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in lines if line[:1].isalpha()}
    assert lines[0].startswith(f"RuntimeError: {SHAPES}")
    assert (rows["yours"], rows["operator"]) == ("out = net(batch) /job/train.py:7", "aten::linear")
    assert rows["raised"].startswith("addmm ") and rows["next"] == "opfinder run -f /job/train.py"
    assert rows["why"].startswith("addmm scores") and "shared words" in rows["why"]


def test_the_suggested_command_quotes_the_script(bundled):
    log = printed(f"RuntimeError: {SHAPES}", ("my job; true.py", "<module>", "a @ b"))
    assert bundled.where(log).failure.command == "opfinder run -f 'my job; true.py'"


@pytest.mark.parametrize("format_name", ["terminal", "json", "markdown", "dot", "quickfix"])
@pytest.mark.parametrize("end", [FAILURE, "all done"], ids=["error", "no error"])
def test_no_format_repeats_the_log(cli, format_name, end):
    done = cli("where", "--source", "bundled", "--format", format_name, f"export KEY=hunter2\nstep 1\n{end}")
    assert "hunter2" not in done.stdout + done.stderr
    assert ("LinearAlgebra.cpp" if end == FAILURE else "found no exception") in done.stdout + done.stderr


def test_empty_input_is_not_the_minus_operator(cli):
    done = cli("where", "--source", "bundled", "-", input="")
    assert "nothing came" in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("assertion", "place", "is_inferred"),
    [
        (
            "Loss.cu:9: nll_loss_forward_reduce_cuda_kernel_2d: block: [0] "
            "Assertion `t >= 0 && t < n_classes`",
            250,
            False,
        ),
        (
            "Later.cu:16: later_kernel: block: [5,0,0], thread: [1,0,0] Assertion `row < rows_of_table`",
            16,
            True,
        ),
    ],
    ids=["known", "of a later version"],
)
def test_a_device_assertion_wins_over_the_error_after_it(bundled, assertion, place, is_inferred):
    answer = bundled.where(
        f"/b/aten/src/ATen/native/cuda/{assertion} failed.\n{printed(CUBLAS, MINE, LINEAR)}"
    )
    first = answer.raised[0]
    assert (first.path, first.line) == (f"aten/src/ATen/native/cuda/{assertion.partition(':')[0]}", place)
    assert (first.inferred, answer.failure.user_line.code) == (is_inferred, MINE[2])


BATCH_NORM = "ValueError: Expected more than 1 value per channel when training, got input size (1, 4)"
AMPERE = "RuntimeError: FlashAttention only supports Ampere GPUs or newer."


@pytest.mark.parametrize(
    ("log", "said"),
    [
        (
            printed(BATCH_NORM, MINE, (f"{SITE}/normkit/bn.py", "check", "raise ValueError(")),
            "from normkit, at",
        ),
        (WARNING + printed("KeyError: 'y'", MINE), "comes from /job/train.py:7"),
        (printed("KeyError: 'y'", MINE) + f"\n{LAUNCHER}", "comes from /job/train.py:7"),
        (
            printed(AMPERE, (f"{SITE}/flash_attn/api.py", "run", "o = flash_attn_gpu.fwd(")),
            "flash_attn/api.py:7",
        ),
        ("RuntimeError: [../third_party/gloo/gloo/pair.cc:5] Connection closed by peer", "from gloo"),
    ],
    ids=["a copy in Python", "after a warning", "before torchrun", "a copy in C++", "a library"],
)
def test_an_error_from_outside_is_said_to_be_so(bundled, log, said):
    with pytest.raises(NotFoundError, match=said):
        bundled.where(log)


def test_frames_choose_between_a_kernel_and_its_copy_for_fake_tensors(bundled):
    error = "shape '[4]' is invalid for input of size 6"
    traced = (f"{SITE}/torch/_dynamo/utils.py", "run_node", "return node.target(*args)")
    eager = bundled.where(printed(f"RuntimeError: {error}", MINE))
    fake = bundled.where(
        printed(f"RuntimeError: Failed running call_method view(*(x, 4), **{{}}):\n{error}", traced)
    )
    assert eager.raised[0].path.endswith("InferSize.h") and "_prims_common" in fake.raised[0].path


@pytest.mark.parametrize(
    ("log", "file"),
    [
        (
            "RuntimeError: cuDNN Frontend error: [cudnn_frontend] Error: no plan was good enough",
            "cuda/Exceptions.h",
        ),
        (
            "RuntimeError: PytorchStreamReader failed reading zip archive: no central directory",
            "inline_container.cc",
        ),
        ("step 1 of the run is done\n" * 30 + f"{SHAPES}\nwe will try it again", "LinearAlgebra.cpp"),
        (f"- **Message:** {SHAPES}\n" + printed("", MINE, LINEAR), "LinearAlgebra.cpp"),
        (f"[10:11:12] [ERROR] request 7 failed: {SHAPES}", "LinearAlgebra.cpp"),
        (
            "DistBackendError: NCCL error in: ../c10d/ProcessGroupNCCL.cpp:1970, invalid usage",
            "NCCLUtils.hpp",
        ),
        (
            "RuntimeError: Error(s) in loading state_dict for Net:\n\tMissing key(s) in state_dict: 'a'.",
            "module.py",
        ),
        (
            printed("IndexError: Target 7 is out of bounds.", ("/a.py", "f", "F.cross_entropy(x, y)")),
            "LossNLL.cpp",
        ),
    ],
)
def test_messages_that_are_put_together_from_parts(bundled, log, file):
    first = bundled.where(log).raised[0]
    assert first.path.endswith(file) and not first.inferred


def test_the_place_is_the_caller_of_a_helper_that_raises(bundled):
    caller = (f"{SITE}/torch/_dynamo/variables/tensor.py", "method_item", 'unimplemented("Tensor.item")')
    helper = (f"{SITE}/torch/_dynamo/exc.py", "unimplemented", "raise Unsupported(msg, case_name=case_name)")
    first = bundled.where(printed("torch._dynamo.exc.Unsupported: Tensor.item", caller, helper)).best[0]
    assert first.name.endswith("method_item")


def test_a_message_that_quotes_a_frame_is_no_prefix():
    error = 'an output was overwritten. Made at: File "/job/net.py", line 4, in forward'
    assert root_cause(printed(f"RuntimeError: {error}", MINE)) == ("RuntimeError", error)


def test_an_exception_whose_class_makes_its_text(bundled):
    first = bundled.where(
        "InductorError: CppCompileError: C++ compile error\n\nCommand:\n" + "cc -O3 x " * 9
    ).raised[0]
    assert first.name == "CppCompileError.__init__"


def test_a_real_traceback(bundled):
    with pytest.raises(RuntimeError) as raised:
        torch.nn.Linear(5, 6)(torch.ones(3, 4))
    answer = bundled.where("".join(traceback.format_exception(raised.value)))
    assert (answer.raised[0].name, answer.failure.user_line.function) == ("addmm", "test_a_real_traceback")


LINES = [*FAILURE.split("\n"), *LAUNCHER.split("\n"), CAUSE, WARNING, "from user code:", "  ^^^", "what(): x"]


@given(st.lists(st.tuples(st.sampled_from(PREFIXES), st.sampled_from(LINES)), max_size=12))
def test_shuffled_lines_give_an_answer_or_one_of_our_errors(mini, lines):
    try:
        assert mini.where("\n".join(prefix.format(n=1) + line for prefix, line in lines)).nodes
    except OpfinderError as error:
        assert len(str(error)) < 700
