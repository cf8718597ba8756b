import json
import sys

import pytest

from opfinder.cli.opener import open_node
from opfinder.errors import UsageError
from opfinder.model import Node, Source
from tests.sources.trees import CPU, assert_refused, line_of

KERNEL = Node("kernel", "halve_kernel", CPU, 3)


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Makes a program that prints its arguments."""
    monkeypatch.delenv("VISUAL", raising=False)

    def make(name):
        file = tmp_path / "my tools" / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\n")
        file.chmod(0o755)
        return file

    return make


def test_the_best_hit_opens_in_the_editor_after_the_answer(tree, tmp_path, cli, program):
    root = tree.rename(tmp_path / "$(touch ran); x")
    editor = {"EDITOR": f"'{program('vim')}' -R", "PYTHONUNBUFFERED": ""}
    done = cli("where", "halve", "--source", root, "--open", env=editor, cwd=tmp_path)
    line = line_of(root, CPU, "void halve_kernel")
    assert json.loads(done.stdout.splitlines()[-1]) == ["-R", f"+{line}", str(root / CPU)]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("editor", "arguments"),
    [
        ("nano", ["+3", "FILE"]),
        ("code", ["--goto", "FILE:3"]),
        ("hx", ["FILE:3"]),
        ("clion.sh", ["--line", "3", "FILE"]),
    ],
)
def test_each_editor_is_told_the_line_in_its_own_way(tree, program, monkeypatch, capfd, editor, arguments):
    monkeypatch.setenv("VISUAL", str(program(editor)))
    monkeypatch.setenv("EDITOR", "false")
    open_node(KERNEL, Source("2.6.0", "folder", tree))
    assert json.loads(capfd.readouterr().out) == [word.replace("FILE", str(tree / CPU)) for word in arguments]


@pytest.mark.parametrize(
    ("editor", "words"),
    [
        ("", "export EDITOR"),
        ("no-such-editor", "cannot start"),
        ("'vim", "cannot start"),
        ("false", "status 1"),
    ],
)
def test_an_unusable_editor_is_named(tree, monkeypatch, editor, words):
    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.setenv("EDITOR", editor)
    with pytest.raises(UsageError, match=words):
        open_node(KERNEL, Source("2.6.0", "folder", tree))


def test_the_bundled_index_opens_in_the_browser(cli, program):
    done = cli("where", "div", "--open", env={"BROWSER": str(program("browser"))})
    (url,) = json.loads(done.stdout.splitlines()[-1])
    assert url.endswith("/blob/v2.6.0/aten/src/ATen/native/cpu/BinaryOpsKernel.cpp#L168")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a browser")
def test_without_a_browser_the_link_is_given(cli, tmp_path):
    done = cli("where", "div", "--open", env={"BROWSER": "", "PATH": str(tmp_path)})
    assert_refused(done, "set BROWSER", "BinaryOpsKernel.cpp#L168")
    assert "div_true_kernel" in done.stdout
