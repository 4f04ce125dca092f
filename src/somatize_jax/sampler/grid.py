"""Grid search, in the order that docs/portable-seeds.md gives.

This module lays levels over each knob, and `_branches` turns a trial's index into a level of each.
The parts that rules name are walked as one, which counts the combinations that are allowed.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import limits, scheme, splitmix, x64
from somatize_jax._jax import exact
from somatize_jax._random import permutation
from somatize_jax.errors import SamplerError
from somatize_jax.sampler import _branches as branches
from somatize_jax.sampler.base import Base, searchable
from somatize_jax.space import Space, allowed, scale
from somatize_jax.space.slot import Layout

_BLOCK = 1024  # combinations that are put to the rules at once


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
            The exact count, in which a knob counts only where it is active, and a point only if
            it meets the rules.

        Raises:
            SamplerError: If the space has no knobs, its conditions make too many branches, or its
                rules name too many combinations or allow none.

        Examples:
            >>> Grid(steps=5).total(Space().real("x", 0, 1).int("n", 1, 3))
            15
        """
        total = self._size(self._searchable(space))
        if not total:
            raise SamplerError(
                f"no point of {self} meets {' and '.join(map(repr, space.layout.rule_texts()))}. "
                "Give the grid more steps."
            )
        return total

    def _size(self, space: Space) -> int:
        """`total`, which may be 0."""
        free = branches.total(_split(space.layout)[1], _count.on_host(space, self.steps))
        if not space.layout.rules:
            return free
        return free * int(_count_allowed.on_host_unoptimized(space, self.steps))

    def _ruled_size(self, space: Space) -> int:
        """How many combinations have to be put to the rules."""
        return branches.total(_split(space.layout)[0], _count.on_host(space, self.steps))

    def _can_check(self, space: Space) -> bool:
        """Whether those are few enough."""
        return not space.layout.rules or self._ruled_size(space) <= limits.RULED_POINTS

    def _searchable(self, space: Space) -> Space:
        if searchable(space).layout.rules and not x64.traced(space) and not self._can_check(space):
            raise SamplerError(
                f"the knobs in the rules make {self._ruled_size(space):,} combinations, and a grid "
                f"checks at most {limits.RULED_POINTS:,}. Give them fewer levels, or use "
                "Sampler.sobol."
            )
        return space

    def _propose(self, space: Space, index: Array, context: None) -> tuple[Array, Array]:
        levels, numbers_at = _levels(space, self.steps)
        position = index.astype(jnp.uint64)
        zeros = spare = jnp.zeros((*index.shape, len(space)), jnp.int64)
        if self.shuffle is not None:
            state = splitmix.state(self.shuffle)
            trial = splitmix.output(splitmix.stream(state, 1), index[..., None])
            spare = (splitmix.output(trial, jnp.arange(len(space))) >> 1).astype(jnp.int64)
        size, levels_at = branches.walk(_split(space.layout)[1], levels, spare)
        if space.layout.rules:
            size, levels_at = _product(_allowed(space, levels, numbers_at), (size, levels_at))
        if self.shuffle is not None:
            position = permutation.place(state, jnp.maximum(size, 1).astype(jnp.uint64), position)
        return numbers_at(levels_at(position.astype(jnp.int64), zeros)), index < size


def whole_grid(space: Space, most: int, shuffle: splitmix.Seed | None = None) -> Grid:
    """The grid that has every value of each knob, or else more than `most` of them."""
    return Grid(int(min(_most_levels(space), most + 1, limits.GRID_STEPS)), shuffle)


def count_points(space: Space, most: int) -> float:
    """How many points a space has. It may say infinity if that is more than `most`."""
    grid = whole_grid(space, most)
    countable = _most_levels(space) <= min(most, limits.GRID_STEPS) and grid._can_check(space)
    return grid.total(space) if countable else math.inf


def _most_levels(space: Space) -> float:
    """How many values the knob with the most has."""
    varying = [knob for knob in space.knobs if knob.low < knob.high]
    if not all(knob.slot.discrete for knob in varying):
        return math.inf
    return max((round((knob.high - knob.low) / knob.step) + 1 for knob in varying), default=1)


@x64.kernel("steps")
def _count(space: Space, steps: int) -> branches.Levels:
    return _levels(space, steps)[0]


@x64.kernel("steps")
def _count_allowed(space: Space, steps: int) -> Array:
    return _allowed(space, *_levels(space, steps))[0]


def _split(layout: Layout) -> tuple[tuple[branches.Part, ...], tuple[branches.Part, ...]]:
    """A space's parts that rules depend on, and the others."""
    parts, ruled = branches.plan(layout).parts, set(allowed.ruled_knobs(layout))
    tied = tuple(part for part in parts if ruled & branches.knobs_of(part))
    return tied, tuple(part for part in parts if not ruled & branches.knobs_of(part))


def _allowed(
    space: Space, levels: branches.Levels, numbers_at: Callable[[Array], Array]
) -> tuple[Array, branches.Walk]:
    """`branches.walk` for the parts that rules depend on, past the points that break one."""
    zeros = jnp.zeros(len(space), jnp.int64)
    size, levels_at = branches.walk(_split(space.layout)[0], levels, zeros)
    blocks = jnp.where(size <= limits.RULED_POINTS, -(-size // _BLOCK), 0)

    def counts(block: Array) -> Array:
        """How many of a block's combinations are allowed, up to each of them."""
        positions = block * _BLOCK + jnp.arange(_BLOCK)
        numbers = numbers_at(levels_at(positions, jnp.broadcast_to(zeros, (_BLOCK, len(space)))))
        return jnp.cumsum(allowed.allows(space.layout, numbers) & (positions < size))

    def allowed_at(rank: Array, found: Array) -> Array:
        def skip(block: Array, search: tuple[Array, Array]) -> tuple[Array, Array]:
            before, position = search
            within = before + counts(block)
            return within[-1], position + (within <= rank[..., None]).sum(axis=-1)

        start = jnp.int64(0), jnp.zeros_like(rank)
        return levels_at(lax.fori_loop(0, blocks, skip, start)[1], found)

    total = lax.fori_loop(0, blocks, lambda block, sum_: sum_ + counts(block)[-1], jnp.int64(0))
    return total, allowed_at


def _product(
    fast: tuple[Array, branches.Walk], slow: tuple[Array, branches.Walk]
) -> tuple[Array, branches.Walk]:
    """Two walks as one, in which the first turns fastest."""

    def levels_at(position: Array, found: Array) -> Array:
        rest, rank = jnp.divmod(position, jnp.maximum(fast[0], 1))
        return slow[1](rest, fast[1](rank, found))

    size = jnp.minimum(fast[0] * slow[0].astype(jnp.float64), 2.0**53).astype(jnp.int64)
    return size, levels_at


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
