"""Sums of products in Einstein's notation, as a chain of matrix products."""

import itertools
import math
import re
from typing import Any

from .. import ops
from ..core.errors import check_same_dtype
from ..core.tensor import Tensor, apply
from .matrices import diagonal
from .public import public

__all__ = ["einsum"]

DOTS = "αβγδεζηθικλμνξοπρστυφχψω"  # Letters for the axes that "..." stands for.


def _parse(equation: str, shapes: list[ops.Shape]) -> tuple[list[str], str]:
    """Return one letter for each axis of each operand, and of the result."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms, spanned = left.split(","), 0
    if len(terms) != len(shapes) or not all(
        re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, result)
    ):
        raise RuntimeError(f"{equation!r} is not an equation for {len(shapes)} operands.")
    for i, (term, shape) in enumerate(zip(terms, shapes)):
        count = max(0, len(shape) - len(term) + 3) if "..." in term else 0
        terms[i], spanned = term.replace("...", DOTS[len(DOTS) - count :]), max(spanned, count)
        if len(terms[i]) != len(shape):
            raise RuntimeError(f"The subscripts {term!r} do not fit an operand of shape {shape}.")
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    result = result.replace("...", DOTS[len(DOTS) - spanned :])
    if len(set(result)) < len(result) or not set(result) <= set("".join(terms)):
        raise RuntimeError(f"Each output letter of {equation!r} must be an input's, and come once.")
    return terms, result


def _reduced(x: Tensor, term: str, needed: str) -> tuple[Tensor, str]:
    """Take the diagonal of each repeated letter, and sum over those that are not needed."""
    for letter in term:
        if term.count(letter) > 1:
            first, second = term.index(letter), term.rindex(letter)
            if x.size(first) != x.size(second):
                raise RuntimeError(f"{letter!r} names axes of two sizes in shape {tuple(x.shape)}.")
            x = diagonal(x, 0, first, second)
            term = term[:first] + term[first + 1 : second] + term[second + 1 :] + letter
    axes = tuple(axis for axis, letter in enumerate(term) if letter not in needed)
    kept = "".join(letter for letter in term if letter in needed)
    return apply(ops.sum, x, axes, False) if axes else x, kept


@public
def einsum(equation: str, *operands: Any) -> Tensor:
    """Multiply the operands, and sum over the letters that the output lacks.

    >>> einsum("ij,j->i", Tensor([[1, 2], [3, 4]]), Tensor([10, 1]))
    tensor([12., 34.])
    """
    if not isinstance(equation, str):
        raise NotImplementedError("einsum() takes its subscripts as a string, not as lists.")
    tensors = list(operands[0] if operands and not isinstance(operands[0], Tensor) else operands)
    check_same_dtype("einsum", **{f"operand {i}": x for i, x in enumerate(tensors)})
    terms, result = _parse(equation, [x._array.shape for x in tensors])
    x, term = _reduced(tensors[0], terms[0], result + "".join(terms[1:]))
    pool = [(x, term), *zip(tensors[1:], terms[1:])]
    while len(pool) > 1:
        i, j = _cheapest_pair(pool, result)
        (y, other), (x, term) = pool.pop(j), pool.pop(i)
        later = result + "".join(letters for _, letters in pool)
        x, term = _reduced(x, term, other + later)
        y, other = _reduced(y, other, term + later)
        sizes = dict(zip(term, x._array.shape))
        for letter, n in zip(other, y._array.shape):
            if sizes.setdefault(letter, n) != n and 1 not in (sizes[letter], n):
                raise RuntimeError(f"{letter!r} has sizes {sizes[letter]} and {n} in {equation!r}.")
            sizes[letter] = sizes[letter] if n == 1 else n
        (x, term), (y, other) = _unbroadcast(x, term, sizes), _unbroadcast(y, other, sizes)
        (x, term), (y, other) = _reduced(x, term, other + later), _reduced(y, other, term + later)
        kept = "".join(letter for letter in dict.fromkeys(later) if letter in sizes)
        x, term = apply(ops.contract, x, y, f"{term},{other}->{kept}").contiguous(), kept
        pool.insert(0, (x, term))
    return x if term == result else x.permute([term.index(letter) for letter in result])


def _cheapest_pair(pool: list[tuple[Tensor, str]], result: str) -> tuple[int, int]:
    """Return the two operands whose product is the smallest."""

    def product_size(pair: tuple[int, int]) -> int:
        later = result + "".join(term for i, (_, term) in enumerate(pool) if i not in pair)
        axes = sorted(axis for i in pair for axis in zip(pool[i][1], pool[i][0]._array.shape))
        return math.prod(n for letter, n in dict(axes).items() if letter in later)

    pairs = itertools.combinations(range(len(pool)), 2)
    return min(pairs, key=product_size) if pool[2:] else (0, 1)


def _unbroadcast(x: Tensor, term: str, sizes: dict[str, int]) -> tuple[Tensor, str]:
    """Drop the axes that would be stretched. Their gradient would be as large as the stretch."""
    own = "".join(letter for letter, n in zip(term, x._array.shape) if n == sizes[letter])
    return x if own == term else x.reshape([sizes[letter] for letter in own]), own
