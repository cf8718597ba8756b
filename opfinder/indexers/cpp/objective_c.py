"""Rewrites Objective-C++ into C++ that parses. A message `[a foo:b]` becomes the call `objc::foo(a, b)`."""

import re

from opfinder.indexers.cpp.text import newlines

_TOKEN = re.compile(
    r"""(?P<string>@?"(?:\\.|[^"\\\n])*")|(?P<array>@\[)|(?P<drop>@autoreleasepool|@(?=[({\w]))
    |(?P<block>\^\s*[\w:<>* ]*?(?=\s*[({]))|(?P<label>\b\w+:(?!:))|(?P<bracket>[\[\](){}])""",
    re.X,
)
_ARRAY = -1
_INTERFACE = re.compile(r"^@(?:interface|implementation|protocol)\b.*?^@end", re.S | re.M)


def as_cpp(text: str) -> str:
    text = _INTERFACE.sub(lambda match: newlines(match[0]), text)
    text = re.sub(r"\(\^(?=\w+\))", "(*", re.sub(r"\[\[[\w:]+\]\]", "", text))  # block types, attributes
    parts: list[str] = []
    opened: list[int | None] = []  # for a message, where its opening bracket is in `parts`
    done = 0
    for match in _TOKEN.finditer(text):
        between, token, done = text[done : match.start()], match[0], match.end()
        before = text[max(match.start() - 12, 0) : match.start()].rstrip()
        follows_value = bool(re.search(r"[\w)\]]$", before)) and not before.endswith("return")
        message = opened[-1] if opened else None
        if match["string"] or match["drop"]:
            token = token.lstrip("@") if match["string"] else ""
        elif match["array"]:
            token = "{"
            opened.append(_ARRAY)
        elif token == "]" and message == _ARRAY:
            token = "}"
            opened.pop()
        elif match["block"] and not follows_value:
            token = "[&]" + newlines(token)
        elif match["label"] and message is not None and message != _ARRAY:
            if parts[message] == "[":
                parts[message] = f"objc::{token[:-1]}("
            token = ","
        elif token in "[({":
            is_message = token == "[" and not follows_value and text[done : done + 1] not in "&=]"
            opened.append(len(parts) + 1 if is_message else None)
        elif token in "])}" and opened and opened.pop() is not None and message is not None:
            selector = re.search(r"(?<=[\w\s])\s*\b\w+\s*$", between) if parts[message] == "[" else None
            if (
                selector
                and (between[: selector.start()].strip() or len(parts) > message + 1)
                and "," not in between
            ):
                parts[message] = f"objc::{selector[0].strip()}("
                between = between[: selector.start()] + newlines(selector[0])
            token = "]" if parts[message] == "[" else ")"
        parts += between, token
    return "".join(parts) + text[done:]
