"""A set of trials, as tables and plots read it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from somatize_jax.errors import ResultsError
from somatize_jax.space.slot import Layout
from somatize_jax.state import State
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.trial import Trial


class Columns(NamedTuple):
    """Enough of every trial to rank and count them without making each one."""

    states: np.ndarray  # `State.code`
    scores: np.ndarray  # [trials, objectives], with NaN for none
    reasons: np.ndarray  # `Kind.code`, or 0
    reports: np.ndarray  # of the watched objective
    durations: np.ndarray


class View(NamedTuple):
    """Some trials, with what is known of their space and objectives."""

    layout: Layout
    objectives: Objectives
    columns: Columns
    trials: Sequence[Trial]
    numbers: Callable[[np.ndarray], np.ndarray]  # from indices to `[trials, knobs]`

    def objective(self, which: str | int | None) -> int:
        """The position of an objective: by default the watched one."""
        return self.objectives.position(which, ResultsError)

    def scored(self, objective: int, *states: State) -> np.ndarray:
        """The trials in these states that have a finite score, best first.

        Pruned trials follow the completed ones, by how far they got.
        """
        columns = self.columns
        losses = self.objectives.losses(columns.scores)[:, objective]
        at = np.flatnonzero(
            np.isin(columns.states, [state.code for state in states]) & np.isfinite(losses)
        )
        pruned = columns.states[at] == State.PRUNED.code
        return at[np.lexsort((losses[at], -columns.reports[at] * pruned, pruned))]


def thinned(trials: np.ndarray, most: int, first: int = 0) -> np.ndarray:
    """At most `most` of some trials: the `first` ones, and the others evenly spaced."""
    if len(trials) <= most:
        return trials
    return np.append(
        trials[:first], trials[np.linspace(first, len(trials) - 1, most - first).astype(int)]
    )
