"""The one policy that ends trials. It puts a table's curves to the pruners and to the budget.

After each report the pruners speak, then `stop=`, then at a rung the budget. The policy only says
how trials end. The loop writes that down: a sweep in the table, and a study in its journal.
"""

import numpy as np

from somatize_jax import reason
from somatize_jax.budget import Auto
from somatize_jax.reason import Kind
from somatize_jax.state import State
from somatize_jax.trials import rivals
from somatize_jax.trials.curves import Fold, Rows
from somatize_jax.trials.forecasts import forecasts
from somatize_jax.trials.monitor import IncrementalMonitor, Monitor, monitor
from somatize_jax.trials.rules import StoppingRules
from somatize_jax.trials.scoring import curve_scores, violations
from somatize_jax.trials.table import Endings, TrialTable

_FIRST_COHORT, _COHORT_GROWTH = 8, 3
_RUNGS_FOLLOWED = 1024


class StoppingPolicy:
    """Says which of a table's trials end. Trials are compared at equal labels, in the same fold."""

    def __init__(
        self, rules: StoppingRules, table: TrialTable, one_at_a_time: bool = False
    ) -> None:
        """If trials are judged `one_at_a_time`, they are held against their `rivals` alone."""
        self._one_at_a_time = one_at_a_time
        self._arrivals: dict[tuple[Fold, int, int], rivals.Arrivals] = {}
        self._evidence: dict[Fold, rivals.Evidence] = {}
        self._rules, self._table, self._watched = rules, table, rules.objectives.watched_name
        self._monitors: dict[Fold, list[Monitor]] = {}
        self._rungs, self._cycle = list[int](), np.zeros(1, int)
        if rules.budget and rules.steps:
            self._rungs = rules.budget.rungs(rules.steps)[:-1]
            self._cycle = rules.budget.brackets(rules.steps)

    def brackets(self, rows: Rows) -> np.ndarray:
        """Each trial's bracket. Without a budget there is one."""
        return self._cycle[rows % len(self._cycle)]

    def cohorts(self, wave: Rows) -> list[tuple[Rows, list[int]]]:
        """The parts of a wave that run one after another, each with the rungs at which it is cut.

        They are its brackets. A forecast needs completed trials, so under `Budget.auto` they are
        stretches of the wave that are at most a few times as many as all the trials before them.
        """
        if not isinstance(self._rules.budget, Auto):
            brackets = self.brackets(wave)
            return [(wave[brackets == b], self.rungs(b)) for b in np.unique(brackets).tolist()]
        cohorts = []
        while len(wave):
            before = wave.item(0)
            cohort, wave = np.split(wave, [max(_FIRST_COHORT, _COHORT_GROWTH * before)])
            cohorts.append((cohort, self._rungs if before else []))
        return cohorts

    def rungs(self, bracket: int) -> list[int]:
        """The numbers of reports at which a bracket's trials are cut."""
        return self._rungs[bracket:]

    def judge(self, rows: Rows, fold: Fold = None, room: int = 1) -> list[Endings]:
        """Those that a pruner or `stop=` ends, of trials that have just made the same report.

        `room` is the most trials that any call will have, so that one compilation serves them all.
        """
        rules, column = self._rules, self._table.curve(self._watched, fold)
        reports, label = column.lengths.item(rows[0]), column.last_label(rows[0]) or 0
        endings = []
        for turn, judge in enumerate(self._monitors_of(fold)):
            kind, verdicts = judge.verdicts(rows, reports, label, room)
            codes, prunes = verdicts[:, reason.CODE], turn < len(rules.pruners)
            # Once all of a trial's work is done, there is nothing to save by pruning it.
            ends = codes == Kind.DIVERGED.code if prunes and reports == rules.steps else codes != 0
            if np.count_nonzero(ends):
                state = State.PRUNED if prunes else State.COMPLETED
                endings.append(self._endings(rows[ends], state, kind, verdicts[ends]))
                rows = rows[~ends]
                if not len(rows):
                    break
        return endings

    def cut(
        self, rows: Rows, fold: Fold = None, room: int = 0, before: int | None = None
    ) -> list[Endings]:
        """Those that the budget ends, of trials of one bracket that stand at the same report.

        With folds it speaks only in the first, since each cut keeps only a share of the trials.
        `room` is the most trials that any rung will have, if that is known. Forecasts are learned
        from the trials that have ended, and with `before` only from those of a lower index.
        """
        table, budget = self._table, self._rules.budget
        column = table.curve(self._watched, fold)
        reports = column.lengths.item(rows[0])
        if budget is None or reports not in self._rungs or column is not table.first_curve(rows[0]):
            return []
        bracket = self.brackets(rows[:1]).item()
        if reports not in self.rungs(bracket):
            return []
        if isinstance(budget, Auto):
            return self._pruned(rows, str(Kind.FORECAST), self._forecast(rows, fold, before))
        label = column.last_label(rows[0]) or 0
        field, counts = column.reaching(self._field(fold, label, bracket), label)
        scores = curve_scores(table, column, field, counts, table.scoring)
        if not table.constraints:
            verdicts = budget._cut(scores, field.searchsorted(rows), reports, room)
            return self._pruned(rows, *reason.unpack(verdicts))
        # Trials that are past a bound compete among themselves, and take no other's place.
        past, endings = np.any(violations(table, field) > 0, axis=1), []
        for side in (past, ~past):
            if len(own := rows[side[field.searchsorted(rows)]]):
                verdicts = budget._cut(scores[side], field[side].searchsorted(own), reports, room)
                endings += self._pruned(own, *reason.unpack(verdicts))
        return endings

    def _forecast(self, rows: Rows, fold: Fold, before: int | None) -> np.ndarray:
        """The verdicts of `Budget.auto`."""
        table, column, reports = self._table, self._table.curve(self._watched, fold), None
        if self._one_at_a_time:
            if fold not in self._evidence:
                self._evidence[fold] = rivals.Evidence(table, column)
            evidence = self._evidence[fold]
            ended, reports = evidence.rows(), evidence.reports
        else:
            ended = np.arange(table.size)[:before]
        watched, steps = table.objectives.watched, self._rules.steps or 1
        known = rivals.telling(table, ended)
        return forecasts(table, column, watched, rows, known, self._rungs, steps, reports).verdicts

    def _field(self, fold: Fold, label: int, bracket: int) -> Rows:
        """The trials among which to look for those that have reached a rung, in order."""
        table = self._table

        def of_the_bracket(rows: Rows) -> Rows:
            return rows[self.brackets(rows) == bracket]

        if not self._one_at_a_time:
            return of_the_bracket(np.arange(table.size))
        if (fold, label, bracket) not in self._arrivals:
            if len(self._arrivals) == _RUNGS_FOLLOWED:  # every trial has labels of its own
                self._arrivals.clear()
            column = table.curve(self._watched, fold)
            arrivals = rivals.Arrivals(table, column, label, of_the_bracket)
            self._arrivals[fold, label, bracket] = arrivals
        return self._arrivals[fold, label, bracket].with_running()

    def _pruned(self, rows: Rows, kind: str, verdicts: np.ndarray) -> list[Endings]:
        ends = np.flatnonzero(verdicts[: len(rows), reason.CODE])
        return [self._endings(rows[ends], State.PRUNED, kind, verdicts[ends])] if len(ends) else []

    def forget(self, row: int, fold: Fold) -> None:
        """Note that a trial's curve may have been rewritten since it was last judged."""
        for judge in self._monitors.get(fold, ()):
            judge.forget(row)

    def memory(self, rows: Rows, room: int) -> np.ndarray:
        """`[rows, judges, 2]`, with which a device can look for the next objection by itself."""
        return np.stack([judge.memory(rows, room) for judge in self._incremental()], axis=1)

    def bars(self, labels: range, size: int) -> np.ndarray:
        """`[size, judges, 2]`: what such a device needs of the other trials, at some labels."""
        bars = np.zeros((size, len(self._rules.judges), 2))
        for at, judge in enumerate(self._incremental()):
            if len(labels) and self._rules.judges[at].compares:
                bars[: len(labels), at] = list(map(judge.bar, labels))
        return bars

    def remember(self, rows: Rows, memory: np.ndarray, reports: int) -> None:
        """Take back the `memory` of so many reports from such a device."""
        for at, judge in enumerate(self._incremental()):
            judge.remember(rows, memory[:, at], reports)

    def _incremental(self) -> list[IncrementalMonitor]:
        return [each for each in self._monitors_of(None) if isinstance(each, IncrementalMonitor)]

    def _monitors_of(self, fold: Fold) -> list[Monitor]:
        if fold not in self._monitors:
            column = self._table.curve(self._watched, fold)
            self._monitors[fold] = [
                monitor(judge, self._table, column, self._one_at_a_time)
                for judge in self._rules.judges
            ]
        return self._monitors[fold]

    def _endings(self, rows: Rows, state: State, kind: str, verdicts: np.ndarray) -> Endings:
        diverged = verdicts[:, reason.CODE] == Kind.DIVERGED.code
        verdicts[~diverged, reason.CODE] = self._table.kind_code(kind)
        return Endings(rows, np.where(diverged, State.PRUNED.code, state.code), verdicts)


def plain_endings(rows: Rows, state: State) -> Endings:
    """Endings that no scheme gave a reason for."""
    return Endings(rows, np.full(len(rows), state.code), np.zeros((len(rows), len(reason.FIELDS))))


def unless_diverged(table: TrialTable, endings: Endings, scores: np.ndarray) -> Endings:
    """The same endings, except that no trial completes with a NaN or infinitely bad score."""
    usable = table.objectives.losses(scores) < np.inf
    if np.count_nonzero(usable) == usable.size:
        return endings
    diverged = (endings.states == State.COMPLETED.code) & ~usable.all(axis=1)
    reasons = np.where(diverged[:, None], 0, endings.reasons)
    reasons[diverged, reason.CODE] = Kind.DIVERGED.code
    reasons[diverged, reason.STEP] = table.report_counts(endings.rows[diverged])
    reasons[diverged, reason.VALUE] = scores[diverged, usable[diverged].argmin(axis=1)]
    return Endings(endings.rows, np.where(diverged, State.PRUNED.code, endings.states), reasons)
