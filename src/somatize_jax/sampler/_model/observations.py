"""A history as a model reads it: masks, losses and a ranking. It all runs inside a kernel."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from somatize_jax._jax import arrays
from somatize_jax.goal import Goals
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.sampler.history import HASH, STATE, STEP, VALUES, has_ended
from somatize_jax.state import State

PRUNED, FAILED = 1e30, 1e32
"""Where, in `Observations.sort_keys`, the pruned trials begin, and where the failed ones are."""

_DIRECTIONS = 24


class Selection(NamedTuple):
    """A fixed number of places for trials, and which of them hold one."""

    positions: Array
    present: Array


class Observations:
    """The columns of a history, each `[capacity]`, with scores turned into losses.

    Attributes:
        losses: float64 `[objectives, capacity]`, in which lower is better.
        violations: float64 `[constraints, capacity]`: how far past each bound, or NaN if unknown.
        doubts: For a score that is a forecast, the standard deviation of the logarithm of how far
            it is behind the best. For any other, 0.
        ended: The trials that are over. Each of them is either `scored` or `failed`.
        numeric: The trials whose scores are numbers, which may be infinite.
        scored: The trials that can be ranked. Each of them is either `completed` or `pruned`.
        failed: The trials that raised, were pruned before any report, or whose loss is NaN or
            infinitely bad.
        infeasible: The completed trials that are known to be past a bound.
        feasible: The other completed trials.
        failure_regions: The packed `FailureRegions` of these trials, if the host has them.
    """

    failure_regions: Array | np.ndarray | None = None

    def __init__(self, cube: Cube, table: ArrayLike, size: Array | int, goal: Goals) -> None:
        table = jnp.asarray(table)
        self.cube = cube
        self.size = size
        self.capacity = table.shape[1]
        self._table = table
        self._goal = goal
        self._steps = table[STEP]
        self.index = jnp.arange(self.capacity, dtype=jnp.int32)
        negated = lax.bitcast_convert_type(table[STEP], jnp.float32)  # see `forecast_steps`
        self.doubts = jnp.where(negated < 0, -negated, 0)
        self.hashes = table[HASH]
        signs = jnp.reshape(jnp.asarray(goal), (-1, 1))
        measured = _as_float64(table[VALUES + 2 * cube.knobs :])
        self.losses, self.violations = measured[: len(signs)] * signs, measured[len(signs) :]

        state = jnp.where(self.index < size, table[STATE], State.PENDING.code)
        completed, pruned = state == State.COMPLETED.code, state == State.PRUNED.code
        self.tried = state != State.PENDING.code
        self.running = state == State.RUNNING.code
        self.ended = has_ended(state)
        reported = completed | (pruned & (self._steps > 0))
        self.numeric = reported & ~jnp.isnan(self.losses).any(axis=0)
        self.scored = self.numeric & (self.losses < jnp.inf).all(axis=0)
        self.failed = self.ended & ~self.scored
        self.completed = self.scored & completed
        self.pruned = self.scored & pruned
        self.infeasible = self.completed & (self.violations > 0).any(axis=0)
        self.feasible = self.completed & ~self.infeasible

    def subset(self, positions: Array, size: Array | int) -> "Observations":
        """The first `size` of the trials at `positions`."""
        return Observations(self.cube, self._columns(positions), size, self._goal)

    @functools.cached_property
    def excess(self) -> Array:
        """float32 `[objectives, capacity]`: how far each loss is above the lowest, on some scale.

        The shift is made in 64 bits, so that an offset of 1e9 does not swallow the differences.
        The scale is the gap from the best to the next, which no outlier can spoil.
        """
        finite = self.scored & (self.losses > -jnp.inf)
        lowest = arrays.lowest(jnp.where(finite, self.losses, jnp.inf))[:, None]
        above = jnp.where(finite, self.losses / 2 - lowest / 2, 0)
        gap = arrays.lowest(jnp.where(above > 0, above, jnp.inf))[:, None]
        return jnp.minimum(above / gap * 1e-8, PRUNED / 10).astype(jnp.float32)

    def sort_keys(self) -> Array:
        """`score_keys`, in which the infeasible follow the feasible, by how far out they are.

        See Deb, "An Efficient Constraint Handling Method for Genetic Algorithms" (2000).
        """
        if not len(self.violations):
            return self.score_keys()
        if_infeasible = PRUNED * (0.2 + 0.7 * self.infeasibility())
        return jnp.where(self.infeasible, if_infeasible, self.score_keys())

    def infeasibility(self) -> Array:
        """A float32 from 0 to 1 that grows with a trial's violations, whatever their units are."""
        past = self.completed & (self.violations > 0)
        amounts = jnp.where(past, jnp.minimum(self.violations, 1e300), 0)
        measurable = past & (amounts < 1e300)
        logs = jnp.where(measurable, jnp.log(amounts), 0).sum(axis=1)
        typical = jnp.exp(logs / jnp.maximum(measurable.sum(axis=1), 1))
        total = jnp.minimum((amounts / typical[:, None]).sum(axis=0), 1e30)
        return _as_fraction(total.astype(jnp.float32))

    def score_keys(self) -> Array:
        """A float32 to sort trials by: the completed, then the pruned, then the failed.

        Among the pruned, getting further beats any score, so that scores from different steps are
        never compared. A trial that has not ended has the key infinity.
        """
        excess = self.excess[0] if len(self.losses) == 1 else self._behind_front()
        reach = self._steps.astype(jnp.float32) + 1 - _as_fraction(excess)
        if_pruned = PRUNED * (1 + 64 / reach)
        keys = jnp.where(self.completed, excess, if_pruned)
        return jnp.where(self.scored, keys, jnp.where(self.failed, FAILED, jnp.inf))

    def order(self) -> Array:
        """The positions of the trials from best to worst, and then of those that have not ended."""
        keys = jnp.where(self.tried, jnp.minimum(self.sort_keys(), 2 * FAILED), jnp.inf)
        return lax.top_k(-keys, self.capacity)[1]

    def lowest(self, keys: Array, count: int) -> Selection:
        """The trials with the lowest finite keys, in order. A tie goes to the earlier."""
        padded = jnp.pad(keys, (0, max(0, count - len(keys))), constant_values=jnp.inf)
        found, positions = lax.top_k(-padded, count)
        return Selection(jnp.minimum(positions, len(keys) - 1), found > -jnp.inf)

    def earliest(self, among: Array, count: int) -> Selection:
        """The first trials of a mask, in order."""
        return self.lowest(jnp.where(among, self.index.astype(jnp.float32), jnp.inf), count)

    def latest(self, among: Array, count: int) -> Selection:
        """The last trials of a mask, latest first."""
        from_end, present = self.earliest(among[::-1], count)
        return Selection(self.capacity - 1 - from_end, present)

    def units(self, positions: Array, dtype: DTypeLike = jnp.float32) -> Array:
        """`[trials, knobs]`: where some trials lie in the cube."""
        words = self._columns(positions)[VALUES : VALUES + 2 * self.cube.knobs]
        units = self.cube.units(_as_float64(words).T, dtype)
        return jnp.clip(units, 0, 1)  # an empty place holds zeros, which may be out of range

    def _columns(self, positions: Array) -> Array:
        columns = self._table.at[:, positions]
        return columns.get(mode="promise_in_bounds", wrap_negative_indices=False)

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
        best = jnp.min(along, axis=1, keepdims=True, where=self.feasible, initial=PRUNED / 10)
        behind = (along - jnp.where(self.feasible.any(), best, 0)).min(axis=0)
        return jnp.clip(behind, 0, PRUNED / 10)


def directions(objectives: int, count: int) -> np.ndarray:
    """`[count, objectives]`: positive unit vectors, spread by a golden-ratio sequence."""
    ratio = 2.0
    for _ in range(60):  # to the root of x ** objectives = 1 + x
        ratio = (1 + ratio) ** (1 / objectives)
    sequence = (0.5 + np.arange(count)[:, None] / ratio ** np.arange(1, objectives)) % 1
    shares = np.diff(np.sort(sequence, axis=1), prepend=0, append=1, axis=1) + 1e-3
    return (shares / np.linalg.norm(shares, axis=1, keepdims=True)).astype(np.float32)


def _as_fraction(values: Array) -> Array:
    """A float32 that is not negative, read as an int, keeps its order and makes a fraction."""
    return lax.bitcast_convert_type(values, jnp.int32).astype(jnp.float32) / 2**31


def _as_float64(words: Array) -> Array:
    """float64 `[rows, ...]` from alternating rows of low and high halves."""
    wide = words.astype(jnp.uint64)
    return lax.bitcast_convert_type(wide[1::2] << 32 | wide[0::2], jnp.float64)
