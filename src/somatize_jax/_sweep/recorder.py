"""Writing what the device reports into the table, and ending the trials that the policy ends."""

import dataclasses
import threading
import time
from collections.abc import Sequence

import numpy as np

from somatize_jax._sweep.plan import Plan
from somatize_jax._util.waiting import LOG
from somatize_jax.pruner.curves import Scoring
from somatize_jax.state import State
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.policy import StoppingPolicy, plain_endings, unless_diverged
from somatize_jax.trials.scoring import objective_scores
from somatize_jax.trials.table import Endings, TrialTable

_LOGGED_FAILURES = 5


@dataclasses.dataclass(frozen=True)
class Reports:
    """Some reports of a sweep, as flat arrays with an entry for each report of each trial.

    Attributes:
        index: The trial that made each.
        step: How many steps it had then taken.
        metrics: Each metric's values, over the folds and repeats. NaN for a trial that lacks it.
    """

    index: np.ndarray
    step: np.ndarray
    metrics: dict[str, np.ndarray]


class Recorder:
    """A sweep's table, with its policy. Jobs call it with `lock` held.

    Attributes:
        lengths: How many reports each trial has made.
        changed: Whether there is anything new since it was last set to False.
        closed: Set once the table has been handed over, after which no job may write to it.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._objectives = plan, plan.rules.objectives
        self.table: TrialTable = plan.rules.new_table(plan.space, plan.n_trials)
        self._cells = plan.n_trials * plan.training.reports
        self._watched = self.table.curve(self._objectives.watched_name, None, self._cells)
        self.policy = StoppingPolicy(plan.rules, self.table)
        self.lengths, self._heard = self._watched.lengths, np.zeros(plan.n_trials, np.int64)
        self.lock, self.changed, self.closed = threading.Lock(), False, False

    def reserve(self, rows: Rows, metrics: Sequence[str]) -> None:
        """Make room for all that some new trials will report."""
        for metric in metrics:
            self.table.curve(metric, None, self._cells).reserve(rows, self._plan.training.reports)
        self.table.fold_scores.reserve(rows, self._plan.inputs.runs)

    def running(self, rows: Rows) -> np.ndarray:
        """Which of some trials are running."""
        return self.table.states[rows] == State.RUNNING.code

    def steps_taken(self, rows: Rows) -> np.ndarray:
        """How many steps lie behind the reports of each of some trials."""
        training = self._plan.training
        return np.minimum(self.lengths[rows] * training.every, training.steps)

    def aggregated(self, runs: np.ndarray) -> np.ndarray:
        """`[metrics, trials, reports]`, from the device's `[trials, reports, runs, metrics]`."""
        signs = np.ones((runs.shape[-1], 1, 1))
        signs[: len(self._objectives.goals), 0, 0] = [goal.sign for goal in self._objectives.goals]
        losses = np.multiply(np.moveaxis(runs, -1, 0), signs[..., None], order="C")
        with np.errstate(invalid="ignore", over="ignore"):
            return signs * self._plan.aggregate.counted(losses, np).mean(axis=-1)

    def record(
        self,
        rows: Rows,
        metrics: Sequence[str],
        runs: np.ndarray,
        values: np.ndarray,
        lowest: np.ndarray,
    ) -> None:
        """Append reports to trials that have made equally many, and whose lowest loss was `lowest`.

        `runs` is what the device returned for them, and `values` what `aggregated` made of it.
        """
        table, first = self.table, self.lengths.item(rows[0])
        runs, watched = runs[..., self._objectives.watched], values[self._objectives.watched]
        if table.scoring is Scoring.LAST:
            table.fold_scores.put(rows, 0, runs[:, -1])
        elif table.scoring is Scoring.BEST:
            losses = np.fmin(watched * self._objectives.watched_goal.sign, np.inf)
            better = (losses.min(axis=1) < lowest) | (first == 0)
            table.fold_scores.put(rows[better], 0, runs[better, losses[better].argmin(axis=1)])
        else:
            means = table.fold_scores.matrix(rows) if first else np.zeros(runs[:, 0].shape)
            with np.errstate(invalid="ignore", over="ignore"):
                for count, latest in enumerate(runs.swapaxes(0, 1), first):
                    means = (means * count + latest) / (count + 1)
            table.fold_scores.put(rows, 0, means)
        for metric, reports in zip(metrics, values, strict=True):
            table.curve(metric).put(rows, first, reports)
        self.changed = True

    def spend(self, rows: Rows, seconds: float) -> None:
        """Share out the time of a call."""
        self.table.durations[rows] += seconds / len(rows)
        self.table.started[rows[self.table.started[rows] == 0]] = time.time() - seconds

    def judge(self, rows: Rows, room: int) -> None:
        """End those that should end, of trials that have just made the same report."""
        if self._plan.rules.judges:
            self.end(self.policy.judge(rows, room=room))
        if self.lengths[rows[0]] == self._plan.training.reports:
            self.end([plain_endings(rows[self.running(rows)], State.COMPLETED)])

    def end(self, endings: list[Endings]) -> None:
        """Write down how some trials end, with their scores."""
        for each in endings:
            self.score(each.rows)
            self.table.end(unless_diverged(self.table, each, self.table.scores[each.rows]))
            self.changed = True

    def fail(self, row: int, error: str) -> None:
        """End a trial whose own code raised on the device."""
        self.table.errors[row] = error
        self.end([plain_endings(np.array([row]), State.FAILED)])
        if len(self.table.errors) <= _LOGGED_FAILURES:
            LOG.warning("trial %d (%s) failed: %s", row, self.table.point(row), error)

    def score(self, rows: Rows) -> None:
        """Give some trials their scores as far as they have got."""
        self.table.scores[rows] = objective_scores(self.table, rows)
        self.table.scored[rows] = self.lengths[rows] > 0

    def news(self, rows: Rows) -> Reports:
        """The reports of some trials that have been made since this was last asked."""
        counts = self.lengths[rows] - self._heard[rows]
        index = np.repeat(rows, counts)
        offsets = np.cumsum(counts) - self.lengths[rows]
        positions = np.arange(len(index)) - np.repeat(offsets, counts)
        self._heard[rows], metrics = self.lengths[rows], {}
        for (metric, _), column in self.table.curves.items():
            metrics[metric], has = np.full(len(index), np.nan), column.has(index)
            metrics[metric][has] = column.value_at(index[has], positions[has])
        training = self._plan.training
        return Reports(index, np.minimum((positions + 1) * training.every, training.steps), metrics)
