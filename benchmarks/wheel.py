"""The cost of answering from a wheel. Run: python benchmarks/wheel.py [ENVIRONMENT]

ENVIRONMENT is another environment's folder, such as one with a CUDA build. The baseline is always this one's.
"""

import os
import shutil
import sys
import tempfile

from measure import IMPORTS, OPFINDER, against, measure, report, side_by_side


def main() -> None:
    source = sys.argv[1] if len(sys.argv) > 1 else "installed"
    query = [*OPFINDER, "where", "--source", source, "torch.div"]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["OPFINDER_CACHE"] = cache = f"{scratch}/cache"
        firsts = []
        for _ in range(3):
            shutil.rmtree(cache, ignore_errors=True)
            firsts.append(measure(query))
        first = sorted(firsts)[1]
        (torch,) = side_by_side([sys.executable, "-c", "import torch"], rounds=3)
        against("the first where torch.div", first, torch, 2)
        report("the first where torch.div: memory", first.megabytes, 500, "MB")
        base, later = side_by_side(IMPORTS, query, rounds=21)
        against("a later one", later, base, 1.5)


if __name__ == "__main__":
    main()
