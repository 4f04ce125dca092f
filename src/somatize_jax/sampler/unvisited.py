"""The last resort of a guided sampler: any point at all that has not been tried."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import arrays
from somatize_jax.sampler import branches
from somatize_jax.sampler.cube import Cube
from somatize_jax.space import scale

_AT_ONCE = 32
_REAL_LEVELS = 2**20


def unvisited(cube: Cube, word: Array, tried: Callable[[Array], Array], otherwise: Array) -> Array:
    """In a kernel: the numbers of an untried point, or `otherwise` if there is none.

    It walks the grid of every level from a random place. Its points all differ, so with `n` tried
    it needs at most `n + 1` steps.
    """
    row, discrete = cube.row, np.array(cube.forms.discrete)
    logarithmic = np.array(cube.forms.logarithmic)
    counts = scale.levels(cube.forms, row)
    counts = jnp.where(discrete, counts, jnp.where(cube.varies, _REAL_LEVELS, 1)).astype(jnp.int64)
    row = row._replace(
        start=jnp.where(logarithmic, row.low, row.start),
        stride=jnp.where(discrete, row.stride, (row.high - row.low) / _REAL_LEVELS),
    )
    plan = branches.plan(cube.layout)
    parent, value = plan.arrays()
    level = jnp.round((value - row.low[parent]) / row.step[parent]).astype(jnp.int64)
    levels = branches.Levels(counts, jnp.where((level >= 0) & (level < counts[parent]), level, -1))
    zeros = jnp.zeros((_AT_ONCE, cube.knobs), jnp.int64)
    size, levels_at = branches.walk(plan.parts, levels, zeros)

    def look(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        position = ((word >> 2).astype(jnp.int64) + search[0] + jnp.arange(_AT_ONCE)) % size
        numbers = scale.clamp(row, scale.level(row, levels_at(position, zeros).astype(jnp.float64)))
        fresh = ~tried(numbers)
        first = numbers[arrays.first_lowest(~fresh)]
        return search[0] + _AT_ONCE, fresh.any(), jnp.where(fresh.any(), first, otherwise)

    start = jnp.int64(0), ~tried(otherwise), otherwise
    return lax.while_loop(lambda search: (search[0] < size) & ~search[1], look, start)[2]
