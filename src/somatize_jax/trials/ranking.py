"""The one rule for which trials are the best.

Only a completed trial that meets the constraints counts. With one objective the better score wins,
and a tie goes to the lower index. With several, the lower Pareto front wins, and then the trial
with more room on it.
"""

import numpy as np

from somatize_jax import pareto
from somatize_jax.state import State
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.table import Follower, TrialTable


def best_on(table: TrialTable, rows: Rows, objective: int) -> int:
    """The best of some trials on one objective."""
    losses = table.objectives.losses(table.scores[rows])[:, objective]
    return int(rows[losses == losses.min()].min())


def top(table: TrialTable, n: int, among: Rows | None = None) -> Rows:
    """The best `n` completed trials, best first: of all, or among some that are in order."""
    completed, goals = table.contenders(among), table.objectives.goals
    if not n:
        return completed[:0]
    scores = table.scores[completed]
    if len(goals) > 1:
        order = np.lexsort((-pareto.crowding(scores, goals), pareto.ranks(scores, goals)))
    elif n == 1 and len(completed):
        return np.array([best_on(table, completed, 0)])
    else:
        order = np.argsort(table.objectives.losses(scores)[:, 0], kind="stable")
    return completed[order[:n]]


def front(table: TrialTable, among: Rows | None = None) -> Rows:
    """The completed trials that no other beats: of all, or among some."""
    completed = table.contenders(among)
    return completed[pareto.front(table.scores[completed], table.objectives.goals)]


def in_order(table: TrialTable, objective: int, *states: State) -> Rows:
    """The trials in some states that have a finite score on an objective, best first.

    Pruned trials follow the others, by how far they got.
    """
    losses = table.objectives.losses(table.scores)[:, objective]
    wanted = np.isin(table.states, [state.code for state in states])
    rows = np.flatnonzero(wanted & np.isfinite(losses))
    pruned = table.states[rows] == State.PRUNED.code
    further = np.where(pruned, -table.report_counts(rows), 0)
    return rows[np.lexsort((losses[rows], further, pruned))]


def thinned(trials: Rows, most: int, first: int = 0) -> Rows:
    """At most `most` of some trials: the `first` ones, and the others evenly spaced."""
    if len(trials) <= most:
        return trials
    spaced = np.linspace(first, len(trials) - 1, most - first).astype(int)
    return np.append(trials[:first], trials[spaced])


class Leaders(Follower):
    """The best trial so far or, with several objectives, the Pareto front.

    Attributes:
        improved_at: How many trials had been committed when it last got better. A tie does not.
    """

    def _reset(self) -> None:
        self.rows: Rows = np.zeros(0, int)
        self.improved_at = 0

    def _extend(self, rows: Rows) -> None:
        table, contenders = self.table, self.table.contenders(rows)
        if not len(contenders):
            return
        before, candidates = self._scores(self.rows), np.append(self.rows, contenders)
        if len(table.objectives.goals) > 1:
            self.rows = front(table, candidates)
        else:
            self.rows = np.array([best_on(table, candidates, 0)])
        new = set(self._scores(self.rows)).difference(before)
        if new:
            first_with = dict(zip(self._scores(contenders[::-1]), contenders[::-1], strict=True))
            latest = np.flatnonzero(np.isin(rows, [first_with[scores] for scores in new])).max()
            self.improved_at = table.n_committed - len(rows) + int(latest) + 1

    def _scores(self, rows: Rows) -> list[tuple[float, ...]]:
        return list(map(tuple, self.table.scores[rows].tolist()))
