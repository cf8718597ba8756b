"""What operators do with data, checked against what the running torch does."""

import pytest
import torch

from opfinder.aten.operator_roles import (
    OperatorRole,
    declared_stores,
    operator_role,
    stores_of_call,
    undeclared_stores,
)
from opfinder.aten.schema import parse_schema

ROLES = {
    OperatorRole.COMPUTES: """conv_transpose2d.input cudnn_convolution_transpose copysign.Tensor embedding_bag
        _embedding_bag add_.Tensor nonzero masked_fill.Scalar fill_diagonal_ index_copy isnan topk""".split(),
    OperatorRole.COPIES: "copy_ clone _to_copy fill_.Scalar zeros_like new_full _local_scalar_dense".split(),
    OperatorRole.VIEWS: """view t t_ transpose.int select.int expand reshape detach _unsafe_view
        unbind.int""".split(),
    OperatorRole.ALLOCATES: """empty.memory_format empty_like new_empty resize_ size.int
        is_floating_point""".split(),
}
WITH_RUNNING_STATE = [
    "batch_norm",
    "native_batch_norm",
    "_batch_norm_impl_index",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_no_training",
    "_native_batch_norm_legit_functional",
    "_batch_norm_with_update",
    "_batch_norm_with_update_functional",
    "_batch_norm_no_update",
    "batch_norm_update_stats",
    "instance_norm",
    "rrelu_with_noise",
    "rrelu_with_noise_functional",
]


def tags_of(schema):
    return getattr(getattr(torch.ops.aten, schema.name.base), schema.name.overload or "default").tags


@pytest.mark.parametrize(("name", "role"), [(name, role) for role, names in ROLES.items() for name in names])
def test_role(schema_of, name, role):
    assert operator_role(schema_of(name)) is role


def test_every_operator_that_torch_tags_as_arithmetic_computes(schema_texts):
    checked = 0
    for schema in map(parse_schema, schema_texts):
        tags = tags_of(schema)
        if torch.Tag.pointwise in tags and schema.name.base not in ("clone", "positive"):
            checked += 1
            assert operator_role(schema) is OperatorRole.COMPUTES, schema.name
    assert checked > 300


def test_no_in_place_view_stores_to_its_elements(schema_texts):
    schemas = map(parse_schema, schema_texts)
    views = [s for s in schemas if torch.Tag.inplace_view in tags_of(s)]
    assert len(views) > 10
    assert [str(schema.name) for schema in views if declared_stores(schema)] == []


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", WITH_RUNNING_STATE)
def test_a_call_stores_to_just_the_arguments_that_torch_changes(schema_of, name, training):
    if not hasattr(torch.ops.aten, name):
        pytest.skip(f"this torch has no {name}")
    schema = schema_of(name)
    batch = torch.linspace(-2, 3, 24).reshape(2, 3, 4)
    values = {
        **dict.fromkeys(("input", "self"), batch),
        **{tensor: torch.ones(3) for tensor in ("weight", "bias", "running_mean", "running_var")},
        **dict.fromkeys(("training", "use_input_stats"), training),
        **dict.fromkeys(("momentum", "eps", "lower", "upper"), 0.1),
        "noise": torch.zeros_like(batch),
        "cudnn_enabled": False,
        "generator": None,
    }
    arguments = [values[parameter.name] for parameter in schema.parameters]
    before = {position: value.clone() for position, value in enumerate(arguments) if torch.is_tensor(value)}
    getattr(torch.ops.aten, name).default(*arguments)
    changed = {position for position, value in before.items() if not torch.equal(value, arguments[position])}

    stores, declared = set(stores_of_call(schema, arguments)), set(declared_stores(schema))
    assert changed <= stores
    assert stores - changed <= declared  # a schema may declare a write that evaluation does not make


def test_an_operator_that_only_reads_running_statistics_has_no_undeclared_store(schema_of):
    assert undeclared_stores(schema_of("native_batch_norm")) == (3, 4)
    assert not undeclared_stores(schema_of("native_batch_norm_backward"))
    assert not undeclared_stores(parse_schema("mine::norm(Tensor x, Tensor running_mean) -> Tensor"))
