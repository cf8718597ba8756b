"""The operator table, native_functions.yaml."""

from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import AUTOGEN, ENTRIES, UNKNOWN_KEYS, OperatorEntry, UnknownKey, last_name
from opfinder.indexers.tables.entries import Fields, entries

_READ = {
    *(
        "func",
        "dispatch",
        "variants",
        "structured",
        "structured_delegate",
        "python_module",
        "tags",
        "autogen",
    ),
    *("ufunc_inner_loop", "manual_kernel_registration", "structured_inherits"),
}
# These shape the generated code, but not where it leads.
_IGNORED = {
    *("device_check", "device_guard", "precomputed", "manual_cpp_binding"),
    *("cpp_no_default_args", "category_override", "use_const_ref_for_mutable_tensors"),
}


def index_native_functions(text: str, found: Extraction) -> None:
    unknown: dict[str, int] = {}
    for fields in entries(text, "func", found):
        entry = _entry(fields)
        name = entry.op.partition(".")[0]
        kernels = [last_name(kernel) for _, kernel in entry.dispatch]
        found.add(
            ENTRIES, name, entry, last_name(name), entry.delegate.partition(".")[0], *kernels, *entry.ufuncs
        )
        for other in dict.fromkeys(generated.partition(".")[0] for generated in entry.autogen):
            found.add(AUTOGEN, f"aten::{other}", entry)
        for key in fields.nodes.keys() - _READ - _IGNORED:
            unknown.setdefault(key, fields.line)
    for key, line in sorted(unknown.items()):
        found.add(UNKNOWN_KEYS, key, UnknownKey(line))


def _entry(fields: Fields) -> OperatorEntry:
    schema, table, loops = fields.text("func"), fields.mapping("dispatch"), fields.mapping("ufunc_inner_loop")
    name = schema.partition("(")[0].strip()
    return OperatorEntry(
        name if "::" in name else f"aten::{name}",
        schema,
        fields.line,
        [(key.strip(), table.text(keys)) for keys in table.nodes for key in keys.split(",")],
        fields.items("variants") or ["function"],
        fields.text("structured_delegate"),
        fields.text("structured").lower() == "true",
        fields.text("python_module"),
        fields.items("tags"),
        fields.items("autogen"),
        sorted({loops.text(kind).partition(" ")[0] for kind in loops.nodes}),
        fields.text("manual_kernel_registration").lower() == "true"
        or ("dispatch" in fields.nodes and not table.nodes),
        fields.text("structured_inherits") == "TensorIteratorBase",
    )
