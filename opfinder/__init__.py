"""Shows where a PyTorch operator is implemented, what code really calls, and why results differ."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from opfinder.api import Finder as Finder
    from opfinder.api import where as where
    from opfinder.changes.compare import diff as diff
    from opfinder.kernels.harness import run as run
    from opfinder.profiles.hotspots import profile as profile
    from opfinder.scripts.api import judge_logs as judge_logs
    from opfinder.scripts.api import run_script as run_script
    from opfinder.scripts.backend_needs import used_by as used_by
    from opfinder.scripts.block import checking as checking
    from opfinder.tracing.api import trace as trace

# Loaded on first use: `where` must start fast, and workers import this package under other interpreters.
_HOMES = {
    "Finder": "opfinder.api",
    "where": "opfinder.api",
    "trace": "opfinder.tracing.api",
    "run": "opfinder.kernels.harness",
    "run_script": "opfinder.scripts.api",
    "judge_logs": "opfinder.scripts.api",
    "checking": "opfinder.scripts.block",
    "used_by": "opfinder.scripts.backend_needs",
    "profile": "opfinder.profiles.hotspots",
    "diff": "opfinder.changes.compare",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'opfinder' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
