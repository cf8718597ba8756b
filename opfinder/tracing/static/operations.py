"""Reads which of a snippet's operations enter PyTorch, without running it, and spells each for `where`."""

import ast
import copy
from collections.abc import Iterable, Iterator

from opfinder.runtime.snippet import is_torch_namespace

_TENSOR_ATTRIBUTES = frozenset({"T", "H", "mT", "mH", "data", "grad", "real", "imag"})
_PYTHON_RESULTS = frozenset(
    {"item", "tolist", "numpy", "size", "stride", "dim", "numel", "data_ptr", "untyped_storage", "backward"}
)
_NOT_RUN_HERE = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


class Operations:
    """Follows assignments from one statement to the next, to know the tensors and the modules."""

    def __init__(self, tensors: Iterable[str]) -> None:
        self._tensors = set(tensors)
        self._modules: dict[str, str] = {}  # the class in torch.nn of each variable that holds one

    def queries(self, node: ast.AST) -> Iterator[str]:
        """A query for each operation, in order of evaluation, of every branch and one round of each loop."""
        if isinstance(node, _NOT_RUN_HERE):
            return
        if isinstance(node, ast.Assign):
            parts: Iterable[ast.AST] = (node.value, *node.targets)
        else:
            parts = ast.iter_child_nodes(node)
        for part in parts:
            yield from self.queries(part)
        if query := self._query(node):
            yield query
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self._bind(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value) | ast.NamedExpr(target, value):
                self._bind(target, value)

    def _query(self, node: ast.AST) -> str | None:
        match node:
            case ast.Assign(targets=[ast.Subscript() as target], value=value) if self._is_tensor(target):
                return f"{ast.unparse(self._outermost(target))} = {ast.unparse(self._operand(value))}"
            case ast.AugAssign(target=target, op=op, value=value) if self._is_tensor(target):
                return ast.unparse(ast.AugAssign(ast.Name("x"), op, self._operand(value)))
            case ast.Call(func=function) if kind := self._module_class(function):
                return f"torch.nn.{kind}.forward"
            case ast.Call(func=ast.Attribute(value=owner)) if self._is_tensor(owner) or self._is_tensor(node):
                return ast.unparse(self._outermost(node))
            case ast.Subscript(ctx=ast.Store()):
                return None
            case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.Subscript() | ast.Attribute():
                return ast.unparse(self._outermost(node)) if self._is_tensor(node) else None
        return None

    def _is_tensor(self, node: ast.AST) -> bool:
        match node:
            case ast.Name(id=name):
                return name in self._tensors
            case ast.BinOp(left=left, right=right) | ast.Compare(left=left, comparators=[right]):
                return self._is_tensor(left) or self._is_tensor(right)
            case ast.UnaryOp(operand=inner) | ast.Subscript(value=inner):
                return self._is_tensor(inner)
            case ast.Attribute(value=owner, attr=name):
                return name in _TENSOR_ATTRIBUTES and self._is_tensor(owner)
            case ast.Call(func=function) if self._module_class(function):
                return True
            case ast.Call(func=ast.Attribute(value=owner, attr=name)):
                is_function = is_torch_namespace(owner) and not name[0].isupper()
                return is_function or (self._is_tensor(owner) and name not in _PYTHON_RESULTS)
        return False

    def _module_class(self, node: ast.expr) -> str | None:
        match node:
            case ast.Name(id=name):
                return self._modules.get(name)
            case ast.Call(func=ast.Attribute(value=owner, attr=name)):
                if ast.unparse(owner) in ("nn", "torch.nn"):
                    return name
                return self._module_class(owner)  # .cuda(), .eval() and the like return the module
        return None

    def _bind(self, target: ast.expr, value: ast.expr) -> None:
        match target, value:
            case ast.Tuple(elts=targets), ast.Tuple(elts=values):
                for pair in zip(targets, values, strict=False):
                    self._bind(*pair)
            case ast.Tuple(elts=targets), _:
                for item in targets:
                    self._bind(item, value)
            case ast.Name(id=name), _:
                kind, is_tensor = self._module_class(value), self._is_tensor(value)
                self._modules.pop(name, None)
                self._tensors.discard(name)
                if kind:
                    self._modules[name] = kind
                elif is_tensor:
                    self._tensors.add(name)

    def _outermost(self, node: ast.expr) -> ast.expr:
        """The operation alone: each operand that is a tensor becomes a plain name."""
        alone = copy.copy(node)
        match alone:
            case ast.Call(func=ast.Attribute(value=owner, attr=name)):
                alone.func = ast.Attribute(self._operand(owner), name)
                alone.args = [self._operand(argument) for argument in alone.args]
                alone.keywords = [ast.keyword(item.arg, self._operand(item.value)) for item in alone.keywords]
            case ast.BinOp():
                alone.left, alone.right = self._operand(alone.left), self._operand(alone.right)
            case ast.Compare():
                alone.left = self._operand(alone.left)
                alone.comparators = [self._operand(alone.comparators[0])]
            case ast.UnaryOp():
                alone.operand = self._operand(alone.operand)
            case ast.Subscript() | ast.Attribute():
                alone.value = self._operand(alone.value)
        return alone

    def _operand(self, node: ast.expr) -> ast.expr:
        return ast.Name("x") if self._is_tensor(node) else node
