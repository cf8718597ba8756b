"""The oldest torch whose calls can be watched. Lookups work with any."""

from __future__ import annotations

from typing import Final

import torch

OLDEST_WATCHED: Final = (2, 4)  # under 2.3, making an optimizer fails while calls are recorded


def why_too_old() -> str | None:
    """Why this process's torch cannot be watched; None if it can."""
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) >= OLDEST_WATCHED:
        return None
    oldest = ".".join(map(str, OLDEST_WATCHED))
    return f"torch {torch.__version__} is too old to be watched; use torch {oldest} or later"
