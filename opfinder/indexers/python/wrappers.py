"""Sees through the calls by which a Python module makes one function out of others."""

import ast
from collections.abc import Iterator

from opfinder.aten.python_syntax import dotted
from opfinder.aten.value_kinds import UNKNOWN
from opfinder.indexers.calls import Body, CallLog
from opfinder.indexers.facts import Use
from opfinder.indexers.terms import Op

_WRAPPER_WORDS = ("docstr", "wrap", "cast", "method", "deprecate")


def aliased(value: ast.expr) -> str:
    """What `name = value` stands for: a name, perhaps in a wrapper. Empty for any other value."""
    return dotted(value) or (next(_wrapped(value), "") if isinstance(value, ast.Call) else "")


def flag_dispatch(value: ast.expr) -> Body | None:
    """The function that `boolean_dispatch` makes: it hands its arguments to one of two, by a flag."""
    given = {keyword.arg: keyword.value for keyword in value.keywords} if isinstance(value, ast.Call) else {}
    settings = [given.get(name) for name in ("arg_index", "arg_name", "default")]
    literals = [setting.value for setting in settings if isinstance(setting, ast.Constant)]
    if len(literals) < len(settings) or "if_true" not in given or "if_false" not in given:
        return None
    position, name, default = literals
    log = CallLog()
    flow, terms = log.flow, log.flow.terms
    flag = terms.add(Op.PARAMETER, (position, name), terms.constant(default))
    for function, condition in ((given["if_false"], terms.negation(flag)), (given["if_true"], flag)):
        flow.context = flow.context._replace(guard=terms.add(Op.BRANCH, 0, 0, condition))
        log.add(
            dotted(function),
            function.lineno,
            [UNKNOWN, UNKNOWN],
            flags=Use.PASSED | Use.RETURNED,
            values=[terms.add(Op.REST, 0), terms.add(Op.REST, None)],
            keywords=["*"],
        )
    return log.body()


def _wrapped(call: ast.Call) -> Iterator[str]:
    """The names that a wrapper such as `_add_docstr(f, ...)` or `cast(T, f)` may stand for."""
    wrapper = dotted(call.func)
    if any(word in wrapper for word in _WRAPPER_WORDS):
        args = call.args[::-1] if wrapper.endswith("cast") else call.args
        yield from filter(None, map(aliased, args))
