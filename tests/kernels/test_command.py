"""`opfinder run` as a user types it, and what it shows."""

import json
from html.parser import HTMLParser

import pytest

from opfinder.kernels.axes import AXES
from opfinder.render.run.html import run_page
from opfinder.render.run.terminal import run_lines
from opfinder.render.views import ViewOptions, plain_text
from opfinder.runtime.settings import SETTINGS

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_div_without_a_gpu(cli, tmp_path):
    done = cli("run", "div", "--devices", "cpu,cuda", "--report", tmp_path / "div.html", env=NO_GPU)
    lines = done.stdout.splitlines()
    assert done.returncode == 0
    assert lines[0].startswith("div: within rounding")
    assert len(lines) <= 40 and max(map(len, lines)) <= 80
    measured, read = " ".join(done.stdout.split()).split("Read from the source")
    assert "cuda unavailable: torch" in measured
    assert "x / 3 vs x * (1 / 3) 1311/4096 1 " in measured
    assert "not measured" in read and "div_true_kernel_cuda" in read
    assert "multiplies by the reciprocal of a CPU scalar" in read

    page = Page((tmp_path / "div.html").read_text())
    assert "svg" in page.tags and not page.tags & {"script", "link", "img", "iframe"}
    assert any("cuda/BinaryDivTrueKernel.cu#L" in link for link in page.links)
    assert "1,311 of 4,096" in page.text


def test_json_contract_and_check_with_a_missing_target(cli):
    done = cli("run", "div", "--devices", "cpu,cuda", "--json", "--check", env=NO_GPU)
    assert done.returncode == 1
    assert "check failed: cuda is unavailable" in done.stderr
    report = json.loads(done.stdout)
    cpu, cuda = report["targets"]
    assert (report["schema"], report["op"]) == (1, "div")
    assert (cpu["name"], cpu["available"], cpu["answer"][0]["name"]) == ("cpu", True, "div_true_kernel")
    assert (cuda["available"], cuda["answer"][0]["name"]) == (False, "div_true_kernel_cuda")
    assert cpu["torch"] and cuda["reason"]
    assert report["parting"]["name"] == "div_true_stub"
    assert [(note["kind"], note["measured"]) for note in report["source_notes"]] == [
        ("scalar-reciprocal", False)
    ]
    contract = {"axis", "a", "b", "case", "dtype", "elements", "differing", "max_ulp", "max_abs", "nonfinite"}
    assert {c["axis"] for c in report["comparisons"]} == {"reference", "spelling", "layout", "batch"}
    assert all(
        contract <= set(c) and "cuda" not in (c["a"], c["b"], c["target"]) for c in report["comparisons"]
    )


def test_save_then_replay_passes_the_check(cli, tmp_path):
    common = ("--devices", "cpu", "--check")
    assert cli("run", "neg", "--shape", "9", "--save", "neg.zip", *common, cwd=tmp_path).returncode == 0
    done = cli("run", "--against", "neg.zip", *common, cwd=tmp_path)
    assert (done.returncode, done.stdout.split()[:2]) == (0, ["neg:", "identical"])


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "name an operator"),
        (["x /"], "neither an operator's name nor Python"),
        (["div", "--devices", "gpu"], "is not a target"),
        (["div", "--input", "x.npy"], "--input x=values.npy"),
        (["div", "--devices", "cpu+python=/absent/python"], "not a Python interpreter"),
        (["--all", "--shape", "3"], "name one operator"),
        (["--against", "absent.zip"], "check --against"),
        (["--against", "absent.zip", "--dtype", "half"], "takes its inputs from the file"),
        (["div", "--report", "absent/page.html"], "does not exist"),
    ],
)
def test_wrong_usage(cli, tmp_path, arguments, advice):
    done = cli("run", *arguments, "--json", cwd=tmp_path)
    assert done.returncode == 2
    assert advice in json.loads(done.stdout)["error"]
    assert advice in done.stderr and "Traceback" not in done.stderr


def test_the_help_names_every_axis_and_setting(cli):
    shown = cli("run", "--help", env={"COLUMNS": "300"}).stdout
    assert ", ".join(AXES) in " ".join(shown.split())
    assert all(setting.help in shown for setting in SETTINGS.values())


def test_the_users_text_stays_text(run):
    text = "[red]<script>alert(1)</script>\x1b[2J"
    report = run(f"(x / 3, '{text}')", shapes=["67"])
    shown = plain_text(run_lines(report, ViewOptions(everything=True)))
    assert "[red]<script>" in shown and "\x1b" not in shown
    page = Page(run_page(report))
    assert "script" not in page.tags and "<script>alert(1)</script>" in page.text


def test_an_unknown_cause_is_called_unknown(run):
    report = run(
        "import os; x * (os.getpid() % 1000)", "cpu,cpu", shapes=["32"], axes="target", ordinary=True
    )
    assert "Cause      Unknown" in plain_text(run_lines(report, ViewOptions()))
