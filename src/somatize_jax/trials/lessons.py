"""A loop's ended trials, as the history that a guided sampler should learn from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somatize_jax import budget as budgets
from somatize_jax.sampler.history import UNRANKED, History
from somatize_jax.space import Points
from somatize_jax.state import State


class Ended(NamedTuple):
    """Some trials that have ended."""

    numbers: np.ndarray  # [trials, knobs]
    states: np.ndarray  # `State.code`, in which a trial that diverged has failed
    steps: np.ndarray
    scores: np.ndarray  # [trials, objectives]


Read = Callable[[int, int | None], Ended]
"""Gives the ended trials from a position on. Given a rung, the scores are those there."""


class Lessons:
    """A history that grows with the loop, so that a trial costs the same however many came first.

    Under Hyperband, getting far proves nothing in a bracket that starts late. So the sampler learns
    from the highest rung that enough trials have reached, and the others count only as tried.
    """

    def __init__(self, empty: History, budget: budgets.Base | None, steps: int | None) -> None:
        self.history = self._empty = empty
        several = budget and steps and budget.brackets(steps).any()
        self._rungs = np.array(budget.rungs(steps) if budget and steps and several else [], int)
        self._reached = np.zeros_like(self._rungs)
        self.rung = self._highest(self._reached)
        """The rung that is learned from, under Hyperband."""

    def learn(self, read: Read) -> History:
        """The history, with the trials that have ended since it was last asked for."""
        history, new = self.history, read(len(self.history), self.rung)
        reached = self._reached + (new.steps[:, None] >= self._rungs).sum(axis=0)
        if (rung := self._highest(reached)) != self.rung:
            history, new = self._empty, read(0, rung)
        numbers, states, steps, scores = new
        if rung:
            shown = np.where(steps >= rung, State.COMPLETED.code, State.PRUNED.code)
            states, steps = (
                np.where(states == State.FAILED.code, states, shown),
                np.full_like(steps, UNRANKED),
            )
        history = history.add(Points.of(history.space.layout, numbers), scores, states, steps)
        self.history, self._reached, self.rung = history, reached, rung
        return history

    def _highest(self, reached: np.ndarray) -> int | None:
        if not len(self._rungs):
            return None
        enough = reached >= len(self.history.space) + 8
        return int(self._rungs[enough].max(initial=self._rungs[0]))
