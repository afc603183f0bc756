"""Copying the source of a primitive, and of all that it uses, so that it runs without us."""

import ast
import builtins
import inspect
import sys
import textwrap
from collections.abc import Callable
from types import LazyImportType, SimpleNamespace
from typing import Any

import numpy as np

from ..ops import Primitive
from .names import Distinct
from .syntax import constant, identifier

RESERVED = "checked", "value_and_grad", "value_and_tangent"
_IMPORTABLE = {"numpy", *sys.stdlib_module_names} - {"__main__"}


class Copies:
    """The imports and definitions at the top of a generated module."""

    def __init__(self) -> None:
        self.distinct = Distinct([*dir(builtins), "np", *RESERVED])
        self.imports = {"import numpy as np"}
        self.definitions: list[str] = []
        self.names: dict[int, str] = {id(np): "np"}

    def name(self, thing: Any, wanted: str | None = None) -> str:
        """Define a thing, unless that is done, and return its name in the module."""
        if isinstance(thing, LazyImportType):  # Only a branch that has not run uses it.
            return self.name(thing.resolve(), wanted)
        if isinstance(thing, Primitive):
            return self.name(thing.forward, wanted)
        if isinstance(thing, np.ufunc) and hasattr(np, thing.__name__):
            return f"np.{thing.__name__}"
        if isinstance(ufunc := getattr(thing, "__self__", None), np.ufunc):  # As in np.add.reduce.
            return f"{self.name(ufunc)}.{thing.__name__}"
        if id(thing) not in self.names:
            self.names[id(thing)] = self.distinct(wanted or identifier(thing.__name__))
            self._define(self.names[id(thing)], thing)
        return self.names[id(thing)]

    def call(self, op: Primitive, args: tuple[Any, ...], text: Callable[[Any], str]) -> str:
        """Write a call. An object among the arguments becomes the attributes that `op` reads."""
        parts = []
        for arg in args:
            if hasattr(arg, "__dict__") and not callable(arg) and not isinstance(arg, tuple):
                if id(arg) not in self.names:
                    read = [name for name in op.forward.__code__.co_names if hasattr(arg, name)]
                    fields = ", ".join(f"{name}={constant(getattr(arg, name))}" for name in read)
                    name = self.names[id(arg)] = self.distinct(type(arg).__name__.upper())
                    self.definitions.append(f"{name} = {self.name(SimpleNamespace)}({fields})")
                parts.append(self.names[id(arg)])
            else:
                parts.append(self.name(arg) if callable(arg) else text(arg))
        return f"{self.name(op)}({', '.join(parts)})"

    def _define(self, name: str, thing: Any) -> None:
        if not (inspect.ismodule(thing) or callable(thing)):
            self.definitions.append(f"{name} = {constant(thing)}")
            return
        own, home = getattr(thing, "__name__", ""), getattr(thing, "__module__", None) or ""
        alias = f" as {name}" * (name != own)
        is_at_home = getattr(sys.modules.get(home), own, None) is thing
        if inspect.ismodule(thing) and own.partition(".")[0] in _IMPORTABLE:
            self.imports.add(f"import {own}{alias}")
        elif is_at_home and home.partition(".")[0] in _IMPORTABLE:
            self.imports.add(f"from {home} import {own}{alias}")
        else:
            self.definitions.append(self._copy(name, inspect.unwrap(thing)))

    def _copy(self, name: str, thing: Any) -> str:
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]
        except OSError, TypeError, SyntaxError:
            tree = None
        if not isinstance(tree, ast.FunctionDef | ast.ClassDef):
            raise NotImplementedError(
                f"A primitive uses {thing!r}, whose source cannot be copied. Define it with def, "
                "in a file or a notebook, from NumPy and the standard library."
            )
        tree.name, tree.decorator_list, tree.type_params = name, [], []
        local = set()
        for part in ast.walk(tree):  # Annotations would drag in our type aliases.
            if isinstance(part, ast.FunctionDef):
                part.returns = None
                local |= {part.name} if part is not tree else set()
            elif isinstance(part, ast.arg):
                part.annotation = None
                local.add(part.arg)
            elif isinstance(part, ast.AnnAssign):
                part.annotation = ast.Name("object", ast.Load())
            elif isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                local.add(part.id)
        outer = vars(sys.modules[thing.__module__]) if inspect.isclass(thing) else thing.__globals__
        if inspect.isfunction(thing):
            outer = outer | dict(inspect.getclosurevars(thing).nonlocals)
        self.distinct.taken |= local
        tree = _ForwardCalls(outer).visit(tree)
        for part in ast.walk(tree):
            if isinstance(part, ast.Name) and part.id not in local and part.id in outer:
                part.id = self.name(outer[part.id], part.id)
        return ast.unparse(tree)


class _ForwardCalls(ast.NodeTransformer):
    """In the copy a primitive is its forward function, so `op.forward` becomes `op`."""

    def __init__(self, outer: dict[str, Any]) -> None:
        self.outer = outer

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = self.outer.get(node.value.id) if isinstance(node.value, ast.Name) else None
        is_forward = isinstance(owner, Primitive) and node.attr == "forward"
        return node.value if is_forward else self.generic_visit(node)
