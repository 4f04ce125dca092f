"""Reading users' arrays, and the idioms that several kernels share."""

import math
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import Array, lax

from somatize_jax._jax import runtime

Tree = TypeVar("Tree")

LAST = 2**63 - 1
"""The `sortable` key that comes after all others. As a float it is NaN."""

FEW = 256
"""How many keys `ranked` sorts, unless it is told."""


def to_numpy(values: Any) -> np.ndarray:
    """A list, or a numpy, JAX, pandas or torch value (on any device, needing grad or not).

    A missing entry, which is a masked one or the NA of a nullable pandas type, comes out as None
    in an array of objects. numpy alone would read it as a number.
    """
    if isinstance(values, list | tuple):
        nested = any(
            hasattr(kind, "__len__") and kind is not str for kind in set(map(type, values))
        )
        return np.asarray([to_numpy(value) for value in values] if nested else values)
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()  # numpy has no bfloat16
    array = np.asarray(values)
    missing = _missing(values, array)
    return array if missing is None else np.where(missing, np.array(None), array)


def _missing(values: Any, array: np.ndarray) -> np.ndarray | None:
    """Which entries of `array`, which numpy made of `values`, stand for nothing, if any do."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    pandas = sys.modules.get("pandas")
    if pandas and hasattr(values, "isna") and array.dtype.kind == "f":
        gaps = np.isnan(array)
        if gaps.any():  # NaN is a score that diverged, and NA is no score
            gaps[gaps] = [gap is pandas.NA for gap in np.asarray(values.astype(object))[gaps]]
        return gaps if gaps.any() else None
    return None


def padded(values: Any, size: int) -> Any:
    """`values` padded with zeros to `size` along its first axis; on the host if concrete."""
    if len(values) == size:
        return values
    shape = (size - len(values), *values.shape[1:])
    xp: Any = jnp if runtime.is_tracer(values) else np
    return xp.concatenate([values, np.zeros(shape, values.dtype)])


def aligned(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """Zeros that XLA's CPU client can read in place, which needs a start on a 64-byte boundary."""
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % 64)


def tabulated(function: Callable[[Array], Array], size: int, at: Array) -> Array:
    """`function(at)` for ints `at` below `size`, through a table when that is less work."""
    if at.size <= size:
        return function(at)
    return look_up(function(jnp.arange(size, dtype=at.dtype)), at)


def look_up(table: Array, at: Array) -> Array:
    """`table[at]` for `at` that is known to be in range, without the code that checks it."""
    return table.at[at].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(table: Array, at: Array, values: Array) -> Array:
    """`table` with `values` at `at`, which is known to be in range and to have no repeats."""
    if at.ndim == 0:
        return lax.dynamic_update_index_in_dim(table, values, at, 0, allow_negative_indices=False)
    return table.at[at].set(
        values, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False
    )


def flattened(tree: Tree) -> tuple[Array, Callable[[Array], Tree]]:
    """A pytree's arrays as one vector, and the way back."""
    from jax.flatten_util import ravel_pytree  # which few need, and is slow to import

    return ravel_pytree(tree)


def followed(links: Array) -> Array:
    """Where each chain of `links` ends, at a place that links to itself. Each turn halves them."""
    return lax.scan(lambda to, _: (to[to], None), links, length=len(links).bit_length())[0]


def dot(a: Array, b: Array) -> Array:
    """`a @ b` at full precision. With x64 off, `vmap` would cut a float64 `@` to 32 bits."""
    return lax.dot_general(a, b, (((a.ndim - 1,), (0,)), ((), ())), precision="highest")


def lowest(values: Array) -> Array:
    """In a kernel: the least along the last axis of float64 without NaN. As ints it vectorises."""
    return unsortable(sortable(values).min(axis=-1))


def first_lowest(values: Array) -> Array:
    """`argmin` along the last axis, which for 64-bit values does not lower with x64 off."""
    position = jnp.arange(values.shape[-1], dtype=jnp.int32)
    least = values == values.min(axis=-1, keepdims=True)
    return jnp.where(least, position, position[-1]).min(axis=-1)


def sortable(values: Array) -> Array:
    """In a kernel: float64 as int64 in the same order, which XLA sorts several times faster."""
    return _mirror(lax.bitcast_convert_type(jnp.where(values == 0, 0.0, values), jnp.int64))


def sortable_or_last(values: Array) -> Array:
    """In a kernel: `sortable`, with every NaN as `LAST`."""
    return jnp.where(jnp.isnan(values), LAST, sortable(values))


def unsortable(keys: Array) -> Array:
    """In a kernel: the float64 that `sortable` made these keys from."""
    return lax.bitcast_convert_type(_mirror(keys), jnp.float64)


def ranked(keys: Array, place: Array, few: int = FEW) -> Array:
    """In a kernel: `sort(keys)[..., place]`, for int64 `[..., n]` and places `[..., m]`.

    A `few` keys are simply sorted, which is quicker to compile.
    """
    if keys.size <= few:
        return _by_sort(keys, place)
    return runtime.by_platform(keys, place, cpu=_by_bisection, default=_by_sort)


def _by_bisection(keys: Array, place: Array) -> Array:
    """The highest value that at most `place` keys are below. XLA sorts ten times slower."""

    def settle_bit(bit: Array, found: Array) -> Array:
        tried = found + (1 << (63 - bit))
        below = (keys[..., None, :] < tried[..., None]).sum(axis=-1)
        return jnp.where(below <= place, tried, found)

    return lax.fori_loop(0, 64, settle_bit, jnp.full(place.shape, -LAST - 1))


def _by_sort(keys: Array, place: Array) -> Array:
    ordered = lax.sort(keys, is_stable=False)
    return look_up(ordered, place) if keys.ndim == 1 else jnp.take_along_axis(ordered, place, -1)


def _mirror(bits: Array) -> Array:
    return bits ^ ((bits >> 63) & LAST)
