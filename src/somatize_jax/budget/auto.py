"""The budget that gives up on a trial by a forecast of its final score, made in `forecast`."""

from collections.abc import Mapping, Sequence
from typing import NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from somatize_jax import reason, scheme, x64
from somatize_jax._util import checks
from somatize_jax._util.scores import curve
from somatize_jax.budget import forecast
from somatize_jax.budget.base import Base
from somatize_jax.budget.forecast import Forecaster, Trials
from somatize_jax.errors import BudgetError
from somatize_jax.goal import Goal
from somatize_jax.pruner.curves import Curves, Scoring, as_matrix
from somatize_jax.reason import Reason, Verdicts
from somatize_jax.sampler.history import History, as_point, forecast_steps
from somatize_jax.space import Points, Space
from somatize_jax.space.points import masked_pairs
from somatize_jax.state import State

_RUNGS = np.array([2, 3, 5, 9, 14, 18, 22]) / 27  # as shares of the run

Params = Mapping[str, object]


@scheme.scheme("auto:{goal}")
class Auto(Base):
    """The budget that `Budget.auto` makes. It needs whole curves, so it has no `promote`."""

    goal: Goal = scheme.direction()

    def judge(
        self,
        curves: Curves,
        space: Space | None = None,
        points: Points | None = None,
        score: str = "last",
    ) -> Verdicts:
        """Judge a whole population. This works under `jit` and `vmap`.

        Args:
            curves: `[trials, steps]`: every trial's reports, in the order of their indices. A
                trial with all `steps` of them is completed, and one with none has not begun.
            space: The space that is searched. Without it the forecasts use the curves alone.
            points: `[trials]`: each trial's point, given together with `space`.
            score: Which of a trial's reports is its score: the `"last"`, `"best"` or `"mean"`.

        Returns:
            A verdict on each trial. Only one that stands at a rung can be pruned.

        Raises:
            BudgetError: If `curves` is not `[trials, steps]`, or `points` does not match it.
            ScoreError: If `score` is none of the three.

        Examples:
            >>> from somatize_jax import Budget, Curves
            >>> reports = [[0.9, 0.5, 0.3], [0.8, 0.6, 0.4], [0.9, 0.7, 0.5], [9.0, 9.0, 0.0]]
            >>> Budget.auto("min").judge(Curves(reports, lengths=[3, 3, 3, 2])).pruned.tolist()
            [False, False, False, True]
        """
        curves = Curves.of(curves)
        shape = curves.values.shape[: 2 if curves.lengths.ndim == 1 else 0]
        if not shape or not all(shape):
            raise BudgetError("judge takes curves [trials, steps]. Map over more axes with vmap.")
        _check_together(space, points)
        if (
            space
            and points is not None
            and (points.shape, points.layout) != (shape[:1], space.layout)
        ):
            raise BudgetError(f"{shape[0]} curves need as many points of the space: {points}.")
        rungs = forecast.padded_rungs(self._rungs(shape[1]))
        return _judge(self, curves, space, points, rungs, Scoring.read(score))

    def verdict(
        self,
        mine: object,
        others: object = (),
        *,
        trial: int,
        steps: int,
        score: str = "last",
        space: Space | None = None,
        points: Sequence[Params] | Mapping[int, Params] | None = None,
    ) -> Reason | None:
        """Judge one trial by the forecast of its final score.

        Args:
            mine: The trial's scores so far.
            others: Every other trial's scores so far, pruned trials included: a list in the order
                of their indices, or a mapping from index to scores.
            trial: The trial's index.
            steps: How many steps a whole trial has.
            score: Which of a trial's reports is its score: the `"last"`, `"best"` or `"mean"`.
            space: The space that is searched. Without it the forecast uses the curves alone.
            points: Every trial's point by its index, this one's too. It goes with `space`.

        Returns:
            Why the trial should stop, with the forecast as its `value`, or None. Between rungs
            it is always None.

        Raises:
            BudgetError: If `trial` or `steps` is out of range, or a trial's point is missing.
            ScoreError: If a curve is not a list of numbers, or `score` is none of the three.

        Examples:
            >>> from somatize_jax import Budget
            >>> others = [[0.9, 0.5, 0.3], [0.8, 0.6, 0.4], [0.9, 0.7, 0.5]]
            >>> why = Budget.auto("min").verdict([9.0, 9.0], others, trial=3, steps=3)
            >>> print(why.kind, why.step, why.bar, why.count)
            forecast 2 0.3 3
        """
        trial, scoring = checks.trial(trial, BudgetError), Scoring.read(score)
        _check_together(space, points)
        reports, rungs = curve(mine), self.rungs(steps)[:-1]
        if len(reports) not in rungs:
            return None
        pool = self._listed(*self._others(mine, others, trial), steps, scoring, space, points)
        own = np.array([trial]), reports[None], np.array([len(reports)])
        asked = self._listed(*own, steps, scoring, space, points)
        forecaster = Forecaster(self.goal, space, rungs, steps, scoring)
        found = forecaster(forecaster.known(pool), asked, pool.lengths.sum())
        return reason.read_reason(found.verdicts[0].tolist(), reason.KINDS)

    def history(
        self,
        space: Space,
        points: Sequence[Params],
        curves: object,
        *,
        steps: int,
        score: str = "last",
    ) -> History:
        """Make the history to give a guided sampler, with forecasts for the pruned trials.

        This is what `Study` and `sweep` tell their sampler. Any rule may have pruned the trials.

        Args:
            space: The space that is searched.
            points: The point of each trial that has ended.
            curves: The scores of each. One with fewer than `steps` was pruned.
            steps: How many steps a whole trial has.
            score: Which of a trial's reports is its score: the `"last"`, `"best"` or `"mean"`.

        Returns:
            A history of the trials.

        Raises:
            BudgetError: If `steps` is out of range, or a trial's point is missing.
            ScoreError: If a curve is not a list of numbers, or `score` is none of the three.

        Examples:
            >>> from somatize_jax import Budget, Space
            >>> points, curves = [{"x": 0.2}, {"x": 0.7}], [[0.9, 0.5, 0.3], [1.0, 0.9]]
            >>> len(Budget.auto("min").history(Space().real("x", 0, 1), points, curves, steps=3))
            2
        """
        scoring, steps = Scoring.read(score), self.rungs(steps)[-1]
        values, lengths = as_matrix(curves)
        pool = self._listed(np.arange(len(values)), values, lengths, steps, scoring, space, points)
        pruned, scores, counts = lengths < steps, pool.finals.copy(), lengths.copy()
        states = np.where(pruned, State.PRUNED.code, State.COMPLETED.code)
        if pruned.any():
            rungs = forecast.rungs_for(lengths[pruned])
            forecaster = Forecaster(self.goal, space, rungs, steps, scoring)
            found = forecaster(forecaster.known(pool), pool.take(pruned), lengths.sum())
            scores[pruned] = found.scores
            told = pruned & ~np.isnan(scores)
            states[told] = State.COMPLETED.code
            counts[told] = forecast_steps(found.doubts[told[pruned]])
            for row in np.flatnonzero(pruned & ~told & (lengths > 0)).tolist():
                scores[row] = scoring.of(values[row, : lengths[row]], self.goal)
        return History.empty(space)._extended(pool.numbers, scores[:, None], states, counts)

    def promote(self, scores: ArrayLike, reached: ArrayLike = True) -> NoReturn:
        """Refuse: one score for each trial is too little to forecast from.

        Args:
            scores: Not read.
            reached: Not read.

        Returns:
            Never.

        Raises:
            BudgetError: Always. Call `judge` with the curves.

        Examples:
            >>> from somatize_jax import Budget
            >>> Budget.auto("min").promote([0.3, 0.1])
            Traceback (most recent call last):
            somatize_jax.errors.BudgetError: auto:min forecasts from whole curves. Call its judge.
        """
        raise BudgetError(f"{self} forecasts from whole curves. Call its judge.")

    def _rungs(self, steps: int) -> list[int]:
        return sorted({*np.maximum(np.round(_RUNGS * steps), 1).astype(int).tolist(), steps})

    def _survivors(self, trials: int, cuts: int) -> int:
        return trials  # at most

    def _warm_up(self, trials: int, space: Space) -> None:
        forecaster = Forecaster(self.goal, space, [1], 2, Scoring.LAST)
        one = np.ones(1, int)
        trial = Trials(one, np.zeros((1, len(space))), np.zeros((1, 1)), one, np.zeros(1))
        forecaster(trial, trial, 1)

    def _listed(
        self,
        indices: np.ndarray,
        values: np.ndarray,
        lengths: np.ndarray,
        steps: int,
        scoring: Scoring,
        space: Space | None,
        points: Sequence[Params] | Mapping[int, Params] | None,
    ) -> Trials:
        """The trials that a bare loop gave."""
        finals, completed = np.full(len(values), np.nan), lengths >= steps
        if completed.any():
            finals[completed] = scoring.of(values[completed, :steps], self.goal)
        numbers = np.zeros((len(values), len(space) if space else 0))
        if space is not None and points is not None:
            for row, index in enumerate(indices.tolist()):
                try:
                    point = points[index]
                except LookupError:
                    raise BudgetError(f"points has none for trial {index}.") from None
                numbers[row] = as_point(point, space).numbers
        return Trials(indices, numbers, values, np.minimum(lengths, steps), finals)


def _check_together(space: Space | None, points: object) -> None:
    if (space is None) != (points is None):
        raise BudgetError("a forecast from the knobs needs both space= and points=.")


@x64.kernel("scoring")
def _judge(
    budget: Auto,
    curves: Curves,
    space: Space | None,
    points: Points | None,
    rungs: np.ndarray,
    scoring: Scoring,
) -> Verdicts:
    reports, lengths = curves.reports(), curves.lengths
    count, steps = reports.shape
    numbers = jnp.zeros((count, 0)) if points is None else x64.unpack(masked_pairs(points.drawn))
    spent = ((lengths.sum() - lengths) / steps).astype(jnp.float32)
    setting = forecast.Setting(budget.goal, space, rungs, steps, spent)
    trials = Trials(jnp.arange(count), numbers, reports, lengths, jnp.full(count, jnp.nan))
    asked: Array = forecast.summarize(trials, setting, scoring, jnp)
    latest, completed = asked[:, forecast.LATEST], lengths == steps
    keys = forecast.priorities(latest, completed, lengths, rungs[0], jnp)
    chosen = lax.top_k(-keys, min(count, forecast.KNOWN))[1]
    known = asked.at[:, forecast.FINAL].set(jnp.where(completed, latest, jnp.nan))[chosen]
    return forecast.forecast(setting, known, asked).verdicts
