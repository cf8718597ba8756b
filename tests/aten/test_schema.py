"""The schema parser, against torchgen's on the yaml and against torch's own on what is registered."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchgen.model import FunctionSchema

from opfinder.aten.names import OpName
from opfinder.aten.schema import parse_schema
from opfinder.aten.value_kinds import BOOL, FLOAT, INT, INTS, SCALAR, TENSOR, TENSORS, TUPLE, UNKNOWN

KINDS = {
    "Tensor": TENSOR,
    "Tensor?": TENSOR,
    "Tensor[]": TENSORS,
    "Tensor?[]": TENSORS,
    "Scalar": SCALAR,
    "int": INT,
    "SymInt": INT,
    "int[2]": INTS,
    "SymInt[]?": INTS,
    "float?": FLOAT,
    "bool": BOOL,
}


@pytest.fixture(scope="module")
def readings(schema_texts):
    return [(parse_schema(text), FunctionSchema.parse(text)) for text in schema_texts]


def test_names_are_read_as_torchgen_reads_them(readings):
    for ours, theirs in readings:
        name = ours.name
        assert (name.local, name.overload) == (str(theirs.name), theirs.name.overload_name)
        assert name.identifier == theirs.name.unambiguous_name()
        assert name.is_in_place == theirs.name.name.inplace, name
        assert name.is_special_method == theirs.name.name.dunder_method, name
        if name.is_in_place:
            assert name.functional.base.strip("_") == theirs.name.name.base.strip("_")
            assert name.functional.in_place == name


def test_arguments_are_read_as_torchgen_reads_them(readings):
    for ours, theirs in readings:
        arguments = theirs.arguments
        assert [(p.name, p.default, p.written, p.optional) for p in ours.parameters] == [
            (a.name, a.default, a.is_write, a.type.is_nullable()) for a in arguments.flat_all
        ]
        assert [p.name for p in ours.inputs if not p.keyword_only] == [
            a.name for a in arguments.flat_positional
        ]
        assert [p.name for p in ours.outs] == [a.name for a in arguments.out]
        for parameter, argument in zip(ours.parameters, arguments.flat_all, strict=True):
            if str(argument.type) in KINDS:
                assert parameter.kind == KINDS[str(argument.type)], ours.name


def test_results_are_read_as_torchgen_reads_them(readings):
    for ours, theirs in readings:
        assert [(r.name, r.written) for r in ours.returns] == [
            (r.name or "", r.is_write) for r in theirs.returns
        ]
        assert ours.returns_view == any(r.annotation and not r.is_write for r in theirs.returns), ours.name
        assert (ours.result == TUPLE) == (len(theirs.returns) > 1)


def test_every_registered_schema_is_read_as_torch_reads_it():
    for theirs in torch._C._jit_get_all_schemas():
        ours = parse_schema(str(theirs))
        is_for_containers = "Dict(" in str(theirs)  # TorchScript's builtins, which no dispatcher sees
        if theirs.name.startswith(("aten::", "quantized::", "c10d::")) and not is_for_containers:
            assert (ours.name.packet, ours.name.overload) == (theirs.name, theirs.overload_name)
            assert [(p.name, p.keyword_only, p.has_default, p.written) for p in ours.parameters] == [
                (a.name, a.kwarg_only, a.has_default_value(), bool(a.alias_info and a.alias_info.is_write))
                for a in theirs.arguments
            ], theirs


def test_a_default_may_hold_commas_and_brackets():
    schema = parse_schema('my::f(str sep=", )", int[2] size=[1, 2]) -> ()')
    assert [parameter.default for parameter in schema.parameters] == ['", )"', "[1, 2]"]
    assert (schema.name, schema.result) == (OpName("my", "f"), UNKNOWN)


@given(st.text("ab(),*=?![]\"' ->:."))
def test_any_text_gives_a_schema_whose_parts_add_up(text):
    schema = parse_schema(text)
    assert len(schema.inputs) + len(schema.outs) == len(schema.parameters)
