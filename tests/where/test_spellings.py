"""Every way to name one function gets one answer."""

import json
import subprocess
import sys

import pytest

from opfinder.aten.names import OpName
from opfinder.errors import NotFoundError

# For a process of its own, since importing OpInfo freezes torch's global flags.
LIST_ALIASES = """
import json
from torch.testing._internal.common_methods_invocations import op_db
plain = [info for info in op_db if not info.variant_test_name]
print(json.dumps([(info.name, alias.name) for info in plain for alias in info.aliases or ()]))
"""


def compiled_answer(finder, query):
    """The overload taken and the first kernels; None if the name is unknown, or is Python's own function."""
    try:
        answer = finder.where(query, complete=False)
    except NotFoundError:
        return None
    entry = answer.nodes[0]
    if answer.notes or not answer.operators or (entry.role != "op" and not entry.generated):
        return None
    return answer.operators[0].op, [nodes[0].name for nodes in answer.answer.values() if nodes]


@pytest.mark.slow
def test_the_spellings_of_every_operator_agree(bundled):
    names = {OpName.parse(operator.op).base for operator in bundled.operators("aten::")}
    compared, disagreeing = 0, []
    for name in sorted(name for name in names if not name.startswith("_")):
        kernels = {}
        for query in (f"aten::{name}", f"torch.{name}", f"x.{name}"):
            if found := compiled_answer(bundled, query):
                compared += found[0] in kernels
                if kernels.setdefault(*found) != found[1]:
                    disagreeing.append(query)
    assert not disagreeing
    assert compared > 900


@pytest.mark.slow
def test_the_aliases_that_pytorch_declares_agree(bundled):
    listed = subprocess.run([sys.executable, "-c", LIST_ALIASES], capture_output=True, check=True).stdout
    pairs = list(map(tuple, json.loads(listed)))
    answers = {pair: [compiled_answer(bundled, f"torch.{name}") for name in pair] for pair in pairs}
    answers = {pair: found for pair, found in answers.items() if all(found)}
    assert len(answers) > 20
    assert [pair for pair, (first, second) in answers.items() if first[1] != second[1]] == []
