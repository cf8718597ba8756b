"""derivatives.yaml: the name of each backward node, and the calls in its formulas."""

from collections import Counter

from opfinder.aten.schema import Schema, parse_schema
from opfinder.aten.value_kinds import TENSOR, TENSORS
from opfinder.indexers.cpp.body import BodyReader
from opfinder.indexers.cpp.syntax import parse
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import BACKWARD_NODES, DERIVATIVES, CallSite, Derivative
from opfinder.indexers.tables.entries import Fields, entries


def index_derivatives(text: str, found: Extraction) -> None:
    counts = Counter[str]()
    for fields in entries(text, "name", found):
        name, schema = fields.text("name").partition("(")[0], parse_schema(fields.text("name"))
        table = fields.mapping("dispatch")
        for key, formulas in {key: table.mapping(key) for key in table.nodes}.items() or [
            ("Default", fields)
        ]:
            key, node = key.removeprefix("Default"), ""
            if code := _backward_formulas(formulas, schema):
                prefix = _node_prefix(name) + key
                node = f"{prefix}{counts[prefix]}"
                counts[prefix] += 1
            fact = Derivative(f"aten::{name}", fields.line, node, key, _calls(code, schema, fields.line))
            found.add(DERIVATIVES, fact.op, fact)
            if node:
                found.add(BACKWARD_NODES, node, fact._replace(calls=()))


def _backward_formulas(formulas: Fields, schema: Schema) -> list[str]:
    """Those for the arguments. A formula for a result is forward-mode."""
    inputs = {argument.name for argument in schema.inputs}
    texts = [formulas.text(names) for names in formulas.nodes if names.split(",")[0].strip() in inputs]
    return [text for text in texts if text != "non_differentiable"]


def _node_prefix(overload: str) -> str:
    words = overload.partition(".")[0].split("_")
    return ("".join(word.title() for word in words) + "Backward").replace("ForwardBackward", "Backward")


def _calls(formulas: list[str], schema: Schema, line: int) -> list[CallSite]:
    code = "void f() {" + "".join(f"return {formula};" for formula in formulas) + "}"
    reader = BodyReader(code.encode("ascii", "replace").decode())
    reader.variables = {argument.name: argument.kind for argument in (*schema.inputs, *schema.returns)}
    reader.variables |= dict.fromkeys(("grad", "result", "result0", "result1", "result2"), TENSOR)
    reader.variables["grads"] = TENSORS
    reader.read(parse(code))
    return [call._replace(line=line, branch=0) for call in reader.log.calls()]
