"""Accuracy on questions that no rule was tuned on. Run: python benchmarks/questions.py

Each row of questions.tsv is a query, and a function of PyTorch 2.6.0 that the first screen should name.
The rows are model-labelled. Once a rule is changed because of a row, replace that row.
"""

from pathlib import Path

from opfinder import Finder
from opfinder.errors import OpfinderError
from opfinder.model import walk


def first_screen(finder: Finder, query: str) -> list[str]:
    try:
        answer = finder.where(query)
    except OpfinderError:
        return []
    headlines = [node for nodes in answer.answer.values() for node in nodes[:1]]
    return [node.name for node in (*headlines, *walk(answer.nodes)) if node.main or node in headlines]


def main() -> None:
    finder = Finder("bundled")
    rows = [line.split("\t") for line in Path(__file__).with_suffix(".tsv").read_text().splitlines()]
    misses = [
        (query, wanted)
        for query, wanted in rows
        if not any(name.endswith(wanted) for name in first_screen(finder, query))
    ]
    for query, wanted in misses:
        print(f"{query}: lacks {wanted}")
    print(f"{len(rows) - len(misses)} of {len(rows)}")


if __name__ == "__main__":
    main()
