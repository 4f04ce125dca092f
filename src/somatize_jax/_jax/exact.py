"""float64 arithmetic that gives the same bits on every machine, alone or in a batch."""

import decimal
import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

_DIGITS = decimal.Context(prec=40)
_LN2 = _DIGITS.ln(2)
# The first part has 32 bits, so its product with any exponent is exact.
_LN2_HEAD = math.floor(float(_LN2) * 2**32) / 2**32
_LN2_TAIL = float(_DIGITS.subtract(_LN2, decimal.Decimal.from_float(_LN2_HEAD)))


def times(a: ArrayLike, b: ArrayLike) -> Array:
    """`a * b`, rounded before it is added to anything. XLA would fuse the two roundings."""
    product = jnp.multiply(a, b)
    return lax.select(lax.eq(product, product), product, lax.full_like(product, 0))


def over(a: Array, b: ArrayLike) -> Array:
    """`a / b`. XLA would multiply a batch by the reciprocal of a divisor that it shares."""
    return a / jnp.where(a == a, b, 1.0)


def exp(x: Array) -> Array:
    """`e ** x` for `|x| < 708`, within an ulp or so. `jnp.exp` varies with the instruction set."""
    twos = jnp.floor(times(x, 1 / float(_LN2)) + 0.5)
    rest = (x - twos * _LN2_HEAD) - times(twos, _LN2_TAIL)  # within ln(2) / 2 of zero
    series = jnp.full_like(x, 1 / math.factorial(13))
    for power in reversed(range(13)):
        series = times(series, rest) + 1 / math.factorial(power)
    return times(series, lax.bitcast_convert_type((twos.astype(jnp.int64) + 1023) << 52, x.dtype))


def ln(x: float) -> float:
    """On the host: the correctly rounded logarithm, which the C library does not promise."""
    return float(_DIGITS.ln(decimal.Decimal.from_float(x)))
