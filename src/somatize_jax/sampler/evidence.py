"""A history as a model reads it. Everything here runs inside a kernel."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from somatize_jax._jax import arrays
from somatize_jax.sampler.cube import Cube
from somatize_jax.sampler.history import MARK, STATE, STEP, UNRANKED, VALUES, History
from somatize_jax.space import Space
from somatize_jax.state import State

PRUNED, FAILED = 1e30, 1e32
"""Where, in `Evidence.standing`, the pruned trials begin, and where the failed ones are."""

_DIRECTIONS = 24


class Some(NamedTuple):
    """A fixed number of places for trials, and which of them hold one."""

    at: Array
    present: Array


class Evidence:
    """The columns of a history, each `[capacity]`, with scores turned into losses."""

    def __init__(self, cube: Cube, table: Array, size: Any, goal: Any) -> None:
        self.cube, self.size, self.capacity = cube, size, table.shape[1]
        self._table, self._goal = table, goal
        self.index = jnp.arange(self.capacity, dtype=jnp.int32)
        self.marks, self._steps = table[MARK], table[STEP]
        self.losses = _floats(table[VALUES + 2 * cube.knobs :]) * jnp.reshape(goal, (-1, 1))
        """`[objectives, capacity]`."""
        state = jnp.where(self.index < size, table[STATE], State.PENDING.code)
        self.tried, self.running = state != State.PENDING.code, state == State.RUNNING.code
        self.ended = self.tried & ~self.running
        self.telling = self.ended & ((state != State.PRUNED.code) | (self._steps != UNRANKED))
        """The trials that say something of their point. """
        self.numeric = self.telling & (state != State.FAILED.code) & ~jnp.isnan(self.losses).any(0)
        """The trials that have a score, which may be infinite."""
        usable = self.numeric & (self.losses < jnp.inf).all(axis=0)
        self.completed = usable & (state == State.COMPLETED.code)
        self.pruned = usable & (state == State.PRUNED.code)

    @classmethod
    def of(cls, space: Space, history: History, goal: Any) -> "Evidence":
        """All of a history."""
        return cls(Cube(space), history.table, history.size, goal)

    def subset(self, at: Array, size: Any) -> "Evidence":
        """The first `size` of the trials at `at`."""
        return Evidence(self.cube, self._columns(at), size, self._goal)

    @functools.cached_property
    def excess(self) -> Array:
        """float32 `[objectives, capacity]`: how far each loss is above the lowest, on some scale.

        The shift is made in 64 bits, so that an offset of 1e9 does not swallow the differences.
        The scale is the gap from the best to the next, which no outlier can spoil.
        """
        finite = (self.completed | self.pruned) & (self.losses > -jnp.inf)
        lowest = arrays.lowest(jnp.where(finite, self.losses, jnp.inf))[:, None]
        above = jnp.where(finite, self.losses / 2 - lowest / 2, 0)
        least = arrays.lowest(jnp.where(above > 0, above, jnp.inf))[:, None]
        return jnp.minimum(above / least * 1e-8, PRUNED / 10).astype(jnp.float32)

    def standing(self) -> Array:
        """A float32 to sort trials by: the completed, then the pruned, then the failed.

        Among the pruned, getting further beats any score, so that scores from different steps are
        never compared. A trial that tells nothing stands at infinity.
        """
        excess = self.excess[0] if len(self.losses) == 1 else self._behind_front()
        # A float's bits, read as an int, keep its order and make it a fraction.
        fraction = lax.bitcast_convert_type(excess, jnp.int32).astype(jnp.float32) / 2**31
        behind = PRUNED * (1 + 64 / (self._steps.astype(jnp.float32) + 1 - fraction))
        ended = jnp.where(self.completed, excess, jnp.where(self.pruned, behind, FAILED))
        return jnp.where(self.telling, ended, jnp.inf)

    def order(self) -> Array:
        """The trials by their standing, then those that have none."""
        standing = jnp.where(self.tried, jnp.minimum(self.standing(), 2 * FAILED), jnp.inf)
        return lax.top_k(-standing, self.capacity)[1]

    def lowest(self, keys: Array, count: int) -> Some:
        """The trials with the lowest finite keys, in order. A tie goes to the earlier."""
        padded = jnp.pad(keys, (0, max(0, count - len(keys))), constant_values=jnp.inf)
        found, at = lax.top_k(-padded, count)
        return Some(jnp.minimum(at, len(keys) - 1), found > -jnp.inf)

    def latest(self, among: Array, count: int) -> Some:
        """The last trials of a mask, latest first."""
        backwards = jnp.where(among[::-1], self.index.astype(jnp.float32), jnp.inf)
        at, present = self.lowest(backwards, count)
        return Some(self.capacity - 1 - at, present)

    def units(self, at: Array, dtype: DTypeLike = jnp.float32) -> Array:
        """`[trials, knobs]`: where some trials lie in the cube."""
        words = self._columns(at)[VALUES : VALUES + 2 * self.cube.knobs]
        return jnp.clip(self.cube.units(_floats(words).T, dtype), 0, 1)  # an empty place holds 0s

    def _columns(self, at: Array) -> Array:
        return self._table.at[:, at].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def _behind_front(self) -> Array:
        """How far each trial is from being the best along some direction among the objectives.

        That is 0 only on the Pareto front, and unlike a front's number it takes linear time.
        """
        excess, above = self.excess, self.completed & (self.excess > 0)
        logs = jnp.where(above, jnp.log(excess), 0)
        typical = logs.sum(axis=1) / jnp.maximum(above.sum(axis=1), 1)
        scaled = excess * jnp.exp(-typical.astype(jnp.float32))[:, None]
        weights = directions(len(excess), _DIRECTIONS).T
        weighted = [row * weight[:, None] for row, weight in zip(scaled, weights, strict=True)]
        along = functools.reduce(jnp.maximum, weighted) + 0.01 * sum(weighted)  # [ways, capacity]
        best = jnp.min(along, axis=1, keepdims=True, where=self.completed, initial=PRUNED / 10)
        behind = (along - jnp.where(self.completed.any(), best, 0)).min(axis=0)
        return jnp.clip(behind, 0, PRUNED / 10)


def directions(objectives: int, count: int) -> np.ndarray:
    """`[count, objectives]`: positive unit vectors, spread by a golden-ratio sequence."""
    ratio = functools.reduce(lambda x, _: (1 + x) ** (1 / objectives), range(60), 2.0)
    cuts = np.sort(
        (0.5 + np.arange(count)[:, None] / ratio ** np.arange(1, objectives)) % 1, axis=1
    )
    shares = np.diff(cuts, prepend=0, append=1, axis=1) + 1e-3
    return (shares / np.linalg.norm(shares, axis=1, keepdims=True)).astype(np.float32)


def _floats(words: Array) -> Array:
    """float64 `[rows, ...]` from alternating rows of low and high halves."""
    wide = words.astype(jnp.uint64)
    return lax.bitcast_convert_type(wide[1::2] << 32 | wide[0::2], jnp.float64)
