"""Where a path to the loss was cut. A cut leaves no trace in the graph, so we read the source.

Nothing is run. Each variable is given the paths that lead to it from one tensor.
"""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterable
from functools import lru_cache
from types import FrameType, FunctionType, MethodType, ModuleType

from ..common.packages import is_users
from ..core.tensor import node_of
from ..core.walk import ancestors
from ..functions import Tensor
from ..nn import Module, ModuleList, Sequential
from .names import printable

type Paths = frozenset[str]  # For each path, what cuts it first, or "" if nothing does.
_NONE, _WHOLE = frozenset[str](), frozenset([""])

_STEPWISE = "argmax", "argmin", "argsort", "long", "int", "bool", "eq", "ne", "lt", "le", "gt", "ge"
_COPYING = "detach", "item", "numpy", "tolist", "tensor", "Tensor"
_WHY_NO_GRAPH = {name: f"{name}() has no gradient" for name in _STEPWISE}
_WHY_NO_GRAPH |= {name: f"{name}() keeps the numbers and drops the graph" for name in _COPYING}
_WHY_NO_GRAPH |= {"data": ".data drops the graph", "indices": "An index has no gradient"}
_WITH_INDICES = "max", "min", "topk", "sort"
_NOT_VALUES = {"shape", "size", "dtype", "device", "ndim", "dim", "numel", "len", "grad"}


def find_graph_cuts(caller: FrameType, loss: Tensor, tensor: Tensor) -> list[str]:
    """Describe what cuts the paths from a tensor to the loss, as far as the source shows it."""
    code, variables = caller.f_code, caller.f_globals | dict(caller.f_locals)
    reader, is_whole_file = _Reader(tensor, variables, ()), code.co_name == "<module>"
    if is_whole_file and isinstance(cells := variables.get("In"), list):
        for number, cell in enumerate(cells[:-1]):  # What a notebook ran before this cell.
            reader.read(f"In [{number}]", 0, str(cell))
    reader.end = caller.f_lineno
    reader.read(code.co_filename, 0 if is_whole_file else code.co_firstlineno)
    named = (reader.paths.get(name, _NONE) for name, x in variables.items() if x is loss)
    return sorted((reader.asked or _joined(named)) - _WHOLE)


class _Reader:
    """Follows the tensor through one function's statements, and into the functions they call."""

    end = sys.maxsize  # The line that calls why(),
    asked = returned = _NONE  # the paths to its first argument, and those to the function's result.

    def __init__(
        self, tensor: Tensor, variables: dict[str, object], calls: tuple[object, ...]
    ) -> None:
        self.tensor, self.variables, self.calls = tensor, variables, calls
        self.paths: dict[str, Paths] = {}

    def read(self, file: str, first_line: int, text: str = "") -> None:
        text = text or "".join(linecache.getlines(file))
        self.file, self.lines = file, text.split("\n")
        if block := _blocks(text).get(first_line):
            self.run(block.body, _no_grad(getattr(block, "decorator_list", [])))

    def run(self, statements: Iterable[ast.AST], no_grad: ast.expr | None) -> None:
        for line in statements:
            if not isinstance(line, ast.stmt) or line.lineno > self.end:
                continue
            self.bind_names(line, no_grad)
            match line:
                case ast.If(_, body, orelse):
                    self.run_any_one([body, orelse], no_grad)
                case ast.Match(_, cases):
                    self.run_any_one([case.body for case in cases], no_grad)
                case ast.For(target, items, body):
                    self.assign(target, self.follow(items), items)
                    layers = self.find(items)
                    for layer in layers if isinstance(layers, ModuleList | Sequential) else [None]:
                        self.variables |= {} if layer is None else {ast.unparse(target): layer}
                        self.run(body, no_grad)
                case ast.With(items, body):
                    self.run(body, _no_grad(item.context_expr for item in items) or no_grad)
                case ast.While(_, body):
                    self.run(body, no_grad)
                case ast.Try() | ast.TryStar():
                    self.run([*line.body, *line.orelse, *line.finalbody], no_grad)
                case _ if (line.end_lineno or 0) >= self.end and (asked := _questions(line)):
                    self.asked = _joined(map(self.follow, asked))
                case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, value) if value:
                    self.assign(target, self.recorded(value, no_grad), value)
                case ast.AugAssign(target, _, value) | ast.Expr(
                    ast.Call(ast.Attribute(target, "append"), [value])
                ):
                    self.assign(target, self.follow(target) | self.recorded(value, no_grad), value)
                case ast.Return(value) if value:
                    self.returned |= self.recorded(value, no_grad)

    def bind_names(self, node: ast.AST, no_grad: ast.expr | None) -> None:
        """Carry out each `:=` in a statement's own expressions, the innermost first."""
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.stmt):
                self.bind_names(child, no_grad)
        if isinstance(node, ast.NamedExpr):
            self.assign(node.target, self.recorded(node.value, no_grad), node.value)

    def run_any_one(self, branches: list[list[ast.stmt]], no_grad: ast.expr | None) -> None:
        """We cannot tell which branch ran, so each variable gets its paths from all."""
        before, after = self.paths, dict[str, Paths]()
        for branch in branches:
            self.paths = before.copy()
            self.run(branch, no_grad)
            after |= {name: x | after.get(name, _NONE) for name, x in self.paths.items()}
        self.paths = after

    def recorded(self, value: ast.expr, no_grad: ast.expr | None) -> Paths:
        paths = self.follow(value)
        return self.cut(paths, "no_grad() records no graph", no_grad) if no_grad else paths

    def assign(self, target: ast.expr, paths: Paths, value: ast.expr) -> None:
        parts = target.elts if isinstance(target, ast.Tuple) else [target]
        for place, part in enumerate(parts):
            if isinstance(value, ast.Tuple) and len(value.elts) == len(parts) > 1:
                paths = self.follow(value.elts[place])
            elif place == 1 and _name(value) in _WITH_INDICES:
                paths = self.cut(paths, _WHY_NO_GRAPH["indices"], value)
            self.paths[ast.unparse(part)] = paths

    def find(self, expression: ast.expr) -> object:
        """Return the object that a name such as `self.layer.weight` stands for now."""
        if isinstance(expression, ast.Attribute):
            owner = self.find(expression.value)
            if _name(expression.value) == "super" and self.calls:
                this = self.variables.get("self")
                inherited = (getattr(kind, expression.attr, None) for kind in type(this).__mro__)
                methods = (MethodType(x, this) for x in inherited if callable(x))
                return next((x for x in methods if x not in self.calls), None)
            is_plain = isinstance(owner, Module | ModuleType)
            return getattr(owner, expression.attr, None) if is_plain else None
        return self.variables.get(expression.id) if isinstance(expression, ast.Name) else None

    def follow(self, expression: ast.AST) -> Paths:
        """Return the paths from the tensor to an expression's value."""
        if isinstance(expression, ast.Name | ast.Attribute):
            thing = self.find(expression)
            if thing is not self.tensor and ast.unparse(expression) in self.paths:
                return self.paths[ast.unparse(expression)]
            if isinstance(thing, Tensor | Module):
                return self.within(thing)
        if isinstance(expression, ast.NamedExpr):
            return self.follow(expression.target)  # `bind_names` has been here.
        if isinstance(expression, ast.ListComp | ast.GeneratorExp):
            outer = self.paths.copy()  # Its variables are its own.
            for loop in expression.generators:
                self.assign(loop.target, self.follow(loop.iter), loop.iter)
            self.bind_names(expression, None)
            paths, self.paths = self.follow(expression.elt), outer
            return paths
        if _name(expression) in _NOT_VALUES:
            return _NONE
        if isinstance(expression, ast.Call) and _can_be_read(callee := self.find(expression.func)):
            given = [(None, x) for x in expression.args]
            pairs = [*given, *((keyword.arg, keyword.value) for keyword in expression.keywords)]
            return self.call(callee, [(name, self.find(x), self.follow(x)) for name, x in pairs])
        paths = _joined(map(self.follow, ast.iter_child_nodes(expression)))
        match expression:
            case ast.Compare():
                return self.cut(paths, "A comparison has no gradient", expression)
            case ast.Call(ast.Name("float")):
                return self.cut(paths, "float() keeps the number and drops the graph", expression)
            case ast.Subscript(value, ast.Constant(1)) if _name(value) in _WITH_INDICES:
                return self.cut(paths, _WHY_NO_GRAPH["indices"], expression)
            case ast.Call() | ast.Attribute() if _name(expression) in _WHY_NO_GRAPH:
                return self.cut(paths, _WHY_NO_GRAPH[_name(expression)], expression)
        return paths

    def call(self, callee: object, given: list[tuple[str | None, object, Paths]]) -> Paths:
        """Follow a call. Each argument has its keyword, the object if it is known, and paths."""
        paths = _joined(paths for _, _, paths in given)
        if type(callee) is Sequential:
            for layer in callee:
                paths = self.call(layer, [(None, None, paths)])
            return paths
        method = callee.forward if isinstance(callee, Module) else callee
        if not (function := _users_function(method)) or method in self.calls:
            return paths | self.within(callee)
        if isinstance(method, MethodType):
            given = [(None, method.__self__, _NONE), *given]
        code = function.__code__
        if code.co_name == "<lambda>":
            return paths
        reader = _Reader(self.tensor, dict(function.__globals__), (*self.calls, method))
        positional = iter(code.co_varnames[: code.co_argcount])
        for keyword, thing, paths in given:
            name = keyword or next(positional, inspect.getargs(code).varargs or "")
            reader.variables[name] = thing
            reader.paths[name] = paths | reader.paths.get(name, _NONE)  # `*args` takes several.
        reader.read(code.co_filename, code.co_firstlineno)
        return reader.returned

    def within(self, thing: object) -> Paths:
        """A live module or tensor says for itself whether it holds the tensor."""
        if isinstance(thing, Module):
            return _WHOLE if any(x is self.tensor for x in thing.parameters()) else _NONE
        node = node_of(thing) if isinstance(thing, Tensor) else None
        return _WHOLE if node and node_of(self.tensor) in ancestors([node]) else _NONE

    def cut(self, paths: Paths, reason: str, place: ast.expr) -> Paths:
        quoted = printable(f"{self.file}:{place.lineno}: {self.lines[place.lineno - 1].strip()}")
        return frozenset(path or f"{reason}, at {quoted}" for path in paths)


def _joined(several: Iterable[Paths]) -> Paths:
    return _NONE.union(*several)


def _questions(line: ast.stmt) -> list[ast.expr]:
    """Return the first argument of each why() in a statement."""
    calls = (x for x in ast.walk(line) if isinstance(x, ast.Call) and _name(x) == "why")
    return [x.args[0] for x in calls if x.args]


def _can_be_read(callee: object) -> bool:
    return isinstance(callee, Module) or _users_function(callee) is not None


def _users_function(callee: object) -> FunctionType | None:
    function = callee.__func__ if isinstance(callee, MethodType) else callee
    function = inspect.unwrap(function) if isinstance(function, FunctionType) else None
    return function if isinstance(function, FunctionType) and is_users(function) else None


def _no_grad(expressions: Iterable[ast.expr]) -> ast.expr | None:
    return next((x for x in expressions if _name(x) in ("no_grad", "inference_mode")), None)


def _name(expression: ast.AST) -> str:
    """Return the last word of `f(...)`, `x.f(...)` or `x.f`."""
    if isinstance(expression, ast.Call):
        return getattr(expression.func, "id", None) or _name(expression.func)
    return getattr(expression, "attr", "")


@lru_cache(64)
def _blocks(text: str) -> dict[int, ast.Module | ast.FunctionDef]:
    """Return each function by its first line, and the whole file under 0."""
    try:
        tree = ast.parse(text)
    except SyntaxError:  # A notebook remembers such cells too.
        return {}
    functions = (x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef))
    starts = {min([x.lineno, *(part.lineno for part in x.decorator_list)]): x for x in functions}
    return {0: tree, **starts}
