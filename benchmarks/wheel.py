"""The cost of answering from a wheel. Run: python benchmarks/wheel.py [ENVIRONMENT]

ENVIRONMENT is another environment's folder, such as one with a CUDA build. The baseline is always this one's.
"""

import os
import shutil
import statistics
import sys
import tempfile

from measure import IMPORTS, OPFINDER, Cost, against, measure, report, side_by_side

NAMES = """torch.mul torch.sin torch.exp F.relu torch.sum F.gelu torch.sub torch.cumsum F.softmax torch.cat
    F.silu torch.tanh torch.clamp torch.mm torch.where torch.gather F.layer_norm torch.lerp torch.abs
    torch.pow F.dropout""".split()
ERROR = "mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)"


def main() -> None:
    where = [*OPFINDER, "where", "--source", sys.argv[1] if len(sys.argv) > 1 else "installed"]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["OPFINDER_CACHE"] = cache = f"{scratch}/cache"
        (torch,) = side_by_side([sys.executable, "-c", "import torch"], rounds=3)
        # For the terminal, the command goes on indexing after it has printed its answer.
        for work, options, target in (("the first answer", ["--json"], 2), ("  and the rest", [], 5)):
            firsts = []
            for _ in range(3):
                shutil.rmtree(cache, ignore_errors=True)
                firsts.append(measure([*where, "torch.div", *options]))
            against(work, sorted(firsts)[1], torch, target)
            report(f"{work}: memory", sorted(firsts)[1].megabytes, 500, "MB")
        pairs = [(measure([*where, name]), measure(IMPORTS)) for name in NAMES]
        new, base = (
            Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*pairs, strict=True)
        )
        against(f"each of {len(NAMES)} names, asked once", new, base, 1.1)
        queries = {"torch.div": 1.1, "conv2d": 2, ERROR: 2}
        base, *costs = side_by_side(IMPORTS, *([*where, query] for query in queries), rounds=21)
        for (query, target), cost in zip(queries.items(), costs, strict=True):
            against(f"where {query[:30]}", cost, base, target)


if __name__ == "__main__":
    main()
