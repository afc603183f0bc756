"""What stands around a primitive or a rule that the user wrote. Ours need none of it."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

import numpy as np


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(type(value), "__primitive__")


def _with_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function, taking even its keyword-only parameters by position."""
    parameters = signature(function).parameters.values()
    bound = getattr(function, "keywords", ())
    names = [x.name for x in parameters if x.kind is Parameter.KEYWORD_ONLY and x.name not in bound]
    if not names:
        return function
    return lambda *args: function(*args[: -len(names)], **dict(zip(names, args[-len(names) :])))


def checked_forward(forward: Callable[..., Any], name: str, is_view: bool) -> Callable[..., Any]:
    """The function gets copies to write to, and its result is an array that nobody else holds."""
    if isinstance(forward, np.ufunc):
        return forward
    function = _with_keywords(forward)

    def compute(*args: Any) -> Any:
        result = function(*(np.copy(x) if _is_array(x) and not is_view else x for x in args))
        if not (_is_array(result) or isinstance(result, np.generic | int | float)):
            got = "nothing. Is a `return` missing?" if result is None else type(result).__name__
            raise TypeError(f"The primitive {name} must return one array, but returned {got}")
        return result if is_view else np.copy(result)

    return compute


def checked_rule(rule: Callable[..., Any], title: str, argument: str) -> Callable[..., Any]:
    """The rule gets copies to write to. The result takes the argument's shape as a last value."""
    function = _with_keywords(rule)

    def run(*values: Any) -> Any:
        *given, shape = values
        try:
            share = function(*(np.copy(x) if _is_array(x) or x is given[0] else x for x in given))
        except Exception as error:
            vars(error)["rule_had_tensors"] = hasattr(type(given[0]), "__primitive__")
            raise
        if not (_is_array(share) or isinstance(share, np.generic | int | float)):
            got = "nothing. Is a `return` missing?" if share is None else type(share).__name__
            raise RuntimeError(
                f"{title} must return the gradient of {argument}, but returned {got}"
            )
        if not _could_be_broadcast(shape, np.shape(share), [x for x in given if _is_array(x)]):
            raise RuntimeError(
                f"{title} returned a gradient of shape {np.shape(share)} for {argument}, which has "
                f"shape {shape}. Look for a missing sum, transpose or reshape."
            )
        if hasattr(type(share), "__primitive__"):
            return share
        share = np.array(share)  # A copy, since it may become a `.grad`.
        return given[0].new_tensor(share) if hasattr(given[0], "new_tensor") else share

    return run


def needs_arrays(error: Exception) -> bool:
    """Say whether a rule of the user's failed on tensors. It may still work on arrays."""
    return bool(vars(error).get("rule_had_tensors"))


def _could_be_broadcast(shape: tuple[int, ...], larger: tuple[int, ...], others: list[Any]) -> bool:
    """Say whether `shape` grows into `larger`, along axes that some other array really has."""
    if len(shape) > len(larger):
        return False
    for axis in range(-len(larger), 0):
        own, n = shape[axis] if -axis <= len(shape) else 1, larger[axis]
        is_shared = not shape or any(x.ndim >= -axis and x.shape[axis] == n for x in others)
        if own != n and not (own == 1 and is_shared):
            return False
    return True
