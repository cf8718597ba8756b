"""PyTorch beyond its operators: classes that C++ defines, and names as people write them."""

import pytest

from opfinder.errors import NotFoundError
from opfinder.model import walk
from opfinder.resolve.queries.query import parse_query
from tests.trees import finder_for
from tests.where.documented_names import documented_names
from tests.where.trails import line_of, names, node

TREE = """
--- torch/__init__.py
from torch._C import *
--- torch/post/__init__.py
from torch._C._post import Office
from .send import send
--- torch/post/send.py
from torch._C._post import Office

def _main_office() -> Office: ...

def send(parcel):
    office = _main_office()
    return office.send(parcel)

class Courier:
    def __init__(self):
        self.office = Office()

    def weigh(self):
        return self.office.weigh_all()

class Van(Courier):
    def weigh(self):
        return 0
--- torch/csrc/post/Office.h
class Carrier {
 public:
  virtual void send(int parcel) = 0;
};
class Office {
 public:
  Office(int counters) { open_counters(counters); }
  void send(int parcel) { carrier_->send(parcel); }
 private:
  std::shared_ptr<Carrier> carrier_;
};
class Air : public Carrier { void send(int parcel) override { fly(parcel); } };
class Sea : public Carrier { void send(int parcel) override { sail(parcel); } };
class Unrelated { void send(int parcel) { drop(parcel); } };
--- torch/csrc/post/init.cpp
int put_on_scales(Office& office) { return 1; }
void bind(py::module& parent) {
  auto m = parent.def_submodule("_post");
  py::class_<post::Office, std::shared_ptr<post::Office>>(m, "Office")
      .def(py::init<int>())
      .def("send", &Office::send, py::arg("parcel"))
      .def("weigh_all", [](Office& self) { return put_on_scales(self); })
      .def_property("is_open", &is_open, &set_open);
}
bool is_open() { return true; }
void set_open(bool open) {}
PyObject* Stamp_lick(PyObject* self) { return self; }
static PyMethodDef Stamp_methods[] = {{"lick", Stamp_lick, METH_NOARGS, nullptr}, {nullptr}};
PyTypeObject StampType = {PyVarObject_HEAD_INIT(nullptr, 0) "torch._C._StampBase", Stamp_methods};
void add(PyObject* module) { PyModule_AddObject(module, "Stamp", (PyObject*)&StampType); }
"""


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    return finder_for(tmp_path_factory, TREE)


def test_a_virtual_call_is_shown_as_its_overrides(finder):
    overrides = node(finder.where("torch.post.send"), "Office::send").children
    assert [(child.name, child.note_kind) for child in overrides] == [
        ("Air::send", "override"),
        ("Sea::send", "override"),
    ]


@pytest.mark.parametrize(
    ("query", "reached"),
    [
        ("torch.post.Office", "Office::Office"),
        ("Courier.weigh", "put_on_scales"),
        ("torch.post.Office.is_open", "is_open"),
        ("torch.post.Office.is_open = False", "set_open"),
        ("torch.Stamp.lick", "Stamp_lick"),
        ("stamp.lick()", "Stamp_lick"),
    ],
)
def test_a_trail_crosses_the_binding(finder, query, reached):
    answer = finder.where(query)
    assert reached.rpartition(":")[2] in line_of(answer, node(answer, reached))


def test_an_unknown_receiver_gets_the_likeliest_class_and_the_others(finder):
    first, other = finder.where("thing.weigh()").nodes
    assert (first.name, first.inferred) == ("torch.post.send.Courier.weigh", True)
    assert (other.name, other.note_kind) == ("torch.post.send.Van.weigh", "candidate")


@pytest.mark.parametrize(
    ("query", "entry", "reached"),
    [
        ("DataLoader", "torch.utils.data.dataloader.DataLoader", "DataLoader.__iter__"),
        ("model.eval()", "torch.nn.modules.module.Module.eval", "Module.train"),
        ("optimizer.zero_grad()", "torch.optim.optimizer.Optimizer.zero_grad", "aten::_foreach_zero_"),
        ("with torch.no_grad():", "torch.autograd.grad_mode.no_grad", "set_grad_enabled"),
        ("@torch.compile", "torch.compile", "optimize"),
        ("dist.all_reduce(t)", "torch.distributed.distributed_c10d.all_reduce", "ncclAllReduce"),
        ("dist.all_reduce(t)", "torch.distributed.distributed_c10d.all_reduce", "gloo::allreduce"),
        ("loss.backward()", "torch._tensor.Tensor.backward", "Engine::execute"),
        ("torch.finfo(torch.half).eps", "THPFInfo_eps", "THPFInfo_eps"),
        ("torch::optim::Adam::step", "Adam::step", "Adam::step"),
        ("torch.bfloat16", "bfloat16", "bfloat16"),
    ],
)
def test_real_names_as_people_write_them(bundled, query, entry, reached):
    answer = bundled.where(query, complete=False)
    assert answer.nodes[0].name == entry
    assert any(found.main and found.name.endswith(reached) for found in walk(answer.nodes))


@pytest.mark.parametrize("query", ["torch.load", "loss.backward()", "torch.vmap", "torch.cuda.Stream"])
@pytest.mark.slow
def test_code_that_is_no_kernel_has_no_device_and_no_backward(bundled, cli, query):
    answer = bundled.where(query)
    assert not answer.is_device_specific and not names(answer, "backward")
    assert "CPU" not in cli("where", "--source", "bundled", query).stdout.split("\n")[1]


def test_an_optimizer_has_no_backward(bundled):
    assert not names(bundled.where("optim.SGD"), "backward")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (
            "torch.testing._internal.common_utils.run_tests",
            "torch.testing._internal.common_utils is outside opfinder's index",
        ),
    ],
)
def test_what_is_not_indexed_is_not_said_to_be_missing(bundled, query, message):
    with pytest.raises(NotFoundError, match=message):
        bundled.where(query)


@pytest.mark.real_source
def test_the_names_in_pytorchs_documentation_resolve(bundled, real_tree):
    def resolves(name):
        try:
            return not bundled._resolver.starts.find(parse_query(name)).notes or "Tensor" in name
        except NotFoundError as error:
            return "is the module" in str(error)

    documented = documented_names(real_tree)
    missing = [spellings[0] for spellings in documented if not any(map(resolves, spellings))]
    assert len(documented) > 2500
    assert missing == ["torch.cuda.reset_max_memory_reserved"]  # which PyTorch documents, and does not have


@pytest.mark.parametrize(
    ("query", "method"), [("dist.barrier()", "barrier"), ("dist.all_gather", "allgather")]
)
def test_a_receiver_with_a_default_has_the_defaults_class(bundled, query, method):
    names = [node.name for node in walk(bundled.where(query).nodes)]
    assert any(name.endswith(f"ProcessGroupNCCL::{method}") for name in names)
