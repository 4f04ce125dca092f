"""The exact hypervolume. Everything here runs inside a kernel."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax._jax import arrays, runtime

_AT_ONCE = 2**24  # values, on a device on which a long loop is slow


def volume(gains: Array, counted: Array) -> Array:
    """The volume of the union of the boxes from 0 to each counted point of `[objectives, points]`.

    It is summed in slices along each objective in turn, so `n` points cost `n^(objectives - 1)`.
    """
    index = jnp.arange(len(counted), dtype=jnp.int32)
    orders = [lax.sort((arrays.sortable(-row), index), num_keys=2)[1] for row in gains]

    def within(objective: int, inside: Array) -> Array:
        if objective == 0:
            return jnp.where(inside, gains[0], 0).max()
        order = orders[objective]
        heights = jnp.where(inside[order], gains[objective, order], 0)  # falling
        if objective == 1:
            sections = lax.cummax(jnp.where(inside[order], gains[0, order], 0))
        else:
            place = arrays.put(order, order, index)

            def section(at: Array) -> Array:
                below = functools.partial(within, objective - 1, inside & (place <= at))
                return lax.cond(inside[order[at]], below, lambda: 0.0)

            together = max(1, _AT_ONCE // len(index) ** (objective - 1))
            each = functools.partial(lax.map, section)
            many = functools.partial(each, batch_size=min(together, len(index)))
            sections = lax.cummax(runtime.by_platform(index, cpu=each, default=many))
        return (jnp.maximum(jnp.diff(sections, prepend=0), 0) * heights).sum()

    endless = (counted & jnp.isinf(gains).any(axis=0)).any()
    return jnp.where(endless, jnp.inf, within(len(gains) - 1, counted))
