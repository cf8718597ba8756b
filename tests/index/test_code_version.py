"""A cached index is rebuilt whenever any code that made it changes."""

import importlib.util

import grimp
import pytest

from opfinder.errors import SourceError
from opfinder.index import cached


def test_every_module_that_indexing_imports_is_part_of_the_checksum():
    graph = grimp.build_graph("opfinder", cache_dir=None)
    makers = graph.find_descendants("opfinder.index") | graph.find_descendants("opfinder.indexers")
    used = makers.union(*map(graph.find_upstream_modules, makers))
    files = {importlib.util.find_spec(module).origin for module in used}
    assert files - set(cached.fact_making_files()) == set()


def test_missing_package_is_an_error_and_not_a_stale_cache(monkeypatch):
    monkeypatch.setattr(cached, "_FACT_PACKAGES", ("index", "moved_away"))
    with pytest.raises(SourceError, match="moved_away is missing"):
        cached.fact_making_files()
