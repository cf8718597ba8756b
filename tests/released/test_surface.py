"""Every released command, flag and documented Python name still works.

`surface.json` reaches a result through the call that returns it, so its class may move or be renamed.
"""

import json
from pathlib import Path

import pytest

from tests.released.surface import attributes, commands, describe, public_object, result_class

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
    assert set(released["attributes"]) <= set(now["attributes"])
    assert set(released["bases"]) <= set(now["bases"])
    for name, parameters in released["methods"].items():
        assert_takes_released_calls(parameters, now["methods"][name])


@pytest.mark.parametrize("path", RELEASED["results"])
def test_result_keeps_its_attributes(path):
    assert set(RELEASED["results"][path]) <= attributes(result_class(path))


def assert_takes_released_calls(released, now):
    positional = [parameter.rstrip("=") for parameter in released if not parameter.startswith("*")]
    assert [parameter.rstrip("=") for parameter in now[: len(positional)]] == positional
    assert {parameter.strip("*=") for parameter in released} <= {parameter.strip("*=") for parameter in now}
    assert _required(now) <= _required(released)


def _required(parameters):
    return {parameter.lstrip("*") for parameter in parameters if not parameter.endswith("=")}
