"""What all optimisers share: groups of parameters, their settings, and state for each."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from ..core.errors import check_not_pytorch
from ..core.hooks import clear_grads
from ..core.modes import mode
from ..core.tensor import wrap
from ..functions import Tensor

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]


def setting(group: Group, key: str) -> Any:
    """Return a number that a scheduler may change, in a form that a compiled step reads afresh.

    Use it in arithmetic. To branch, test `group[key]` itself, and only for zero.
    """
    value = group[key]
    return value if type(value) is float and mode.tool.trace is None else _setting(group, key)


def _setting(group: Group, key: str) -> Any:
    value, trace = group[key], mode.tool.trace
    several = isinstance(value, tuple | list)
    numbers = [
        float(x) if trace is None
        else x if isinstance(x, Tensor)
        else wrap(trace.setting(group, key, i if several else None))
        for i, x in enumerate(value if several else [value])
    ]  # fmt: skip
    return tuple(numbers) if several else numbers[0]


def defaults_from(arguments: dict[str, Any], names: str) -> Group:
    """Pick an optimiser's defaults from its constructor's `locals()`, in PyTorch's order."""
    return {name: arguments[name] for name in names.split()}


def require_non_negative(group: Group, *keys: str) -> None:
    for key in keys:
        if not 0 <= group[key] < float("inf"):
            name = "learning rate" if key == "lr" else key
            raise ValueError(f"Invalid {name}: {key}={group[key]}. Use a finite number, 0 or more.")


class Optimizer:
    """The base of every optimiser. A subclass writes `step`."""

    def __init__(self, params: Params, defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params must be an iterable of tensors. Write [tensor], not tensor.")
        self.defaults = defaults
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError(
                "The optimizer got an empty parameter list. Pass a fresh model.parameters(), and "
                "keep layers in attributes or a Sequential, where a module can find them."
            )
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def check(self, group: Group) -> None:
        """Raise ValueError for settings that make no sense."""

    def add_param_group(self, param_group: Group) -> None:
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("Parameters must be in a list: a set's order changes from run to run.")
        given = [given] if isinstance(given, Tensor) else list(given)
        params = [item[1] if isinstance(item, tuple) else item for item in given]
        seen = {id(param) for group in self.param_groups for param in group["params"]}
        for param in params:
            if not isinstance(param, Tensor):
                check_not_pytorch(param)
                raise TypeError(f"An optimizer takes tensors, not {type(param).__name__}.")
            if not param.is_leaf:
                raise ValueError(
                    f"Cannot optimize a non-leaf tensor, computed by {param.grad_fn}. "
                    "Use tensor.detach().requires_grad_()."
                )
            if id(param) in seen:
                raise ValueError(
                    f"A parameter of shape {tuple(param.shape)} is listed twice, and would be "
                    "updated twice. List it once."
                )
            seen.add(id(param))
        group = param_group | {"params": params}
        names = [item[0] for item in given if isinstance(item, tuple)]
        is_named = {"param_names" in other for other in self.param_groups} | {
            isinstance(item, tuple) or "param_names" in group for item in given
        }
        if len(is_named) > 1:
            raise ValueError("Only some of the parameters come with names. Name all, or none.")
        if names:
            group["param_names"] = names
        group |= {key: value for key, value in self.defaults.items() if key not in group}
        self.check(group)
        self.param_groups.append(group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            clear_grads(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. Return `closure()`, if there is one."""
        raise NotImplementedError(f"{type(self).__name__} needs a step() method.")

    def _params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def state_dict(self) -> dict[str, Any]:
        """Return the state and settings, with each parameter replaced by its number."""
        number = {param: i for i, param in enumerate(self._params())}
        return {
            "state": {number.get(param, param): state for param, state in self.state.items()},
            "param_groups": [
                {key: value for key, value in group.items() if key != "params"}
                | {"params": [number[param] for param in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take a copy of the state and settings, so that no buffer is shared with their source."""
        saved = copy.deepcopy(state_dict)
        ours, theirs = (
            [len(group["params"]) for group in groups]
            for groups in (self.param_groups, saved["param_groups"])
        )
        if ours != theirs:
            raise ValueError(
                f"The saved groups have {theirs} parameters, but this optimizer's have {ours}. "
                "Build it from the same model, in the same way."
            )
        needed = [key for key, value in self.defaults.items() if isinstance(value, float | tuple)]
        if missing := [key for key in needed if key not in saved["param_groups"][0]]:
            raise ValueError(
                f"The saved settings lack {missing}, so they are not those of "
                f"{type(self).__name__}. Load them into the kind of optimizer that saved them."
            )
        numbers = [number for group in saved["param_groups"] for number in group["params"]]
        params = dict(zip(numbers, self._params()))
        self.state = defaultdict(dict, {params.get(n, n): s for n, s in saved["state"].items()})
        for param in self.state.keys() & params.values():
            for key, value in self.state[param].items():
                if key != "step" and isinstance(value, Tensor) and value.is_floating_point():
                    self.state[param][key] = value.to(param.dtype)
        for group, loaded in zip(self.param_groups, saved["param_groups"]):
            group.update(loaded, params=group["params"])

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the compiled steps that `fit` keeps here between its calls."""
        return {name: value for name, value in vars(self).items() if name != "__fit__"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)  # Subclasses written for PyTorch extend this.

    def __repr__(self) -> str:
        groups = [
            f"Parameter Group {i}\n"
            + "".join(f"    {key}: {group[key]}\n" for key in sorted(group) if key != "params")
            for i, group in enumerate(self.param_groups)
        ]
        return f"{type(self).__name__} (\n" + "\n".join(groups) + ")"
