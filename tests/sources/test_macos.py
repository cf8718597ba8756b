"""Answers from a macOS wheel, on a library that is assembled here."""

import io
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opfinder import Finder
from opfinder.aten.arm64 import Reference, references
from opfinder.aten.macho import ARM64, MachOFile
from opfinder.model import walk
from tests.sources.trees import write

TEXT, STRINGS, DATA, TABLE = 0x1000, 0x2000, 0x3000, 0x4000  # each address is also the offset in the file
RETURN = 0xD65F03C0
FOLDER = "aten/src/ATen/native/mps/operations"
WHEEL = {
    "torch-2.99.0.dist-info/METADATA": "Name: torch\nVersion: 2.99.0\n",
    "torch/__init__.py": "from torch import nn\n",
    "torch/version.py": "__version__ = '2.99.0'\n",
    "torch/nn/functional.py": "import torch\n",
    "torchgen/packaged/ATen/native/native_functions.yaml": "".join(
        f"- func: {name}(Tensor self) -> Tensor\n  dispatch:\n    {kernel}\n\n"
        for name, kernel in (
            ("glint", "CPU, MPS: glint"),
            ("gleam", "MPS: gleam_mps"),
            ("linalg_svd", "CPU: svd_cpu"),
            ("embedding_renorm_", "CPU: renorm_cpu"),
        )
    ),
}


def load(register, address):
    """ADRP and ADD, for code on the page at TEXT."""
    pages = (address - TEXT) >> 12 & 0x1FFFFF
    page = 0x90000000 | (pages & 3) << 29 | pages >> 2 << 5 | register
    return [page, 0x91000000 | (address & 0xFFF) << 10 | register << 5 | register]


def store(value, base, offset):
    return [0xF9000000 | offset // 8 << 10 | base << 5 | value]


def words(code):
    return struct.pack(f"<{len(code)}I", *code)


def library():
    """`glint` calls a stub, whose MPS kernel an initializer registers. `gleam_mps` has a check."""
    strings = f"embedding_renorm_\0/build/pytorch/{FOLDER}/Gleam.mm\0".encode()
    functions = {  # 64 bytes apart
        "_ZN2at6native5glintEv": load(0, DATA + 8),
        "_ZN2at6nativeL12glint_kernelEv": [],
        "_ZN2at6nativeL16glint_kernel_mpsEv": [],
        "_GLOBAL__sub_I_UnaryKernel.mm": [*load(8, DATA + 8), *load(9, TEXT + 128), *store(9, 8, 24)],
        "_ZN2at6native9gleam_mpsEv": load(1, STRINGS + strings.index(b"/build")),
        "_ZN2atL34TORCH_LIBRARY_IMPL_init_aten_MPS_1Ev": load(1, STRINGS),
    }
    code = b"".join(words([*body, RETURN]).ljust(64, b"\0") for body in functions.values())
    symbols = {name: TEXT + 64 * position for position, name in enumerate(functions)}
    symbols["_ZN2at6native12DispatchStubIPFvvENS0_10glint_stubEE7DEFAULTE"] = DATA
    symbols["_ZN2at6native10glint_stubE"] = DATA + 8
    names = b"".join(f"\0_{name}".encode() for name in symbols) + b"\0"
    table = b"".join(
        struct.pack("<IB3xQ", names.index(f"\0_{name}\0".encode()) + 1, 0x0F, address)
        for name, address in symbols.items()
    )
    pointer = struct.pack("<Q64x", 1 << 52 | TEXT + 64)  # the high bits chain it to the next for the loader
    sections = {b"__text": (TEXT, code), b"__cstring": (STRINGS, strings), b"__data": (DATA, pointer)}
    commands = struct.pack("<II64x", 0x19, 72 + 80 * len(sections))
    commands += b"".join(
        struct.pack("<16s16xQQI28x", name, at, len(data), at) for name, (at, data) in sections.items()
    )
    commands += struct.pack("<6I", 0x2, 24, TABLE, len(symbols), TABLE + len(table), len(names))
    file = struct.pack("<II8xII8x", 0xFEEDFACF, ARM64, 2, len(commands)) + commands
    for at, data in (*sections.values(), (TABLE, table + names)):
        file = file.ljust(at, b"\0") + data
    return file


@pytest.fixture
def site(tmp_path):
    return write(tmp_path / "site", WHEEL | {"torch/lib/libtorch_cpu.dylib": library()})


def test_a_stub_leads_to_the_kernel_of_each_device(site):
    answer = Finder(site).where("aten::glint", ["cpu", "mps"])
    kernels = {node.devices: node.name for node in walk(answer.nodes) if node.role == "kernel"}
    assert kernels == {("cpu",): "glint_kernel", ("mps",): "glint_kernel_mps"}
    assert answer.answer["mps"][0].path == f"{FOLDER}/UnaryKernel.mm"


def test_a_new_function_is_in_the_file_that_its_check_names(site):
    assert Finder(site).kernels("aten::gleam", "mps")[0].path == f"{FOLDER}/Gleam.mm"


def test_only_a_fallback_that_the_library_still_registers_is_reported(site):
    finder = Finder(site)
    assert finder.support("aten::embedding_renorm_", "mps").kind == "fallback"
    assert finder.support("aten::linalg_svd", "mps").kind != "fallback"
    (site / "torch/lib/libtorch_cpu.dylib").unlink()
    assert Finder(site).support("aten::linalg_svd", "mps").kind == "fallback"


def test_a_library_that_is_cut_short_is_named_and_spares_the_rest(site):
    write(site, {"torch/lib/libtorch_cpu.dylib": library()[:TABLE]})
    finder = Finder(site)
    assert finder.where("aten::gleam", ["mps"]).answer["mps"][0].name == "gleam_mps"
    assert "libtorch_cpu.dylib" in finder.notices[0]


@given(st.integers(0, 2**31), st.integers(0, 2**31), st.integers(0, 100))
def test_a_stored_address_is_read_back(value, base, slot):
    code = words([*load(3, base), *load(20, value), *store(20, 3, 8 * slot)])
    assert list(references(code, TEXT))[-1] == Reference(value, base + 8 * slot)


def test_a_call_ends_what_is_known_of_a_scratch_register():
    call_back = 0x97FFFFFF  # BL to the instruction before
    code = words([*load(8, DATA), *load(9, STRINGS), call_back, *store(9, 8, 0)])
    assert list(references(code, TEXT))[2:] == [Reference(TEXT + 12)]


@given(st.integers(4, len(library()) - 1))
def test_a_library_that_is_cut_anywhere_is_refused(length):
    with pytest.raises(ValueError, match="cut short"):
        list(MachOFile(io.BytesIO(library()[:length])).symbols())
