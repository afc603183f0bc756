"""L-BFGS: steps that allow for curvature, which is estimated from how the gradient has changed.

The two-loop recursion and the line search are algorithms 7.4, 3.5 and 3.6 of Nocedal and Wright's
Numerical Optimization, with PyTorch's constants and safeguards.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..core.modes import enable_grad, no_grad
from ..functions import Tensor, cat, zeros_like
from .optimizer import Group, Optimizer, Params, defaults_from, require_non_negative


class LBFGS(Optimizer):
    """Take up to `max_iter` quasi-Newton steps in each call of `step(closure)`."""

    def __init__(
        self, params: Params, lr: float | Tensor = 1, max_iter: int = 20,
        max_eval: int | None = None, tolerance_grad: float = 1e-7, tolerance_change: float = 1e-9,
        history_size: int = 100, line_search_fn: str | None = None, *, maximize: bool = False,
    ) -> None:  # fmt: skip
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        names = "lr max_iter max_eval tolerance_grad tolerance_change history_size line_search_fn"
        super().__init__(params, defaults_from(locals(), f"{names} maximize"))

    def check(self, group: Group) -> None:
        require_non_negative(group, "lr")
        if self.param_groups:
            raise ValueError("LBFGS treats the parameters as one vector. Put them in one group.")
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn must be None or 'strong_wolfe', not {search!r}.")

    def _gradient(self) -> Tensor:
        parts = [zeros_like(p) if p.grad is None else p.grad for p in self._params()]
        return self._lower_is_better(cat([part.flatten() for part in parts]))

    def _lower_is_better[T: (float, Tensor)](self, value: T) -> T:
        return -value if self.param_groups[0]["maximize"] else value

    def _move(self, distance: float, direction: Tensor) -> None:
        params = self._params()
        for param, part in zip(params, direction.split([param.numel() for param in params])):
            param.add_(part.reshape(param.shape), alpha=distance)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Return the loss before the first step."""
        if closure is None:
            raise TypeError(
                "LBFGS evaluates the loss many times, so call step(closure), with a function that "
                "zeroes the gradients, computes the loss, calls backward() and returns the loss."
            )
        with no_grad():
            closure = enable_grad(closure)
            first = closure()
            self._iterate(
                lambda: self._lower_is_better(float(closure())),
                self._lower_is_better(float(first)),
                self.param_groups[0],
            )
        return first

    def _iterate(self, evaluate: Callable[[], float], loss: float, group: Group) -> None:
        params, tiny = self._params(), group["tolerance_change"]
        state = self.state[params[0]]
        state.update(func_evals=state.get("func_evals", 0) + 1, n_iter=state.get("n_iter", 0))
        budget, grad = state["func_evals"] - 1 + group["max_eval"], self._gradient()

        def probe(t: float) -> _Point:
            """Look at the loss a distance t along the current direction, and come back."""
            saved = [param.clone() for param in params]
            self._move(t, state["d"])
            try:
                loss, grad = evaluate(), self._gradient()
            finally:
                for param, value in zip(params, saved):
                    param.copy_(value)
            state["func_evals"] += 1
            return _Point(t, loss, float(grad @ state["d"]), grad)

        for remaining in reversed(range(group["max_iter"])):
            if grad.abs().max() <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            direction = _direction(state, grad, group["history_size"])
            t = float(group["lr"])
            if state["n_iter"] == 1:  # Nothing is known of the curvature yet.
                t *= min(1.0, 1 / float(grad.abs().sum()))
            state.update(d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
            slope, reach = float(grad @ direction), float(direction.abs().max())
            if slope > -tiny:
                break
            if group["line_search_fn"]:
                start, tries = _Point(0.0, loss, slope, grad), budget - state["func_evals"]
                t, loss, _, grad = _strong_wolfe(probe, start, t, tries, 1e-9 / reach)
                state["t"] = t
            self._move(t, direction)
            if remaining and not group["line_search_fn"]:
                loss, grad = evaluate(), self._gradient()
                state["func_evals"] += 1
            stalled = abs(t) * reach <= tiny or abs(loss - state["prev_loss"]) < tiny
            if stalled or state["func_evals"] >= budget:
                break


def _direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Return −H·grad, where H approximates the inverse Hessian: H·y = s for each past step s.

    y is the change in the gradient over that step.
    """
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    y, s = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := y @ s) > 1e-10:  # Otherwise H would not stay positive definite.
        for key, new in ("old_dirs", y), ("old_stps", s), ("ro", 1 / curvature):
            state[key] = [*state[key], new][-history_size:]
        state["H_diag"] = curvature / (y @ y)
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"]))
    result, weights = -grad, []
    for y, s, rho in reversed(history):
        weights.append(float(s @ result * rho))
        result.sub_(y, alpha=weights[-1])
    result *= state["H_diag"]
    for (y, s, rho), weight in zip(history, reversed(weights)):
        result.add_(s, alpha=weight - float(y @ result * rho))
    return result


class _Point(NamedTuple):
    t: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: _Point, b: _Point, low: float, high: float) -> float:
    """Return the lowest place in [low, high] on the cubic that has both points' loss and slope."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        t = b.t - (b.t - a.t) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except ValueError, ZeroDivisionError:  # The cubic has no minimum.
        t = math.nan
    return (low + high) / 2 if math.isnan(t) else min(max(t, low), high)


def _strong_wolfe(
    probe: Callable[[float], _Point], start: _Point, t: float, tries: int, resolution: float
) -> _Point:
    """Find a point where the loss has fallen enough, and the slope has flattened enough."""

    def too_high(point: _Point) -> bool:
        return not point.loss <= start.loss + 1e-4 * point.t * start.slope

    def flat(point: _Point) -> bool:
        return abs(point.slope) <= -0.9 * start.slope

    # Stride outwards, until there must be such a point between the last two.
    old, new, used = start, probe(t), 0
    while used < tries and not (too_high(new) or (used > 1 and new.loss >= old.loss)):
        if flat(new):
            return new
        if new.slope >= 0:
            break
        t = _cubic_minimum(old, new, new.t + 0.01 * (new.t - old.t), 10 * new.t)
        old, new, used = new, probe(t), used + 1

    # Narrow that bracket, keeping the lower loss at `best`.
    best, other = sorted([old if used < tries else start, new], key=lambda point: point.loss)
    crept = False
    while used < tries and abs(best.t - other.t) >= resolution:
        low, high = sorted([best.t, other.t])
        t, margin = _cubic_minimum(best, other, low, high), (high - low) / 10
        creeps = min(t - low, high - t) < margin
        if creeps and (crept or t in (low, high)):  # Hugging one end would barely narrow it.
            t, creeps = (high - margin if high - t < t - low else low + margin), False
        new, crept, used = probe(t), creeps, used + 1
        if too_high(new) or new.loss >= best.loss:
            best, other = sorted([best, new], key=lambda point: point.loss)
        elif flat(new):
            return new
        else:
            best, other = new, best if new.slope * (other.t - best.t) >= 0 else other
    return best
