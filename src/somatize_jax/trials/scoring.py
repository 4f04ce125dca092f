"""How a trial's curves become its scores."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from somatize_jax.pruner.curves import Scoring
from somatize_jax.trials.curves import CurveColumn, Fold, Rows

if TYPE_CHECKING:
    from somatize_jax.trials.table import TrialTable


def curve_scores(
    table: TrialTable, column: CurveColumn, rows: Rows, lengths: np.ndarray, scoring: Scoring
) -> np.ndarray:
    """The score of the first `lengths` reports of each curve, or NaN for none."""
    scores = np.full(len(rows), np.nan)
    if scoring is Scoring.LAST:
        some = lengths > 0
        scores[some] = column.value_at(rows[some], lengths[some] - 1)
        return scores
    for same, reports in column.by_length(rows, lengths):
        scores[same] = scoring.of(reports, table.objectives.watched_goal)
    return scores


def objective_scores(
    table: TrialTable, rows: Rows, fold: Fold = None, reports: int | None = None
) -> np.ndarray:
    """`[rows, objectives]`: the scores in one fold, at the end or after so many `reports`.

    Under `score="best"`, every objective is read where the watched one was best.
    """
    objectives = table.objectives
    watched = table.curve_or_empty(objectives.watched_name, fold)
    lengths = watched.lengths[rows]
    if reports is not None:
        lengths = np.minimum(lengths, reports)
    scores = np.empty((len(rows), len(objectives.names)))
    scores[:, objectives.watched] = best = curve_scores(
        table, watched, rows, lengths, table.scoring
    )
    for at, metric in enumerate(objectives.names):
        if at != objectives.watched:
            column, scoring = table.curve_or_empty(metric, fold), table.scoring
            counts = column.lengths[rows]
            if scoring is Scoring.BEST:
                counts = _counts_at(column, watched, rows, _scored_at(watched, rows, lengths, best))
                scoring = Scoring.LAST
            elif reports is not None:
                counts = _counts_at(column, watched, rows, lengths)
            scores[:, at] = curve_scores(table, column, rows, counts, scoring)
    return scores


def trial_scores(table: TrialTable, row: int) -> tuple[list[float | None], list[float]]:
    """One trial's score on each objective that it has reported, and its folds' on the watched one.

    An objective that was reported only in folds gets the mean of the folds' scores.
    """
    rows, names = np.array([row]), table.objectives.names
    reported = [key for key, column in table.curves.items() if column.lengths[row]]
    folds = dict.fromkeys(fold for metric, fold in reported if metric in names)
    by_fold = {fold: objective_scores(table, rows, fold)[0].tolist() for fold in folds}
    scores: list[float | None] = []
    fold_scores: list[float] = []
    for at, name in enumerate(names):
        own = [fold for metric, fold in reported if metric == name]
        each = [by_fold[fold][at] for fold in sorted(fold for fold in own if fold is not None)]
        if at == table.objectives.watched:
            fold_scores = each
        if None in own:
            scores.append(by_fold[None][at])
        else:
            scores.append(sum(each) / len(each) if each else None)
    return scores, fold_scores


def other_metrics(table: TrialTable, rows: Rows) -> dict[str, np.ndarray]:
    """Each metric that is no objective, as `metric_values` gives it."""
    names = dict.fromkeys(name for name, _ in table.curves if name not in table.objectives.names)
    return {metric: metric_values(table, rows, metric)[0] for metric in names}


def metric_values(table: TrialTable, rows: Rows, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """A metric's last report, or under "best" that beside the best; and which trials have one."""
    total, folds = np.zeros(len(rows)), np.zeros(len(rows))
    whole = table.curves.get((metric, None))
    for fold in table.folds(metric):
        column = table.curves[metric, fold]
        counts = column.lengths[rows]
        watched = table.curves.get((table.objectives.watched_name, fold))
        if table.scoring is Scoring.BEST and watched:
            lengths = watched.lengths[rows]
            best = curve_scores(table, watched, rows, lengths, Scoring.BEST)
            counts = _counts_at(column, watched, rows, _scored_at(watched, rows, lengths, best))
        if fold is not None and whole:  # a curve of the whole trial goes before the folds' mean
            counts = np.where(whole.lengths[rows], 0, counts)
        total += np.where(counts, curve_scores(table, column, rows, counts, Scoring.LAST), 0)
        folds += counts > 0
    return total / np.where(folds, folds, np.nan), folds > 0


def violations(table: TrialTable, rows: Rows) -> np.ndarray:
    """`[rows, bounds]`: how far some trials are past each bound, as far as they have got.

    It is NaN for a metric that has not been reported, and infinite for one that is NaN.
    """
    found = np.empty((len(rows), len(table.constraints)))
    for at, (metric, sign, limit) in enumerate(table.constraints.bounds):
        if metric in table.objectives.names:
            values = table.scores[rows, table.objectives.names.index(metric)]
            known = table.scored[rows]
        else:
            values, known = metric_values(table, rows, metric)
        found[:, at] = np.where(known & np.isnan(values), np.inf, sign * (values - limit))
    return found


def _scored_at(
    watched: CurveColumn, rows: Rows, lengths: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """How many reports each trial had made when it first had its score. All, if it is NaN."""
    counts = lengths.copy()
    for same, reports in watched.by_length(rows, lengths):
        hits = reports == scores[same, None]
        counts[same] = np.where(hits.any(axis=1), hits.argmax(axis=1) + 1, reports.shape[1])
    return counts


def _counts_at(
    column: CurveColumn, watched: CurveColumn, rows: Rows, reports: np.ndarray
) -> np.ndarray:
    """How many reports of a metric go with so many of the watched one. At least one, if any."""
    counts, known = column.lengths[rows], (reports > 0) & (column.lengths[rows] > 0)
    labels = watched.label_at(rows[known], reports[known] - 1)
    counts[known] = np.maximum(column.count_up_to(rows[known], labels), 1)
    return counts
