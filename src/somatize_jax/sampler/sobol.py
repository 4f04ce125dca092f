"""The Sobol sequence, with a digital shift."""

import functools
import importlib.resources

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import scheme, splitmix
from somatize_jax._jax import arrays
from somatize_jax.sampler._sequence import Sequence

_BITS = 32
_PART = 11  # bits of the index that one table covers


@scheme.scheme("sobol:{seed}")
class Sobol(Sequence):
    """Covers the space evenly from the first points on, by halving each knob in request."""

    seed: splitmix.Seed = scheme.seed()

    def _constants(self, knobs: range) -> tuple[np.ndarray, np.ndarray]:
        directions = np.array([_directions(knob) for knob in knobs], np.uint32)
        return np.array(knobs, np.uint32), directions

    def _units(self, constants: tuple[Array, Array], index: Array) -> Array:
        return self._shifted(constants[0], _bits(constants[1], index))

    def _consecutive(self, constants: tuple[Array, Array], first: Array, size: int) -> Array:
        # The bits of an index are the xor of those of its high and low parts, and in a run of
        # indices the low parts repeat. So a row and a column make them all, with no look-ups.
        width = 2**_PART
        low = first % width + jnp.arange(width, dtype=jnp.uint32)
        high = (first // width + jnp.arange(-(-size // width) + 1, dtype=jnp.uint32)) * width
        lows, highs = _bits(constants[1], low % width), _bits(constants[1], high)[:, None]
        bits = jnp.where((low < width)[:, None], highs[:-1], highs[1:]) ^ lows
        return self._shifted(constants[0], bits)

    def _shifted(self, knob: Array, bits: Array) -> Array:
        shift = splitmix.output(splitmix.stream(splitmix.state(self.seed), knob), 0)
        return (bits ^ shift.astype(jnp.uint32)).astype(jnp.float64) * 2.0**-_BITS


def _bits(directions: Array, index: Array) -> Array:
    """The unshifted sequence as uint32 `[..., knobs]`, given directions `[knobs, bits]`."""
    gray = index ^ (index >> 1)
    if index.size <= 8 * 2**_PART:
        return _combine(directions, gray)
    bits = jnp.uint32(0)
    for start in range(0, _BITS, _PART):
        combine = functools.partial(_combine, directions[:, start : start + _PART])
        bits ^= arrays.tabulated(combine, 2**_PART, (gray >> start) % 2**_PART)
    return bits


def _combine(directions: Array, bits: Array) -> Array:
    """For each knob, the xor of the directions that the set bits pick: `[..., knobs]`."""
    picked = (bits[..., None, None] >> jnp.arange(directions.shape[-1], dtype=jnp.uint32)) & 1
    return lax.reduce_xor(picked * directions, (picked.ndim - 1,))


@functools.cache
def _directions(knob: int) -> list[int]:
    """A knob's direction numbers, by the recurrence that its polynomial spells."""
    odd = [1] * _BITS
    if knob:
        polynomial, *odd = map(int, _table()[knob - 1].split())
        degree = len(odd)
        while len(odd) < _BITS:
            number = odd[-degree]
            for back in range(1, degree + 1):
                number ^= (polynomial >> (degree - back) & 1) * odd[-back] << back
            odd.append(number)
    return [number << (_BITS - 1 - bit) for bit, number in enumerate(odd)]


@functools.cache
def _table() -> list[str]:
    text = importlib.resources.files(__package__).joinpath("joe_kuo.txt").read_text("ascii")
    return [line for line in text.splitlines() if not line.startswith("#")]
