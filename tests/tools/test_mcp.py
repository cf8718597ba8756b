"""The server as an agent meets it: a child process, spoken to by the SDK's own client."""

import os
import signal
import subprocess
import sys

import pytest

from tests.sources.trees import CPU, assert_refused, edit, line_of, write

anyio = pytest.importorskip("anyio")
mcp = pytest.importorskip("mcp")


def converse(conversation, *options):
    async def talk():
        arguments = ["-m", "opfinder", "mcp", *map(str, options)]
        server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        with anyio.fail_after(300):
            async with mcp.Client(server) as client:
                await conversation(client)

    anyio.run(talk)


async def ask(client, tool, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == fails, result.content
    return result.content[0].text


def test_the_reading_tools_answer_briefly_and_survive_mistakes():
    async def conversation(client):
        tools = (await client.list_tools()).tools
        assert {tool.name: tool.annotations.read_only_hint for tool in tools} == dict.fromkeys(
            ("where", "callers", "ops", "affected", "diff"), True
        )
        assert "Unknown tool" in await ask(client, "trace", fails=True, code="1")
        assert "did you mean: div" in await ask(client, "where", fails=True, query="dvi")
        assert "over the limit" in await ask(client, "where", fails=True, query="a" * 10**5)
        assert "opfinder fetch 2.4.0" in await ask(client, "diff", fails=True, query="div", before="2.4.0")

        answer = await ask(client, "where", query="torch.div")
        assert "(paths are under https://github.com/pytorch/pytorch/blob/v2.6.0)" in answer
        assert "\ncpu: div_true_kernel aten/src/ATen/native/cpu/BinaryOpsKernel.cpp:168-202\n" in answer
        assert len(answer) < 2000
        assert "div_floor_kernel" in await ask(client, "where", query="torch.div", everything=True)
        assert "div_tensor_other_backward" in await ask(client, "where", query="torch.div", backward=True)
        assert "reached from: aten::div.Tensor" in await ask(client, "callers", name="div_true_stub")
        listed = (await ask(client, "ops", pattern="upsample*", limit=2)).splitlines()
        assert [line[:7] for line in listed[1:4]] == ["upsampl", "upsampl", "... and"]
        assert "Tensor.tolist tools/autograd/" in await ask(client, "ops", pattern="tolist", methods=True)

    converse(conversation)


@pytest.mark.slow
def test_edits_between_calls_are_seen_even_by_calls_made_at_once(tree, tmp_path):
    original = write(tmp_path / "original")

    async def expect_the_current_line(client):
        place = f"{CPU}:{line_of(tree, CPU, 'void halve_kernel')}-"
        assert place in await ask(client, "where", query="halve")

    async def conversation(client):
        await expect_the_current_line(client)
        edit(tree, CPU, "namespace", "\n\nnamespace")
        edit(tree, CPU, "a / 2", "a / 3")
        async with anyio.create_task_group() as calls:
            for _ in range(4):
                calls.start_soon(expect_the_current_line, client)
        assert "+    return a / 3;" in await ask(client, "diff", query="halve", before=str(original))

    converse(conversation, "--source", tree)


@pytest.mark.slow
def test_code_runs_only_behind_the_flag_and_cannot_touch_the_protocol():
    async def conversation(client):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["trace"].annotations.destructive_hint
        assert tools["run"].annotations.destructive_hint
        traced = await ask(client, "trace", code="x[0, 1] = 1; print('{not json'); input()")
        for words in ("copy_", "{not json", "EOFError"):
            assert words in traced
        assert "neg" in await ask(client, "run", op="neg", devices=["cpu"], dtypes=["float32"])

    converse(conversation, "--allow-run")


def test_a_bad_source_or_a_missing_sdk_stops_the_server_at_once(tmp_path, cli):
    assert_refused(cli("mcp", "--source", tmp_path), "not a PyTorch source tree")
    assert_refused(cli("mcp", "--extra", tmp_path / "missing"), "not a folder")
    old_sdk = write(tmp_path / "site", {"mcp/__init__.py": ""})
    assert_refused(cli("mcp", env={"PYTHONPATH": str(old_sdk)}), "opfinder[mcp]")


def test_arguments_are_checked_and_errors_are_short():
    async def conversation(client):
        assert "\nmps: " in await ask(client, "where", query="div", device="mps")
        assert "no argument 'dtype'" in await ask(client, "where", fails=True, query="div", dtype="half")
        assert "not both" in await ask(
            client, "where", fails=True, query="div", device="mps", devices=["cpu"]
        )
        assert len(await ask(client, "where", fails=True, query="div", devices=["x" * 10**5])) < 5000

    converse(conversation)


@pytest.mark.slow
def test_a_script_is_checked_and_its_report_survives_a_flood_of_output(tmp_path):
    script = tmp_path / "model.py"
    script.write_text("import sys, torch\nprint('.' * 10**6)\nx = torch.full((2,), float(sys.argv[1])).log()")

    async def conversation(client):
        reply = await ask(client, "run_script", script=str(script), arguments=["-1"])
        assert "aten::log makes NaN" in reply and len(reply) < 41_000
        assert "cannot read" in await ask(client, "run_script", fails=True, script="--help")

    converse(conversation, "--allow-run")


@pytest.mark.slow
def test_a_cancelled_call_stops_its_code_and_blocks_no_lookup(tmp_path):
    pid_file = tmp_path / "pid"
    code = (
        f"import os, time; print(os.getpid(), file=open({str(pid_file)!r}, 'w'), flush=True); time.sleep(600)"
    )

    async def conversation(client):
        async with anyio.create_task_group() as calls:
            calls.start_soon(client.call_tool, "trace", {"code": code})
            while not (pid_file.exists() and pid_file.read_text()):
                await anyio.sleep(0.05)
            assert "div_true_kernel" in await ask(client, "where", query="div")
            calls.cancel_scope.cancel()
        with pytest.raises(ProcessLookupError), anyio.fail_after(50):
            while True:
                os.kill(int(pid_file.read_text()), 0)
                await anyio.sleep(0.05)

    converse(conversation, "--allow-run")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_ends_the_server(number):
    with subprocess.Popen([sys.executable, "-m", "opfinder", "mcp"], stdin=-1, stdout=-1) as server:
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        server.stdin.flush()
        server.stdout.readline()
        server.send_signal(number)
        assert server.wait(60) == 128 + number


@pytest.mark.slow
def test_layers_tests_and_backend_needs_are_served(tmp_path):
    script = tmp_path / "model.py"
    script.write_text("import torch\ntorch.linalg.eigh(torch.eye(2))\n")

    async def conversation(client):
        assert "BatchRulesNorm.cpp" in await ask(client, "where", query="layer_norm", layers=True)
        assert "-k _logcumsumexp_" in await ask(client, "where", query="logcumsumexp", tests=True)
        assert "log_softmax" in await ask(client, "affected", places=["SoftMaxKernel.cpp"])
        assert "_linalg_eigh" in await ask(client, "used_by", script=str(script), device="mps")
        assert "AutogradCPU" in await ask(client, "trace", code="x + 1", keys=True)

    converse(conversation, "--allow-run")
