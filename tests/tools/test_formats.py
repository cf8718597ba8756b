import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from opfinder.api import Finder
from opfinder.model import Answer, Node, Source, walk
from opfinder.render.views import ViewOptions
from opfinder.render.where.formats import FORMATS
from tests.sources.trees import CPU, CUDA, EXTENSION, assert_refused, line_of, write

AWKWARD = 'a`b``<img src=x>*[c](d)*"\\N&lt;\x1b[2J\n# e'
AWKWARD_SHOWN = 'a`b``<img src=x>*[c](d)*"\\N&lt;\\x1b[2J # e'


def shown(name, answer):
    return FORMATS[name].view(answer, ViewOptions())


@pytest.fixture
def answer(tree, tmp_path):
    return Finder(tree.rename(tmp_path / "my torch")).where("halve")


@pytest.fixture
def awkward():
    node = Node("kernel", AWKWARD, "a (b).cpp", 3, "https://example.invalid/a (b).cpp#L3", note=AWKWARD)
    return Answer(AWKWARD, Source("2.6.0", "bundled"), {"cpu": (node,)}, (node,), notes=(AWKWARD,))


def test_quickfix_gives_the_kernels_first_and_each_place_once(answer):
    root, lines = answer.source.root, shown("quickfix", answer).splitlines()
    assert lines[:2] == [
        f"{root / CPU}:{line_of(root, CPU, 'void halve_kernel')}: CPU halve_kernel",
        f"{root / CUDA}:{line_of(root, CUDA, 'void halve_kernel')}: CUDA halve_kernel_cuda",
    ]
    places = [line.partition(": ")[0] for line in lines]
    assert len(set(places)) == len(places) > 2


@pytest.mark.skipif(not shutil.which("vim"), reason="needs vim")
def test_vim_jumps_to_the_kernel(answer, tmp_path):
    (tmp_path / "hits").write_text(shown("quickfix", answer))
    script = ["-c", "cfile hits", "-c", "call writefile([getline('.')], 'landed')", "-c", "qa!"]
    subprocess.run(
        ["vim", "--clean", "-n", "-es", *script], cwd=tmp_path, stdin=subprocess.DEVNULL, timeout=60
    )
    assert (tmp_path / "landed").read_text().startswith("void halve_kernel(")


def test_markdown_links_every_step_to_its_permalink():
    answer = Finder("bundled").where("torch.div")
    links = re.findall(r'href="(.*?)"', MarkdownIt().render(shown("markdown", answer)))
    assert links[0] == answer.answer["cpu"][0].url
    assert {node.url for node in walk(answer.nodes) if node.main and node.role == "stub"} <= set(links)


def test_markdown_does_not_tell_where_the_files_lie(tree, tmp_path):
    answer = Finder(tree, extra=[write(tmp_path / "myops", EXTENSION)]).where("myops::foo")
    assert "`myops/csrc/ops.cpp:1`" in shown("markdown", answer)
    assert str(tmp_path) not in shown("markdown", answer)


def test_text_stays_text_in_markdown(awkward):
    inline = [
        child for token in MarkdownIt().parse(shown("markdown", awkward)) for child in token.children or ()
    ]
    assert [token.content for token in inline if token.type == "code_inline"].count(AWKWARD_SHOWN) == 3
    assert any(token.content == f"Note: {AWKWARD_SHOWN}" for token in inline)
    assert {token.attrs["href"] for token in inline if token.type == "link_open"} == {
        "https://example.invalid/a%20%28b%29.cpp#L3"
    }
    assert not {"html_inline", "em_open", "image"} & {token.type for token in inline}


def test_text_stays_text_in_dot_and_quickfix(awkward):
    outside_strings = re.sub(r'"(?:\\.|[^"\\\n])*"', "", shown("dot", awkward))
    assert not set(outside_strings) & set('"`<&\\\x1b')
    assert r"\"\\N&amp;lt;" in shown("dot", awkward)
    assert shown("quickfix", awkward) == f"a (b).cpp:3: CPU {AWKWARD_SHOWN} ({AWKWARD_SHOWN})"


def test_dot_has_an_edge_for_each_step(answer):
    graph = shown("dot", answer)
    names = dict(re.findall(r'(n\d+) \[label="[^\\]*\\n([^\\"]+)', graph))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", graph)}
    assert {
        ("halve", "halve_stub"),
        ("halve_stub", "halve_kernel"),
        ("halve_stub", "halve_kernel_cuda"),
    } <= edges


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_awkward_text_as_it_is(awkward):
    drawn = subprocess.run(["dot", "-Tsvg"], input=shown("dot", awkward), capture_output=True, text=True)
    assert not drawn.stderr
    assert "&lt;img src=x&gt;*[c](d)*&quot;\\N&amp;lt;" in drawn.stdout


@pytest.mark.parametrize("name", ["quickfix", "markdown", "dot"])
def test_the_command_prints_only_the_format_and_all_adds_to_it(cli, name):
    short, whole = (cli("where", "div", "--format", name, *more).stdout for more in ([], ["--all"]))
    assert short == shown(name, Finder("bundled").where("div", complete=False)) + "\n"
    assert "div_floor_kernel" in whole
    assert "div_floor_kernel" not in short


def test_callers_can_go_to_an_editor_too(tree, cli):
    lines = cli("callers", "halve_kernel", "--source", tree, "--format", "quickfix").stdout.splitlines()
    assert lines[0].endswith(": op aten::halve")
    assert all(Path(line.partition(":")[0]).is_file() for line in lines)


def test_an_unknown_format_is_refused_with_the_known_ones(cli):
    assert_refused(cli("where", "div", "--format", "svg"), "svg", "quickfix, markdown, dot")
