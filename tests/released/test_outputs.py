"""Every released exit code and JSON field still comes out. `outputs.json` only ever grows."""

import json
import shlex
from pathlib import Path

import pytest

from tests.released.outputs import COMMAND_LINES, NO_GPU, json_fields, make_sources

RELEASED = json.loads(Path(__file__).with_name("outputs.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    make_sources(folder)
    return folder


@pytest.mark.parametrize("name", RELEASED)
def test_command_keeps_its_exit_code_and_json_fields(cli, folder, tmp_path, name):
    environment = {**NO_GPU, "OPFINDER_CACHE": str(tmp_path)}
    if name.startswith(("cache", "doctor")):
        cli("ops", "--source", "old", cwd=folder, env=environment)  # gives the cache an entry
    done = cli(*shlex.split(COMMAND_LINES[name]), cwd=folder, env=environment)
    assert done.returncode == RELEASED[name]["exit_code"], done.stderr
    assert set(RELEASED[name]["fields"]) - json_fields(done.stdout) == set()
