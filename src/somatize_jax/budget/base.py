"""What every budget shares: its rungs, and the one rule for who goes on from a rung."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import limits, scheme, x64
from somatize_jax._jax import arrays, runtime
from somatize_jax._util import checks
from somatize_jax._util.scores import crossing, curve
from somatize_jax.errors import BudgetError
from somatize_jax.goal import Goal, loss
from somatize_jax.pruner import curves
from somatize_jax.reason import Kind, Reason, Verdicts, unpacked


class Base(scheme.Scheme):
    """A budget: how to share steps out over a population."""

    _error = BudgetError
    goal: Goal
    factor: int
    min_steps: int

    def rungs(self, steps: int) -> list[int]:
        """The steps at which trials are compared, and then `steps` itself."""
        steps = checks.whole(steps, "steps", BudgetError, 1, limits.STEPS)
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
        n_trials = checks.whole(n_trials, "n_trials", BudgetError, 1, limits.LAST_TRIAL + 1)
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
        scores = crossing(scores)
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
        trial = checks.trial(trial, BudgetError)
        reports, scoring = curve(mine), curves.Scoring.read(score)
        if not self.judges(trial, rung := len(reports), steps):
            return None
        if isinstance(others, list):
            others = [other for other in others if other is not mine]
        values, lengths = curves.table(others)
        if isinstance(others, Mapping):
            index = np.fromiter(others, int)
        else:
            index = np.arange(len(values))
            index[trial:] += 1
        rivals = np.flatnonzero((lengths >= rung) & (index != trial))
        field = np.concatenate([values[rivals, :rung].reshape(-1, rung), reports[None]])
        index = np.append(index[rivals], trial)
        order = index.argsort()
        return self.among(index[order], scoring.of(field, self.goal)[order], trial, rung, steps)

    def judges(self, trial: int, reports: int, steps: int) -> bool:
        """Whether a trial that has made so many reports is at a rung of its bracket."""
        cycle = self.brackets(steps)
        return reports in self.rungs(steps)[cycle[trial % len(cycle)] : -1]

    def among(
        self, index: np.ndarray, scores: np.ndarray, trial: int, rung: int, steps: int
    ) -> Reason | None:
        """`verdict`, given the ascending indices and the scores of all who have reached a rung."""
        if len(cycle := self.brackets(steps)) > 1:
            alike = cycle[index % len(cycle)] == cycle[trial % len(cycle)]
            index, scores = index[alike], scores[alike]
        numbers = np.array([len(scores), rung, index.searchsorted(trial)], np.int32)
        return unpacked(_one.on_host(runtime.placed(self), _padded(scores, 0), numbers))

    def cut(self, scores: np.ndarray, rung: int, room: int = 0) -> Verdicts:
        """On the host: verdicts on the scores at a rung, padded to hold at least `room`."""
        numbers = np.array([len(scores), rung], np.int32)
        return _cut.on_host_unoptimized(self, _padded(scores, room), numbers, few=2**14)


def _padded(scores: np.ndarray, room: int) -> x64.Pairs:
    return x64.to_pairs(arrays.padded(scores, limits.capacity(len(scores), max(room, 1024))))


def _rank(
    budget: Base, scores: Array, reached: Array, few: int = arrays.FEW
) -> tuple[Array, Array, Array]:
    """Who is among the best `max(1, n // factor)`; the last score that is; and `n`."""
    reached = jnp.broadcast_to(reached, scores.shape).astype(bool)
    keys = jnp.where(reached, arrays.sortable_or_last(loss(budget.goal, scores)), arrays.LAST)
    n = reached.sum(axis=-1, keepdims=True, dtype=jnp.int32)
    place = jnp.maximum(lax.div(n, budget.factor), 1) - 1
    bar = arrays.ranked(keys, place, few)
    # Those that tie with the bar are ranked by their index, behind those that beat it.
    index = jnp.arange(keys.shape[-1])
    turn = jnp.where(keys == bar, index, jnp.where(keys < bar, -1, arrays.LAST))
    goes_on = (keys != arrays.LAST) & (turn <= arrays.ranked(turn, place, few))
    return goes_on, loss(budget.goal, arrays.unsortable(bar)), n


@x64.kernel()
def _promote(budget: Base, scores: Any, reached: Any) -> Array:
    scores = x64.unpack(scores)
    return _rank(budget, scores, reached)[0] if scores.size else jnp.zeros(scores.shape, bool)


@x64.kernel("few")
def _cut(budget: Base, scores: Any, numbers: Any, few: int = arrays.FEW) -> Verdicts:
    """`numbers` has how many of the scores count, and the rung."""
    scores = x64.unpack(scores)
    goes_on, bar, n = _rank(budget, scores, jnp.arange(len(scores)) < numbers[0], few)
    verdicts = Verdicts.of(Kind.HALVING, ~goes_on, numbers[1], scores, bar, n)
    return verdicts.unless_diverged(jnp.isnan(scores), scores)


@x64.kernel(effort="small")
def _one(budget: Base, scores: Any, numbers: Any) -> Array:
    """The verdict of `_cut` at the position that is the last of `numbers`."""
    verdicts: Any = _cut(budget, scores, numbers)
    return Verdicts(*(arrays.look_up(leaf, numbers[2]) for leaf in verdicts)).packed()
