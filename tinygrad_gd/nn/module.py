"""`Module`: a tree of layers, with their parameters and buffers."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from ..core import dtypes
from ..core.dtypes import Device
from ..core.hooks import clear_grads
from ..core.modes import no_grad
from ..functions import Tensor, as_tensor
from ..functions.conversion import target_dtype
from .hooks import Hookable
from .parameter import Parameter, Uninitialized
from .registry import Registry, distinct, join

__all__ = ["Module"]

_REGISTRIES = ("_parameters", "_buffers", "_modules")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


class Module(Hookable):
    """The base of every layer and model. Assign layers in `__init__`, and write `forward`."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _unsaved_buffers: frozenset[str] = frozenset()
    _optional_keys: tuple[str, ...] = ()  # That a state dict may lack.

    def __init__(self) -> None:
        vars(self).update(training=True, **{name: Registry(self) for name in _REGISTRIES})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, **{name: Registry(self) for name in _REGISTRIES})
        for name in _REGISTRIES:
            vars(self)[name].update(state[name])

    def _register(self, registry: str, name: str, value: Any, kind: Any) -> None:
        if registry not in vars(self):
            raise AttributeError(f"Call super().__init__() before assigning self.{name}.")
        if not isinstance(value, kind | None):
            raise TypeError(
                f"{name!r} must be a {kind.__name__} or None, not {type(value).__name__}."
            )
        if not name or "." in name:
            raise KeyError(f"A member's name cannot be empty or contain '.', but got {name!r}.")
        if name == "training" or callable(getattr(type(self), name, None)):
            raise KeyError(f"{type(self).__name__} already has a {name!r}. Choose another name.")
        for other in _REGISTRIES:
            if other != registry:
                vars(self)[other].pop(name, None)
        vars(self)[registry][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is saved and converted with the module, but not trained."""
        self._register("_buffers", name, tensor, Tensor)
        others = self._unsaved_buffers - {name}
        self._unsaved_buffers = others if persistent else others | {name}

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module, Module)

    register_module = add_module

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if isinstance(value, Parameter) or name in attributes.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in attributes.get("_modules", ()):
            self.add_module(name, value)
        elif name in attributes.get("_buffers", ()):
            self._register("_buffers", name, value, Tensor)
        elif name in _REGISTRIES and name in attributes:
            entries = dict(value)
            attributes[name].clear()
            attributes[name].update(entries)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        for registry in _REGISTRIES:
            vars(self)[registry].pop(name, None)

    def _find(self, target: str, kind: Any) -> Any:
        found = functools.reduce(getattr, target.split(".") if target else [], self)
        if not isinstance(found, kind):
            raise AttributeError(f"{target!r} is a {type(found).__name__}, not a {kind.__name__}.")
        return found

    def get_submodule(self, target: str) -> Any:
        """Return the module at a dotted path, such as "encoder.layers.0"."""
        return self._find(target, Module)

    def get_parameter(self, target: str) -> Any:
        return self._find(target, Parameter)

    def get_buffer(self, target: str) -> Any:
        return self._find(target, Tensor)

    def _get_name(self) -> str:
        return type(self).__name__

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return distinct(self._modules.items())

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        seen, stack = set(map(id, memo or ())), [(prefix, self)]
        while stack:
            path, module = stack.pop()
            if not (remove_duplicate and id(module) in seen):
                seen.add(id(module))
                yield path, module
                inner = reversed(module._modules.items())
                stack += [(join(path, name), child) for name, child in inner if child is not None]

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def _members(self, registry: str, prefix: str, recurse: bool, once: bool) -> Iterator[Any]:
        owners = self.named_modules(prefix=prefix, remove_duplicate=once)
        named = (
            (join(path, name), member)
            for path, module in (owners if recurse else [(prefix, self)])
            for name, member in vars(module)[registry].items()
            if member is not None
        )
        return distinct(named) if once else named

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

    def state_dict(
        self,
        *,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """Return the parameters and buffers by name. They share memory with the module."""
        found = OrderedDict() if destination is None else destination
        for name, tensor in (self._parameters | self._buffers).items():
            if tensor is not None and name not in self._unsaved_buffers:
                found[prefix + name] = tensor if keep_vars else tensor.detach()
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=found, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return found

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values in by name, or with `assign` share their memory and take their dtype.

        If anything does not fit, nothing is changed.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"Expected a state dict, not {type(state_dict).__name__}.")
        own = Module.state_dict(self, keep_vars=True)
        optional = {
            join(path, name)
            for path, module in self.named_modules(remove_duplicate=False)
            for name in module._optional_keys
        }
        missing = [name for name in own if name not in state_dict and name not in optional]
        unexpected = [name for name in state_dict if name not in own]
        given = {name: as_tensor(state_dict[name]).detach() for name in own if name in state_dict}
        lazy = {name for name in given if isinstance(own[name], Uninitialized)}
        problems = [
            f"size mismatch for {name}: the model has shape {tuple(own[name].shape)}, but got "
            f"{tuple(value.shape)}"
            for name, value in given.items()
            if value.shape != own[name].shape and name not in lazy
        ]
        if strict and (missing or unexpected):
            problems.append(
                f"Missing key(s) {missing}, unexpected key(s) {unexpected}; "
                "pass strict=False to load the rest"
            )
        if problems:
            raise RuntimeError(f"Cannot load into {type(self).__name__}: {'. '.join(problems)}.")
        with no_grad():
            for name, value in given.items():
                if isinstance(own[name], Uninitialized) and value.numel():
                    own[name].materialize(value.shape)
                if assign:
                    own[name].data, own[name].grad = value, None
                else:
                    own[name].copy_(value)
        return IncompatibleKeys(missing, unexpected)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(
                f"train() switches a mode and takes True or False, not {type(mode).__name__}. "
                "To train a model, write a loop or call tinygrad_gd.fit."
            )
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

    def cuda(self, device: Device | int = None) -> Self:
        return self.to("cuda")

    def type(self, dst_type: object) -> Self:
        return self.to(Tensor().type(dst_type))

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def extra_repr(self) -> str:
        return ""

    def _unusual(self, **usual: object) -> str:
        """For `extra_repr`: list those settings that do not have their usual value."""
        own = {name: vars(self).get(name, value) for name, value in usual.items()}
        return "".join(f", {name}={own[name]}" for name in usual if own[name] != usual[name])

    def _children_repr(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        children = self._children_repr()
        lines = self.extra_repr().splitlines() + children
        body = "\n".join(lines)
        if children or len(lines) > 1:
            body = "\n  " + body.replace("\n", "\n  ") + "\n"
        return f"{type(self).__name__}({body})"
