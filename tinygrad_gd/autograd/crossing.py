"""How tangents cross a `Function`: by its `jvp`, or else by transposing its `backward`."""

from collections.abc import Sequence
from typing import Any

from ..core.forward import Level, fitted, levels, paused
from ..core.inplace import write
from ..core.shadows import transforms, working_with
from ..core.transposing import transposed
from ..core.vmap import FirstSlice
from ..functions import Tensor, zeros_like
from .nodes import FunctionCtx, among, as_list


class Crossing:
    """One call of a `Function` under forward mode. Make it before `forward` runs."""

    def __init__(self, function: Any, ctx: FunctionCtx, args: Sequence[Any], has_jvp: bool) -> None:
        self.function, self.ctx, self.args, self.has_jvp = function, ctx, args, has_jvp
        self.given: dict[Level, list[Tensor | None]] = {}
        for tool in transforms():
            if isinstance(tool, FirstSlice) and self.given:
                # Its notes would show an outer level the inside of `forward`.
                tool.must_loop = True
            elif tool in levels() and isinstance(tool, Level):
                tangents = list(map(tool.get, args))
                if moving := [i for i, tangent in enumerate(tangents) if tangent is not None]:
                    self.given[tool] = tangents
                if not has_jvp:
                    needs = enumerate(ctx.needs_input_grad)
                    ctx.needs_input_grad = tuple(needed or i in moving for i, needed in needs)

    def finish(self, raw: list[Any], outputs: list[Any]) -> list[Any]:
        """Return the outputs with their tangents. `raw` holds them as `forward` returned them."""
        ctx, outputs = self.ctx, list(outputs)
        places = [
            i
            for i, x in enumerate(raw)
            if isinstance(x, Tensor) and x.is_floating_point() and not among(x, ctx._constant)
        ]
        if not self.given or not places:
            return outputs
        with paused(levels()):  # An output may be an input too, but its tangent is its own.
            copies = {i: outputs[i].clone() for i in places}
        ctx._for_jvp = tuple(
            next((copies[i] for i in places if raw[i] is x), x) for x in ctx._for_jvp
        )
        for level, tangents in self.given.items():  # An outer level can follow an inner one's rule.
            with working_with(level.under):
                rule = self._by_jvp if self.has_jvp else self._by_backward
                for i, tangent in zip(places, rule(tangents, outputs, places)):
                    if tangent is not None:
                        level.put(copies[i], fitted(tangent, copies[i]))
                        if not among(raw[i], self.args):  # `backward` may have saved it.
                            level.put(raw[i], level.get(copies[i]))
        for i in places:
            outputs[i] = write(outputs[i], copies[i]) if among(raw[i], ctx._dirty) else copies[i]
        return outputs

    def _by_jvp(self, tangents: list[Any], outputs: list[Any], places: list[int]) -> list[Any]:
        given = [  # Copies, since `jvp` may write to them.
            self._zeros(arg) if tangent is None else tangent.clone()
            for arg, tangent in zip(self.args, tangents)
        ]
        self.ctx._in_jvp = True
        try:
            found = as_list(self.function.jvp(self.ctx, *given))
        finally:
            self.ctx._in_jvp = False
        if len(found) != len(outputs) or not all(_fits(found[i], outputs[i]) for i in places):
            raise RuntimeError(
                f"{self.function.__name__}.jvp must return a tangent of each output's shape, "
                f"{_shapes(outputs)}, but returned {_shapes(found)}."
            )
        return [found[i] for i in places]

    def _by_backward(self, tangents: list[Any], outputs: list[Any], places: list[int]) -> list[Any]:
        name = self.function.__name__
        if hasattr(self.function.backward, "once_differentiable"):
            raise NotImplementedError(
                f"Forward mode cannot differentiate {name}.backward, which is marked with "
                f"@once_differentiable. Give {name} a static jvp method."
            )
        moving = [i for i, tangent in enumerate(tangents) if tangent is not None]

        def pull(*probes: Tensor) -> list[Tensor | None]:
            by_place = dict(zip(places, probes))
            grads = [
                by_place[i].clone() if i in by_place else self._zeros(out)
                for i, out in enumerate(outputs)
            ]
            shares = as_list(self.function.backward(self.ctx, *grads))
            return [shares[i] for i in moving]

        return transposed(pull, [outputs[i] for i in places], [tangents[i] for i in moving], name)

    def _zeros(self, like: Any) -> Tensor | None:
        return zeros_like(like) if isinstance(like, Tensor) and self.ctx._materialize else None


def _fits(tangent: Any, output: Tensor) -> bool:
    return tangent is None or (isinstance(tangent, Tensor) and tangent.shape == output.shape)


def _shapes(values: Sequence[Any]) -> list[Any]:
    return [tuple(x.shape) if isinstance(x, Tensor) else x for x in values]
