"""Takes off what pasting adds to text: fences, quotes, prompts, a console's output and log prefixes.

Every step keeps the number of each line.
"""

import ast
import re
import unicodedata
import warnings
from collections.abc import Iterator

from opfinder.errors import UsageError

LONGEST_PASTE = 2**20  # characters

_INVISIBLE = "[\u200b-\u200f\u2060\ufeff]|\x1b\\[[0-9;]*[A-Za-z]"
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u2212\u2013", '\'\'"""--')
_FENCE = r"(?m)^[ \t]*(?:```|~~~)[\w+-]*[ \t]*$"
_PROMPT = r"[ \t]*(?:>>> ?|In ?\[[ \d*]*\]: ?|\(Pdb\+*\) |ipdb> )(.*)"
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


def within_limit(text: str) -> str:
    if len(text) > LONGEST_PASTE:
        raise UsageError(
            f"the text is over the limit of {LONGEST_PASTE:,} characters; paste only the part that matters"
        )
    return text


def plain(text: str) -> str:
    """`without_decoration`, for text that has to be within the limit."""
    return without_decoration(within_limit(text))


def without_decoration(text: str) -> str:
    """The text with ordinary line ends, spaces and quotation marks, and without fences and log prefixes."""
    text = re.sub(r"\r\n?", "\n", text)
    if not text.isascii() or "\x1b" in text:
        text = unicodedata.normalize("NFKC", re.sub(_INVISIBLE, "", text)).translate(_TYPOGRAPHY)
    text = re.sub(_LOG_PREFIX, "", text) if " " in text else text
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
    """The code in a console's log. Its output becomes blank lines; code that has no prompt stays."""
    lines: list[str] = []
    for has_prompts, block in _blocks(log):
        is_code = has_prompts or _is_code("\n".join(block))
        lines += block if is_code else [line if _is_code(line) else "" for line in block]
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


def _blocks(log: str) -> Iterator[tuple[bool, list[str]]]:
    """Runs of lines that have prompts, without those, and runs of lines that have none."""
    block: list[str] = []
    was_typed = False
    for line in log.split("\n"):
        typed = re.match(_PROMPT, line) or (was_typed and re.match(_CONTINUATION, line))
        if bool(typed) != was_typed:
            yield was_typed, block
            block, was_typed = [], bool(typed)
        block.append(typed[1] if typed else line)
    yield was_typed, block


def _is_code(text: str) -> bool:
    tree = None if text.startswith("...") else parsed(text)
    return tree is not None and not any(_is_output(statement) for statement in tree.body)


def _is_output(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.AnnAssign):  # `Out[3]: 7`, or an error's name and one word
        return statement.value is None
    if not isinstance(statement, ast.Expr):
        return False
    value = statement.value
    if isinstance(value, ast.Call):
        return bool(re.match(_SHOWN_VALUES, ast.unparse(value.func) + "("))
    if isinstance(value, ast.Attribute):
        return ast.unparse(value).startswith("torch.")  # a dtype or a layout
    return isinstance(value, ast.Constant | ast.Name | ast.Tuple | ast.List | ast.Dict) or not any(
        isinstance(node, ast.Name) for node in ast.walk(value)
    )
