"""`Module`: a tree of layers, with their parameters and buffers."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from ..engine.modes import no_grad
from ..tensors import Tensor, float32, float64
from ..tensors.conversion import target_dtype
from ..tensors.gradients import clear_grads
from .parameter import Parameter

__all__ = ["Module"]

_REGISTRIES = ("_parameters", "_buffers", "_modules")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """The base of every layer and model. Assign layers in `__init__`, and write `forward`."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, "Module | None"]
    _unsaved_buffers: frozenset[str] = frozenset()

    def __init__(self) -> None:
        vars(self).update(training=True, _parameters={}, _buffers={}, _modules={})

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward() method.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    # A member is kept in its registry, for order, and as a plain attribute, for speed.

    def _register(self, registry: str, name: str, value: Any, kind: type) -> None:
        if registry not in vars(self):
            raise AttributeError(f"Call super().__init__() before assigning self.{name}.")
        if not isinstance(value, kind | None):
            raise TypeError(
                f"{name!r} must be a {kind.__name__} or None, not {type(value).__name__}."
            )
        if not name or "." in name:
            raise KeyError(f"A member's name cannot be empty or contain '.', but got {name!r}.")
        for other in _REGISTRIES:
            if other != registry:
                vars(self)[other].pop(name, None)
        vars(self)[registry][name] = vars(self)[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is saved and converted with the module, but not trained."""
        self._register("_buffers", name, tensor, Tensor)
        others = self._unsaved_buffers - {name}
        self._unsaved_buffers = others if persistent else others | {name}

    def add_module(self, name: str, module: "Module | None") -> None:
        self._register("_modules", name, module, Module)

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if isinstance(value, Parameter) or name in attributes.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in attributes.get("_modules", ()):
            self.add_module(name, value)
        elif name in attributes.get("_buffers", ()):
            self._register("_buffers", name, value, Tensor)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        for registry in _REGISTRIES:
            vars(self)[registry].pop(name, None)

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        return _distinct(self._modules.items())

    def children(self) -> Iterator["Module"]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, "Module"]]:
        seen, stack = set(), [(prefix, self)]
        while stack:
            path, module = stack.pop()
            if not (remove_duplicate and id(module) in seen):
                seen.add(id(module))
                yield path, module
                inner = reversed(module._modules.items())
                stack += [(_join(path, name), child) for name, child in inner if child is not None]

    def modules(self) -> Iterator["Module"]:
        return (module for _, module in self.named_modules())

    def _members(self, registry: str, prefix: str, recurse: bool, distinct: bool) -> Iterator[Any]:
        owners = self.named_modules(prefix=prefix, remove_duplicate=distinct)
        members = (
            (_join(path, name), member)
            for path, module in (owners if recurse else [(prefix, self)])
            for name, member in vars(module)[registry].items()
            if member is not None
        )
        return _distinct(members) if distinct else members

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._members("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._members("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """Return the parameters and buffers by name. They share memory with the module."""
        return OrderedDict(
            (prefix + _join(path, name), tensor if keep_vars else tensor.detach())
            for path, module in self.named_modules(remove_duplicate=False)
            for name, tensor in (module._parameters | module._buffers).items()
            if tensor is not None and name not in module._unsaved_buffers
        )

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy values in by name. If anything does not fit, nothing is changed."""
        own = self.state_dict()
        missing = [name for name in own if name not in state_dict]
        unexpected = [name for name in state_dict if name not in own]
        shared = [name for name in own if name in state_dict]
        problems = [
            f"size mismatch for {name}: the model has shape {tuple(own[name].shape)}, but got "
            f"{getattr(state_dict[name], 'shape', state_dict[name])}"
            for name in shared
            if getattr(state_dict[name], "shape", None) != own[name].shape
        ]
        if strict and (missing or unexpected):
            problems.append(
                f"Missing key(s) {missing}, unexpected key(s) {unexpected}; "
                "pass strict=False to load the rest"
            )
        if problems:
            raise RuntimeError(f"Cannot load into {type(self).__name__}: {'. '.join(problems)}.")
        with no_grad():
            for name in shared:
                own[name].copy_(state_dict[name])
        return IncompatibleKeys(missing, unexpected)

    def apply(self, fn: Callable[["Module"], object]) -> Self:
        """Call `fn` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_grads(self.parameters(), set_to_none)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert the floating point parameters and buffers in place."""
        dtype = target_dtype(*args, **kwargs)
        if dtype is not None and not dtype.is_floating_point:
            raise TypeError(f"A module converts only to float32 or float64, not to {dtype}.")
        for tensor in (*self.parameters(), *self.buffers()):
            if dtype is not None and tensor.is_floating_point():
                tensor.data = tensor.data.to(dtype)
                tensor.grad = None if tensor.grad is None else tensor.grad.to(dtype)
        return self

    def cpu(self) -> Self:
        return self

    def float(self) -> Self:
        return self.to(float32)

    def double(self) -> Self:
        return self.to(float64)

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        lines += [f"({name}): {child!r}" for name, child in self._modules.items()]
        body = "\n".join(lines)
        if self._modules or len(lines) > 1:
            body = "\n  " + body.replace("\n", "\n  ") + "\n"
        return f"{type(self).__name__}({body})"


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(members: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yield a shared member under its first name only."""
    seen = {id(None)}
    for name, member in members:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
