"""What every budget shares: its rungs, and the one rule for who goes on from a rung."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import arrays, check, curves, limits, scheme, x64
from somatize_jax.errors import BudgetError
from somatize_jax.goal import Goal, loss
from somatize_jax.reason import Kind, Reason, Verdicts


class Base(scheme.Scheme):
    """A budget: how to share steps out over a population."""

    _error = BudgetError
    goal: Goal
    factor: int
    min_steps: int

    def rungs(self, steps: int) -> list[int]:
        """The steps at which trials are compared, and then `steps` itself."""
        steps = check.whole(steps, "steps", BudgetError, 1, limits.STEPS)
        if steps < self.min_steps:
            raise BudgetError(
                f"min_steps is {self.min_steps}, but a trial has only {steps} steps. Lower it."
            )
        rungs = [self.min_steps]
        while rungs[-1] < steps:
            rungs.append(min(rungs[-1] * self.factor, steps))
        return rungs

    def brackets(self, steps: int) -> np.ndarray:
        """The bracket of each trial, as a cycle. Bracket `b` skips the first `b` rungs."""
        raise NotImplementedError

    def plan(self, n_trials: int, steps: int) -> list[list[tuple[int, int]]]:
        """For each bracket, the `(trials, steps)` of each rung, if no trial diverges."""
        n_trials = check.whole(n_trials, "n_trials", BudgetError, 1, limits.LAST_TRIAL + 1)
        rungs, cycle = self.rungs(steps), self.brackets(steps)
        laps, rest = divmod(n_trials, len(cycle))
        sizes = laps * np.bincount(cycle) + np.bincount(cycle[:rest], minlength=cycle.max() + 1)
        return [
            [(max(1, size // self.factor**cuts), rung) for cuts, rung in enumerate(rungs[bracket:])]
            for bracket, size in enumerate(sizes.tolist())
            if size
        ]

    def promote(self, scores: Any, reached: Any = True) -> Array:
        """The kernel: which trials go on from a rung, as a mask like `scores[..., trials]`.

        `reached` masks the trials that are at the rung, so a population can keep its shape.
        """
        scores = curves.crossing(scores)
        if scores.ndim <= (scores.dtype == np.uint32):
            raise BudgetError("promote ranks a population. Pass a score for each trial.")
        return _promote(self, scores, reached if hasattr(reached, "shape") else np.array(reached))

    def verdict(
        self, mine: Any, others: Any = (), *, trial: int, steps: int, score: str = "last"
    ) -> Reason | None:
        """Why a trial that has just reported `mine` should stop at this rung, or None.

        `others` holds every other trial's reports so far, pruned trials included: a list in the
        order of their indices, or a mapping from index to reports.
        """
        trial = check.whole(trial, "a trial's index", BudgetError, 0, limits.LAST_TRIAL)
        reports, scoring = curves.curve(mine), curves.Scoring.read(score)
        rung, cycle = len(reports), self.brackets(steps)
        bracket = cycle[trial % len(cycle)]
        if rung not in self.rungs(steps)[bracket:-1]:
            return None
        if isinstance(others, list):
            others = [other for other in others if other is not mine]
        values, lengths = curves.table(others)
        index = np.arange(len(values))
        index = (
            np.fromiter(others, int) if isinstance(others, Mapping) else index + (index >= trial)
        )
        rivals = (lengths >= rung) & (index != trial) & (cycle[index % len(cycle)] == bracket)
        index = np.append(index[rivals], trial)
        field = np.vstack([values[rivals, :rung].reshape(-1, rung), reports])[np.argsort(index)]
        return self.cut(scoring.of(field, self.goal), rung).reason((index < trial).sum())

    def cut(self, scores: np.ndarray, rung: int, room: int = 0) -> Verdicts:
        """On the host: verdicts on the scores at a rung, padded to hold at least `room`."""
        size = limits.capacity(len(scores), max(room, 1024))
        pairs = x64.to_pairs(arrays.padded(scores, size))
        return _cut.briefly(self, pairs, np.arange(size) < len(scores), np.int32(rung))


def _rank(budget: Base, scores: Array, reached: Array) -> tuple[Array, Array, Array]:
    """Who is among the best `max(1, n // factor)`; the last score that is; and `n`."""
    reached = jnp.broadcast_to(reached, scores.shape).astype(bool)
    eligible = reached & ~jnp.isnan(scores)
    keys = jnp.where(eligible, arrays.sortable(loss(budget.goal, scores)), arrays.LAST)
    index = lax.broadcasted_iota(jnp.int32, keys.shape, keys.ndim - 1)
    n = reached.sum(axis=-1, keepdims=True, dtype=jnp.int32)
    places = jnp.maximum(lax.div(n, budget.factor), 1)
    ranked = lax.sort((keys, index), num_keys=2, is_stable=False)
    bar, last = (jnp.take_along_axis(column, places - 1, -1, mode="clip") for column in ranked)
    goes_on = eligible & ((keys < bar) | ((keys == bar) & (index <= last)))
    return goes_on, loss(budget.goal, arrays.unsortable(bar)), n


@x64.kernel()
def _promote(budget: Base, scores: Any, reached: Any) -> Array:
    scores = x64.unpack(scores)
    return _rank(budget, scores, reached)[0] if scores.size else jnp.zeros(scores.shape, bool)


@x64.kernel()
def _cut(budget: Base, scores: Any, reached: Any, rung: Any) -> Verdicts:
    scores = x64.unpack(scores)
    goes_on, bar, n = _rank(budget, scores, reached)
    verdicts = Verdicts.of(Kind.HALVING, ~goes_on, rung, scores, bar, n)
    return verdicts.unless_diverged(jnp.isnan(scores), scores)
