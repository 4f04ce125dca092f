"""Which trials run together, and how far."""

import itertools

import numpy as np

from somatize_jax import budget as budgets
from somatize_jax import check, limits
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
        plan = budget.plan(trials, steps) if budget else [[(trials, steps)]]
        self.planned = sum(
            count * (end - start)
            for bracket in plan
            for (_, start), (count, end) in itertools.pairwise([(0, 0), *bracket])
        )
        """The steps of all trials together, if no pruner speaks."""
        if wave is None and learns:
            starts = [0]
            while (start := starts[-1] + max(8, starts[-1] // 4)) < trials:
                starts.append(start)
        else:
            size = (
                trials if wave is None else check.whole(wave, "wave", SweepError, 1, limits.TRIALS)
            )
            starts = list(range(0, trials, size))
        self.wave = None if wave is None else min(size, trials)
        """The size of every wave, if that was given."""
        self.waves = [range(*ends) for ends in itertools.pairwise([*starts, trials])]

    def stretches(self, bracket: int) -> list[tuple[int, int]]:
        """The steps at which each of a bracket's stretches starts and ends."""
        return list(itertools.pairwise([0, *self.rungs[bracket:]]))
