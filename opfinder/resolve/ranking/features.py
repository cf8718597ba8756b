"""Everything that the ranking weighs, in one table.

A way through the graph costs the sum of its features' weights, and the cheapest way is the first answer.
After changing a weight, renew the snapshot of first answers and read its diff.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final, NamedTuple


class Feature(NamedTuple):
    """One fact about a call or a function that bears on whether it is the answer."""

    name: str
    weight: float


# A feature, and how many times it counts.
Charge = tuple[Feature, float]

UNLIKELY: Final = 100.0  # a way that costs this much is one that an ordinary call does not take
NESTED_SHARE: Final = 0.3  # how much a choice counts inside an operator that another one calls

# What the call rules out, or nearly so.
RULED_OUT: Final = Feature("in a branch that the call rules out", 10 * UNLIKELY)
RARE_BRANCH: Final = Feature("in a branch for unusual input or arguments", UNLIKELY)
CHECK: Final = Feature("part of a check", UNLIKELY)
OTHER_BUILD: Final = Feature("not in the official build", UNLIKELY)
INCIDENTAL: Final = Feature("an operator that other code only calls on the side", UNLIKELY)
CPU_FALLBACK: Final = Feature("a fallback to the CPU", UNLIKELY)

# How the call is made.
LINK: Final = Feature("one more step", 0.25)
BRANCH: Final = Feature("in a branch that may go either way", 1.0)
SECOND_CHOICE: Final = Feature("in a fallback branch, or one for less usual shapes", 12.0)
MINOR_TIER: Final = Feature("moves or allocates", 3.0)
INFERRED: Final = Feature("the callee is inferred", 1.0)
RESULT_UNUSED: Final = Feature("its result is not returned", 0.5)
PART_OF_GPU_KERNEL: Final = Feature("only a part of a GPU kernel", 10.0)

# How the callee compares with the others that its caller may call.
GENERAL_KERNEL: Final = Feature("a general GPU kernel beside a vectorized or aligned one", 4.0)
BESIDE_NAMESAKE: Final = Feature("a Python helper beside one that is named as the query", 30.0)

# How the callee's name compares with the query.
UNLIKE_NAME: Final = Feature("shares few words with the query", 6.0)
EXTRA_WORD: Final = Feature("its name has a word that the query lacks", 0.8)
PREPARES: Final = Feature("its name says that it only prepares", 4.5)
OTHER_DIMENSION: Final = Feature("for another number of dimensions", 4.0)
LACKS_ARGUMENT_WORD: Final = Feature("not the operator that the query's index becomes", 20.0)

# Which of several operators a function is made of.
FEW_CALL_SITES: Final = Feature("called from few branches", 6.0)
UNASKED_DIMENSION: Final = Feature("an operator for one number of dimensions only", 5.0)
IMPLICIT_COMPOSITE: Final = Feature("a composite operator, which is often a fallback", 1.5)
FROM_DEVICE_CODE: Final = Feature("an operator inside a device's own code", 3.0)
GLUE: Final = Feature("a pointwise operator or a plain reduction around the work", 6.0)
DENSE_INSIDE: Final = Feature("a dense operator inside a sparse, nested or quantized kernel", 22.0)

# Where a way ends.
REGISTERED_KERNEL: Final = Feature("ends at a stub's kernel", 0.0)
LIBRARY_CALL: Final = Feature("ends at a library call", 1.0)
NAMESAKE_COMPOSITE: Final = Feature("ends at a composite named as the query, which only moves data", 1.0)
VIEW: Final = Feature("ends at a view", 4.0)
LOOP: Final = Feature("ends at a loop or a GPU kernel", 6.0)
AUXILIARY_CALL: Final = Feature("ends at a library call that mostly serves a kernel", 12.0)
DEVICE_FUNCTION: Final = Feature("ends at a device's own function", 22.0)
COMPOSITE: Final = Feature("ends at a composite", 60.0)


def price(charges: Iterable[Charge]) -> float:
    total = 0.0
    for feature, times in charges:
        total += feature.weight * times
    return total
