"""Every released command, flag and Python name still works. `surface.json` only ever grows."""

import json
from pathlib import Path

import pytest

from tests.released.surface import commands, describe, public_object

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_command_keeps_its_flags(command):
    assert set(RELEASED["commands"][command]) <= set(commands()[command])


@pytest.mark.parametrize("path", RELEASED["python"])
def test_python_name_keeps_its_shape(path):
    released, now = RELEASED["python"][path], describe(public_object(path))
    if "parameters" in released:
        assert_takes_released_calls(released["parameters"], now["parameters"])
        return
    assert now["fields"][: len(released["fields"])] == released["fields"]
    assert set(released["bases"]) <= set(now["bases"])
    assert set(released["properties"]) <= {*now["properties"], *now["fields"]}
    for name, parameters in released["methods"].items():
        assert_takes_released_calls(parameters, now["methods"][name])


def assert_takes_released_calls(released, now):
    positional = [parameter.rstrip("=") for parameter in released if not parameter.startswith("*")]
    assert [parameter.rstrip("=") for parameter in now[: len(positional)]] == positional
    assert {parameter.strip("*=") for parameter in released} <= {parameter.strip("*=") for parameter in now}
    assert _required(now) <= _required(released)


def _required(parameters):
    return {parameter.lstrip("*") for parameter in parameters if not parameter.endswith("=")}
