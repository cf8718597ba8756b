import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opfinder.aten.mangling import mentioned_names, qualified_name
from opfinder.aten.symbols import LIBRARY, aten_functions, demangle

SYMBOLS = {
    "_ZN2at6native3addERKNS_6TensorES3_": "at::native::add",
    "_ZN2at6native12_GLOBAL__N_115div_true_kernelERNS_18TensorIteratorBaseE": (
        "at::native::(anonymous namespace)::div_true_kernel"
    ),
    "_ZN2at6nativeL6helperEv": "at::native::helper",
    "_ZNK2at6Tensor3dimEv": "at::Tensor::dim",
    "_ZN2at6native6kernelIfEEvT_": "at::native::kernel",
    "_Z5plain6Tensor": "plain",
    "_ZL5local6Tensor": "local",
    "sgemm_": "sgemm_",
}
IDENTIFIERS = st.from_regex(r"[a-z_][a-z_][a-z0-9_]{0,14}", fullmatch=True)


@pytest.mark.parametrize(("symbol", "name"), SYMBOLS.items())
def test_qualified_name(symbol, name):
    assert "::".join(qualified_name(symbol)) == name


@pytest.mark.skipif(not shutil.which("c++filt"), reason="needs binutils")
def test_the_expected_names_are_those_of_the_compilers_own_demangler():
    done = subprocess.run(["c++filt", "-n", "-p", *SYMBOLS], capture_output=True, text=True, check=True)
    assert [line.partition("<")[0] for line in done.stdout.splitlines()] == list(SYMBOLS.values())


@given(st.lists(IDENTIFIERS, min_size=2, max_size=5), IDENTIFIERS)
def test_mangled_names_read_back(names, parameter_type):
    symbol = f"_ZN{''.join(f'{len(name)}{name}' for name in names)}E{len(parameter_type)}{parameter_type}"
    assert qualified_name(symbol) == tuple(names)
    assert mentioned_names(symbol) == (*names, parameter_type)


def test_a_kernel_that_a_profiler_cut_short_still_names_its_functor():
    symbol = (
        "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_13BinaryFunctorIfffNS0_10DivFunctorIfEEEE3Arr"
    )
    assert {"vectorized_elementwise_kernel", "DivFunctor"} <= set(mentioned_names(symbol[:-3]))


def test_a_structured_kernel_has_the_name_that_the_yaml_gives_it():
    assert demangle("_ZN2at6native18structured_div_out4implERKNS_6TensorES4_S4_") == (
        "div_out",
        "at::native::structured_div_out::impl",
    )


def test_the_installed_library_lists_its_kernels(tmp_path):
    library = Path(torch.__file__).with_name("lib") / LIBRARY
    if not library.exists():
        pytest.skip("needs a Linux wheel")
    assert {"div_out", "div_true_kernel"} <= {symbol.name for symbol in aten_functions(str(library))}
    (tmp_path / "text").write_text("no library")
    assert aten_functions(str(tmp_path / "text")) == []
