"""Putting a table's curves to the forecaster, for the stopping policy and the sampler's feed."""

import numpy as np

from somatize_jax.budget.forecast import Forecaster, Forecasts, Trials
from somatize_jax.pruner.curves import Scoring
from somatize_jax.state import State
from somatize_jax.trials.curves import CurveColumn, Rows
from somatize_jax.trials.scoring import curve_scores
from somatize_jax.trials.table import TrialTable


def forecasts(
    table: TrialTable,
    column: CurveColumn,
    objective: int,
    rows: Rows,
    evidence: Rows,
    rungs: list[int],
    steps: int,
    reports: int | None = None,
) -> Forecasts:
    """Where some trials will end on an objective, by what the `evidence` trials have shown.

    Curves are compared after equal numbers of reports, which are equal shares of their runs.
    `reports` is how many the whole search has made, if that is more than the evidence has.
    """
    scoring = table.scoring
    if scoring is Scoring.BEST and objective != table.objectives.watched:
        scoring = Scoring.LAST
    forecaster = Forecaster(table.objectives.goals[objective], table.space, rungs, steps, scoring)

    def finals(rows: Rows) -> np.ndarray:
        completed = table.states[rows] == State.COMPLETED.code
        return np.where(completed, table.scores[rows, objective], np.nan)

    def trials(rows: Rows) -> Trials:
        numbers, lengths = table.numbers(rows), column.lengths[rows]
        return Trials(rows, numbers, column.matrix(rows), lengths, finals(rows))

    lengths = column.lengths[evidence]
    latest = curve_scores(table, column, evidence, lengths, Scoring.LAST)
    known = evidence[forecaster.choose(finals(evidence), latest, lengths)]
    return forecaster(trials(known), trials(rows), reports or lengths.sum())
