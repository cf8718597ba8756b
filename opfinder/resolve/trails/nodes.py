"""Makes the public nodes from steps, adding what only the source on disk can tell."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from opfinder.index.store import BUNDLED_VERSION
from opfinder.indexers.facts import Function, Mark
from opfinder.model import ConditionKind, Node, NoteKind, Role
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.trails.tree import Subtree
from opfinder.resolve.values import Surprise
from opfinder.workspace.snapshot import Workspace

_CONDITION = re.compile(
    r"\bcase\s+(?P<label>(?:[^:]|::)+):|\b(?P<default>default)\s*:|\b(?:el)?if\b\s*(?:constexpr\s*)?"
)
_LONGEST_CONDITION_LINES = 12
_REMARKS: dict[NoteKind, str] = {
    "repeated": "shown elsewhere",
    "chooses": "chooses the branch",
    "override": "an override",
    "frame": "the last frame",
    "caller": "makes that call",
    "candidate": "another candidate",
}


class BranchCondition(NamedTuple):
    """The branch that a call stands in, as the source spells it."""

    kind: ConditionKind
    text: str

    def shown(self, call_sites: int) -> str:
        return f"{self.text}, or elsewhere" if call_sites > 1 else self.text


class NodeMaker:
    """Turns steps and subtrees into nodes."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._lines: dict[str, list[str]] = {}
        self._conditions: dict[tuple[str, int], BranchCondition | None] = {}

    def tree(self, tree: Subtree, parent: TrailStep | None = None) -> Node:
        children = tuple([self.tree(child, tree.link.step) for child in tree.children])
        return self.node(
            tree.link,
            tree.devices,
            parent=parent,
            children=children,
            main=tree.main,
            remark=tree.remark or ("repeated" if tree.repeated else None),
        )

    def node(
        self,
        link: Link,
        devices: Sequence[str] = (),
        *,
        parent: TrailStep | None = None,
        children: tuple[Node, ...] = (),
        main: bool = False,
        remark: NoteKind | None = None,
        dtypes: tuple[str, ...] | None = None,
    ) -> Node:
        step, path = link.step, link.step.path
        function = step.function
        role: Role = link.role or step.role
        if not devices and step.device and (role in ("kernel", "library") or step.generated):
            devices = (step.device,)
        note, note_kind = _note(step, remark or ("override" if link.is_override else None))
        condition = (
            self._condition(parent.path, link.branch) if link.branch and parent and parent.path else None
        )
        if dtypes is None:
            dtypes = tuple(function.dtypes) if function else ()
        node = Node(
            role=role,
            name=step.name,
            path=path,
            line=step.line or None,
            devices=tuple(devices),
            generated=step.generated,
            inferred=link.inferred,
            children=children,
            end_line=step.end_line or None,
            note=note,
            called_at=link.line if link.line > 0 else None,
            condition=condition.shown(link.sites) if condition else None,
            macro=function.macro if function else None,
            dtypes=dtypes,
            traits=tuple(function.traits) if function else (),
            main=main,
            note_kind=note_kind,
            condition_kind=condition.kind if condition else None,
            called_elsewhere=condition is not None and link.sites > 1,
            ruled_out=link.surprise == Surprise.IMPOSSIBLE,
        )
        return self.placed(node, function)

    def placed(self, node: Node, function: Function | None = None) -> Node:
        """The node with its link and, for an installed torch, with where its place is known from."""
        if not (path := node.path):
            return node
        workspace, binary = self._workspace, self._workspace.index.binary
        if binary and workspace.index.is_borrowed(path):
            is_confirmed = bool(function and binary.of_function(path, function))
            is_confirmed = is_confirmed or (node.role == "stub" and bool(binary.stub_kernels(node.name)))
            if node.line and function and (moved_to := binary.new_path(path, function)):
                node = replace(node, path=moved_to, line=None, end_line=None, macro=None, traits=())
            node = replace(node, version=BUNDLED_VERSION if node.line else None, confirmed=is_confirmed)
        elif binary:
            node = replace(node, file=workspace.source.local_file(path))
        return replace(node, url=workspace.permalink(node.path or "", node.line or 0))

    def _condition(self, path: str, branch: int) -> BranchCondition | None:
        if (path, branch) not in self._conditions:
            line = abs(branch) - 1
            found = condition_at(
                "\n".join(self.source_lines(path)[line : line + _LONGEST_CONDITION_LINES]), path
            )
            if found and branch < 0:
                found = BranchCondition("else", f"not ({found.text})")
            self._conditions[path, branch] = found
        return self._conditions[path, branch]

    def source_lines(self, path: str) -> list[str]:
        """A file's text, if it is on disk."""
        if path not in self._lines:
            file = self._workspace.source.local_file(path)
            try:
                self._lines[path] = file.read_bytes().decode(errors="replace").split("\n") if file else []
            except OSError:
                self._lines[path] = []
        return self._lines[path]


def _note(step: TrailStep, remark: NoteKind | None) -> tuple[str | None, NoteKind | None]:
    if step.note:
        return step.note, "undefined" if step.undefined else None
    if remark:
        return _REMARKS[remark], remark
    return _remark(step), None


def _remark(step: TrailStep) -> str | None:
    if step.marks & Mark.PLACEHOLDER:
        return "only throws an error"
    if step.marks & Mark.JITERATOR:
        return "CUDA source compiled at run time"
    return "not in the official Linux build" if step.marks & Mark.OTHER_BUILD else None


def condition_at(text: str, path: str) -> BranchCondition | None:
    """The condition of the `if` or `case` on the first line of `text`; None if a macro made it."""
    is_python = path.endswith(".py")
    text = re.sub(r"#.*" if is_python else r"//.*|/\*.*?\*/", "", text)
    if not (match := _CONDITION.search(text.partition("\n")[0])):
        return None
    if match["label"] or match["default"]:
        return BranchCondition("case", f"case {(match['label'] or 'default').strip()}")
    depth = 0
    for position in range(match.end(), len(text)):
        if text[position] in "([{":
            depth += 1
        elif text[position] in ")]}":
            depth -= 1
        if depth == 0 and text[position] == (":" if is_python else ")"):
            found = text[match.end() : position] if is_python else text[match.end() + 1 : position]
            found = re.sub(r"(?<=\() | (?=\))", "", " ".join(found.split()))
            return BranchCondition("if", found) if found else None
    return None
