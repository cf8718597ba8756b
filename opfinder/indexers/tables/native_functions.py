"""The operator table, native_functions.yaml."""

from opfinder.aten.names import OpName, base_name
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import (
    AUTOGEN,
    ENTRIES,
    OP_KERNELS,
    UNKNOWN_KEYS,
    OperatorEntry,
    Registration,
    UnknownKey,
    last_name,
)
from opfinder.indexers.tables.entries import Fields, entries

_READ = set(
    """func dispatch variants structured structured_delegate structured_inherits python_module tags autogen
    ufunc_inner_loop manual_kernel_registration""".split()
)
# These shape the generated code, but not where it leads.
_IGNORED = set(
    """device_check device_guard precomputed manual_cpp_binding cpp_no_default_args category_override
    use_const_ref_for_mutable_tensors""".split()
)


def index_native_functions(text: str, found: Extraction) -> None:
    unknown: dict[str, int] = {}
    for fields in entries(text, "func", found):
        entry = _entry(fields)
        op = OpName.parse(entry.op)
        kernels = [last_name(kernel) for _, kernel in entry.dispatch]
        found.add(ENTRIES, op.packet, entry, op.base, base_name(entry.delegate), *kernels, *entry.ufuncs)
        for packet in dict.fromkeys(OpName.parse(generated).packet for generated in entry.autogen):
            found.add(AUTOGEN, packet, entry)
        for key in fields.nodes.keys() - _READ - _IGNORED:
            unknown.setdefault(key, fields.line)
    for key, line in sorted(unknown.items()):
        found.add(UNKNOWN_KEYS, key, UnknownKey(line))


def _entry(fields: Fields) -> OperatorEntry:
    schema = fields.text("func")
    table, loops = fields.mapping("dispatch"), fields.mapping("ufunc_inner_loop")
    has_empty_table = "dispatch" in fields.nodes and not table.nodes
    return OperatorEntry(
        op=str(OpName.parse(schema.partition("(")[0].strip())),
        schema=schema,
        line=fields.line,
        dispatch=[(key.strip(), table.text(keys)) for keys in table.nodes for key in keys.split(",")],
        variants=fields.items("variants") or ["function"],
        delegate=fields.text("structured_delegate"),
        structured=fields.flag("structured"),
        python_module=fields.text("python_module"),
        tags=fields.items("tags"),
        autogen=fields.items("autogen"),
        ufuncs=sorted({loops.text(kind).partition(" ")[0] for kind in loops.nodes}),
        manual_registration=fields.flag("manual_kernel_registration") or has_empty_table,
        iterates=fields.text("structured_inherits") == "TensorIteratorBase",
    )


def index_backend_table(text: str, found: Extraction) -> None:
    """An out-of-tree backend's copy of the table, which only adds kernels to PyTorch's operators."""
    for entry in map(_entry, entries(text, "func", found)):
        for key, kernel in entry.dispatch:
            found.add(
                OP_KERNELS, entry.op, Registration(entry.op, key, kernel, entry.line), last_name(kernel)
            )
