import json

import pytest

import opfinder
from opfinder.changes.normalise import normalised_cpp
from opfinder.errors import NotFoundError
from opfinder.render.diff.terminal import difference_lines
from opfinder.render.views import ViewOptions
from tests.sources.trees import CPU, CUDA, FILES, HEADER, OPS, YAML, assert_refused, edit, line_of, write

DERIVATIVES = "tools/autograd/derivatives.yaml"
FUNCTIONAL = "torch/nn/functional.py"
MORE_FILES = {
    DERIVATIVES: "- name: halve(Tensor self) -> Tensor\n  self: grad / 2\n",
    "torch/__init__.py": "from torch import nn\n",
    "torch/nn/__init__.py": "from torch.nn import functional\n",
    FUNCTIONAL: '''\
import torch

def halved(x, again):
    """Halves."""
    if again:
        x = torch.halve(x)
    return torch.halve(x)
''',
}


@pytest.fixture
def old(tmp_path):
    return write(tmp_path / "old", FILES | MORE_FILES)


@pytest.fixture
def new(tmp_path):
    return write(tmp_path / "new", FILES | MORE_FILES)


def kinds(difference):
    return {change.node.name: change.kind for change in difference.changes}


def shown(difference, everything=False):
    return "\n".join(line.plain for line in difference_lines(difference, ViewOptions(everything)))


def test_a_changed_kernel_gives_its_patch_with_the_lines_of_each_side(old, new):
    edit(new, CPU, "a / 2", "a * 0.5f")
    edit(new, CPU, "namespace", "\n\nnamespace")
    (change,) = opfinder.diff("halve", old, new).changes
    (hunk,) = change.hunks
    assert (change.kind, change.node.name, change.main) == ("changed", "halve_kernel", True)
    assert [line for line in hunk.lines if line[0] != " "] == ["-    return a / 2;", "+    return a * 0.5f;"]
    assert (hunk.before_line, hunk.after_line) == tuple(line_of(t, CPU, "void halve_") for t in (old, new))


@pytest.mark.parametrize(
    ("query", "path", "before", "after", "expected"),
    [
        ("halve", CPU, "return a / 2;", "return a /\n  2;  // exact", {}),
        ("halve", CPU, "\n", "\r\n", {}),
        ("halve", YAML, "  variants", "  # a remark\n  variants", {}),
        ("twice", CPU, "a / 2", "a / 3", {}),
        ("F.halved", FUNCTIONAL, "Halves.", "Divides\n    by two.", {}),
        ("halve", CPU, "void halve_kernel", "static void halve_kernel", {"halve_kernel": "minor"}),
        ("halve", OPS, "halve(const Tensor& self)", "halve(Tensor self)", {"halve": "minor"}),
        ("halve", YAML, "CUDA: halve\n", "CUDA: halve\n    MPS: h\n  tags: core\n", {"aten::halve": "minor"}),
        (
            "halve",
            CPU,
            "void halve_kernel",
            "template <int N>\nvoid halve_kernel",
            {"halve_kernel": "changed"},
        ),
        ("halve", CUDA, "0.5f", "0.5", {"halve_kernel_cuda": "changed"}),
        ("halve", DERIVATIVES, "grad / 2", "grad * 0.5", {"HalveBackward0": "changed"}),
        ("twice", HEADER, "a + a", "2 * a", {"MAKE_KERNEL": "changed"}),
        ("F.halved", FUNCTIONAL, "    return", "        return", {"torch.nn.functional.halved": "changed"}),
    ],
)
def test_what_counts_as_a_change(old, new, query, path, before, after, expected):
    edit(new, path, before, after)
    assert kinds(opfinder.diff(query, old, new)) == expected


@pytest.mark.parametrize(
    ("before", "after", "same"),
    [
        ("c10 : : optional < int > a", "std : : optional < int > a", True),
        ("f ( x )", "f ( std : : move ( x ) )", True),
        ("x . data_ptr < T > ( )", "x . const_data_ptr < T > ( )", True),
        ("std : : is_same < A , B < C > > : : value", "std : : is_same_v < A , B < C > >", True),
        ("std : : exp ( a )", ": : exp ( a )", False),
        ("f ( a & b )", "f ( a b )", False),
        ("{ static int calls = f ( ) ; }", "{ int calls = f ( ) ; }", False),
        ("const float a = 1", "const double a = 1", False),
    ],
)
def test_only_known_respellings_are_minor(before, after, same):
    assert (normalised_cpp(before.split()) == normalised_cpp(after.split())) is same


def test_only_the_chosen_devices_are_compared(old, new):
    edit(new, CUDA, "0.5f", "0.5")
    assert kinds(opfinder.diff("halve", old, new, ["cpu"])) == {}


def test_a_renamed_kernel_is_paired_with_its_old_self(old, new):
    edit(new, CPU, "halve_kernel", "half_kernel")
    difference = opfinder.diff("halve", old, new)
    assert [(change.before.name, change.after.name) for change in difference.changes] == [
        ("halve_kernel", "half_kernel")
    ]
    assert "CPU   halve_kernel -> half_kernel" in shown(difference)


def test_a_renamed_macro_is_paired_by_what_it_makes(old, new):
    for path in (HEADER, CPU):
        edit(new, path, "MAKE_KERNEL", "DEFINE_LOOP")
    edit(
        new, HEADER, "cpu_kernel(iter, [](float a) { return a + a; })", "cpu_kernel_vec(iter, Scale<2>(), v)"
    )
    assert "was    MAKE_KERNEL" in shown(opfinder.diff("twice", old, new))


def test_a_kernel_that_moved_or_went_away(old, new):
    (new / CPU).rename((new / CPU).with_name("Halve.cpp"))
    (new / CUDA).unlink()
    found = kinds(opfinder.diff("halve", old, new))
    assert (found["halve_kernel"], found["halve_kernel_cuda"]) == ("moved", "removed")
    assert kinds(opfinder.diff("halve", new, old))["halve_kernel_cuda"] == "added"


def test_schemas_and_dtypes(old, new):
    edit(new, YAML, "halve(Tensor self)", "halve(Tensor self, bool exact=True)")
    edit(new, OPS, "halve(const Tensor& self)", "halve(const Tensor& self, bool exact)")
    for tree, macro in (
        (old, "AT_DISPATCH_FLOATING_TYPES("),
        (new, "AT_DISPATCH_FLOATING_TYPES_AND(kHalf, "),
    ):
        edit(tree, CPU, "  cpu_kernel(", f'  {macro}iter.dtype(), "halve", [&] {{}});\n  cpu_kernel(')
    difference = opfinder.diff("halve", old, new)
    assert [(op, "exact" in after) for op, _, after in difference.schemas] == [("aten::halve", True)]
    assert difference.changes[0].dtypes_added == ("float16",)


def test_the_forward_comes_before_the_backward(old, new):
    edit(new, DERIVATIVES, "grad / 2", "grad * 0.5")
    edit(new, CUDA, "0.5f", "0.5")
    assert [change.backward for change in opfinder.diff("halve", old, new).changes] == [False, True]


def test_an_operator_that_one_side_or_both_lack(old, new):
    edit(old, YAML, "func: twice", "func: other")
    difference = opfinder.diff("aten::twice", old, new)
    assert "nothing -> twice_kernel" in shown(difference)
    assert "not in the first source" in difference.notes[0]
    with pytest.raises(NotFoundError):
        opfinder.diff("aten::thrice", old, new)


def test_the_bundled_index_is_never_said_to_be_unchanged_for_lack_of_text(old):
    edit(old, YAML, "func: halve(", "func: neg(")
    difference = opfinder.diff("aten::neg", old, "bundled")
    assert difference.uncompared
    assert "opfinder fetch 2.6.0" in difference.notes[0]
    assert "No change" not in shown(difference)


def test_a_long_patch_is_cut_until_everything_is_asked_for(old, new):
    edit(new, CPU, "    return a / 2;", "    a += 1;\n" * 100 + "    return a;  // the end")
    difference = opfinder.diff("halve", old, new)
    assert "the end" not in shown(difference)
    assert "more lines" in shown(difference)
    assert "the end" in shown(difference, everything=True)


def test_the_command_compares_with_the_checkout_around_it(old, new, cli):
    edit(new, CPU, "a / 2;", "a / 2.0;  // [bold]\x1b[2J")
    assert (
        "+    return a / 2.0;  // [bold]\\x1b[2J"
        in cli("diff", "halve", "--from", old, cwd=new, env={"OPFINDER_SOURCE": ""}).stdout
    )
    (change,) = json.loads(cli("diff", "halve", "--from", old, "--to", new, "--json").stdout)["changes"]
    assert (change["kind"], change["to"]["path"], change["hunks"][0]["minor"]) == ("changed", CPU, False)


def test_the_command_says_what_it_lacks(old, cli):
    assert_refused(cli("diff", "halve"), "--from")
    assert_refused(cli("diff", "halve", "--from", "2.4.0"), "opfinder fetch 2.4.0")
    assert_refused(cli("diff", "halv", "--from", old, "--to", old), "did you mean", exit_code=1)
    assert_refused(cli("diff", "halves", "--from", old, "--to", old), "opfinder where", exit_code=1)


def test_two_real_releases(old_tree, real_tree, tmp_path):
    """Only the files on div's way, so that the test does not index two whole trees."""
    paths = [YAML, *(f"aten/src/ATen/native/{name}.cpp" for name in ("BinaryOps", "cpu/BinaryOpsKernel"))]
    old, new = (
        write(tmp_path / tree.name, {path: (tree / path).read_bytes() for path in paths})
        for tree in (old_tree, real_tree)
    )
    difference = opfinder.diff("torch.div", old, new, ["cpu"])
    assert difference.changes[0].node.name == "div_true_kernel"
    assert "+      opmath_t b = iter.original_scalar_value<opmath_t>(2);" in shown(difference)
    assert kinds(difference)["aten::div.Tensor"] == "minor"
