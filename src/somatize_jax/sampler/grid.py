"""Grid search, in the order that docs/portable-seeds.md gives.

This module lays levels over each knob, and `_branches` turns a trial's index into a level of each.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import limits, scheme, splitmix, x64
from somatize_jax._jax import exact
from somatize_jax._random import permutation
from somatize_jax.sampler import _branches as branches
from somatize_jax.sampler.base import Base, searchable
from somatize_jax.space import Space, scale


@scheme.scheme("grid:{steps}[:shuffled:{shuffle}]")
class Grid(Base):
    """Walks each combination once, with the first knob turning fastest, and then runs out.

    `Sampler.grid` makes one, and explains its fields.
    """

    _effort = "least"  # its kernel is long, and a page of it is little work
    steps: int = scheme.count(1, limits.GRID_STEPS, default=5, static=True)
    shuffle: splitmix.Seed | None = scheme.seed(default=None)

    def total(self, space: Space) -> int:
        """How many points the grid has.

        Args:
            space: The space to search.

        Returns:
            The exact count, in which a knob counts only where it is active.

        Raises:
            SamplerError: If the space has no knobs, or its conditions make too many branches.

        Examples:
            >>> Grid(steps=5).total(Space().real("x", 0, 1).int("n", 1, 3))
            15
        """
        levels = _count.on_host(searchable(space), self.steps)
        return branches.total(branches.plan(space.layout).parts, levels)

    def _propose(self, space: Space, index: Array, context: None) -> tuple[Array, Array]:
        levels, numbers_at = _levels(space, self.steps)
        position = index.astype(jnp.uint64)
        zeros = spare = jnp.zeros((*index.shape, len(space)), jnp.int64)
        if self.shuffle is not None:
            state = splitmix.state(self.shuffle)
            trial = splitmix.output(splitmix.stream(state, 1), index[..., None])
            spare = (splitmix.output(trial, jnp.arange(len(space))) >> 1).astype(jnp.int64)
        size, levels_at = branches.walk(branches.plan(space.layout).parts, levels, spare)
        if self.shuffle is not None:
            position = permutation.place(state, size.astype(jnp.uint64), position)
        return numbers_at(levels_at(position.astype(jnp.int64), zeros)), index < size


@x64.kernel("steps")
def _count(space: Space, steps: int) -> branches.Levels:
    return _levels(space, steps)[0]


def _levels(space: Space, steps: int) -> tuple[branches.Levels, Callable[[Array], Array]]:
    """How many levels each knob has, and the function from levels `[..., knobs]` to numbers."""
    row, knob = scale.rows(space.table), np.arange(len(space))
    spaced = _spaced(space, steps)  # [steps, knobs]
    rank = jnp.cumsum(jnp.diff(spaced, axis=0, prepend=-jnp.inf) > 0, axis=0)
    distinct = jnp.full_like(spaced, jnp.inf).at[rank - 1, knob].min(spaced)

    # A choice or a stepped knob keeps all of its levels, and so does a narrow int.
    forms = scale.Forms.of(space.layout)
    listed = np.array([slot.stepped or slot.kind == "choice" for slot in space.layout])
    own = scale.levels(forms, row)
    whole = listed | (own <= steps)
    counts = jnp.where(whole, own.astype(jnp.int64), rank[-1])

    def numbers_at(level: Array) -> Array:
        own = scale.counted(forms, row, level.astype(jnp.float64))
        return jnp.where(whole, own, distinct[level, knob])

    parent, values = branches.plan(space.layout).arrays()
    if not len(parent):
        return branches.Levels(counts, parent), numbers_at
    value = values[:, None]
    among_spaced = (distinct < value[:, None]).sum(axis=1)
    nearest = jnp.where(whole, jnp.round((value - row.low) / row.step), among_spaced)
    level = jnp.clip(nearest.astype(jnp.int64), 0, counts - 1)  # [named, knobs]
    level = jnp.where(numbers_at(level) == value, level, -1)[np.arange(len(parent)), parent]
    return branches.Levels(counts, level), numbers_at


def _spaced(space: Space, steps: int) -> Array:
    """`steps` numbers for each knob, evenly spaced on its scale, with both ends exact."""
    forms, row = scale.Forms.of(space.layout), scale.rows(space.table)
    step = jnp.broadcast_to(jnp.arange(steps, dtype=jnp.float64)[:, None], (steps, len(space)))
    along = scale.pick(forms.reverse, lambda: steps - 1 - step, step)
    start = scale.pick(forms.logarithmic, lambda: row.start, row.low)
    position = start + exact.over((row.top - start) * along, max(steps - 1.0, 1.0))
    numbers = scale.pick(
        forms.logarithmic, lambda: scale.mirrored(forms, row, exact.exp(position)), position
    )
    numbers = scale.clamp(row, scale.pick(forms.discrete, lambda: lax.round(numbers), numbers))
    return jnp.where(step == 0, row.low, jnp.where(step == steps - 1, row.high, numbers))
