"""The Sobol sequence, with a digital shift, by the rule in docs/portable-seeds.md.

The direction numbers are those of Joe and Kuo, "Constructing Sobol Sequences with Better
Two-Dimensional Projections" (2008).
"""

import functools
import importlib.resources
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import limits, scheme, splitmix
from somatize_jax._jax import arrays
from somatize_jax.sampler._sequence import Sequence

_BITS = 32
_PART = 11  # bits of the index that one table covers


class _Directions(NamedTuple):
    knob: np.ndarray  # [knobs]
    numbers: np.ndarray  # [knobs, bits]


@scheme.scheme("sobol:{seed}")
class Sobol(Sequence[_Directions]):
    """Covers the space evenly from the first points on, by halving each knob in turn.

    `Sampler.sobol` makes one, and explains its fields.
    """

    seed: splitmix.Seed = scheme.seed()

    def _constants(self, knobs: range) -> _Directions:
        directions = np.array([_directions(knob) for knob in knobs], np.uint32)
        return _Directions(np.array(knobs, np.uint32), directions)

    def _units(self, constants: _Directions, index: Array) -> Array:
        return self._shifted(constants.knob, _bits(constants.numbers, index))

    def _consecutive(self, constants: _Directions, first: Array, size: int) -> Array:
        # The bits of an index are the xor of those of its high and low parts, and in a run of
        # indices the low parts repeat. So a row and a column make them all, with no look-ups.
        width = 2**_PART
        low = first % width + jnp.arange(width, dtype=jnp.uint32)
        high = (first // width + jnp.arange(-(-size // width) + 1, dtype=jnp.uint32)) * width
        lows = _bits(constants.numbers, low % width)
        highs = _bits(constants.numbers, high)[:, None]
        bits = jnp.where((low < width)[:, None], highs[:-1], highs[1:]) ^ lows
        return self._shifted(constants.knob, bits)

    def _shifted(self, knob: np.ndarray, bits: Array) -> Array:
        shift = splitmix.output(splitmix.stream(splitmix.state(self.seed), knob), 0)
        return (bits ^ shift.astype(jnp.uint32)).astype(jnp.float64) * 2.0**-_BITS


def _bits(directions: np.ndarray, index: Array) -> Array:
    """The unshifted sequence as uint32 `[..., knobs]`, given directions `[knobs, bits]`."""
    gray = index ^ (index >> 1)
    if index.size <= 8 * 2**_PART:
        return _combine(directions, gray)
    bits = jnp.uint32(0)
    for start in range(0, _BITS, _PART):
        combine = functools.partial(_combine, directions[:, start : start + _PART])
        bits ^= arrays.tabulated(combine, 2**_PART, (gray >> start) % 2**_PART)
    return bits


def _combine(directions: np.ndarray, bits: Array) -> Array:
    """For each knob, the xor of the directions that the set bits pick: `[..., knobs]`."""
    picked = (bits[..., None, None] >> jnp.arange(directions.shape[-1], dtype=jnp.uint32)) & 1
    return lax.reduce_xor(picked * directions, (picked.ndim - 1,))


@functools.lru_cache(limits.KNOBS)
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
