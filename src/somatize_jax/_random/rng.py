"""The random numbers of one proposal by a guided sampler. Everything here runs inside a kernel."""

import math

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import splitmix


class Rng:
    """A generator that gives fresh draws on every call, all from one splitmix64 state.

    It counts its calls while the kernel is traced, so the body of a loop needs a `fork`.
    """

    def __init__(self, state: Array) -> None:
        self._state = state
        self._calls = 0

    def fork(self, iteration: Array | int) -> "Rng":
        """A generator of its own for each iteration of a loop."""
        return Rng(splitmix.output(self._next_stream(), iteration))

    def uniform(self, *shape: int) -> Array:
        """float32 in (0, 1)."""
        top_bits = (self.words(shape) >> 41).astype(jnp.int32)
        return (top_bits.astype(jnp.float32) + 0.5) * 2.0**-23

    def step(self, width: Array | float, *shape: int) -> Array:
        """float32 that is close to normal, with a standard deviation of about `width`.

        It is a sum of four uniforms, 18 bits long, times a width of 5 bits. That is exact, so a
        proposal keeps its bits however XLA orders the arithmetic around it.
        """
        words = self.words(shape)
        total = sum((words >> shift) & 0xFFFF for shift in (0, 16, 32, 48))
        bell = (jnp.asarray(total, jnp.int32) - 2 * 0xFFFF).astype(jnp.float32) * 2.0**-16
        scale = jnp.float32(width * 3**0.5)
        return bell * lax.reduce_precision(scale, exponent_bits=8, mantissa_bits=4)

    def normal(self, *shape: int) -> Array:
        """float64 that is standard normal, by the Box-Muller transform.

        Devices round a logarithm and a cosine differently. In float32 that would show in a point.
        """
        radius = jnp.sqrt(-2 * jnp.log(self.uniform(*shape).astype(jnp.float64)))
        return radius * jnp.cos(2 * math.pi * self.uniform(*shape).astype(jnp.float64))

    def words(self, shape: tuple[int, ...]) -> Array:
        """uint64, of which every bit is random."""
        return splitmix.output(self._next_stream(), jnp.arange(math.prod(shape)).reshape(shape))

    def _next_stream(self) -> Array:
        self._calls += 1
        return splitmix.stream(self._state, self._calls)
