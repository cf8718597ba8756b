"""What tracing needs from an operator's schema: its parameters, and which of them it stores to."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from opfinder.aten.names import base_name
from opfinder.aten.schema import Parameter, parse_schema

# Their schemas say `Tensor(a!)`, but they change only the shape, strides, storage or flags.
_METADATA_ONLY = frozenset(
    """_coalesced_ _resize_output_ as_strided_ detach_ record_stream rename_ requires_grad_ resize_
    resize_as_ resize_as_sparse_ retain_grad set_ set_data sparse_resize_ squeeze_ swapaxes_ swapdims_ t_
    transpose_ unsqueeze_""".split()
)
# These update their running statistics, and their schemas do not say so.
_UPDATES_STATISTICS = frozenset(
    """batch_norm_gather_stats batch_norm_gather_stats_with_counts batch_norm_update_stats
    cudnn_batch_norm miopen_batch_norm native_batch_norm""".split()
)
_STATISTICS = ("running_mean", "running_var")
_DEFAULT = re.compile(r"""(\w+)=(\[[^\]]*\]|"[^"]*"|'[^']*'|[^,)]+)""")


class Signature(NamedTuple):
    op: str  # aten::add_.Tensor
    parameters: tuple[Parameter, ...]  # in the order in which the dispatcher passes them
    defaults: Mapping[str, str]
    returns_alias: bool
    declared_writes: tuple[int, ...]  # positions of the arguments whose elements are stored to
    statistics: tuple[int, ...]  # positions of running statistics, stored to in training

    def writes(self, arguments: Sequence[object]) -> tuple[int, ...]:
        """The positions of the arguments that a call with these arguments stores to."""
        if self.statistics:
            by_name = dict(zip((parameter.name for parameter in self.parameters), arguments, strict=False))
            if by_name.get("training", True):
                return self.declared_writes + self.statistics
        return self.declared_writes


@cache
def signature(schema: str) -> Signature:
    op, parsed = schema.partition("(")[0], parse_schema(schema)
    parameters = parsed.inputs + parsed.outs
    name = base_name(op) if op.startswith("aten::") else None
    written = [index for index, parameter in enumerate(parameters) if parameter.written]
    statistics = [index for index, parameter in enumerate(parameters) if parameter.name in _STATISTICS]
    return Signature(
        op,
        parameters,
        dict(_DEFAULT.findall(schema)),
        returns_alias=any(result.alias for result in parsed.returns),
        declared_writes=() if name in _METADATA_ONLY else tuple(written),
        statistics=tuple(statistics) if name in _UPDATES_STATISTICS else (),
    )
