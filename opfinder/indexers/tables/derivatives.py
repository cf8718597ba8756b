"""derivatives.yaml: the name of each backward node, and the calls in its formulas."""

from collections import Counter

from opfinder.aten.names import OpName
from opfinder.aten.schema import Schema, parse_schema
from opfinder.aten.value_kinds import TENSOR, TENSORS
from opfinder.indexers.cpp.body.reader import body_walker
from opfinder.indexers.cpp.syntax import parse
from opfinder.indexers.cpp.text import without_comments
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import BACKWARD_NODES, DERIVATIVES, CallSite, Derivative
from opfinder.indexers.tables.entries import Fields, entries

_DEFAULT_KEY = "Default"
_TENSOR_VARIABLES = ("grad", "result", "result0", "result1", "result2")  # that every formula may use


def index_derivatives(text: str, found: Extraction) -> None:
    counts = Counter[str]()  # the generator numbers the nodes of one name in the order of the file
    for fields in entries(text, "name", found):
        schema = parse_schema(fields.text("name"))
        for key, table in _formulas_by_key(fields).items():
            formulas = _backward_formulas(table, schema)
            node = ""
            if formulas:
                prefix = _node_prefix(schema.name) + key
                node = f"{prefix}{counts[prefix]}"
                counts[prefix] += 1
            fact = Derivative(op=str(schema.name), line=fields.line, node=node, key=key)
            calls, forward_mode = _calls(formulas, schema, fields.line), _forward_mode(table, schema)
            found.add(DERIVATIVES, fact.op, fact._replace(calls=calls, forward_mode=forward_mode))
            if node:
                found.add(BACKWARD_NODES, node, fact)


def _formulas_by_key(entry: Fields) -> dict[str, Fields]:
    """The formulas for each autograd dispatch key. The default key is the empty string."""
    table = entry.mapping("dispatch")
    return {key.removeprefix(_DEFAULT_KEY): table.mapping(key) for key in table.nodes} or {"": entry}


def _backward_formulas(formulas: Fields, schema: Schema) -> list[str]:
    """The formulas for the arguments. One for a result is forward-mode."""
    inputs = {argument.name for argument in schema.inputs}
    texts = [formulas.text(names) for names in formulas.nodes if names.split(",")[0].strip() in inputs]
    return [text for text in texts if text != "non_differentiable"]


def _forward_mode(formulas: Fields, schema: Schema) -> str:
    results = {result.name for result in schema.returns} | set(_TENSOR_VARIABLES)
    texts = [formulas.text(names) for names in formulas.nodes if names.split(",")[0].strip() in results]
    if not texts:
        return ""
    return texts[0] if texts[0].startswith("auto_") else "formula"


def _node_prefix(op: OpName) -> str:
    """`MaxPool2DBackward` for `max_pool2d`."""
    camel_case = "".join(word.title() for word in op.base.split("_"))
    return f"{camel_case}Backward".replace("ForwardBackward", "Backward")


def _calls(formulas: list[str], schema: Schema, line: int) -> list[CallSite]:
    """The calls in the formulas, which are C++ expressions."""
    # Indented, since a function in the first column is taken for the one after the body being read.
    parsed = parse(" void f() {" + "".join(f"return {without_comments(one)};" for one in formulas) + "}")
    walker = body_walker(parsed.text, other_build=(), macro_uses={})
    walker.variables = {argument.name: argument.kind for argument in (*schema.inputs, *schema.returns)}
    walker.variables |= dict.fromkeys(_TENSOR_VARIABLES, TENSOR)
    walker.variables["grads"] = TENSORS
    walker.read(parsed.root)
    return [call._replace(line=line, branch=0).without_terms() for call in walker.log.body().calls]
