"""Starts a probe in each Python process of a checked job, once that process imports torch.

The launcher puts this folder on PYTHONPATH, so Python imports this file as it starts. It loads next to
nothing, and runs under any Python 3.
"""

import importlib
import importlib.util
import os
import sys


def _load_opfinder() -> None:
    """Loads the package by its location. Its parent folder would lend the job our torch too."""
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    spec = importlib.util.spec_from_file_location("opfinder", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    module = sys.modules["opfinder"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _wait_for_torch(request: str) -> None:
    _load_opfinder()
    from opfinder.runtime.worker.imports import when_imported

    def start(_: object) -> None:
        from opfinder.scripts.probe.start import start_probe

        start_probe(request)

    when_imported("torch", start)


def _run_the_usual_one() -> None:
    """Imports the sitecustomize that this one hides, if there is one."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, this)


if sys.version_info >= (3, 10) and os.path.exists(os.environ.get("OPFINDER_PROBE", "")):
    _wait_for_torch(os.environ["OPFINDER_PROBE"])
_run_the_usual_one()
