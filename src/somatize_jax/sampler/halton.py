"""The Halton sequence, with its digits scrambled, by the rule in docs/portable-seeds.md.

See Halton, "On the Efficiency of Certain Quasi-Random Sequences of Points in Evaluating
Multi-Dimensional Integrals" (1960).
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, scheme, splitmix, x64
from somatize_jax._jax import arrays, exact
from somatize_jax.sampler._sequence import Sequence

_DIGITS = 53  # in base 2, which has the most
_TABLE = 4096


class _Bases(NamedTuple):
    knob: np.ndarray  # [knobs]
    powers: np.ndarray  # [knobs, digits + 1] as pairs: base ** digit, as far as 2 ** 53
    weights: np.ndarray  # [knobs, digits] as pairs: what each digit is worth, and 0 past the last
    cuts: np.ndarray  # [parts]: for one knob, where to cut an index into parts that fit a table


@scheme.scheme("halton:{seed}")
class Halton(Sequence[_Bases]):
    """Covers the space evenly from the first points on, with one prime base for each knob.

    `Sampler.halton` makes one, and explains its fields.
    """

    seed: splitmix.Seed = scheme.seed()

    def _constants(self, knobs: range) -> _Bases:
        bases = [_primes()[knob] for knob in knobs]
        powers = np.array([_powers(base, 2**53, _DIGITS + 1) for base in bases], float)
        weights = np.where(powers[:, 1:] > powers[:, :-1], powers[:, -1:] // powers[:, 1:], 0)
        part = max(_powers(bases[0], _TABLE, _DIGITS))
        cuts = []
        if len(bases) == 1 and part > 1:
            cuts = sorted(set(_powers(part, limits.LAST_TRIAL, 8)))
        pairs = x64.to_pairs(powers), x64.to_pairs(weights)
        return _Bases(np.array(knobs, np.uint32), *pairs, np.array(cuts, np.uint32))

    def _units(self, constants: _Bases, index: Array) -> Array:
        powers, weights = x64.unpack(constants.powers), x64.unpack(constants.weights)
        base = powers[:, 1:2]
        stream = splitmix.stream(splitmix.state(self.seed), constants.knob)
        words = splitmix.output(stream[:, None], jnp.arange(_DIGITS + 1))
        factor = 1.0 + words[:, :1] % (base.astype(jnp.uint64) - 1)
        shifts = (words[:, 1:] % base.astype(jnp.uint64)).astype(jnp.float64)

        # Every number below is a whole one under 2 ** 53, so float64 is exact, and vectorises.
        def gain(index: Array, unit: Array | float = 1.0) -> Array:
            """What the digits of `index * unit` add to the numerator of 0: `[..., knobs]`."""
            above = _quotient((index * unit)[..., None, None], powers[:, :32])
            mixed = factor * above + shifts[:, :32]  # the higher digits vanish modulo the base
            digits = mixed - base * _quotient(mixed, base)
            return ((digits - shifts[:, :32]) * weights[:, :32]).sum(axis=-1)

        numerator = (shifts * weights).sum(axis=-1)
        rest = index.astype(jnp.float64)
        if not len(constants.cuts):
            return exact.over(numerator + gain(rest), powers[:, -1])
        for cut in constants.cuts.astype(jnp.float64)[::-1]:
            part = _quotient(rest, cut)
            rest -= part * cut
            gain_of_part = functools.partial(gain, unit=cut)
            numerator += arrays.tabulated(gain_of_part, _TABLE, part.astype(jnp.int32))
        return exact.over(numerator, powers[:, -1])


def _quotient(a: Array, b: Array) -> Array:
    """`a // b` for whole numbers under 2 ** 50. The half keeps rounding off the integers."""
    return jnp.floor((a + 0.5) * (1 / b))


def _powers(base: int, most: int, count: int) -> list[int]:
    """`count` powers of `base` from 1 up, repeating the last one that is at most `most`."""
    powers = [1]
    while len(powers) < count:
        powers.append(powers[-1] * base if powers[-1] * base <= most else powers[-1])
    return powers


@functools.cache
def _primes() -> list[int]:
    prime = np.ones(12 * limits.KNOBS, bool)
    for factor in range(2, math.isqrt(len(prime)) + 1):
        prime[factor * factor :: factor] = False
    return np.flatnonzero(prime)[2:].tolist()
