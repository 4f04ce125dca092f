"""The last resort of a guided sampler: any point at all that has not been tried."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax._jax import arrays
from somatize_jax._random.rng import Dice
from somatize_jax.sampler.cube import Cube
from somatize_jax.space import scale

_WALKERS = 32
_REAL_LEVELS = 2**20


def unvisited(cube: Cube, dice: Dice, tried: Callable[[Array], Array], otherwise: Array) -> Array:
    """In a kernel: the numbers of `otherwise` if it is untried, or of any point that is.

    Counting like an odometer, through the active knobs only, goes round every point once. Walkers
    set out from random places, and each stops where another began.
    """
    discrete, row, knob = np.array(cube.forms.discrete), cube.row, np.arange(cube.knobs)
    counts = jnp.where(cube.varies, _REAL_LEVELS, 1)
    counts = jnp.where(discrete, scale.levels(cube.forms, row), counts)
    stride = jnp.where(discrete, row.stride, (row.high - row.low) / _REAL_LEVELS)
    row = row._replace(stride=stride)

    def numbers_at(levels: Array) -> Array:
        return scale.counted(cube.forms, row, levels)

    starts = jnp.floor(dice.uniform(_WALKERS, cube.knobs) * counts)
    homes = cube.marks(numbers_at(starts))

    def walk(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        levels, stopped, _ = search
        room = scale.active(cube.layout, numbers_at(levels)) & (levels < counts - 1)
        turning = jnp.where(room, knob, -1).max(axis=1, keepdims=True)
        levels = jnp.where(knob > turning, 0, levels + (knob == turning))
        fresh = ~tried(numbers := numbers_at(levels))
        stopped |= (cube.marks(numbers)[:, None] == homes).any(axis=1) | fresh.any()
        found = jnp.where(fresh.any(), numbers[arrays.first_lowest(~fresh)], otherwise)
        return levels, stopped, found

    start = starts, jnp.full(_WALKERS, ~tried(otherwise)), otherwise
    return lax.while_loop(lambda search: ~search[1].all(), walk, start)[2]
