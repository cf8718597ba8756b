"""`opfinder trace`, as a user types it."""

import json

import pytest


def test_the_headline_example(cli):
    done = cli("trace", "x[0,1]=1")
    assert done.returncode == 0
    assert "assumed   x = torch.rand(3, 4)\n" in done.stdout
    assert "entry     THPVariable_setitem" in done.stdout
    assert (
        "`- copy_(f32[], f32[]) -> f32[]\nwritten   x: 1 of 12 elements in place, by copy_\n" in done.stdout
    )
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_views_and_allocations_inside_an_op_are_folded(cli):
    short, whole = (cli("trace", "x.t().contiguous()", *more).stdout for more in ([], ["--all"]))
    assert "- t(" in short and "copy_(" in short and "--all shows them" in short
    assert all(op in whole and op not in short for op in ("as_strided", "empty_like"))


def test_json_follows_the_contract_whatever_the_snippet_prints(cli):
    pasted = (
        "\ufeff  >>> import os; print('{'); os.system('echo child')\r\n  {\r\n  >>> x[0,1]=float('nan')\r\n"
    )
    done = cli("trace", "--json", "--setup", "print('early')", "-", input=pasted, encoding="utf-8")
    trace = json.loads(done.stdout)
    expected = {
        "schema": 1,
        "device": "cpu",
        "executed": True,
        "error": None,
        "assumed": {"x": "torch.rand(3, 4)"},
    }
    assert trace.items() >= expected.items()
    assert [step.get("stdout") for step in trace["steps"]] == [None, "{\n", "child\n", None]
    store = trace["steps"][-1]
    assert (store["code"], store["entry"]["role"]) == ("x[0,1]=float('nan')", "binding")
    select = store["ops"][1]
    assert (select["op"], select["children"][0]["op"]) == ("aten::select.int", "aten::as_strided")
    assert select["answer"][0]["path"] == "aten/src/ATen/native/TensorShape.cpp"
    written = {
        "variable": "x",
        "kind": "write",
        "shape": [3, 4],
        "stride": [4, 1],
        "offset": 0,
        "shares_with": [],
    }
    assert store["effects"][0].items() >= written.items()


def test_a_script_runs_as_a_script_and_its_text_stays_text(cli, tmp_path):
    (tmp_path / "neighbour.py").write_text("VALUE = '[bold red]\\x1b[2J'")
    script = tmp_path / "my script.py"
    script.write_text(
        "import neighbour\ndef f(): raise KeyError(__name__)\nprint(neighbour.VALUE)\nf()\n", newline="\r\n"
    )
    done = cli("trace", "-f", script)
    assert done.returncode == 1
    assert "stdout    [bold red]\\x1b[2J\n" in done.stdout
    assert f"entry f {script}:2" in " ".join(done.stdout.split())
    assert "error     KeyError: '__main__'\n" in done.stdout
    assert "Traceback" not in done.stdout + done.stderr


def test_a_failure_is_json_too(cli):
    done = cli("trace", "--json", "x +")
    assert done.returncode == 1
    assert json.loads(done.stdout)["error"].startswith("`x +`: SyntaxError")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give one of CODE, - or -f SCRIPT"),
        (["# nothing"], "there is no code to trace"),
        (["-f", "missing.py"], "cannot read missing.py"),
        (["script.py"], "to trace it, run: opfinder trace -f script.py"),
        (["x", "--shape", "big"], "'big' is not a shape"),
        (["x", "--timeout", "-1"], "--timeout takes a number of seconds"),
        (["x", "--python", "missing/python"], "is not a Python interpreter"),
        (["x", "--device", "gpu0"], "'gpu0' is not a torch device"),
        (["open('ran', 'w')", "--source", "missing"], "missing"),
    ],
)
def test_wrong_usage(cli, tmp_path, arguments, message):
    (tmp_path / "script.py").touch()
    done = cli("trace", "--json", *arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert message in json.loads(done.stdout)["error"]
    assert message in done.stderr
    assert not (tmp_path / "ran").exists()


def test_an_environment_without_torch(cli, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('no torch here')")
    done = cli("trace", "x", env={"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, "cannot import torch (no torch here)" in done.stderr) == (2, True)


def test_help_warns_that_code_runs(cli):
    assert "runs your code with your rights" in cli("trace", "--help").stdout
