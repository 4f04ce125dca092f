"""The random numbers of one proposal. Everything here runs inside a kernel."""

import math

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import splitmix


class Dice:
    """Fresh float32 draws on every call, from one state."""

    def __init__(self, state: Array) -> None:
        self._state, self._calls = state, 0

    def fork(self, number: Array | int) -> "Dice":
        """Dice of their own for each turn of a loop."""
        return Dice(splitmix.output(self._next(), number))

    def uniform(self, *shape: int) -> Array:
        """In (0, 1)."""
        return ((self._words(shape) >> 41).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23

    def step(self, width: Array | float, *shape: int) -> Array:
        """Close to normal, with a standard deviation of about `width`.

        It is a sum of four uniforms, 18 bits long, times a width of 5 bits. That is exact, so a
        proposal keeps its bits however XLA orders the arithmetic around it.
        """
        words = self._words(shape)
        total = sum((words >> shift) & 0xFFFF for shift in (0, 16, 32, 48))
        bell = (jnp.asarray(total, jnp.int32) - 2 * 0xFFFF).astype(jnp.float32) * 2.0**-16
        return bell * lax.reduce_precision(
            jnp.float32(width * 3**0.5), exponent_bits=8, mantissa_bits=4
        )

    def normal(self, *shape: int) -> Array:
        """Standard normal."""
        radius = jnp.sqrt(-2 * jnp.log(self.uniform(*shape)))
        return radius * jnp.cos(2 * math.pi * self.uniform(*shape))

    def _words(self, shape: tuple[int, ...]) -> Array:
        return splitmix.output(self._next(), jnp.arange(math.prod(shape)).reshape(shape))

    def _next(self) -> Array:
        self._calls += 1
        return splitmix.stream(self._state, self._calls)
