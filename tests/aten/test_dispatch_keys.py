import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchgen.model import DispatchKey as TorchgenKey

from opfinder.aten.dispatch_keys import DispatchKey, is_device, named_devices

FUNCTIONALITIES = st.sampled_from(
    ["", "sparse", "sparsecsr", "nestedtensor", "quantized", "autograd", "autocast"]
)
BACKENDS = st.sampled_from(["cpu", "cuda", "mps", "xpu", "meta", "privateuse1"])


@given(FUNCTIONALITIES, BACKENDS, st.sampled_from([str.lower, str.upper, str.title]))
def test_a_key_reads_back_in_any_letter_case(functionality, backend, spell):
    key = DispatchKey(functionality, backend)
    assert DispatchKey.parse(spell(str(key))) == key
    assert key.is_device == (functionality not in ("autograd", "autocast"))


def test_every_key_of_torchgen_reads_back():
    for key in TorchgenKey:
        assert str(DispatchKey.parse(key.name)) == key.name.lower()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda x: x,
        lambda x: x.to("meta"),
        lambda x: x.to_sparse(),
        lambda x: x.to_sparse_csr(),
        lambda x: x.to_sparse_bsc((1, 1)),
        lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.quint8),
        pytest.param(
            lambda x: x.to_mkldnn(),
            marks=pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN"),
        ),
    ],
)
def test_a_tensors_key_is_the_one_that_torch_dispatches_on(make):
    tensor = make(torch.eye(2))
    layout, dtype = (str(value).removeprefix("torch.").strip("_") for value in (tensor.layout, tensor.dtype))
    theirs = torch._C._dispatch_key_set(tensor).removeprefix("DispatchKeySet(").partition(",")[0]
    assert str(DispatchKey.of_tensor(str(tensor.device), layout, dtype)) == theirs.lower()


def test_a_keys_own_kernel_comes_before_the_composite_ones():
    assert DispatchKey.parse("CUDA").fallback_order == (
        "cuda",
        "compositeexplicitautogradnonfunctional",
        "compositeexplicitautograd",
        "compositeimplicitautograd",
    )
    assert DispatchKey.parse("NestedTensorCPU").fallback_order[1] == "compositeimplicitautogradnestedtensor"


def test_devices_are_named_as_people_write_them():
    assert named_devices(["cuda:1", "GPU", "cpu, MPS"]) == ("cuda", "cpu", "mps")
    assert named_devices(["sparse_csr"]) == ("sparsecsrcpu", "sparsecsrcuda")
    assert is_device("SparseCUDA") and not is_device("Autograd") and not is_device("tpu")
