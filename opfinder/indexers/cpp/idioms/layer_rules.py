"""The rules of autocast, vmap and functionalization, and the fallbacks that serve every operator."""

import re
from collections.abc import Iterator

from opfinder.aten.names import OpName
from opfinder.indexers.cpp.idioms.idiom import CppFile, Idiom
from opfinder.indexers.cpp.idioms.torch_library import blocks, first_string
from opfinder.indexers.cpp.text import Lines, arguments, named_function
from opfinder.indexers.facts import FALLBACKS, RULES, Registration, Rule, RuleTable, last_name

_AUTOCAST_MACRO = (
    r"KERNEL(?:_(?:CPU|CUDA|XPU|MPS|MAIA|MTIA|PRIVATEUSEONE))?2?|KERNEL_DIFFERENT_REDISPATCH_SIGNATURE\w*"
)
_LAYER_KEY = re.compile(r"Autocast\w*|FuncTorchBatched(?:Decomposition)?|FuncTorchVmapMode|Functionalize")
_LIST = re.compile(r"#\s*define\s+(AT_FORALL_\w+)\(_\)((?:.*\\\n)*.*)")
_POLICY_CODE = re.compile(r"struct WrapFunction_<\s*(CastPolicy::\w+)")
_WRAPPERS = re.compile(
    r"""decltype|static_cast|torch|at|c10|native|functorch|autocast|guts|std|apply|type|call|true|false|CppFunction
    |makeFromBoxedFunction|function_traits|parameter_types|[A-Z_\d]+|\w+_generated_plumbing""",
    re.X,
)
_OWN_RULE = re.compile(r"batch(?:ing)?_rule|plumbing|decomp|^handle_")
_MOST_CANDIDATES = 3


def _index_rules(file: CppFile) -> None:
    lines = Lines(file.text)
    if "/autocast_mode." in file.path:
        _index_lists(file)
    for block, end in blocks(file.text):
        key = block["key"] or ""
        if block["namespace"] != "_" and not _LAYER_KEY.fullmatch(key):
            continue
        calls = re.compile(
            rf"\b(?:{block['library']}\s*\.\s*(?P<method>impl|fallback)|{_AUTOCAST_MACRO})\s*\("
        )
        listed: set[str] = set()
        for call in calls.finditer(file.text, block.end(), end):
            args = arguments(file.text, call.end() - 1).items
            line = file.expansion.use_line(lines.at(call.start()))
            use = file.expansion.uses.get(line)
            if not args or "allthrough" in args[-1]:
                continue
            if call["method"] == "fallback":
                file.found.add(FALLBACKS, key.lower(), Registration("", key, named_function(args[0]), line))
            elif call["method"]:
                _add(
                    file,
                    block["namespace"],
                    first_string(args[0]),
                    Rule("", key, line, _candidates(args[-1])),
                )
            elif use and use.macro.name.startswith("AT_FORALL_") and use.macro.path != file.path:
                # The header lists the operators, and a wheel ships its own copy of that.
                if use.macro.name not in listed:
                    listed.add(use.macro.name)
                    file.found.add(RULES, use.macro.name, Rule(use.macro.name, key, line, policy=args[-1]))
            else:
                _add(
                    file, block["namespace"], _autocast_name(args[:-1]), Rule("", key, line, policy=args[-1])
                )


def _index_lists(file: CppFile) -> None:
    """The code of each autocast policy, and the lists of operators that several devices share."""
    source, lines = file.source, Lines(file.source)
    for wrapper in _POLICY_CODE.finditer(source):
        file.found.add(RULES, wrapper[1], Rule(wrapper[1], RuleTable.LIST, lines.at(wrapper.start())))
    for listing in _LIST.finditer(source):
        for item in re.compile(r"(?<!\w)_\(").finditer(source, *listing.span(2)):
            args = [arg.strip("\\ \n") for arg in arguments(source, item.end() - 1).items]
            _add(
                file,
                "aten",
                _autocast_name(args),
                Rule("", RuleTable.LIST, lines.at(item.start()), [listing[1]]),
            )


def _add(file: CppFile, namespace: str, written: str, rule: Rule) -> None:
    if name := written.partition("(")[0].strip():
        op = OpName.parse(name if "::" in name else f"{namespace}::{name}")
        file.found.add(RULES, op.packet, rule._replace(target=str(op)), *rule.functions)


def _autocast_name(args: list[str]) -> str:
    """An operator is given as a string, or as its name and then its overload's."""
    return next(filter(None, map(first_string, args)), ".".join(args[:2]))


def _candidates(expression: str) -> list[str]:
    """The names that may be the rule. One that is written for it comes before a template that wraps it."""
    if "[" in expression:
        return []
    without_operators = re.sub(r"ATEN_FN2?\s*\([^)]*\)|at::_ops::\w+", "", expression)
    names = dict.fromkeys(_names_in(without_operators))
    ranked = sorted(names, key=lambda name: not _OWN_RULE.search(name) or name.startswith("boxed_"))
    return ranked[:_MOST_CANDIDATES]


def _names_in(expression: str) -> Iterator[str]:
    return (
        last_name(name) for name in re.findall(r"[A-Za-z_]\w*", expression) if not _WRAPPERS.fullmatch(name)
    )


IDIOM = Idiom(macros=(_AUTOCAST_MACRO,), before_parsing=_index_rules)
