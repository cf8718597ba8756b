"""The names that a snippet can use without importing them."""

from contextlib import suppress
from typing import Any, Final

# Each name, with the statement that binds it. A snippet's own variable of that name hides it.
PROVIDED: Final = {
    "torch": "import torch",
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
    "np": "import numpy as np",
    "math": "import math",
    "inf": "from math import inf",
    "nan": "from math import nan",
    "pi": "from math import pi",
}


def provided_values() -> dict[str, Any]:
    """Imports the provided names. `np` is left out under an interpreter that lacks NumPy."""
    values: dict[str, Any] = {}
    for statement in PROVIDED.values():
        with suppress(ImportError):
            exec(statement, {}, values)
    return values
