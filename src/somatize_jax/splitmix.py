"""splitmix64, the generator behind every decision.

A *seed* is an int from 0 to 2^64 - 1. Its *key* is the same 64 bits as `uint32[..., 2]`, high half
first, which can be traced and vmapped with x64 off. Any output of the generator follows from the
seed and an index alone, so nothing has to be drawn in order. It is from Steele, Lea and Flood,
"Fast splittable pseudorandom number generators" (2014).

`key`, `seed`, `word` and `uniform` are for users. The rest is for writing kernels.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from somatize_jax import x64
from somatize_jax._jax import arrays, runtime
from somatize_jax._util import checks
from somatize_jax.errors import SeedError

__all__ = ["key", "seed", "uniform", "word"]

Key = Array | np.ndarray
Seed = int | Key

_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def key(seed: Seed | Sequence[int]) -> Key:
    """Give a seed the form that can be traced and vmapped with x64 off.

    Args:
        seed: A seed, a list or an array of seeds, or a `jax.random` key. A key comes back as it
            is, so any uint32 array whose last axis has length 2 is taken for one.

    Returns:
        `uint32[..., 2]`: the high and the low half of each seed.

    Raises:
        SeedError: If a seed is not a whole number from 0 to 2^64 - 1.

    Examples:
        >>> from somatize_jax import splitmix
        >>> splitmix.key([7, 2**32]).tolist()
        [[0, 7], [1, 0]]
    """
    if isinstance(seed, np.ma.MaskedArray):
        seed = arrays.to_numpy(seed)
    if isinstance(seed, bool | np.bool_):
        raise SeedError(f"{seed} is not a seed. Give a whole number, or for no shuffle, None.")
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(seed)[..., -2:]
    if getattr(seed, "dtype", None) == np.uint32 and np.shape(seed)[-1:] == (2,):
        return seed  # type: ignore[return-value]
    if runtime.is_tracer(seed):
        if not jnp.issubdtype(seed.dtype, jnp.integer):
            raise SeedError(f"a seed must be a whole number, not {seed.dtype}.")
        return _key_of(seed)
    # numpy would read a list that mixes small and 64-bit ints as floats.
    seeds = np.array(seed, object) if isinstance(seed, list | tuple) else arrays.to_numpy(seed)
    if seeds.dtype.kind not in "iu" or (seeds < 0).any():
        each = [checks.whole(one, "a seed", SeedError, 0, 2**64 - 1) for one in seeds.flat]
        seeds = np.array(each, np.uint64).reshape(seeds.shape)
    return np.ascontiguousarray(seeds.astype("<u8")[..., None].view("<u4")[..., ::-1])


def seed(key: Key) -> int:
    """Turn a key back into an int.

    Args:
        key: One concrete key, or one word.

    Returns:
        The seed that it stands for.

    Examples:
        >>> from somatize_jax import splitmix
        >>> splitmix.seed(splitmix.key(2**40))
        1099511627776
    """
    high, low = np.asarray(key).tolist()
    return high << 32 | low


def word(seed: Seed, index: Seed) -> Array:
    """Draw 64 random bits.

    Args:
        seed: Where the generator starts: a seed, a key, or an array of either.
        index: Which of its outputs, from 0. It broadcasts against `seed`.

    Returns:
        The output as a key, so that all 64 bits survive with x64 off, and so that it can seed
        another stream.

    Raises:
        SeedError: If `seed` or `index` is not a whole number from 0 to 2^64 - 1.

    Examples:
        >>> from somatize_jax import splitmix
        >>> splitmix.seed(splitmix.word(42, 0))
        13679457532755275413
    """
    return _word(key(seed), _index_key(index))


def uniform(seed: Seed, index: Seed) -> Array:
    """Draw a number in [0, 1).

    Args:
        seed: Where the generator starts: a seed, a key, or an array of either.
        index: Which of its outputs, from 0. It broadcasts against `seed`.

    Returns:
        The top 53 bits of `word(seed, index)` as a fraction, rounded to float32 with x64 off.

    Raises:
        SeedError: If `seed` or `index` is not a whole number from 0 to 2^64 - 1.

    Examples:
        >>> from somatize_jax import splitmix
        >>> round(float(splitmix.uniform(42, 0)), 4)
        0.7416
    """
    return _uniform(key(seed), _index_key(index), x64.widest(float))


def _index_key(index: Seed) -> Key:
    # The extra axis keeps two uint32 indices from being taken for one key.
    return key(index[..., None])[..., 0, :] if hasattr(index, "shape") else key(index)  # type: ignore[index]


@x64.kernel()
def descend(key: Key, path: Key | Sequence[ArrayLike]) -> Array:
    """`word(word(key, path[0]), path[1])` and so on: a key for each place in a hierarchy."""
    return halves(functools.reduce(output, path, state(key)))


@x64.kernel()
def _key_of(seeds: Array) -> Array:
    return halves(seeds.astype(jnp.uint64))


@x64.kernel()
def _word(key: Key, index: Key) -> Array:
    return halves(output(state(key), state(index)))


@x64.kernel("dtype")
def _uniform(key: Key, index: Key, dtype: np.dtype) -> Array:
    rounded = unit(output(state(key), state(index))).astype(dtype)
    return jnp.minimum(rounded, np.nextafter(dtype.type(1), dtype.type(0)))


# What follows works on uint64 lanes, inside a kernel.


def state(key: Seed) -> Array:
    """A key as uint64."""
    wide = jnp.asarray(key, jnp.uint64)
    return wide[..., 0] << 32 | wide[..., 1]


def halves(state: Array) -> Array:
    """uint64 as a key."""
    return jnp.stack([state >> 32, state], axis=-1).astype(jnp.uint32)


def output(state: Array, index: ArrayLike) -> Array:
    """Output number `index` of the generator started at `state`."""
    z = state + (jnp.asarray(index, jnp.uint64) + 1) * _GAMMA
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def stream(state: Array, number: ArrayLike) -> Array:
    """The state of a side stream, such as the one for knob `number`."""
    return state ^ (jnp.asarray(number, jnp.uint64) * _GAMMA)


def unit(word: Array) -> Array:
    """A word as float64 in [0, 1)."""
    return (word >> 11).astype(jnp.int64).astype(jnp.float64) * 2.0**-53
