"""Checks `where` against the running binary: `python -m benchmarks.accuracy [LOG]`.

Needs gdb, and the torch whose source opfinder answers from. Each OpInfo sample runs on CPU with a
breakpoint on every stub kernel and structured impl. A LOG that exists is scored without running again.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from opfinder import Finder
from opfinder.errors import NotFoundError
from opfinder.indexers.facts import Mark, last_name
from opfinder.model import walk
from opfinder.resolve.linking.catalog import Catalog

HERE = Path(__file__).parent
MOVES_DATA = {"copy_kernel", "direct_copy_kernel", "fill_kernel"}  # trails leave these out on purpose


def watched_functions(finder):
    catalog = Catalog(finder.workspace.index)
    kernels = {
        last_name(found.kernel) for _, found in catalog.stub_kernels.everything() if found.key == "cpu"
    }
    impls = {function.name for _, function in catalog.functions.everything() if function.marks & Mark.IMPL}
    kernels |= {f"{ufunc}_kernel" for _, entry in catalog.entries.everything() for ufunc in entry.ufuncs}
    return kernels - MOVES_DATA, impls


def record(log, names):
    command = ["gdb", "-batch", "-x", HERE / "watch.py", "--args", sys.executable, HERE / "samples.py"]
    environment = {**os.environ, "OPFINDER_ACCURACY_LOG": str(log)}
    done = subprocess.run(
        command, input=json.dumps(sorted(names)), text=True, env=environment, check=True, capture_output=True
    )
    if not log.exists():  # gdb exits with 0 when its program fails
        sys.exit(f"no sample ran:\n{done.stderr}")


def entered_functions(log):
    """For each operator, the functions that each of its samples entered."""
    samples, name, entered = {}, "", set()
    for line in log.read_text().splitlines():
        if line.startswith("#start "):
            name, entered = line.removeprefix("#start "), set()
        elif line == "#done":
            samples.setdefault(name, []).append(set(entered))
        else:
            entered.add(line)
    return samples


def score(finder, samples, kernels):
    """Yields a measure, an operator and what its answer lacks."""
    for name, runs in samples.items():
        if not set.union(*runs):
            continue
        try:
            answer = finder.where(
                f"torch.Tensor.{name}" if name.startswith("__") else f"torch.{name}", ["cpu"]
            )
        except NotFoundError:
            yield "the name resolves", name, {name}
            continue
        trail = {last_name(node.name) for node in walk(answer.nodes)}
        yield "the name resolves", name, set()
        yield "the trail has what every sample enters", name, set.intersection(*runs) - trail
        yield "the trail has what any sample enters", name, set.union(*runs) - trail
        if len(only := set.union(*runs) & kernels) == 1 and all(only <= run for run in runs):
            first = "".join(node.name for node in answer.answer["cpu"][:1])
            # A ufunc stands for the generated kernel around it.
            yield "the only kernel comes first", name, only - {first, f"{first}_kernel"}


def main():
    finder = Finder()
    kernels, impls = watched_functions(finder)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(sys.argv[1] if sys.argv[1:] else f"{folder}/log").absolute()
        if not log.exists():
            if finder.notices:
                sys.exit(finder.notices[0])
            record(log, kernels | impls)
        samples = entered_functions(log)
    measures = {}
    for measure, name, lacking in score(finder, samples, kernels):
        measures.setdefault(measure, {})[name] = lacking
    for measure, results in measures.items():
        misses = {name: lacking for name, lacking in results.items() if lacking}
        right = len(results) - len(misses)
        print(f"{measure}: {right} of {len(results)} ({right / len(results):.1%})")
        for name, lacking in misses.items():
            print(f"    {name}: {', '.join(sorted(lacking))}")


main()
