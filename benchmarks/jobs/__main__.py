"""Scores the checker on small jobs, half with one known fault and half healthy. All are model-written.

python benchmarks/jobs

A faulty job passes if the culprit is at the line that ends in `# blame: WORD`, and its report has that word.
"""

import inspect
import re
from contextlib import suppress

import faulty
import healthy
import torch

import opfinder


def jobs_of(module):
    return [value for name, value in vars(module).items() if name.startswith("job_")]


def checked(job):
    torch.manual_seed(0)
    block = opfinder.checking(check=False)
    with suppress(Exception), block:
        job()
    return block.result


def is_found(job, run):
    lines, first = inspect.getsourcelines(job)
    marks = {
        first + at: mark[1] for at, line in enumerate(lines) if (mark := re.search("# blame: (.*)", line))
    }
    word = run.culprit and marks.get(run.culprit.line)
    return bool(word) and word in re.sub("# blame.*", "", run.report()).lower()


def main():
    for module, is_right in ((faulty, is_found), (healthy, lambda _, run: not run.problems)):
        right = 0
        for job in jobs_of(module):
            run = checked(job)
            right += is_right(job, run)
            print(job.__name__, "right" if is_right(job, run) else f"WRONG\n{run.report()}", flush=True)
        print(f"{right} of {len(jobs_of(module))} {module.__name__} jobs")


main()
