"""The name of an operator, such as `aten::add_.Tensor`, and the ways in which PyTorch spells it."""

from __future__ import annotations

from functools import lru_cache
from typing import Final, NamedTuple

ATEN: Final = "aten"
DEFAULT_OVERLOAD: Final = "default"  # how Python spells the overload that has no name
PYTHON_PREFIX: Final = "torch.ops."
# The special methods that are operators of their own, and have an `__i...__` form.
_AUGMENTED = frozenset({"and", "or", "xor", "lshift", "rshift"})


class OpName(NamedTuple):
    """`str()` gives the dispatcher's spelling: `aten::add_.Tensor`."""

    namespace: str
    base: str
    overload: str = ""

    @staticmethod
    @lru_cache(maxsize=16384)
    def parse(text: str) -> OpName:
        """Reads `aten::div.Tensor` or `torch.ops.aten.div.Tensor`. A bare `div.Tensor` is ATen's."""
        if text.startswith(PYTHON_PREFIX):
            namespace, _, rest = text.removeprefix(PYTHON_PREFIX).partition(".")
        else:
            namespace, _, rest = text.rpartition("::")
        base, _, overload = rest.partition(".")
        return OpName(namespace or ATEN, base, "" if overload == DEFAULT_OVERLOAD else overload)

    def __str__(self) -> str:
        return f"{self.namespace}::{self.local}"

    @property
    def is_aten(self) -> bool:
        return self.namespace == ATEN

    @property
    def packet(self) -> str:
        """The name that all overloads share: `aten::div`."""
        return f"{self.namespace}::{self.base}"

    @property
    def local(self) -> str:
        """The name within its namespace, as the yaml has it: `div.Tensor`."""
        return f"{self.base}.{self.overload}" if self.overload else self.base

    @property
    def short(self) -> str:
        """The name for a reader, who needs the namespace only if it is not ATen's."""
        return self.local if self.is_aten else str(self)

    @property
    def exact(self) -> str:
        """A spelling that cannot be taken for the packet: `aten::mm.default`."""
        return f"{self.packet}.{self.overload or DEFAULT_OVERLOAD}"

    @property
    def python(self) -> str:
        """The overload's object in Python: `torch.ops.aten.mm.default`."""
        return f"{PYTHON_PREFIX}{self.namespace}.{self.base}.{self.overload or DEFAULT_OVERLOAD}"

    @property
    def python_packet(self) -> str:
        """The object in Python that picks among the overloads: `torch.ops.aten.mm`."""
        return f"{PYTHON_PREFIX}{self.namespace}.{self.base}"

    @property
    def identifier(self) -> str:
        """The name in generated C++: `div_Tensor`."""
        return self.local.replace(".", "_")

    @property
    def is_special_method(self) -> bool:
        return self.base.startswith("__") and self.base.endswith("__")

    @property
    def is_in_place(self) -> bool:
        if self.is_special_method:
            return self.base.startswith("__i") and self.base[3:-2] in _AUGMENTED
        return self.base.endswith("_")

    @property
    def functional(self) -> OpName:
        """`add` for `add_`, and `__and__` for `__iand__`."""
        if not self.is_in_place:
            return self
        return self._replace(base=f"__{self.base[3:]}" if self.is_special_method else self.base[:-1])

    @property
    def in_place(self) -> OpName:
        """`add_` for `add`, and `__iand__` for `__and__`."""
        base = self.functional.base
        return self._replace(base=f"__i{base[2:]}" if self.is_special_method else f"{base}_")


def aten_op(base: str, overload: str = "") -> OpName:
    """The name of one of ATen's own operators."""
    return OpName(ATEN, base, overload)


def base_name(op: str) -> str:
    """`aten::add_.Tensor` gives `add_`."""
    return OpName.parse(op).base


def is_aten_op(name: str) -> bool:
    """Whether a name that may also be a module's, a kernel's or a label is an ATen operator's."""
    return name.startswith(f"{ATEN}::")
