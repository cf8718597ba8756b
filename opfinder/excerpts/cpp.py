"""Reads a C++ or CUDA function: what each statement computes, and what is a check or for another dtype."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tree_sitter import Node

from opfinder.excerpts.elements import ElementFlow, text_of
from opfinder.excerpts.reading import Fold, Reading, Statement
from opfinder.indexers.cpp.directives import read_directives
from opfinder.indexers.cpp.objective_c import as_cpp
from opfinder.indexers.cpp.syntax import parse, parseable
from opfinder.indexers.cpp.text import without_comments

_CHECK = re.compile(
    r"\w*(?:CHECK|ASSERT|WARN|assert)\w*\s*\(|(?:\w+::)*_?(?:check|\w+_check|alert|assert)\w*\s*[(<]"
)
_ALIASES = ("alias_declaration", "using_declaration", "type_definition", "static_assert_declaration")
_BLOCKS = ("compound_statement", "field_declaration_list")
_LOOP_MACRO = re.compile(r"\b(?:CUDA_KERNEL_LOOP\w*|CUDA_1D_KERNEL_LOOP)(?=\s*\()")
_OTHER_TYPES = r"(?:Half|BFloat16|Bool|bool|Byte|Char|Short|Int|Long|Complex\w+|Float8\w+|Q[UI]\w+)\b"
# Tests that fail, and tests that hold, for a float32 tensor.
_IS_OTHER_DTYPE = re.compile(
    rf"""[\w:.]*(?:is(?:Complex|Integral|ReducedFloating|QInt|Float8|Bits)Type|is_complex|is_integral
        |is_reduced_floating_point|mixed_type)\w*\b[^&|=]*
    |[^&|=]*==\s*[\w:]*(?:\bk|Type::){_OTHER_TYPES}|[\w:]*is_same\w*<[^&|]*\b{_OTHER_TYPES}[^&|]*""",
    re.X,
)
_IS_FLOAT32 = re.compile(rf"[\w:]*isFloatingType\([^&|]*|[^&|=]*!=\s*[\w:]*(?:\bk|Type::){_OTHER_TYPES}")
_ONLY_FOR_OTHER_DTYPES = re.compile(
    r"""enable_if\w*<\s*(?:[\w:]*(?:is_reduced_floating_point|is_complex|is_integral)
        |!\s*[\w:]*is_same\w*<\s*\w+,\s*[\w:]*opmath)""",
    re.X,
)
_LONGEST_TEMPLATE_HEAD = 6
_LONGEST_OPENING = 4  # of a longer parameter list, the first line will do


def read_cpp(path: str, source: Sequence[str], lines: range, is_float32: bool) -> Reading:
    """Reads these lines of a file. With `is_float32`, the branches for other dtypes are folded."""
    written = "\n" * (lines.start - 1) + "\n".join(source[lines.start - 1 : lines.stop - 1])
    directives = read_directives(path, without_comments(written))
    reading = Reading(lines)
    reading.fold(directives.other_build, Fold.OTHER_BUILD)
    reading.fold((line for line in lines if source[line - 1].lstrip().startswith("#")), Fold.BOILERPLATE)
    text = _LOOP_MACRO.sub("while", as_cpp(directives.text) if path.endswith(".mm") else directives.text)
    _Reader(reading, is_float32).read(parse(parseable(text)).root, frozenset([lines.start]))
    return reading


def is_for_other_dtypes(source: Sequence[str], line: int) -> bool:
    """Whether the template that is defined on this line is disabled for float32."""
    above = "\n".join(source[max(line - _LONGEST_TEMPLATE_HEAD, 0) : line])
    return bool(_ONLY_FOR_OTHER_DTYPES.search(re.split(r"[};]", above)[-1]))


class _Reader:
    def __init__(self, reading: Reading, is_float32: bool) -> None:
        self._reading = reading
        self._is_float32 = is_float32
        self._flow = ElementFlow()

    def read(self, node: Node, around: frozenset[int]) -> None:
        """`around` holds the lines that open the blocks around the node."""
        if node.type in _ALIASES:
            self._reading.fold(_lines(node), Fold.BOILERPLATE)
        elif _is_check(node):
            self._reading.fold(_lines(node), Fold.CHECK)
        elif node.type == "if_statement":
            self._branches(node, around)
        elif node.type in (*_BLOCKS, "translation_unit", "ERROR", "else_clause"):
            for child in node.named_children:
                self.read(child, around)
        elif node.type == "case_statement":
            for child in node.named_children:
                self.read(child, around | {_lines(node).start})
        elif blocks := _outermost_blocks(node):
            self._with_blocks(node, blocks, around)
        else:
            self._add(node, _lines(node), around)

    def _add(self, node: Node, lines: range, around: frozenset[int]) -> None:
        operations = self._flow.operations(node)
        if self._reading.runs(lines.start):
            self._reading.statements.append(Statement(lines, around, operations))

    def _with_blocks(self, node: Node, blocks: list[Node], around: frozenset[int]) -> None:
        """A function, a class, a loop, or a statement with lambdas."""
        opening = range(_lines(node).start, _lines(blocks[0]).start + 1)
        self._add(node, opening, around)
        around = around.union(opening if len(opening) <= _LONGEST_OPENING else opening[:1])
        for block in blocks:
            is_lambda = block.parent is not None and block.parent.type == "lambda_expression"
            self.read(block, around | {_lines(block.parent or block).start} if is_lambda else around)

    def _branches(self, node: Node, around: frozenset[int]) -> None:
        condition, then, otherwise = map(
            node.child_by_field_name, ("condition", "consequence", "alternative")
        )
        if not condition or not then:
            return
        holds = _holds_for_float32(condition) if self._is_float32 else None
        opening = range(_lines(node).start, _lines(condition).stop)
        if holds is False:
            self._reading.fold(_inside(then) if otherwise else _lines(node), Fold.OTHER_DTYPE)
        else:
            self._add(condition, opening, around)
            self.read(then, around.union(opening))
        if otherwise and holds:
            self._reading.fold(_inside(otherwise), Fold.OTHER_DTYPE)
        elif otherwise:
            self.read(otherwise, around.union(opening, [_lines(otherwise).start]))


def _is_check(node: Node) -> bool:
    """An assertion, or an `if` that holds nothing else. A checked library call does work."""
    if node.type == "if_statement" and not node.child_by_field_name("alternative"):
        then = node.child_by_field_name("consequence")
        return then is not None and bool(then.named_children) and all(map(_is_check, then.named_children))
    text = text_of(node) if node.type == "expression_statement" else ""
    return bool(_CHECK.match(text)) and not re.match(r"\w*(?:CU|MKL|NCCL)\w*_CHECK\w*\(\s*\w", text)


def _holds_for_float32(condition: Node) -> bool | None:
    """None if the dtype does not decide."""
    sign, operands = text_of(condition.child_by_field_name("operator")), condition.named_children
    if condition.type in ("condition_clause", "parenthesized_expression") and operands:
        return _holds_for_float32(operands[-1])
    if sign in ("!", "&&", "||"):
        truths = [_holds_for_float32(operand) for operand in operands]
        if sign == "!":
            return None if truths[0] is None else not truths[0]
        decisive = sign == "||"
        return decisive if decisive in truths else None if None in truths else not decisive
    text = text_of(condition)
    return False if _IS_OTHER_DTYPE.fullmatch(text) else True if _IS_FLOAT32.fullmatch(text) else None


def _outermost_blocks(node: Node) -> list[Node]:
    return [
        block
        for child in node.named_children
        for block in ([child] if child.type in _BLOCKS else _outermost_blocks(child))
    ]


def _lines(node: Node) -> range:
    return range(node.start_point[0] + 1, node.end_point[0] + 2)


def _inside(branch: Node) -> range:
    """The lines of a branch, without those of its braces."""
    return _lines(branch)[1:-1] if text_of(branch).endswith("}") else _lines(branch)
