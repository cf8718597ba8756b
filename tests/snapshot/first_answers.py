"""The first CPU and CUDA answer for every public name of the bundled index, and for calls with arguments."""

from pathlib import Path

from opfinder import Finder
from opfinder.errors import NotFoundError

SNAPSHOT = Path(__file__).with_name("first_answers.tsv")
CALLS = Path(__file__).with_name("calls.txt")


def public_names(finder):
    operators = {operator.op.partition(".")[0] for operator in finder.operators()}
    names = {name.removeprefix("aten::") for name in operators if name.startswith("aten::")}
    names = {name for name in names if not name.startswith("_") or name.endswith("__")}
    for key in finder.workspace.index.keys("py:torch.nn."):
        module, _, name = key.removeprefix("py:").rpartition(".")
        if module == "torch.nn.functional" and name[0].islower():
            names.add(f"F.{name}")
        elif module == "torch.nn.modules" and name[0].isupper():
            names.add(f"nn.{name}")
    return sorted(names)


def first_answers():
    """One tab-separated row for each query that resolves."""
    finder = Finder("bundled")
    for name in [*public_names(finder), *CALLS.read_text().splitlines()]:
        try:
            answer = finder.where(name, complete=False).answer
        except NotFoundError:
            continue
        yield "\t".join([name, _first(answer.get("cpu")), _first(answer.get("cuda"))])


def _first(nodes):
    """The first hit, and the GPU kernel, functor or library call below it."""
    if not nodes:
        return "-"
    first = f"{nodes[0].name} {Path(nodes[0].path or '').name}:{nodes[0].line}"
    below = [node.name for node in nodes[1:2] if node.role in ("kernel", "library") and node.main]
    return " > ".join([first, *below])
