"""The trials that one is held against, in a study whose cost for each trial must not grow.

A sweep judges whole waves at once, and can afford to look at every trial. A study judges one at a
time, so past a few thousand trials it looks at the latest and the best.
"""

from collections.abc import Callable

import numpy as np

from somatize_jax.state import State
from somatize_jax.trials import ranking
from somatize_jax.trials.curves import CurveColumn, Rows
from somatize_jax.trials.table import Follower, TrialTable

LATEST = 2048


class Arrivals(Follower):
    """The latest trials of one bracket that have ended, and had made a report with one label."""

    def __init__(
        self,
        table: TrialTable,
        column: CurveColumn,
        label: int,
        of_the_bracket: Callable[[Rows], Rows],
    ) -> None:
        super().__init__(table)
        self._column, self._label, self._of_the_bracket = column, label, of_the_bracket

    def with_running(self) -> Rows:
        """Those, and the trials of the bracket that have not ended, in order."""
        self.catch_up()
        return np.union1d(self._rows, self._of_the_bracket(self.table.unfinished()))

    def _reset(self) -> None:
        self._rows: Rows = np.zeros(0, int)

    def _extend(self, rows: Rows) -> None:
        rows = self._of_the_bracket(rows[self.table.states[rows] != State.DISCARDED.code])
        self._rows = np.append(self._rows, self._column.reaching(rows, self._label)[0])[-LATEST:]


class Evidence(Follower):
    """The latest trials that have ended and the best, from which forecasts are learned.

    Attributes:
        reports: How many reports all the trials that have ended have made.
    """

    def __init__(self, table: TrialTable, column: CurveColumn) -> None:
        super().__init__(table)
        self._column = column

    def rows(self) -> Rows:
        """The trials, in order."""
        self.catch_up()
        return np.union1d(self.table.committed[-LATEST:], self._best)

    def _reset(self) -> None:
        self._best: Rows = np.zeros(0, int)
        self.reports = 0

    def _extend(self, rows: Rows) -> None:
        self._best = best_of(self.table, np.append(self._best, rows))
        self.reports += int(self._column.lengths[telling(self.table, rows)].sum())


def best_of(table: TrialTable, rows: Rows) -> Rows:
    """The best of some trials on the watched objective, if any can be."""
    contenders, watched = table.contenders(rows), table.objectives.watched
    return np.array([ranking.best_on(table, contenders, watched)] if len(contenders) else [], int)


def telling(table: TrialTable, rows: Rows) -> Rows:
    """Those of some trials that a budget learns from. An infeasible one is not the one to beat."""
    states = table.states[rows]
    counts = (states == State.PRUNED.code) | (states == State.FAILED.code)
    completed = states == State.COMPLETED.code
    counts[completed] = table.feasible(rows[completed])
    return rows[counts]
