"""Whole jobs: launchers, ranks and children are watched, and the job runs as it would by itself."""

import importlib.util
import json
import signal
import socket
import subprocess
import sys
import time
import zipfile

import pytest

import opfinder

pytestmark = pytest.mark.slow

RANKS = """
    import torch.distributed as dist
    dist.init_process_group("gloo")
    rank, kind, faulty = dist.get_rank(), sys.argv[1], int(sys.argv[2])
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2))
    if kind == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    else:
        from torch.distributed.fsdp import fully_shard
        fully_shard(model[0])
        fully_shard(model)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(3):
        spread = torch.tensor(1.0 - 2 * (rank == faulty and step == 1))
        batch = torch.randn(4, 8) * spread.sqrt()
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()
"""
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def report(cli, *arguments, **options):
    done = cli("run", "--json", "--check", *arguments, **options)
    found = json.loads(done.stdout)
    assert done.returncode == bool(found["problems"]), done.stderr
    return found


def brief(found):
    culprit = found["culprit"]
    return culprit and (culprit["op"], culprit["source_line"])


@pytest.mark.parametrize("kind", ["ddp", "fsdp"])
def test_ranks_give_one_report_that_names_the_maker(cli, script, port, kind):
    command = ["--exec", "--", *TORCHRUN, "--master-port", port, "--nproc-per-node", 2, script(RANKS), kind]
    healthy = report(cli, *command, 9)
    assert (healthy["problems"], sorted(one["rank"] for one in healthy["processes"])) == ([], [0, 1])
    found = report(cli, *command, 1)
    assert [(site["op"], site["rank"], site["step"]) for site in found["findings"]] == [("aten::sqrt", 1, 1)]


def test_each_machine_keeps_its_logs_and_one_command_judges_them(cli, script, port, tmp_path):
    path = script(RANKS)

    def launch(node):
        ours = [
            sys.executable,
            "-m",
            "opfinder",
            "run",
            "--json",
            "--nan-only",
            "--logs",
            tmp_path / str(node),
        ]
        theirs = ["--master-port", port, "--nnodes", "2", "--node-rank", str(node), path, "ddp", "1"]
        return subprocess.Popen([*ours, "--exec", "--", *TORCHRUN, *theirs], stdout=subprocess.PIPE)

    receiver, _ = (json.loads(one.communicate(timeout=600)[0]) for one in [launch(0), launch(1)])
    assert (receiver["culprit"]["charge"], "no log of rank 1" in receiver["gaps"][0]) == (
        "receives NaN",
        True,
    )
    found = report(cli, "--judge", tmp_path / "0", tmp_path / "1")
    assert ([(site["op"], site["rank"]) for site in found["findings"]], found["gaps"]) == (
        [("aten::sqrt", 1)],
        [],
    )


def test_a_dtensors_call_is_blamed_on_its_rank(cli, script, port):
    path = script("""
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        x = distribute_tensor(torch.arange(8.0), init_device_mesh("cpu", (2,)), [Shard(0)])
        print((5 - x).sqrt().sum().full_tensor())
    """)
    found = report(cli, "--exec", "--", *TORCHRUN, "--master-port", port, "--nproc-per-node", 2, path)
    assert [(site["op"], site["rank"], site["line"]) for site in found["findings"]] == [("aten::sqrt", 1, 5)]


CHILDREN = {
    "spawn": "torch.multiprocessing.spawn(work)",
    "pool": "with torch.multiprocessing.get_context('fork').Pool(1) as pool: pool.map(work, [0])",
    "subprocess": (
        "work(0) if sys.argv[1:] else __import__('subprocess').run([sys.executable, __file__, 'child'])"
    ),
    "late thread": "__import__('threading').Timer(0.5, work, [0]).start()",
}


@pytest.mark.parametrize("start", CHILDREN)
def test_children_and_late_threads_are_watched(cli, script, start):
    path = script(f"""
        def work(_):
            print(torch.zeros(2).div(0))
        if __name__ == "__main__":
            {CHILDREN[start]}
    """)
    assert brief(report(cli, "-f", path)) == ("aten::div.Tensor", "print(torch.zeros(2).div(0))")


def test_a_child_that_escapes_the_probe_makes_the_verdict_incomplete(cli, script):
    path = script("""
        import os, subprocess
        torch.ones(2).sum()
        subprocess.run([sys.executable, "-c", "import torch, time; time.sleep(2)"], env={})
    """)
    found = report(cli, "-f", path)
    assert (found["verdict"], "used torch unwatched" in found["gaps"][0]) == ("incomplete", True)


def test_a_module_and_pytest_are_jobs(cli, script, tmp_path):
    script("\ndef test_it():\n    assert torch.ones(1).neg().log().item()\ntest_it()", name="test_model.py")
    for form in (["-m", "test_model"], ["--exec", "--", sys.executable, "-m", "pytest", "-p", "no:xdist"]):
        assert brief(report(cli, *form, cwd=tmp_path))[0] == "aten::log"
        flag, *rest = form
        done = cli("ops", "--used-by", flag, "--device", "mps", "--json", *rest, cwd=tmp_path)
        assert "aten::log" in done.stdout


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
def test_a_triton_launch_is_a_call(cli, script):
    path = script("""
        import triton, triton.language as tl
        @triton.jit
        def roots(source, target):
            tl.store(target + tl.arange(0, 4), tl.sqrt(tl.load(source + tl.arange(0, 4))))
        out = torch.empty(4)
        roots[(1,)](torch.arange(4.0) - float(sys.argv[1]), out)
        print(out * 2)
    """)
    run = lambda shift: report(cli, "-f", path, "--", shift, env={"TRITON_INTERPRET": "1"})  # noqa: E731
    assert run(0)["problems"] == []
    assert (brief(found := run(1))[0], found["culprit"]["line"]) == ("triton::roots", 8)


def test_variables_above_the_import_and_the_users_sitecustomize_take_effect(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.CUSTOMISED = True")
    (tmp_path / "job.py").write_text(
        "import os, sys\nassert 'torch' not in sys.modules and "
        "CUSTOMISED\nos.environ['OMP_NUM_THREADS'] = '1'\n"
        "import torch\nassert torch.get_num_threads() == torch.ones(1).sum()"
    )
    variables = {"OMP_NUM_THREADS": "2", "PYTHONPATH": str(tmp_path)}
    assert report(cli, "-f", tmp_path / "job.py", env=variables)["problems"] == []


def wait_for(path, process=None):
    deadline = time.monotonic() + 300
    while not path.exists() and (not process or process.poll() is None) and time.monotonic() < deadline:
        time.sleep(0.05)
    return path.exists()


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_lets_a_handler_finish_and_a_second_one_kills(script, tmp_path, presses):
    path = script("""
        import os, time
        try:
            open("ready", "w").close()
            while True: torch.ones(2).sum()
        except KeyboardInterrupt:
            open("saving", "w").close()
            while not os.path.exists("disk"): time.sleep(0.05)
            open("saved", "w").close()
    """)
    command = [sys.executable, "-m", "opfinder", "run", "-f", path]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=restore
    ) as process:
        assert wait_for(tmp_path / "ready", process)
        process.send_signal(signal.SIGINT)
        assert any("Ctrl-C again" in line for line in process.stderr)
        process.send_signal(signal.SIGINT) if presses == 2 else (tmp_path / "disk").touch()
        output = process.communicate(timeout=120)[0]
    assert (process.returncode, (tmp_path / "saved").exists(), "killed" in output) == (
        130,
        presses == 1,
        presses == 2,
    )
    assert "incomplete: the script was interrupted" in " ".join(output.split())


def test_a_process_that_the_job_leaves_running_lives_on(script, tmp_path):
    waiting = f"while [ ! -e {tmp_path}/go ]; do sleep 0.1; done; touch {tmp_path}/done"
    path = script(f"\ntorch.ones(2).sum(); __import__('subprocess').Popen({waiting!r}, shell=True)")
    assert opfinder.run_script(path, output=subprocess.DEVNULL).problems == ()
    (tmp_path / "go").touch()
    assert wait_for(tmp_path / "done")


def test_a_target_that_changes_the_jobs_results_is_announced_first(cli, script):
    path = script("\nprint('begun', torch.ones(2, 2) @ torch.ones(2, 2), file=sys.stderr)")
    lines = cli("run", "-f", path, "--devices", "cpu,cpu+autocast=bfloat16").stderr.splitlines()
    assert "The script itself runs on cpu+autocast=bfloat16" in lines[0] and lines[1].startswith("begun")


def test_nothing_that_is_made_to_be_sent_holds_an_argument_or_a_value(cli, script, tmp_path):
    path = script("\nprint(torch.tensor([47.25, 81250.0]) * 1, torch.tensor(139.5) * 1)\nopen(sys.argv[2])")
    options = ["--save", "run.zip", "--report", "page.html", "--logs", "logs", "--json"]
    done = cli("run", "-f", path, *options, "--", "--token", "hf_secret", cwd=tmp_path)
    with zipfile.ZipFile(tmp_path / "run.zip") as archive:
        saved = "".join(archive.read(name).decode() for name in archive.namelist())
    logs = "".join(file.read_text() for file in (tmp_path / "logs").rglob("*.jsonl"))
    assert json.loads(done.stdout)["arguments"] == ["--token", "..."]
    assert all("FileNotFoundError" in text for text in (done.stdout, logs))
    assert not any(
        "hf_secret" in text for text in (done.stdout, saved, logs, (tmp_path / "page.html").read_text())
    )
    assert not any(value in saved for value in ("47.25", "81250", "139.5"))


def test_a_failed_run_leaves_a_saved_one_as_it_was(script, tmp_path):
    path, saved = script("\nprint(torch.ones(2).sum() / int(sys.argv[1]))"), tmp_path / "run.zip"
    opfinder.run_script(path, ["1"], save=saved)
    good = saved.read_bytes()
    failed = opfinder.run_script(path, ["x"], save=saved, output=subprocess.DEVNULL)
    assert (saved.read_bytes() == good, "was not written" in failed.notes[-1]) == (True, True)


@pytest.mark.parametrize(
    ("edit", "verdict", "words"),
    [
        (("x = torch.lin", "# a remark\nx = torch.lin"), "identical", ""),
        (("1.1", "3.0"), "incomplete", "has other arguments"),
        (("(x * 1.1).tanh()", "x.sin().cos()"), "incomplete", "pair up"),
        (("-2e4", "-4e4"), "incomplete", "reads other data"),
    ],
)
def test_against_pairs_moved_lines_and_notices_other_work(script, tmp_path, edit, verdict, words):
    text = (
        "\nx = torch.linspace(1, 2, 8)\nfor _ in range(9): x = (x * "
        "1.1).tanh()\nprint(x.sum() * torch.tensor(-2e4))"
    )
    opfinder.run_script(script(text), save=tmp_path / "run.zip")
    run = opfinder.run_script(script(text.replace(*edit)), against=tmp_path / "run.zip")
    assert (run.verdict, words in "; ".join(run.problems)) == (verdict, True)
