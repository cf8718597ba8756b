"""The entries of OpInfo, PyTorch's database of operator tests."""

import re
from collections.abc import Iterator

from opfinder.aten.names import aten_op
from opfinder.aten.python_api import operator_of
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.facts import OPINFOS, OpInfo

# Read as text: the main file is the largest in PyTorch, and parsing it would take seconds.
_ENTRY = re.compile(r"""\b(\w*(?:OpInfo|[Ff]uncInfo|_opinfo))\(\s*(?:\#.*\s*)*(?:name=)?["']([\w.]+)["']""")
_ANY_ENTRY = re.compile(r"\b\w*(?:Info|_opinfo)\(\s*(?:name=)?[\"']")
_OTHER_NAMES = re.compile(r"""\b(?:aliases=[(\[]([^)\]]*)|aten_name=(["']\w+["']))""")
_LONGEST_ENTRY = 4000  # characters


def index_opinfos(text: str, found: Extraction) -> None:
    line, counted = 1, 0
    for match in _ENTRY.finditer(text):
        line, counted = line + text.count("\n", counted, match.start(2)), match.start(2)
        name = f"_foreach_{match[2]}" if match[1].startswith("Foreach") else match[2]
        following = _ANY_ENTRY.search(text, match.end(), match.end() + _LONGEST_ENTRY)
        arguments = text[match.end() : following.start() if following else match.end() + _LONGEST_ENTRY]
        others = re.findall(r"[\w.]+", " ".join(map("".join, _OTHER_NAMES.findall(arguments))))
        for subject in dict.fromkeys(subject for one in (name, *others) for subject in _subjects(one)):
            found.add(OPINFOS, subject, OpInfo(name, line))


def _subjects(name: str) -> Iterator[str]:
    """The Python function that an entry's name stands for, and the operator that is named after it."""
    function = name if name.startswith("torch.") else f"torch.{name}"
    yield function
    if operator := operator_of(function):
        yield operator.packet
    elif "." not in name:
        yield aten_op(name).packet
