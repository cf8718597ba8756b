"""Every speed target, beside rg and ctags. Run: python benchmarks/speed.py TREE [PART...]

TREE is the source of PyTorch 2.6.0, which `python -m tests.real_source 2.6.0` provides. It is only read.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path

from measure import IMPORTS, OPFINDER, Cost, against, measure, report, side_by_side

from opfinder.index.listing import list_tree
from opfinder.index.store import Index, bundled_layer
from opfinder.indexers import corpus
from opfinder.indexers.facts import FUNCTIONS, STUBS

BARE_PARSE = """
import ast, sys, tree_sitter, tree_sitter_cuda
parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))
for path in open(sys.argv[1]).read().splitlines():
    (ast.parse if path.endswith(".py") else parser.parse)(open(path, "rb").read())
"""
LOOKUPS = """
import sys, time, opfinder
def seconds():
    finder, start = opfinder.Finder(sys.argv[1]), time.process_time()
    for query in ("torch.div", "conv2d", "div_true_kernel"):
        finder.where(query, complete=False)
    return time.process_time() - start
print(min(seconds() for _ in range(5)))
"""
KERNELS = "aten/src/ATen/native/cpu/BinaryOpsKernel.cpp"
CORES = 2


def inform(work: str, figure: float, unit: str, detail: str = "") -> None:
    print(f"{work:<44} {figure:8.2f} {unit:<3} {detail}", flush=True)


def where(source: Path | str, query: str = "torch.div") -> list[str]:
    return [*OPFINDER, "where", "--source", str(source), query]


class Benchmark:
    def __init__(self, tree: Path, scratch: Path) -> None:
        self.tree, self.scratch = tree, scratch
        self.paths = list(list_tree(tree).files)

    @cached_property
    def checkout(self) -> Path:
        """A copy to edit. It has a remote on GitHub, never contacted, so that queries pay for permalinks."""
        root = self.scratch / "pytorch"
        for path in (*self.paths, "version.txt"):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.tree / path, root / path)
        for command in (
            "init --quiet",
            "add --all",
            "-c user.name=Benchmark -c user.email=none@example.invalid commit --quiet --message 2.6.0",
            "remote add origin https://github.com/pytorch/pytorch",
            "update-ref refs/remotes/origin/main HEAD",
        ):
            subprocess.run(["git", "-C", root, *command.split()], check=True)
        return root

    @cached_property
    def code_list(self) -> Path:
        file = self.scratch / "files"
        file.write_text("".join(f"{self.tree / path}\n" for path in self.paths if not path.endswith(".yaml")))
        return file

    def queries(self) -> None:
        for label, source in (("bundled", "bundled"), ("checkout", self.checkout)):
            reverse = [*OPFINDER, "callers", "--source", str(source), "div_true_kernel"]
            base, div, conv, callers = side_by_side(
                IMPORTS, where(source), where(source, "conv2d"), reverse, rounds=21
            )
            against(f"where torch.div, {label}", div, base, 1.1)
            report(f"where torch.div, {label}: memory", div.megabytes, 80, "MB")
            against(f"where conv2d, {label}", conv, base, 2)
            against(f"callers div_true_kernel, {label}", callers, base, 2.5)

    def contributors(self) -> None:
        layers = [*where(self.checkout, "layer_norm"), "--layers"]
        affected = [*OPFINDER, "affected", "--source", str(self.checkout)]
        files = ("cpu/SoftMaxKernel.cpp", "cuda/ActivationGeluKernel.cu", "cpu/CatKernel.cpp")
        base, listed, *reached = side_by_side(IMPORTS, layers, *([*affected, file] for file in files))
        against("where layer_norm --layers", listed, base, 2.5)
        for file, cost in zip(files, reached, strict=True):
            against(f"affected {file}", cost, base, 10)

    def entries(self) -> None:
        table = (self.tree / corpus.OPERATOR_TABLE).read_text()
        names = [f"aten::{name}" for name in re.findall(r"^- func: ([\w.]+)", table, re.MULTILINE)]
        for label, options in (("", []), (", --json", ["--json"])):
            start = os.times()
            cost = measure([*OPFINDER, "where", "--source", "bundled", *options, *names])
            processor = sum(os.times()[2:4]) - sum(start[2:4])  # far below the wall time on a busy machine
            detail = f"{cost.seconds:.1f} s ({processor:.1f} s of processor), {cost.megabytes:.0f} MB"
            report(
                f"each of {len(names):,} entries{label}", cost.seconds / len(names) * 1000, 10, "ms", detail
            )

    def cold(self) -> None:
        parse = [sys.executable, "-W", "ignore", "-c", BARE_PARSE, str(self.code_list)]
        rounds = [(self._cold(self.checkout), measure(parse)) for _ in range(3)]
        index, bare = (sorted(costs)[1] for costs in zip(*rounds, strict=True))
        against(f"cold index of {len(self.paths):,} files", index, bare, 2)
        detail = f"{CORES + 1} processes, none over {index.megabytes:.0f} MB"
        report("cold index: memory, at most", index.megabytes * (CORES + 1), 1024, "MB", detail)

    def edit(self) -> None:
        query = where(self.checkout)
        measure(query)
        for path, addition, target in (
            (KERNELS, "void added_{}() {{}}\n", 3),
            (corpus.OPERATOR_TABLE, "- func: added_{}(Tensor self) -> Tensor\n", 3),
        ):
            edited, warm = [], []
            for turn in range(11):
                with open(self.checkout / path, "a") as file:
                    file.write(addition.format(turn))
                time.sleep(0.05)  # as a person would; a file of this very instant is always read twice
                edited.append(measure(query))
                warm.append(measure(query))
            against(f"after editing {Path(path).name}", sorted(edited)[5], sorted(warm)[5], target)

    def tenfold(self) -> None:
        small, large = self.checkout, self._tenfold_tree()
        first, second = self._cold(small), self._cold(large)
        against(f"cold index of {len(list_tree(large).files):,} files", second, first, 12)
        inform("  memory of its largest process", second.megabytes, "MB")
        measure(where(small))
        rounds = [
            [float(subprocess.check_output([sys.executable, "-c", LOOKUPS, root])) for root in (small, large)]
            for _ in range(7)
        ]
        before, after = (Cost(statistics.median(seconds), 0) for seconds in zip(*rounds, strict=True))
        against("  lookups in it (0.1 is for noise)", after, before, 1.1)
        before, after = side_by_side(where(small), where(large))
        detail = f"{after.seconds:.3f} s against {before.seconds:.3f} s"
        inform("  a warm query, with its check for edits", after.seconds / before.seconds, "x", detail)

    def tools(self) -> None:
        if shutil.which("rg"):
            search = ["rg", "--line-number", "--word-regexp", "div", str(self.tree)]
            hits = subprocess.run(search, capture_output=True, check=True).stdout.count(b"\n")
            sources = {"checkout": self.checkout, "installed torch": "installed"}
            rg, *lookups = side_by_side(search, *map(where, sources.values()), rounds=21)
            inform("rg -w div, whole tree", rg.seconds, "s", f"{hits:,} lines")
            for label, cost in zip(sources, lookups, strict=True):
                detail = f"{cost.seconds:.3f} s; {cost.processor / rg.processor:.2f} x in processor time"
                inform(f"  where torch.div, {label}", cost.seconds / rg.seconds, "x", detail)
        else:
            print("rg is not installed")
        if shutil.which("ctags"):
            tags = self.scratch / "tags"
            (ctags,) = side_by_side(["ctags", "-f", str(tags), "-L", str(self.code_list)], rounds=3)
            names = {line.partition(b"\t")[0] for line in tags.read_bytes().splitlines()}
            wanted = (b"div_true_kernel", b"div_out", b"sin_kernel")  # plain, structured, made by a macro
            found = ", ".join(f"{name.decode()} {'found' if name in names else 'missed'}" for name in wanted)
            inform("ctags, the same C++ files", ctags.seconds, "s", found)
        else:
            print("ctags is not installed")

    def _cold(self, root: Path) -> Cost:
        shutil.rmtree(os.environ["OPFINDER_CACHE"], ignore_errors=True)
        return measure(where(root))

    def _tenfold_tree(self) -> Path:
        """Nine more copies of each file, with every function and stub renamed, as new code would be."""
        root = shutil.copytree(self.checkout, self.scratch / "tenfold")
        index = Index([bundled_layer()])
        defined = {key.rpartition(":")[2] for kind in (FUNCTIONS, STUBS) for key in index.keys(kind.prefix)}
        assert "div_true_kernel" in defined
        for path in (path for path in self.paths if not path.endswith(".yaml")):
            is_python = path.endswith(".py")
            text = (root / path).read_text(errors="replace")
            if not is_python:
                text = re.sub(r"\w+", lambda word: word[0] + "\0" * (word[0] in defined), text)
            for number in range(9):
                copy = root / ("torch/nn" if is_python else "aten/src/ATen") / f"copy{number}" / path
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(text.replace("\0", f"_{number}"))
        return root


def main() -> None:
    parts = ["queries", "contributors", "entries", "cold", "edit", "tenfold", "tools"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tree", type=Path, metavar="TREE")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; default: all")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no part is named {unknown.pop()}; use {', '.join(parts)}")
    if not (arguments.tree / KERNELS).is_file():
        parser.error(f"{arguments.tree} is not a PyTorch tree; run: python -m tests.real_source 2.6.0")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has its bytecode, whatever this shell says.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(OPFINDER_CACHE=f"{scratch}/cache", PYTHONPYCACHEPREFIX=f"{scratch}/bytecode")
        benchmark = Benchmark(arguments.tree.resolve(), Path(scratch))
        for part in arguments.parts or parts:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
