"""Non-dominated sorting and crowding distance. Everything here runs inside a kernel.

Losses are float64 `[objectives, points]`, and lower is better. A point with a NaN is absent.
"""

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax._jax import arrays, runtime

_BLOCK = 256


def ranks(losses: Array) -> Array:
    """Each point's front, counted from 0. An absent point gets the number of points."""
    count = losses.shape[1]
    absent = jnp.isnan(losses).any(axis=0)
    keys = jnp.where(absent, arrays.LAST, arrays.sortable(losses))
    # In lexicographic order, a point can be dominated only by those before it.
    *rows, order = lax.sort(
        (*keys, jnp.arange(count, dtype=jnp.int32)), num_keys=len(keys), is_stable=False
    )
    keys = jnp.stack(rows)
    repeats = jnp.append(False, (keys[:, 1:] == keys[:, :-1]).all(axis=0))
    by_loop = _by_bisection if len(keys) <= 2 else _by_comparison
    found = runtime.by_platform(keys, repeats, cpu=by_loop, default=_by_blocks)
    return jnp.where(absent, count, arrays.put(order, order, found))


def _by_bisection(keys: Array, repeats: Array) -> Array:
    """With two objectives a front is summed up by its lowest second one, and those ascend."""
    count = len(repeats)

    def place(
        carry: tuple[Array, Array], point: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        (lowest, last), (second, repeat) = carry, point
        front = jnp.int32(0)
        for bit in reversed(range(count.bit_length())):
            beaten = arrays.look_up(lowest, front + (2**bit - 1)) <= second
            front += beaten.astype(jnp.int32) << bit
        front = jnp.where(repeat, last, jnp.minimum(front, count - 1))
        return (arrays.put(lowest, front, second), front), front

    empty = jnp.full(2 ** count.bit_length(), arrays.LAST), jnp.int32(0)
    return lax.scan(place, empty, (keys[-1], repeats))[1]


def _by_comparison(keys: Array, repeats: Array) -> Array:
    """A point's front is one past the last front of any point that dominates it."""
    rest = jnp.stack([jnp.searchsorted(jnp.sort(row), row).astype(jnp.int32) for row in keys[1:]])

    def place(at: Array, found: Array) -> Array:
        dominates = jnp.bool_(True)
        for row in rest:
            dominates &= row <= arrays.look_up(row, at)
        front = jnp.where(dominates, found, -1).max() + ~arrays.look_up(repeats, at)
        return arrays.put(found, at, front)

    return lax.fori_loop(
        jnp.int32(0), jnp.int32(len(repeats)), place, jnp.full(len(repeats), -1, jnp.int32)
    )


def _by_blocks(keys: Array, repeats: Array) -> Array:
    """The same a block of points at a time, for devices on which a long loop is slow."""
    count, size = len(repeats), min(len(repeats), _BLOCK)
    points = jnp.vstack([jnp.cumsum(~repeats, dtype=keys.dtype), keys[1:]]).T
    points = jnp.pad(points, ((0, -count % size), (0, 0)), constant_values=arrays.LAST)
    blocks = points.reshape(-1, size, len(keys))

    def beaten(a: Array, b: Array) -> Array:
        """`[..., a, b]`: which of the points `b` dominate each of `a`."""
        a, b = a[..., None, :], b[..., None, :, :]
        return (b[..., 0] < a[..., 0]) & (b <= a).all(axis=-1)

    def lengthen(chains: Array, _: None) -> tuple[Array, None]:
        return (chains[..., None] + chains[:, None]).max(axis=2), None

    # The longest chain between each two points of a block, or a very negative number for none.
    apart = jnp.where(jnp.eye(size, dtype=bool), 0, -(2**29)).astype(jnp.int32)
    links = jnp.where(beaten(blocks, blocks), 1, apart)
    chains = lax.scan(lengthen, links, length=size.bit_length())[0]

    def place(found: Array, at: Array) -> tuple[Array, None]:
        least = jnp.where(beaten(blocks[at], points), found.ravel(), -1).max(axis=1) + 1
        return found.at[at].set((chains[at] + least).max(axis=1)), None

    unplaced = jnp.full(blocks.shape[:2], -1, jnp.int32)
    return lax.scan(place, unplaced, jnp.arange(len(blocks), dtype=jnp.int32))[0].ravel()[:count]


def crowding(losses: Array, fronts: Array) -> Array:
    """How much room each point has on its front: infinite at the ends, and 0 if it is absent."""
    count = losses.shape[1]
    index = jnp.arange(count, dtype=jnp.int32)

    def add(total: Array, loss: Array) -> tuple[Array, None]:
        front, _, order = lax.sort((fronts, arrays.sortable(loss), index), num_keys=3)
        values, finite = loss[order], jnp.isfinite(loss[order])
        lowest = jnp.full(count + 1, jnp.inf).at[front].min(jnp.where(finite, values, jnp.inf))
        highest = jnp.full(count + 1, -jnp.inf).at[front].max(jnp.where(finite, values, -jnp.inf))
        span = (highest - lowest)[front]
        before, after = jnp.roll(values, 1), jnp.roll(values, -1)
        room = jnp.where(after > before, (after - before) / jnp.where(span > 0, span, 1), 0)
        first = (front != jnp.roll(front, 1)) | (index == 0)
        last = (front != jnp.roll(front, -1)) | (index == count - 1)
        return total.at[order].add(jnp.where(first | last, jnp.inf, room)), None

    return jnp.where(fronts < count, lax.scan(add, jnp.zeros(count), losses)[0], 0)
