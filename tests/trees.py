"""Writes a tiny PyTorch tree from one string, so that a test shows all of its case."""

import re
import textwrap

from opfinder import Finder

NATIVE = "aten/src/ATen/native"


def write_tree(root, text):
    """Each `--- path` line starts a file. `native/` is short for the folder of ATen's kernels."""
    files = {"version.txt": "0.1.0\n", f"{NATIVE}/native_functions.yaml": "", "torch/__init__.py": ""}
    _, *parts = re.split(r"^--- (\S+)\n", textwrap.dedent(text), flags=re.M)
    files |= {
        re.sub("^native", NATIVE, path): body for path, body in zip(parts[::2], parts[1::2], strict=True)
    }
    for path, body in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(body)
    return root


def finder_for(tmp_path_factory, text):
    return Finder(write_tree(tmp_path_factory.mktemp("tree"), text))
