"""`--extra`, on the extension in `fixtures/extension` over the bundled index."""

import shutil
from pathlib import Path

import pytest

from opfinder.api import Finder
from opfinder.errors import NotFoundError
from tests.sources.trees import edit

EXTENSION = Path(__file__).parents[2] / "fixtures/extension"


@pytest.fixture
def finder():
    return Finder("bundled", extra=[EXTENSION])


@pytest.mark.parametrize(
    ("query", "device", "name", "file"),
    [
        ("myops::shrink", "cpu", "shrink_kernel", "shrink_kernel.cpp"),
        ("torch.ops.myops.shrink(x, 0.5)", "cuda", "shrink_kernel", "shrink_kernel.cu"),
        ("myops::clear_", "cpu", "clear_cpu", "composite.cpp"),
        ("myops::ratio", "cpu", "div_true_kernel", "BinaryOpsKernel.cpp"),
        ("torch.div", "privateuse1", "div_npu", "binary.cpp"),
    ],
)
def test_registrations_lead_to_their_kernels(finder, query, device, name, file):
    best = finder.where(query, [device]).answer[device][0]
    assert (best.name, Path(best.path).name) == (name, file)


def test_its_places_are_files_on_disk_without_a_link_to_pytorch(finder):
    for node in finder.where("myops::shrink").answer["cuda"]:
        assert node.name in Path(node.path).read_text().splitlines()[node.line - 1]
        assert node.url is None


def test_its_operators_are_listed_suggested_and_found_from_below(finder):
    assert [found.op for found in finder.operators("myops::", mutating=True)] == ["myops::clear_"]
    assert "myops::shrink" in finder.callers("shrink_elements").reached_from
    with pytest.raises(NotFoundError) as error:
        finder.where("myops::shrnk")
    assert "myops::shrink" in error.value.suggestions


def test_an_edit_shows_in_the_next_query(tmp_path):
    copy = shutil.copytree(EXTENSION, tmp_path / "my ops")

    def best():
        return Finder("bundled", extra=[copy]).where("myops::clear_").answer["cpu"][0]

    line = best().line
    edit(copy, "csrc/composite.cpp", "void clear_cpu", "\n\nvoid clear_cpu")
    assert best().line == line + 2
