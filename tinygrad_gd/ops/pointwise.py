"""Operations on each element alone. Operands arrive in one dtype, or as Python numbers."""

import math
from typing import Any

import numpy as np

from .primitives import Array, primitive


@primitive
def add(a: Array, b: Array) -> Array:
    return a + b


@add.gradient("a")
@add.gradient("b")
def add_backward(grad: Array) -> Array:
    return grad


@primitive
def sub(a: Array, b: Array) -> Array:
    return a - b


@sub.gradient("a")
def sub_backward_a(grad: Array) -> Array:
    return grad


@sub.gradient("b")
def sub_backward_b(grad: Array) -> Array:
    return -grad


@primitive
def mul(a: Array, b: Array) -> Array:
    return a * b


@mul.gradient("a")
def mul_backward_a(grad: Array, b: Array) -> Array:
    return grad * b


@mul.gradient("b")
def mul_backward_b(grad: Array, a: Array) -> Array:
    return grad * a


@primitive
def div(a: Array, b: Array) -> Array:
    return a / b


@div.gradient("a")
def div_backward_a(grad: Array, b: Array) -> Array:
    return grad / b


@div.gradient("b")
def div_backward_b(grad: Array, a: Array, b: Array) -> Array:
    return -grad * (a / b / b)  # b * b would overflow long before the quotient does.


@primitive
def neg(x: Array) -> Array:
    return -x


@neg.gradient("x")
def neg_backward(grad: Array) -> Array:
    return -grad


@primitive
def pow(base: Array, exponent: Array) -> Array:
    if isinstance(exponent, int | float) and exponent % 1 == 0 and not -2 < exponent < 3:
        return _whole_power(base, exponent)
    return base**exponent


def _whole_power(base: Array, exponent: float) -> Array:
    """np.power is a hundred times slower on negative bases, so take the sign out first."""
    n = math.fabs(exponent)
    even = base * base if n < 4 else np.abs(base) ** (n - n % 2)
    power = even * base if n % 2 else even
    return power if exponent > 0 else 1 / power


@pow.gradient("base")
def pow_backward_base(grad: Array, base: Array, exponent: Array) -> Array:
    # x⁰ is flat everywhere, though the formula 0 · x⁻¹ is NaN at x = 0.
    if isinstance(exponent, int | float):
        if exponent == 0:
            return np.zeros_like(grad)
        return grad * (exponent * (base if exponent == 2 else pow(base, exponent - 1)))
    return grad * exponent * np.where((exponent == 0) & (base == 0), 1, base) ** (exponent - 1)


@pow.gradient("exponent")
def pow_backward_exponent(grad: Array, base: Array, out: Array) -> Array:
    # 0ˣ is flat for x ≥ 0, though the formula 0ˣ · log 0 is NaN.
    if isinstance(base, int | float):
        return grad * out * (math.log(base) if base > 0 else 0.0 if base == 0 else math.nan)
    return grad * out * np.log(np.where((base == 0) & (out <= 1), 1, base))


@primitive
def sqrt(x: Array) -> Array:
    return np.sqrt(x)


@sqrt.gradient("x")
def sqrt_backward(grad: Array, out: Array) -> Array:
    return grad / (2 * out)


@primitive
def exp(x: Array) -> Array:
    return np.exp(x)


@exp.gradient("x")
def exp_backward(grad: Array, out: Array) -> Array:
    return grad * out


@primitive
def log(x: Array) -> Array:
    return np.log(x)


@log.gradient("x")
def log_backward(grad: Array, x: Array) -> Array:
    return grad / x


@primitive
def log1p(x: Array) -> Array:
    return np.log1p(x)


@log1p.gradient("x")
def log1p_backward(grad: Array, x: Array) -> Array:
    return grad / (1 + x)


@primitive
def sin(x: Array) -> Array:
    return np.sin(x)


@sin.gradient("x")
def sin_backward(grad: Array, x: Array) -> Array:
    return grad * np.cos(x)


@primitive
def cos(x: Array) -> Array:
    return np.cos(x)


@cos.gradient("x")
def cos_backward(grad: Array, x: Array) -> Array:
    return grad * -np.sin(x)


@primitive
def tanh(x: Array) -> Array:
    return np.tanh(x)


@tanh.gradient("x")
def tanh_backward(grad: Array, out: Array) -> Array:
    return grad * (1 - out * out)


@primitive
def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))  # exp may overflow to infinity, which rightly gives 0.


@sigmoid.gradient("x")
def sigmoid_backward(grad: Array, out: Array) -> Array:
    return grad * (1 - out) * out


@primitive
def mask(x: Array, keep: Array) -> Array:
    """Return x where `keep` holds and 0 elsewhere, even where x is infinite or NaN."""
    return np.where(keep, x, 0)


@mask.gradient("x")
def mask_backward(grad: Array, keep: Array) -> Array:
    return mask(grad, keep)


@primitive
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@relu.gradient("x")
def relu_backward(grad: Array, out: Array) -> Array:
    return mask(grad, out != 0)  # There is no derivative at 0; like PyTorch, we use 0.


@primitive
def sign(x: Array) -> Array:
    return np.astype(x > 0, x.dtype) - np.astype(x < 0, x.dtype)  # Unlike np.sign, 0 for NaN.


@sign.gradient("x")
def flat_backward(grad: Array) -> Array:
    return np.zeros_like(grad)


@primitive
def abs(x: Array) -> Array:
    return np.abs(x)


@abs.gradient("x")
def abs_backward(grad: Array, x: Array) -> Array:
    return grad * sign(x)


@primitive
def maximum(a: Array, b: Array) -> Array:
    return np.maximum(a, b)


@primitive
def minimum(a: Array, b: Array) -> Array:
    return np.minimum(a, b)


@maximum.gradient("a")
@minimum.gradient("b")
def backward_where_a_is_larger(grad: Array, a: Array, b: Array) -> Array:
    return mask(np.where(a == b, grad / 2, grad), ~(a < b))  # A tie shares the gradient.


@maximum.gradient("b")
@minimum.gradient("a")
def backward_where_b_is_larger(grad: Array, a: Array, b: Array) -> Array:
    return backward_where_a_is_larger(grad, b, a)


@primitive
def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@where.gradient("a")
def where_backward_a(grad: Array, condition: Array) -> Array:
    return mask(grad, condition)


@where.gradient("b")
def where_backward_b(grad: Array, condition: Array) -> Array:
    return mask(grad, ~condition)


@primitive
def cast(x: Array, dtype: Any) -> Array:
    """Return a copy of x in the given dtype."""
    return np.astype(x, dtype)


cast.gradient("x")(add_backward)

# These give truth values or integers, so they have no gradient.
eq, ne = primitive(np.equal), primitive(np.not_equal)
lt, le = primitive(np.less), primitive(np.less_equal)
gt, ge = primitive(np.greater), primitive(np.greater_equal)
bitwise_and, bitwise_or = primitive(np.bitwise_and), primitive(np.bitwise_or)
bitwise_xor, bitwise_not = primitive(np.bitwise_xor), primitive(np.invert)
isfinite, isnan = primitive(np.isfinite), primitive(np.isnan)
isinf, isclose = primitive(np.isinf), primitive(np.isclose)
