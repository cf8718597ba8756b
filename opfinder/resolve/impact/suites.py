"""Writes the pytest commands: for the suites that are generated from a database, and for single tests."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from opfinder.indexers.corpus import TESTS
from opfinder.model import NamedTest
from opfinder.resolve.impact.calling_tests import RankedTest
from opfinder.resolve.impact.entries import SourceLines, entry_class, listed_classes
from opfinder.resolve.impact.scope import Scope

# test_ops.py leaves the comparison with a reference to these suites, by the class of the entry.
_REFERENCE_SUITES = {
    "UnaryUfuncInfo": "test_unary_ufuncs.py",
    "BinaryUfuncInfo": "test_binary_ufuncs.py",
    "ReductionOpInfo": "test_reductions.py",
    "SpectralFuncInfo": "test_spectral_ops.py",
}
# These run every entry through one layer.
_LAYER_SUITES = {
    "decomposition": "test_decomp.py",
    "meta": "test_meta.py",
    "vmap": "functorch/test_vmap.py",
    "inductor": "inductor/test_torchinductor_opinfo.py",
}
# These run only the entries that support their kind of tensor, so alone they might find no test.
_PARTIAL_SUITES = {"sparse": ("test_sparse.py", "test_sparse_csr.py"), "masked": ("test_masked.py",)}
# By the package of its classes: the database, its suite, and what a test's name has before the class's.
_CLASS_SUITES = {
    "torch.nn.": ("torch/testing/_internal/common_modules.py", "test_modules.py", "_nn_"),
    "torch.optim.": ("torch/testing/_internal/common_optimizers.py", "test_optim.py", "_"),
}
# A command has all the tests of its file that are about as near as any, and fills up with others.
_FEWEST_IN_COMMAND, _MOST_IN_COMMAND = 12, 40
_AS_NEAR = 0.5
_MOST_FILES = 4
_FURTHEST_BEHIND = 1.5  # the nearest test, for one that is still worth a command


def opinfo_commands(
    entries: Sequence[NamedTest], scope: Scope, with_gradients: bool, source_lines: SourceLines
) -> Iterator[str]:
    """Commands for the tests that are generated from OpInfo entries."""
    foreach = [entry for entry in entries if entry.name.startswith("_foreach")]
    ordinary = [entry for entry in entries if entry not in foreach]
    if ordinary:
        for area, suite in _LAYER_SUITES.items():
            if area in scope.areas:
                yield _entries_command([suite], ordinary)
        if "mps" in scope.devices:
            yield _entries_command(["test_mps.py"], ordinary)
    if "autocast" in scope.areas:  # its tests take their operators from lists of their own
        yield pytest_command([f"{TESTS}/test_autocast.py"])
    if scope.devices == {"mps"}:  # the other suites have no tests for MPS
        return
    if ordinary:
        classes = {entry: entry_class(entry, source_lines(entry.path)) for entry in ordinary}
        suites = ["test_ops.py", *["test_ops_gradients.py", "test_ops_fwd_gradients.py"] * with_gradients]
        suites += [suite for area, own in _PARTIAL_SUITES.items() if area in scope.areas for suite in own]
        if None in classes.values():  # any of them may have its tests
            yield _entries_command([*suites, *_REFERENCE_SUITES.values()], ordinary)
        else:
            yield _entries_command(suites, ordinary)
            for name, suite in _REFERENCE_SUITES.items():
                if own_entries := [entry for entry in ordinary if classes[entry] == name]:
                    yield _entries_command([suite], own_entries)
    if foreach:
        yield _entries_command(["test_foreach.py"], foreach)


def class_commands(classes: Sequence[str], source_lines: SourceLines) -> Iterator[str]:
    """Commands for the tests that are generated for each module and each optimizer."""
    for package, (database, suite, prefix) in _CLASS_SUITES.items():
        own = [name for name in classes if name.startswith(package)]
        if listed := own and listed_classes(own, source_lines(database)):
            yield pytest_command([f"{TESTS}/{suite}"], [f"{prefix}{name}_" for name in listed])


def nearest_by_file(tests: Sequence[RankedTest], scope: Scope) -> dict[str, list[RankedTest]]:
    """The tests that get a command: the nearest few of the nearest files."""
    by_file: dict[str, list[RankedTest]] = {}
    # A test for another device is not even collected without that device.
    tests = [
        one for one in tests if one.only_on in ("", "cpu", *scope.devices) and scope.covers(one.test.path)
    ]
    for ranked in tests:
        if not ranked.is_generated and ranked.distance <= tests[0].distance + _FURTHEST_BEHIND:
            by_file.setdefault(ranked.test.path, []).append(ranked)
    chosen = {}
    for path, own in list(by_file.items())[:_MOST_FILES]:
        as_near = sum(ranked.distance <= tests[0].distance + _AS_NEAR for ranked in own)
        chosen[path] = own[: min(max(as_near, _FEWEST_IN_COMMAND), _MOST_IN_COMMAND)]
    return chosen


def file_commands(by_file: dict[str, list[RankedTest]]) -> Iterator[str]:
    """One command for each file. A file of CUDA tests joins another, or pytest would fail without a GPU."""
    groups = [[path] for path, tests in by_file.items() if any(one.only_on != "cuda" for one in tests)]
    cuda_only = [path for path in by_file if [path] not in groups]
    groups[:1] = [[*(groups[0] if groups else ()), *cuda_only]]
    for paths in filter(None, groups):
        yield pytest_command(paths, [ranked.test.name for path in paths for ranked in by_file[path]])


def pytest_command(files: Sequence[str], names: Sequence[str] = ()) -> str:
    """Runs the tests whose name holds one of `names`, or else the whole files."""
    return shlex.join(["pytest", *files, *(["-k", " or ".join(dict.fromkeys(names))] if names else [])])


def _entries_command(suites: Sequence[str], entries: Sequence[NamedTest]) -> str:
    """A generated test has its entry's name between underscores."""
    names = [f"_{entry.name.replace('.', '_')}_" for entry in entries]
    return pytest_command([f"{TESTS}/{suite}" for suite in suites], names)
