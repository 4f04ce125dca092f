"""A table's trials in the form that a sampler takes: a `History`, or pairs for a user's own."""

import itertools
from typing import Any

import numpy as np

from somatize_jax import reason
from somatize_jax import sampler as samplers
from somatize_jax.budget.forecast import rungs_for
from somatize_jax.reason import Kind
from somatize_jax.sampler._model import transfer
from somatize_jax.sampler.history import History, forecast_steps
from somatize_jax.space import Point, allowed
from somatize_jax.state import State
from somatize_jax.trials import hints, ranking, rivals
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.forecasts import forecasts
from somatize_jax.trials.rules import StoppingRules
from somatize_jax.trials.scoring import violations
from somatize_jax.trials.table import Follower, TrialTable

Pairs = list[tuple[Point, Any]]

_REVISED = 256
_LONGEST, _BEST_KEPT, _LATEST_KEPT = 3072, 256, 1280
_TO_COMPARE = 4  # trials of its own, by which a search first judges a warm start
_LEAST_AGREEMENT = 0.3
_FOR_EACH_KNOB = 2  # further trials, after which its own say more than the related ones can


class PairsFollower(Follower):
    """For a user's own sampler: `(point, score)` for each feasible trial that is in the space.

    Those of a warm start go first.
    """

    def __init__(self, table: TrialTable, warm_start: hints.WarmStart | None) -> None:
        super().__init__(table)
        self._related: Pairs = []
        if warm_start:
            scores = [tuple(x) if len(x) > 1 else x[0] for x in warm_start.scores.tolist()]
            pairs = zip(warm_start.points(table.space), scores, strict=True)
            inside = self._in_space(warm_start.numbers, warm_start.distances)
            self._related = list(itertools.compress(pairs, inside))

    def with_running(self, rows: Rows) -> Pairs:
        """The pairs, and then some trials that have not ended."""
        return self._pairs + [(point, None) for _, point in self._points(rows)]

    def _reset(self) -> None:
        self._pairs = list(self._related)

    def _extend(self, rows: Rows) -> None:
        contenders = self._points(self.table.contenders(rows))
        self._pairs += [(point, self.table.score(row)) for row, point in contenders]

    def _points(self, rows: Rows) -> list[tuple[int, Point]]:
        numbers, layout = self.table.numbers(rows), self.table.space.layout
        inside = self._in_space(numbers, self.table.points.distances(rows))
        each = zip(rows[inside].tolist(), numbers[inside].tolist(), strict=True)
        return [(row, Point(layout, own)) for row, own in each]

    def _in_space(self, numbers: np.ndarray, distances: np.ndarray) -> np.ndarray:
        return (distances == 0) & allowed.holds(self.table.space.layout, numbers)


class HistoryFollower(Follower):
    """The committed trials as a `History`, with a forecast for the score of each pruned one.

    Ranking pruned trials last would teach a sampler to look for those that start fast. The first
    trials' forecasts are made again whenever there are more trials, up to `_REVISED` of them. Each
    later trial's is made once, from the trials before it. Either way the history depends on the
    committed trials alone, and not on when it was asked for.

    Trials that lie outside the space, and those of a warm start, are only `hints`. Unless
    `n_trials` is given, a long history is thinned to its best and latest, if the sampler allows.
    """

    def __init__(
        self,
        table: TrialTable,
        rules: StoppingRules,
        sampler: samplers.Base,
        n_trials: int | None,
        warm_start: hints.WarmStart | None,
    ) -> None:
        super().__init__(table)
        self._sampler, self._steps, self._warm_start = sampler, rules.steps, warm_start
        self._capacity = sampler._history_capacity(n_trials) if n_trials else None
        self._thins = not n_trials

    def with_running(self, rows: Rows) -> History:
        """The history, and then some trials that have not ended."""
        table, history = self.table, self._history
        if len(history) < hints.MOST and (self._warm_start or table.points.spaces != [table.space]):
            history = self._with_hints(history)
        return history._with_running(table.numbers(rows)) if len(rows) else history

    def _with_hints(self, history: History) -> History:
        table, completed = self.table, self.table.having(State.COMPLETED, self.table.committed)
        distances = table.points.distances(completed)
        moved = completed[distances > 0]
        # The nearest say the most, and of those the best.
        near = moved[distances[distances > 0].argsort(kind="stable")][: 4 * hints.MOST]
        ranked = ranking.top(table, len(near), np.sort(near))
        moved = hints.chosen(np.append(ranked, np.setdiff1d(near, ranked)), hints.MOST)
        measured = np.hstack([table.scores[moved], violations(table, moved)])
        found = [(table.numbers(moved), measured, hints.DOUBT * table.points.distances(moved))]
        if self._warm_start:
            found += self._related(self._warm_start, completed[distances == 0], len(moved))
        numbers, scores, doubts = map(np.concatenate, zip(*found, strict=True))
        return history._after_hints(numbers, scores, doubts) if len(numbers) else history

    def _related(
        self, related: hints.WarmStart, own: Rows, taken: int
    ) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """A warm start's hints, unless the search's `own` trials disagree with them."""
        table, losses = self.table, self.table.objectives.losses
        own = own[np.isfinite(table.scores[own]).all(axis=1)]
        if not _TO_COMPARE <= len(own) < _TO_COMPARE + _FOR_EACH_KNOB * len(table.space):
            return []
        guessed, deviations, agreement = transfer.transferred(
            table.space,
            (related.numbers, losses(related.scores)),
            (table.numbers(own), losses(table.scores[own])),
        )
        if agreement < _LEAST_AGREEMENT:
            return []
        unknown = np.full((len(guessed), len(table.constraints)), np.nan)
        # A doubt is of the logarithm of how far a score is behind the best, plus a lower quartile.
        every = np.vstack([guessed, losses(table.scores[own])])
        behind = every - every.min(axis=0)
        scale = behind[: len(guessed)] + np.quantile(behind, 0.25, axis=0) + 1e-300
        unsure = np.minimum((deviations / scale).max(axis=1), 1e3)
        doubts = np.hypot(hints.DOUBT * related.distances, unsure)
        kept = hints.chosen(np.arange(len(guessed)), hints.MOST - taken)
        return [(related.numbers[kept], np.hstack([losses(guessed), unknown])[kept], doubts[kept])]

    def _reset(self) -> None:
        table = self.table
        counts = len(table.objectives.names), len(table.constraints)
        self._history = History.empty(table.space, self._capacity, *counts)
        self._rows: list[int] = []  # the trials in the history
        self._evidence: tuple[int, Rows] = 0, np.zeros(0, int)

    def _extend(self, rows: Rows) -> None:
        committed = self.table.committed
        start = len(committed) - len(rows)
        if start < _REVISED and len(self._pruned(committed[:start])):
            self._reset()
            start = 0
        while start < len(committed):
            if start < _REVISED:
                seen = stop = _REVISED
            else:  # trials share their evidence in blocks, so that a large wave takes few fits
                block = 1 << (start.bit_length() - 4)
                seen = start - start % block
                stop = seen + block
            if self._thins and len(self._rows) < _LONGEST:
                stop = min(stop, start + _LONGEST - len(self._rows))
            self._append(committed[start:stop], self._evidence_of(committed[:seen]))
            start = stop
            if self._thins and len(self._rows) == _LONGEST:
                self._thin()

    def _evidence_of(self, seen: Rows) -> Rows:
        """The latest of some trials, and the best."""
        if len(seen) <= rivals.LATEST:
            return seen
        if self._evidence[0] != len(seen):
            best = rivals.best_of(self.table, seen)
            latest = seen[-rivals.LATEST :]
            self._evidence = len(seen), np.append(np.setdiff1d(best, latest), latest)
        return self._evidence[1]

    def _thin(self) -> None:
        if self._sampler._needs_every_trial(self._history):
            return
        rows = np.array(self._rows)
        kept = np.isin(rows, ranking.top(self.table, _BEST_KEPT, np.sort(rows)))
        kept[-_LATEST_KEPT:] = True
        self._history, self._rows = self._history._only(np.flatnonzero(kept)), rows[kept].tolist()

    def _append(self, rows: Rows, evidence: Rows) -> None:
        table = self.table
        rows = self._seen(rows)
        scores, states, steps = table.scores[rows], table.states[rows], table.report_counts(rows)
        states[table.reasons[rows, reason.CODE] == Kind.DIVERGED.code] = State.FAILED.code
        pruned = np.flatnonzero((states == State.PRUNED.code) & (steps > 0))
        if len(pruned):
            told, doubts = self._forecasts(rows[pruned], self._seen(evidence))
            known = ~np.isnan(told).any(axis=1)
            at = pruned[known]
            scores[at], states[at] = told[known], State.COMPLETED.code
            steps[at] = forecast_steps(doubts[known])
        self._rows += rows.tolist()
        if table.constraints:
            scores = np.hstack([scores, violations(table, rows)])
        self._history = self._history._extended(table.numbers(rows), scores, states, steps)

    def _seen(self, rows: Rows) -> Rows:
        """Those of some trials that lie in the space, and have not been discarded."""
        table = self.table
        return rows[
            (table.states[rows] != State.DISCARDED.code) & (table.points.distances(rows) == 0)
        ]

    def _pruned(self, rows: Rows) -> Rows:
        pruned = self.table.having(State.PRUNED, rows)
        return pruned[self.table.reasons[pruned, reason.CODE] != Kind.DIVERGED.code]

    def _forecasts(self, rows: Rows, evidence: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The scores `[rows, objectives]` to tell, with NaN for no forecast, and their doubts."""
        table, names = self.table, self.table.objectives.names
        scores, doubts = np.full((len(rows), len(names)), np.nan), np.zeros(len(rows))
        completed, pruned = table.having(State.COMPLETED, evidence), self._pruned(evidence)
        if len(completed) and all(map(table.folds, names)):
            for objective, name in enumerate(names):
                column = table.curves[name, table.folds(name)[0]]
                steps = self._steps or max(column.lengths[completed].max(), 1)
                rungs = rungs_for(column.lengths[pruned])
                found = forecasts(table, column, objective, rows, evidence, rungs, steps)
                scores[:, objective], doubts = found.scores, np.maximum(doubts, found.doubts)
        return scores, doubts
