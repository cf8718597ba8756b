"""Tells from an exception's frames whether PyTorch can have raised it, whatever its words are."""

from __future__ import annotations

import re

from opfinder.resolve.queries.reports import Location, Message

# The interpreter's own messages, which PyTorch imitates in places.
_PYTHONS_OWN = (
    r"object (?:has no attribute|is not \w+able)|unsupported operand type|division by zero"
    r"|required positional argument|unexpected keyword argument|values to unpack"
)
_ABOUT_BUILTINS = (
    r"^'(?:NoneType|int|float|str|list|tuple|dict)' obj|: '(?:int|float|str)' and|^division"
    r"|^(?:list|tuple|string) (?:assignment )?ind(?:ex|ices) "
)
# PyTorch's C++ throws none of these.
_NEVER_FROM_CPP = (
    r"(?:Key|Name|Attribute|UnboundLocal|Import|ModuleNotFound|FileNotFound|Permission|OS|ZeroDivision|Syntax"
    r"|Recursion|Unicode\w+|JSONDecode|EOF)Error"
)
# These raise the words that their caller gives them.
_RAISING_HELPER = r"_check(?:_with|_index|_value|_type|_not_implemented)?|_assert|unimplemented\w*"
_CALLS_HELPER = rf"(?:return )?(?:\w+\.)*(?:{_RAISING_HELPER})\("
_NEW_EXCEPTION = r"raise [\w.]*[A-Z]\w*(?:\(|$)|assert\b"
_PASSES_TEXT_ON = r"raise [\w.]+\([^\"']+\)(?: from \w+)?$"  # as in `raise RuntimeError(str(error))`
_EXTENSION_CALL = (
    r"\b(?!torch\b)(?:\w+_(?:cuda|gpu|ext)|_C|_ext)\.\w+\(|torch\.ops\.(?!aten|prim|quantized|_?c10d)\w+\."
)


def without_helpers(message: Message) -> Message:
    """The message with the frame that gave its words as the innermost, and not that of `torch._check`."""
    frames = message.frames
    while (
        len(frames) > 1 and frames[0].package == "torch" and re.fullmatch(_RAISING_HELPER, frames[0].function)
    ):
        frames = frames[1:]
    return message._replace(frames=frames)


def makes_exception(frame: Location) -> bool:
    """Whether a frame's line is an `assert`, or raises a new exception and not one that it caught."""
    return bool(re.match(_NEW_EXCEPTION, frame.code) or re.match(r"torch\._check\w*\(", frame.code))


def is_raised_at(frame: Location, message: Message) -> bool:
    """Whether a frame's line makes this very exception, and not a wrapper around it."""
    if re.match(_CALLS_HELPER, frame.code) and frame.package == "torch":
        return True
    own = "assert" if message.exception == "AssertionError" else "raise " + message.exception
    names_it = frame.code.startswith(own) or f".{message.exception}(" in frame.code
    return makes_exception(frame) and (not message.wrappers or bool(message.exception and names_it))


def outside_frame(message: Message) -> Location | None:
    """The innermost frame, if it is not PyTorch's and nothing says that the error came from further in."""
    frame = message.frames[0] if message.frames else None
    if not frame or not frame.is_frame or frame.package == "torch":
        return None
    is_relayed = message.wrappers or re.match(r"raise\b", frame.code)
    return frame if is_raised_at(frame, message) or not is_relayed else None


def foreign_raiser(message: Message) -> Location | None:
    """The place outside PyTorch that is shown to have raised the exception."""
    for named in message.frames[:1]:
        if not named.is_frame and "third_party/" in named.path:
            return named
    if not (frame := outside_frame(message)):
        return None
    is_pythons = re.fullmatch(_NEVER_FROM_CPP, message.exception) or is_about_builtins(message)
    return frame if is_pythons or makes_exception(frame) else None


def may_relay(frame: Location) -> bool:
    """Whether a `raise` gets its text from a variable, which may hold an error of PyTorch's."""
    return bool(re.match(_PASSES_TEXT_ON, frame.code))


def is_vendored_copy(message: Message, path: str) -> bool:
    """Whether a file is PyTorch's copy of a kernel, while the traceback ends in an extension's own."""
    frame = outside_frame(message)
    if not frame or "/native/" not in path:
        return False
    is_its_folder = bool(frame.package) and f"/{frame.package}/" in path and "torch." not in frame.code
    return is_its_folder or bool(re.search(_EXTENSION_CALL, frame.code.replace("torch._C.", "")))


def is_pythons_too(message: Message) -> bool:
    return bool(re.search(_PYTHONS_OWN, message.text))


def is_about_builtins(message: Message) -> bool:
    return bool(re.search(_ABOUT_BUILTINS, message.text))
