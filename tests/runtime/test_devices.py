"""The device check that `trace`, `run` and `doctor` share."""

import subprocess
import sys

import pytest
import torch

from opfinder.runtime.worker.devices import UnknownDeviceError, cpu_level, usable_devices, why_unavailable


def test_every_device_that_is_listed_can_be_used():
    devices = usable_devices()
    assert "cpu" in devices
    assert [why_unavailable(name) for name in devices] == [None] * len(devices)


def test_a_missing_device_is_explained_with_the_version_of_torch():
    assert why_unavailable("cuda:99").startswith(f"torch {torch.__version__} ")


def test_a_name_that_is_no_device_is_an_error():
    with pytest.raises(UnknownDeviceError, match="'gpu0' is not a torch device"):
        why_unavailable("gpu0")


def test_a_vector_level_must_be_the_one_in_use():
    assert why_unavailable("cpu", cpu_level()) is None
    assert why_unavailable("cpu", "avx9").endswith(f"runs at {cpu_level()} when asked for avx9")


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs a build without CUDA")
def test_a_build_without_cuda_shows_before_torch_is_imported():
    code = (
        "import sys; from opfinder.runtime.worker.devices import why_unavailable; "
        "print(why_unavailable('cuda:0'), 'torch' in sys.modules)"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert said == f"torch {torch.__version__} was built without CUDA False\n"
