"""A few files in PyTorch's idioms, and ways to edit, pack and commit them."""

import json
import os
import subprocess
import tarfile
import time

from opfinder.index.stamps import is_settled, stamp

YAML = "aten/src/ATen/native/native_functions.yaml"
OPS = "aten/src/ATen/native/Ops.cpp"
HEADER = "aten/src/ATen/native/Kernels.h"
CPU = "aten/src/ATen/native/cpu/OpsKernel.cpp"
CUDA = "aten/src/ATen/native/cuda/OpsKernel.cu"

FILES = {
    "version.txt": "2.6.0a0\n",
    "docs/notes.md": "Not indexed.\n",
    YAML: """\
- func: halve(Tensor self) -> Tensor
  variants: function, method
  dispatch:
    CPU, CUDA: halve

- func: twice(Tensor self) -> Tensor
  dispatch:
    CPU: twice
""",
    OPS: """\
namespace at::native {
DEFINE_DISPATCH(halve_stub);
DEFINE_DISPATCH(twice_stub);

Tensor halve(const Tensor& self) {
  auto iter = TensorIterator::unary_op(Tensor(), self);
  halve_stub(iter.device_type(), iter);
  return iter.output();
}

Tensor twice(const Tensor& self) {
  auto iter = TensorIterator::unary_op(Tensor(), self);
  twice_stub(iter.device_type(), iter);
  return iter.output();
}
}
""",
    HEADER: """\
#define MAKE_KERNEL(op) \\
  void op##_kernel(TensorIteratorBase& iter) { \\
    cpu_kernel(iter, [](float a) { return a + a; }); \\
  } \\
  REGISTER_DISPATCH(op##_stub, &op##_kernel)
""",
    CPU: """\
#include <ATen/native/Kernels.h>
namespace at::native {
void halve_kernel(TensorIteratorBase& iter) {
  cpu_kernel(iter, [](float a) {
    return a / 2;
  });
}
REGISTER_DISPATCH(halve_stub, &halve_kernel);
MAKE_KERNEL(twice);
}
""",
    CUDA: """\
namespace at::native {
void halve_kernel_cuda(TensorIteratorBase& iter) {
  gpu_kernel(iter, [] GPU_LAMBDA(float a) { return a * 0.5f; });
}
REGISTER_DISPATCH(halve_stub, &halve_kernel_cuda);
}
""",
}
EXTENSION = {
    "csrc/ops.cpp": """\
at::Tensor foo_cpu(const at::Tensor& x) {
  return x;
}
TORCH_LIBRARY(myops, m) {
  m.def("foo(Tensor x) -> Tensor");
}
TORCH_LIBRARY_IMPL(myops, CPU, m) {
  m.impl("foo", &foo_cpu);
}
"""
}


def write(root, files=FILES):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def edit(root, path, old, new):
    text = (root / path).read_text()
    assert old in text
    (root / path).write_text(text.replace(old, new))


def wait_until_settled(root):
    """Files written a moment ago are always read again, which would hide what a test is after."""
    while not all(is_settled(stamp(path)) for path in (root, *root.rglob("*"))):
        time.sleep(0.01)


def filler(count, functions=200):
    """Enough source for indexing to take a moment, and to be worth the workers."""
    body = "".join(
        f"int f@_{n}(int a) {{\n  return g(a) + {n};  // {'.' * 200}\n}}\n" for n in range(functions)
    )
    return {f"aten/src/ATen/native/Filler{n}.cpp": body.replace("@", str(n)) for n in range(count)}


def line_of(root, path, text):
    (number,) = [n for n, line in enumerate((root / path).read_text().splitlines(), 1) if text in line]
    return number


def facts(index):
    """Everything that an index holds."""
    return index.scan("")


def defining_files(index, name):
    return sorted({row.path for row in index.scan("") if row.key.endswith(f":{name}")})


def first_hit(result, device="cpu"):
    """The best node in the output of `where --json`."""
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["answer"][device][0]


def assert_refused(result, *words, exit_code=2):
    assert result.returncode == exit_code, result.stderr
    assert "Traceback" not in result.stderr
    for word in words:
        assert word in result.stderr


def pack(root, tarball, top="pytorch-v2.6.0"):
    with tarfile.open(tarball, "w:" + tarball.suffix.lstrip(".").replace("tar", "")) as archive:
        archive.add(root, top)
    return tarball


def git(root, *arguments):
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": "file"}
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    # A large commit would leave git packing objects in the background, while the test reads or deletes them.
    no_upkeep = ["-c", "gc.auto=0", "-c", "maintenance.auto=false"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(
        ["git", *identity, *no_upkeep, *map(str, arguments)],
        cwd=root,
        env=environment | isolated,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(root, tag=None):
    if not (root / ".git").exists():
        git(root, "init", "--initial-branch=main")
        git(root, "config", "uploadpack.allowFilter", "true")
    git(root, "add", "--all")
    git(root, "commit", "--message", "A change")
    if tag:
        git(root, "tag", tag)
    return git(root, "rev-parse", "HEAD")
