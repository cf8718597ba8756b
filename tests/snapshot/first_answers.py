"""The first CPU and CUDA answer for every public operator, functional and module of the bundled index."""

from pathlib import Path

from opfinder import Finder
from opfinder.errors import NotFoundError

SNAPSHOT = Path(__file__).with_name("first_answers.tsv")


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
    """One tab-separated row for each name that resolves."""
    finder = Finder("bundled")
    for name in public_names(finder):
        try:
            answer = finder.where(name, complete=False).answer
        except NotFoundError:
            continue
        yield "\t".join([name, _first(answer.get("cpu")), _first(answer.get("cuda"))])


def _first(nodes):
    if not nodes:
        return "-"
    return f"{nodes[0].name} {Path(nodes[0].path or '').name}:{nodes[0].line}"
