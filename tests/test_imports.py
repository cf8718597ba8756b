"""The rules of docs/architecture.md on who may import what."""

import subprocess
import sys
from pathlib import Path

from importlinter.cli import lint_imports


def test_import_contracts_hold(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    assert lint_imports(no_cache=True) == 0


def test_lookup_in_the_bundled_index_loads_no_heavy_library():
    code = "import opfinder, sys; opfinder.where('div'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "sqlite3" in loaded.split()
    assert not {"torch", "numpy", "tree_sitter", "yaml"} & set(loaded.split())
