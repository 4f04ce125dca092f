"""Which trials run together, and how far."""

import itertools

import numpy as np

from somatize_jax import budget as budgets
from somatize_jax import limits
from somatize_jax._util import checks
from somatize_jax.errors import SweepError


class Schedule:
    """A sweep's waves and rungs. None of it depends on the machine."""

    def __init__(
        self, trials: int, steps: int, budget: budgets.Base | None, wave: int | None, learns: bool
    ) -> None:
        self.trials, self.steps = trials, steps
        self.rungs = budget.rungs(steps) if budget else [steps]
        self.brackets = np.resize(budget.brackets(steps) if budget else [0], trials)
        """Each trial's bracket."""
        self._budget = budget
        self.planned = sum(count * steps for count, steps in self.work(trials))
        """The steps of all trials together, if no pruner speaks."""
        if wave is None and learns:
            starts = [0]
            while (start := starts[-1] + max(8, starts[-1] // 4)) < trials:
                starts.append(start)
        else:
            size = (
                trials if wave is None else checks.whole(wave, "wave", SweepError, 1, limits.TRIALS)
            )
            starts = list(range(0, trials, size))
        self.wave = None if wave is None else min(size, trials)
        """The size of every wave, if that was given."""
        self.waves = [range(*ends) for ends in itertools.pairwise([*starts, trials])]

    def work(self, trials: int) -> list[tuple[int, int]]:
        """For each stretch of a wave of so many trials: how many take it, and its steps."""
        plan = self._budget.plan(trials, self.steps) if self._budget else [[(trials, self.steps)]]
        return [
            (count, end - start)
            for bracket in plan
            for (_, start), (count, end) in itertools.pairwise([(0, 0), *bracket])
        ]

    def stretches(self, bracket: int) -> list[tuple[int, int]]:
        """The steps at which each of a bracket's stretches starts and ends."""
        return list(itertools.pairwise([0, *self.rungs[bracket:]]))
