"""Makes the public nodes from steps, adding what only the source on disk can tell."""

from __future__ import annotations

import re
from collections.abc import Sequence

from opfinder.indexers.facts import Function, Mark
from opfinder.model import ELSEWHERE, REPEATED, Node, Place, Role, Trait
from opfinder.resolve.linking.steps import Link, Step
from opfinder.resolve.trails.tree import Branch
from opfinder.workspace.snapshot import Workspace

_CONDITION = re.compile(
    r"\bcase\s+(?P<label>(?:[^:]|::)+):|\b(?P<default>default)\s*:|\b(?:el)?if\b\s*(?:constexpr\s*)?"
)
_LONGEST_CONDITION_LINES = 12


class NodeMaker:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._lines: dict[str, list[str]] = {}
        self._conditions: dict[tuple[str, int], str | None] = {}

    def tree(self, branch: Branch, parent: Step | None = None) -> Node:
        step = branch.link.step
        children = tuple([self.tree(child, step) for child in branch.children])
        return self.node(branch.link, branch.devices, parent, children, branch.main, branch.repeated)

    def node(
        self,
        link: Link,
        devices: Sequence[str] = (),
        parent: Step | None = None,
        children: tuple[Node, ...] = (),
        main: bool = False,
        repeated: bool = False,
        dtypes: tuple[str, ...] | None = None,
    ) -> Node:
        step, path = link.step, link.step.path
        function = step.fact if isinstance(step.fact, Function) else None
        role: Role = link.role or step.role
        if not devices and step.device and (role in ("kernel", "library") or step.generated):
            devices = (step.device,)
        return Node(
            role,
            step.name,
            path,
            step.line or None,
            self._workspace.permalink(path, step.line) if path else None,
            tuple(devices),
            step.generated,
            link.inferred,
            children,
            step.end_line or None,
            step.note or (REPEATED if repeated else _remark(step)),
            link.line or None,
            self._branch_of(link, parent.path) if link.branch and parent and parent.path else None,
            Place(*function.macro) if function and function.macro else None,
            tuple(function.dtypes if function else ()) if dtypes is None else dtypes,
            tuple([Trait(*trait) for trait in function.traits]) if function else (),
            main,
        )

    def _branch_of(self, link: Link, path: str) -> str | None:
        condition = self._condition(path, link.branch)
        return condition + ELSEWHERE if condition and link.sites > 1 else condition

    def _condition(self, path: str, branch: int) -> str | None:
        if (path, branch) not in self._conditions:
            line = abs(branch) - 1
            text = condition_at("\n".join(self._source(path)[line : line + _LONGEST_CONDITION_LINES]), path)
            self._conditions[path, branch] = f"not ({text})" if text and branch < 0 else text
        return self._conditions[path, branch]

    def _source(self, path: str) -> list[str]:
        if path not in self._lines:
            file = self._workspace.source.local_file(path)
            try:
                self._lines[path] = file.read_bytes().decode(errors="replace").split("\n") if file else []
            except OSError:
                self._lines[path] = []
        return self._lines[path]


def _remark(step: Step) -> str | None:
    if step.marks & Mark.PLACEHOLDER:
        return "only throws an error"
    if step.marks & Mark.JITERATOR:
        return "CUDA source compiled at run time"
    return "not in the official Linux build" if step.marks & Mark.OTHER_BUILD else None


def condition_at(text: str, path: str) -> str | None:
    """The condition of the `if` or `case` on the first line of `text`; None if a macro made it."""
    is_python = path.endswith(".py")
    text = re.sub(r"#.*" if is_python else r"//.*|/\*.*?\*/", "", text)
    if not (match := _CONDITION.search(text.partition("\n")[0])):
        return None
    if match["label"] or match["default"]:
        return f"case {(match['label'] or 'default').strip()}"
    depth = 0
    for position in range(match.end(), len(text)):
        depth += (text[position] in "([{") - (text[position] in ")]}")
        if depth == 0 and text[position] == (":" if is_python else ")"):
            found = text[match.end() + (not is_python) : position]
            return re.sub(r"(?<=\() | (?=\))", "", " ".join(found.split()))
    return None
