"""The docs' examples against real output, and their links."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```console\n\$ opfinder (.*)\n(?!\$|```)((?:.*\n)+?)```", re.M)
TREES = {"~/pytorch": "real_tree", "2.6.0": "real_tree", "1.13.1": "old_tree"}
FROM_A_WHEEL = "(* line in 2.6.0"


def examples():
    for page in PAGES:
        for command, shown in EXAMPLE.findall(page.read_text()):
            marks = [pytest.mark.gpu] if "cpu,cuda" in command else []
            marks += [pytest.mark.real_source] if TREES.keys() & set(command.split()) else []
            yield pytest.param(command, shown, id=f"{page.name}: {command[:40]}", marks=marks)


def on_any_machine(text, from_a_wheel):
    """Without the wrapping, the machine, and the lines that move with the installed version."""
    text = re.sub(r"(?<=torch )\d[\w.+]+(?:, .*)?|(?<=PyTorch )\S+(?= \(\*)", "", text)
    if from_a_wheel:
        text = re.sub(r"(\.cu:\d+\*)\?", r"\1", text)  # a CUDA wheel confirms these
        text = re.sub(r":\d+\b(?!\*)", "", text)
        text = re.sub(r"\A.*", "", text)  # a long query is cut to the room that the version leaves
    return " ".join(text.split())


@pytest.mark.parametrize(("command", "shown"), list(examples()))
@pytest.mark.slow
def test_an_example_prints_what_the_page_shows(command, shown, cli, request, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    np.save(data / "f.npy", np.zeros(3))
    command, shown = (text.replace("/data/", f"{data}/") for text in (command, shown))
    command, is_cut, _ = command.partition(" | head")
    words = [request.getfixturevalue(TREES[word]) if word in TREES else word for word in shlex.split(command)]
    from_a_wheel = FROM_A_WHEEL in shown
    printed = cli(
        *words, cwd=ROOT, env={"OPFINDER_SOURCE": "installed" if from_a_wheel else "bundled"}
    ).stdout

    shown = re.sub(r"^\.\.\.$", "\0", shown + "..." if is_cut else shown, flags=re.M)
    parts = on_any_machine(shown, from_a_wheel).split("\0")
    pattern = ".*".join(re.escape(part.strip()) for part in parts)
    assert re.fullmatch(pattern, on_any_machine(printed, from_a_wheel)), printed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
