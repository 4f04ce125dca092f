"""What every budget shares: its rungs, and the rule of halving for who goes on from a rung."""

import itertools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from somatize_jax import limits, scheme, x64
from somatize_jax._jax import arrays
from somatize_jax._util import checks
from somatize_jax._util.scores import crossing, curve
from somatize_jax.errors import BudgetError
from somatize_jax.goal import Goal, loss
from somatize_jax.pruner import curves
from somatize_jax.reason import Kind, Packed, Reason, Verdicts, unpack_reason
from somatize_jax.space import Space

_EARLIEST = 10  # by default no trial is judged on less than about a tenth of its steps
_LEAST_TRIALS = 1024  # the least capacity to which a rung's scores are padded


class Base(scheme.Scheme):
    """A budget shares steps out over a population.

    A rung is a step at which trials are compared, and from which only the best go on. A bracket is
    a set of trials that have the same rungs, and are compared only with one another.
    """

    _error = BudgetError
    goal: Goal
    factor: int
    min_steps: int | None

    def rungs(self, steps: int) -> list[int]:
        """List the steps at which trials are compared.

        Args:
            steps: How many steps a whole trial has.

        Returns:
            The rungs in order, and then `steps` itself.

        Raises:
            BudgetError: If `steps` is less than `min_steps`.

        Examples:
            >>> from somatize_jax import Budget
            >>> Budget.halving("min").rungs(900)
            [100, 300, 900]
        """
        return self._rungs(checks.whole(steps, "steps", BudgetError, 1, limits.STEPS))

    def brackets(self, steps: int) -> np.ndarray:
        """Say which bracket each trial is in. Bracket `b` skips the first `b` rungs.

        Args:
            steps: How many steps a whole trial has.

        Returns:
            A cycle: trial `t` is in bracket `cycle[t % len(cycle)]`.

        Examples:
            >>> from somatize_jax import Budget
            >>> sorted(Budget.hyperband("min").brackets(3).tolist())
            [0, 0, 0, 1, 1]
        """
        return np.zeros(1, int)

    def plan(self, n_trials: int, steps: int) -> list[list[tuple[int, int]]]:
        """Work out how many trials reach each rung, if none diverges.

        `Budget.auto` cannot know beforehand, and gives the most that may: all of them.

        Args:
            n_trials: How many trials start.
            steps: How many steps a whole trial has.

        Returns:
            For each bracket, a `(trials, steps)` pair for each rung.

        Raises:
            BudgetError: If a count is out of range.

        Examples:
            >>> from somatize_jax import Budget
            >>> Budget.halving("min").plan(81, steps=27)
            [[(81, 3), (27, 9), (9, 27)]]
        """
        n_trials = checks.whole(n_trials, "n_trials", BudgetError, 1, limits.LAST_TRIAL + 1)
        rungs, cycle = self.rungs(steps), self.brackets(steps)
        laps, rest = divmod(n_trials, len(cycle))
        sizes = laps * np.bincount(cycle) + np.bincount(cycle[:rest], minlength=cycle.max() + 1)
        return [
            [(self._survivors(size, cuts), rung) for cuts, rung in enumerate(rungs[bracket:])]
            for bracket, size in enumerate(sizes.tolist())
            if size
        ]

    def promote(self, scores: ArrayLike, reached: ArrayLike = True) -> Array:
        """Choose the trials that go on from a rung. This works under `jit` and `vmap`.

        Of `n` trials, the best `max(1, n // factor)` go on. A tie goes to the lower index, and a
        NaN never goes on.

        Args:
            scores: `[..., trials]`: each trial's score at the rung.
            reached: A mask of the trials that are at the rung, so that a population can keep its
                shape.

        Returns:
            A mask in the shape of `scores`.

        Raises:
            BudgetError: If `scores` is a single number.

        Examples:
            >>> from somatize_jax import Budget
            >>> Budget.halving("min").promote([0.3, 0.1, 0.2]).tolist()
            [False, True, False]
        """
        self._refuse_alone()
        values = crossing(scores)
        in_pairs = values.dtype == np.uint32
        if values.ndim == (1 if in_pairs else 0):
            raise BudgetError("promote ranks a population. Pass a score for each trial.")
        return _promote(self, values, reached if x64.traced(reached) else np.asarray(reached))

    def verdict(
        self, mine: object, others: object = (), *, trial: int, steps: int, score: str = "last"
    ) -> Reason | None:
        """Judge one trial against those that have reached the same rung so far.

        This is asynchronous successive halving: Li et al., arXiv 1810.05934.

        Args:
            mine: The trial's scores so far.
            others: Every other trial's scores so far, pruned trials included: a list in the order
                of their indices, or a mapping from index to scores.
            trial: The trial's index.
            steps: How many steps a whole trial has.
            score: What trials are ranked by: their `"last"`, `"best"` or `"mean"` report.

        Returns:
            Why the trial should stop, or None. Between rungs it is always None.

        Raises:
            BudgetError: If `trial` or `steps` is out of range.
            ScoreError: If a curve is not a list of numbers, or `score` is none of the three.

        Examples:
            >>> from somatize_jax import Budget
            >>> print(Budget.halving("min").verdict([0.3], [[0.1], [0.2]], trial=2, steps=9))
            halving at step 1: the score, 0.3, missed the cut at 0.1 among 3 trials
        """
        self._refuse_alone()
        trial = checks.trial(trial, BudgetError)
        reports, scoring = curve(mine), curves.Scoring.read(score)
        rung, cycle = len(reports), self.brackets(steps)
        bracket = cycle[trial % len(cycle)]
        if rung not in self.rungs(steps)[bracket:-1]:
            return None
        index, values, lengths = self._others(mine, others, trial)
        rivals = (lengths >= rung) & (cycle[index % len(cycle)] == bracket)
        field = np.concatenate([values[rivals, :rung].reshape(-1, rung), reports[None]])
        order = np.append(index[rivals], trial).argsort()
        position = order.argmax(axis=0, keepdims=True)
        return unpack_reason(self._cut(scoring.of(field, self.goal)[order], position, rung))

    @staticmethod
    def _others(
        mine: object, others: object, trial: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The indices, reports and lengths of the other trials that `verdict` was given."""
        if isinstance(others, list):
            others = [other for other in others if other is not mine]
        values, lengths = curves.as_matrix(others)
        if not isinstance(others, Mapping):
            index = np.arange(len(values))
            return index + (index >= trial), values, lengths
        index = np.fromiter(others, int)
        return index[index != trial], values[index != trial], lengths[index != trial]

    def _refuse_alone(self) -> None:
        """Raise if this budget serves only a sweep."""

    def _survivors(self, trials: int, cuts: int) -> int:
        return max(1, trials // self.factor**cuts)

    def _rungs(self, steps: int) -> list[int]:
        rungs = [self.min_steps or self._first_rung(steps)]
        if steps < rungs[0]:
            raise BudgetError(
                f"min_steps is {self.min_steps}, but a trial has only {steps} steps. Lower it."
            )
        while rungs[-1] < steps:
            rungs.append(min(rungs[-1] * self.factor, steps))
        return rungs

    def _warm_up(self, trials: int, space: Space) -> None:
        """Compile what a sweep with so many trials in a wave will need at its rungs."""
        self._cut(np.zeros(1), np.zeros(1, int), 0, trials)

    def _first_rung(self, steps: int) -> int:
        """The default: as early as leaves a whole number of cuts after a tenth of the run.

        Runs often start with a warm-up, in which the scores say nothing. With so few cuts, a fair
        number of trials also get to the end.
        """
        cuts = next(cuts for cuts in itertools.count(1) if self.factor ** (cuts + 1) > _EARLIEST)
        span = self.factor**cuts
        return 1 if steps < 2 * span else -(-steps // span)

    def _cut(self, scores: np.ndarray, judged: np.ndarray, rung: int, room: int = 0) -> Packed:
        """On the host: verdicts on the positions `judged` among all the scores at a rung.

        The scores are padded to hold at least `room`, so that one compilation serves every rung.
        """
        capacity = limits.capacity(len(scores), max(room, _LEAST_TRIALS))
        pairs = x64.to_pairs(arrays.padded(scores, capacity))
        if len(judged) == 1 and not room:
            numbers = np.array([len(scores), rung, judged[0]], np.int32)
            return _cut.on_host(self, pairs, numbers)
        numbers = np.append([len(scores), rung], arrays.padded(judged, capacity)).astype(np.int32)
        return _cut.on_host_unoptimized(self, pairs, numbers, few=2**14)


def _rank(
    budget: Base, scores: Array, reached: ArrayLike, few: int = arrays.FEW
) -> tuple[Array, Array, Array]:
    """Who is among the best `max(1, n // factor)`; the last score that is; and `n`."""
    present = jnp.broadcast_to(jnp.asarray(reached), scores.shape).astype(bool)
    keys = jnp.where(present, arrays.sortable_or_last(loss(budget.goal, scores)), arrays.LAST)
    n = present.sum(axis=-1, keepdims=True, dtype=jnp.int32)
    place = jnp.maximum(lax.div(n, budget.factor), 1) - 1
    bar = arrays.ranked(keys, place, few)
    # Those that tie with the bar are ranked by their index, behind those that beat it.
    turn = jnp.where(keys < bar, -1, arrays.LAST)
    turn = jnp.where(keys == bar, jnp.arange(keys.shape[-1]), turn)
    goes_on = (keys != arrays.LAST) & (turn <= arrays.ranked(turn, place, few))
    return goes_on, loss(budget.goal, arrays.unsortable(bar)), n


@x64.kernel()
def _promote(budget: Base, scores: x64.Pairs, reached: ArrayLike) -> Array:
    values = x64.unpack(scores)
    return _rank(budget, values, reached)[0] if values.size else jnp.zeros(values.shape, bool)


@x64.kernel("few", effort="small")
def _cut(budget: Base, scores: x64.Pairs, numbers: np.ndarray, few: int = arrays.FEW) -> Packed:
    """`numbers` has how many of the scores count, the rung, and the positions to judge."""
    count, rung, judged = numbers[0], numbers[1], jnp.asarray(numbers[2:])
    values = x64.unpack(scores)
    goes_on, bar, n = _rank(budget, values, jnp.arange(len(values)) < count, few)
    goes_on, values = jax.tree.map(lambda leaf: arrays.look_up(leaf, judged), (goes_on, values))
    verdicts = Verdicts.of(Kind.HALVING, ~goes_on, rung, values, bar, n)
    return verdicts._unless_diverged(jnp.isnan(values), values)._packed()
