"""Takes off what pasting adds to text: fences, quotes, prompts, a console's output and log prefixes.

Every step keeps the number of each line.
"""

import ast
import re
import textwrap
import unicodedata
import warnings
from collections.abc import Iterator

from opfinder.errors import UsageError

LONGEST_PASTE = 2**20  # characters

_INVISIBLE = "[\u200b-\u200f\u2060\ufeff]|\x1b\\[[0-9;]*[A-Za-z]"
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u2212\u2013", '\'\'"""--')
_FENCE = r"(?m)^[ \t]*(?:```|~~~)[\w+-]*[ \t]*$"
_PROMPT = r"[ \t]*(?:>>>>? ?|In ?\[[ \d*]*\]: ?|\(Pdb\+*\) |ipdb> ?|\(Pdb\))(.*)"
_CONTINUATION = r"[ \t]*\.\.\.(?::? |:?$)(.*)"
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?Z?"
_LEVEL = r"(?:DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL|FATAL)"
_LOG_PREFIX = rf"""(?mx)^(?:
    \[(?:rank ?|default|Rank\ )?\d+\]:?[ ]?  # torchrun
    |\[?(?:\d{{4}}-\d\d-\d\d[ T]|\d\d[/-]\d\d(?:/\d+)?[ ])?{_TIME}\]?(?:[ ][-|])?:?[ ]
    |\[?{_LEVEL}\]?(?::[\w.]+:|[ ]*[-|:]?[ ]+(?:[\w.]+[ ][-|][ ]|\[[\w.]+:\d+\][ ])?)
    |[\w.]+[ ]-[ ](?={_LEVEL})
    |\[?[WEIF]\d{{3,4}}[ ]{_TIME}[^\]\n]{{0,200}}\][ ]  # glog
    |\(\w*[ ]?pid=\d+[^)\n]{{0,60}}\)[ ]  # Ray and vLLM
    |[\w.-]{{1,60}}[-_]\d+[ ]+\|[ ]  # Docker Compose
    |E[ ]{{2,}}|>[ ](?!>)|\d+:[ ](?=[ A-Z])  # pytest, a quotation, Slurm
){{1,6}}"""
# What a console prints for a value, although it reads as code.
_SHOWN_VALUES = r"(?:tensor|array|device|size|Size|[A-Z]\w*|torch\.(?:Size|device|return_types\.\w+))\("
# A call or an assignment, perhaps after a prompt that is not known or a magic such as `%time`.
_STARTS_LIKE_CODE = (
    r"(?:%+\w+ |\[\d*\]: ?|\w+>+ ?|[.\u2026>$!:\s]+)?"
    r"(?:[a-z_][\w.]*(?:\(|\[.*\](?:\.\w|\s*[-+*/]?=))|[\w.]+\s*[-+*/@]?=(?!=))"
)
_PART_OF_A_VALUE = rf"(?:{_SHOWN_VALUES}|\w+=\S)"  # one of its lines, such as `grad_fn=<AddBackward0>)`
_LONGEST_START = 200  # characters; bounds the backtracking of those patterns
_TRACEBACK = r"(?:(?:\w+ +)?Traceback \(|File \"|Cell In)"


def within_limit(text: str) -> str:
    if len(text) > LONGEST_PASTE:
        raise UsageError(
            f"the text is over the limit of {LONGEST_PASTE:,} characters; paste only the part that matters"
        )
    return text


def plain(text: str) -> str:
    """`ordinary` text, without the commonest log prefixes. Code has no landmark by which to find others."""
    text = ordinary(within_limit(text))
    return re.sub(_FENCE, "", re.sub(_LOG_PREFIX, "", text)) if " " in text else text


def ordinary(text: str) -> str:
    """The text with ordinary line ends, spaces and quotation marks, and without colours and fences."""
    text = re.sub(r"\r\n?", "\n", text)
    if not text.isascii() or "\x1b" in text:
        text = unicodedata.normalize("NFKC", re.sub(_INVISIBLE, "", text)).translate(_TYPOGRAPHY)
    return re.sub(_FENCE, "", text) if "\n" in text else text


def unwrapped(text: str) -> str:
    """The text without the quotes or backticks around it, and the punctuation of the sentence it was in."""
    while True:
        bare = text.strip().rstrip(";,?! \t")
        if bare.endswith(".") and not bare.endswith("..") and not bare[-2:-1].isdigit():
            bare = bare[:-1]
        mark = bare[:1]
        inner = bare.strip(mark)
        if mark in ("`", "'", '"') and bare.endswith(mark) and inner and mark not in inner:
            bare = inner
        if bare == text:
            return text
        text = bare


def has_prompt(text: str) -> bool:
    return any(sign in text for sign in (">>>", "In", "db")) and bool(re.search(rf"(?m)^{_PROMPT}", text))


def typed_code(log: str) -> str:
    """The code in a console's log. Its output becomes blank lines; code that has no prompt stays.

    So does a line that starts like code and does not parse, so that an error names it.
    """
    lines: list[str] = []
    for prompted, following in _inputs(log):
        typed = [prompt[1] for prompt in prompted]
        rest = _continuation(prompted[0], typed, following) if prompted else []
        lines += [*typed, *rest, *_without_output(following[len(rest) :])]
    return "\n".join(lines)


def pasted_code(text: str) -> str:
    """Code without what pasting added. What Python already reads is left exactly as it is."""
    text = re.sub(r"\r\n?", "\n", within_limit(text).removeprefix("\ufeff"))
    for clean in (str, _without_prompts, lambda code: _without_prompts(plain(code))):
        tree = parsed(code := _dedented(clean(text)))
        if tree and not any(map(_is_numbered_prompt, tree.body)):
            return code
    bare = _dedented(_without_prompts(unwrapped(code)))
    return bare if parsed(bare := unwrapped(bare)) else code


def parsed(code: str) -> ast.Module | None:
    """The code's syntax tree; None if it is no Python."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _is_numbered_prompt(statement: ast.stmt) -> bool:
    """To Python, `In [1]: x` is an annotation."""
    return isinstance(statement, ast.AnnAssign) and ast.unparse(statement.target).startswith("In[")


def _without_prompts(text: str) -> str:
    return typed_code(text) if has_prompt(text) else text


def _dedented(text: str) -> str:
    """Without the indentation of its first line of code."""
    first = re.search(r"(?m)^([ \t]*)[^\s#]", text)
    return "\n".join(line.removeprefix(first[1]) for line in text.split("\n")) if first and first[1] else text


def _inputs(log: str) -> Iterator[tuple[list[re.Match[str]], list[str]]]:
    """Each prompted line with its `...` lines, and the lines that follow up to the next prompt."""
    prompted: list[re.Match[str]] = []
    following: list[str] = []
    for line in log.split("\n"):
        if prompt := re.match(_PROMPT, line):
            yield prompted, following
            prompted, following = [prompt], []
        elif prompted and not following and (dots := re.match(_CONTINUATION, line)):
            prompted.append(dots)
        else:
            following.append(line)
    yield prompted, following


def _continuation(prompt: re.Match[str], typed: list[str], following: list[str]) -> list[str]:
    """The first of the following lines that complete what was typed, as in a notebook's cell.

    They may be aligned with the code after the prompt, or with the prompt itself.
    """
    margin = indentation(prompt[0])
    _, *indented = next(_statements([" " * margin + "_", *following]))
    for part in (indented, [] if parsed("\n".join(typed)) else following):
        for width in (prompt.start(1), margin) if part else ():
            lines = [line.removeprefix(" " * width) for line in part]
            tree = parsed("\n".join([*typed, *lines]))
            if tree and not any(_is_output(one) for one in tree.body if one.lineno > len(typed)):
                return lines
    return []


def _without_output(block: list[str]) -> Iterator[str]:
    """Lines that have no prompt, with blank ones in place of what the console printed."""
    if _is_code(text := textwrap.dedent("\n".join(block))):
        yield from text.split("\n") if block else ()
        return
    in_traceback = False  # it quotes code, which did not run at the console
    for lines in _statements(block):
        text = textwrap.dedent("\n".join(lines))
        in_traceback = in_traceback or bool(re.match(_TRACEBACK, text))
        if _is_code(text) and not (in_traceback and indentation(lines[0])):
            yield from text.split("\n")
        else:
            yield from (line if not in_traceback and _starts_like_code(line) else "" for line in lines)


def _statements(block: list[str]) -> Iterator[list[str]]:
    """Groups each line with the lines below it that are indented further, or are inside its brackets."""
    group: list[str] = []
    depth = 0
    for line in block:
        if group and depth <= 0 and not (group[0].strip() and _goes_on(group[0], line)):
            yield group
            group, depth = [], 0
        group.append(line)
        depth += sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
    yield group


def _goes_on(first: str, line: str) -> bool:
    is_clause = re.match(r"$|(?:else|elif|except|finally)\b", line.strip())
    return indentation(line) > indentation(first) or bool(is_clause)


def indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def _starts_like_code(line: str) -> bool:
    start = line.lstrip()[:_LONGEST_START]
    return bool(re.match(_STARTS_LIKE_CODE, start)) and not re.match(_PART_OF_A_VALUE, start)


def _is_code(text: str) -> bool:
    tree = None if text.startswith("...") else parsed(text)
    return tree is not None and not any(_is_output(statement) for statement in tree.body)


def _is_output(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.AnnAssign):  # `Out[3]: 7`, or an error's name and one word
        return statement.value is None
    if not isinstance(statement, ast.Expr):
        return False
    value = statement.value
    if calls := [node for node in ast.walk(value) if isinstance(node, ast.Call)]:
        return all(map(_is_shown_value, calls))
    if isinstance(value, ast.Attribute):
        return ast.unparse(value).startswith("torch.")  # a dtype or a layout
    return isinstance(value, ast.Constant | ast.Name | ast.Tuple | ast.List | ast.Dict) or not any(
        isinstance(node, ast.Name) for node in ast.walk(value)
    )


def _is_shown_value(call: ast.Call) -> bool:
    """`tensor([1.])` and `Linear(in_features=2)` are printed values, but `Model(x)` is code."""
    takes_variable = any(isinstance(one, ast.Name) and one.id not in ("nan", "inf") for one in call.args)
    return not takes_variable and bool(re.match(_SHOWN_VALUES, ast.unparse(call.func) + "("))
