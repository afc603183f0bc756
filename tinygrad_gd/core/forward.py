"""Forward mode: each op also computes its result's tangent, J·v, from its arguments' tangents.

No op has a rule for that. Its reverse rule computes Jᵀ·u, and `push` gets J·v from what is there.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .. import ops
from ..ops import Primitive, Rule
from ..ops.elementwise import is_elementwise
from .modes import mode
from .shadows import Transform, transforms
from .tensor import Tensor, apply, converted
from .transposing import transposed, zeros_for

Tangents = Sequence[Tensor | None]  # One for each argument. None stands for zeros.

# Linear in all their differentiable arguments together, so J·v is the op itself, applied to v.
LINEAR = {
    ops.reshape, ops.permute, ops.expand, ops.diagonal, ops.cat, ops.stack, ops.select, ops.index,
    ops.scatter_add, ops.index_put, ops.take, ops.sum, ops.mean, ops.cumsum, ops.center,
    ops.resample, ops.windows, ops.fold, ops.unfold, ops.negative_log_likelihood,
}  # fmt: skip
# Linear in each of their first two arguments, to which some add a third as a bias.
PRODUCTS = {ops.matmul, ops.contract, ops.convolve_transposed, ops.linear, ops.convolve}
WITH_BIAS = {ops.linear, ops.convolve}
# J = Jᵀ, so the reverse rule is the forward rule too. That also holds for every elementwise op.
SYMMETRIC = {ops.softmax, ops.masked_softmax}


class Level(Transform[Tensor]):
    """One perturbation, with the tangent of each value that depends on it.

    Levels nest. A level's own arithmetic is seen only by the tools outside it, which is why an
    outer level can differentiate an inner tangent, and why the two are never confused.
    """

    is_paused = False
    has_graph = False  # Whether a tangent that it was given requires grad.

    def dual(self, primal: Tensor, tangent: Tensor) -> Tensor:
        """Return a copy of `primal` that carries this tangent."""
        result = apply(ops.clone, primal)
        self.put(result, converted(tangent, result._array.dtype))
        self.has_graph |= tangent.requires_grad
        return result

    def observe(self, op: Primitive, args: tuple[Any, ...], result: Tensor) -> None:
        self.under.observe(op, args, result)
        if self.is_paused or not op.gradients or result._array.dtype.kind != "f":
            return
        tangents = list(map(self.get, args))
        rules = op.recipe_for(*[tangent is not None for tangent in tangents]).rules
        if rules:
            top, mode.tool = mode.tool, self.under
            try:
                self.put(result, fitted(push(op, rules, args, tangents, result), result))
            finally:
                mode.tool = top

    def is_changed_by(self, target: Tensor, result: Tensor) -> bool:
        return not self.is_paused and super().is_changed_by(target, result)


def push(op: Primitive, rules: list[Rule], args: Sequence[Any], v: Tangents, out: Tensor) -> Tensor:
    """Return J·v. The `rules` are those of the arguments that have a tangent."""

    def reverse(rule: Rule, u: Tensor | None) -> Tensor:
        read = [(out if at == ops.OUT else args[at], shape_only) for at, shape_only in rule.reads]
        share: Tensor = rule.function(u, *[x._array.shape if only else x for x, only in read])
        return share

    if op in LINEAR:
        operands = list(args)
        for rule in op.recipe_for(*[True] * len(args)).rules:
            tangent = v[rule.position]
            operands[rule.position] = _zeros(args[rule.position]) if tangent is None else tangent
        return apply(op, *operands)
    if op in PRODUCTS:  # The product rule. The first term also takes the bias's tangent.
        a, b, *rest = args
        bias, rest = ([v[2]], rest[1:]) if op in WITH_BIAS else ([], rest)
        pairs = [pair for pair in [(v[0], b), (a, v[1])] if not any(x is None for x in pair)]
        first, *second = pairs or [(_zeros(a), b)]
        terms = [apply(op, *first, *bias, *rest)]
        terms += [apply(op, *pair, *[None] * len(bias), *rest) for pair in second]
    elif op in SYMMETRIC or is_elementwise(op, args):
        terms = [reverse(rule, fitted(v[rule.position], out)) for rule in rules]
    else:
        given = [v[rule.position] for rule in rules]
        users = op.name if op.is_users else None
        return transposed(lambda u: [reverse(rule, u) for rule in rules], [out], given, users)[0]
    return sum(terms[1:], terms[0])


def fitted(tangent: Any, value: Tensor) -> Tensor:
    """Give a tangent the shape and dtype of its value."""
    result, shape = converted(tangent, value._array.dtype), value._array.shape
    return result if result._array.shape == shape else apply(ops.expand, result, shape)


def _zeros(like: Any) -> Any:
    return zeros_for(like) if isinstance(like, Tensor) else 0


def levels() -> list[Level]:
    """Return the levels at work, the outermost first."""
    return [tool for tool in transforms() if isinstance(tool, Level) and not tool.is_paused]


@contextlib.contextmanager
def paused(some: list[Level]) -> Iterator[None]:
    """Compute no tangents for these levels inside a block."""
    for level in some:
        level.is_paused = True
    try:
        yield
    finally:
        for level in some:
            level.is_paused = False


def has_tangent(tensor: Tensor) -> bool:
    return any(level.get(tensor) is not None for level in levels())
