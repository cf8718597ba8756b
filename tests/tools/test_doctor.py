import json

from tests.sources.trees import OPS, write


def test_doctor_names_the_source_and_why_with_torch_the_devices_and_the_cache(tree, cache, cli):
    report = json.loads(cli("doctor", "--json", cwd=tree / "aten", env={"OPFINDER_SOURCE": ""}).stdout)
    assert report["source"]["root"] == str(tree)
    assert report["source"]["reason"] == "it contains the working directory"
    assert report["torch"]["version"]
    assert "threads" in report["devices"]["cpu"]
    assert report["cache"]["folder"] == str(cache)
    assert [entry["name"] for entry in report["cache"]["entries"]] == [str(tree)]


def test_doctor_still_reports_when_everything_is_wrong(tree, cache, cli, install_torch):
    install_torch("2.4.1+cu124")
    cache.write_text("a file, not a folder")
    write(tree, {OPS: b"\0"})
    done = cli("doctor", "--source", tree)
    assert done.returncode == 0
    for words in (
        "opfinder fetch 2.4.1",
        "libtorch_cpu.so is missing",
        "not writable",
        "Ops.cpp: skipped: binary",
    ):
        assert words in " ".join(done.stdout.split())
