"""What the C++ indexer makes of constructs that a parser can read in two ways."""

import pytest

from opfinder.aten.value_kinds import TENSOR
from opfinder.indexers.cpp.idioms.known import CLAIMS
from opfinder.indexers.facts import FUNCTIONS, CallSite, Function, Use
from opfinder.indexers.registry import index_file
from opfinder.model import Place, Trait


def function_in(text, name="outer"):
    rows = dict(index_file("aten/src/ATen/Example.h", text, {}).rows)
    return FUNCTIONS.decode(rows[FUNCTIONS.prefix + name])


def calls_made(statements):
    function = function_in(f"void outer(const Tensor& self) {{\n{statements}\n}}")
    return {call.name: list(call.args) for call in function.calls if not call.flags & Use.PASSED}


@pytest.mark.parametrize(
    ("statements", "name", "args"),
    [
        ("Holder holder(prepare(self));", "prepare", [TENSOR]),
        ("Holder holder(self, outside::blank());", "outside::blank", []),
        ("Holder holder(prepare(inner(self)));", "inner", [TENSOR]),
        ("self.sweep<true>(self, self);", ".sweep", [TENSOR] * 3),
        ("launched<<<1, 32>>>(self);", "launched", [TENSOR]),
        ('log("café"); after_accent(self);', "after_accent", [TENSOR]),
    ],
)
def test_a_call_is_found_with_its_arguments(statements, name, args):
    assert calls_made(statements)[name] == args


def test_a_stored_function_reads_back_as_the_records_that_it_declares():
    call = CallSite("inner", 2, args=[TENSOR], flags=Use.RETURNED)
    written = Function(
        "outer", 1, 3, calls=[call], traits=[Trait("atomic", 2)], macro=Place("MAKE", "a.h", 7)
    )
    read = FUNCTIONS.decode(FUNCTIONS.encode(written))
    assert (list(read.calls), read.traits[0].line, read.macro.path) == ([call], 2, "a.h")
    assert read.calls[0].name == "inner"


@pytest.mark.parametrize(
    ("macro", "in_its_own_file", "in_other_files"),
    [
        ("REGISTER_AVX2_DISPATCH", True, True),
        ("TORCH_IMPL_FUNC", True, True),
        ("AT_DISPATCH_ODD_TYPES", False, True),
        ("REGISTER_BOTH_HALVES_DISPATCH", False, False),
    ],
)
def test_the_expander_leaves_alone_what_an_idiom_claims(macro, in_its_own_file, in_other_files):
    assert (CLAIMS.covers_own(macro), CLAIMS.covers_included(macro)) == (in_its_own_file, in_other_files)
