"""Plots of how a search went."""

import numpy as np

from somatize_jax.errors import ResultsError
from somatize_jax.report.figures import (
    COLOURS,
    DOTS,
    Figure,
    dots,
    figure,
    score_axis,
    scored_dots,
)
from somatize_jax.state import State
from somatize_jax.trials import ranking
from somatize_jax.trials.ranking import in_order, thinned
from somatize_jax.trials.table import TrialTable

_CURVES, _BARS = 150, 1000


def optimization_history(table: TrialTable, objective: int) -> Figure:
    """Each completed trial's score, and the best so far."""
    scores, sign = table.scores[:, objective], table.objectives.goals[objective].sign
    completed = in_order(table, objective, State.COMPLETED)
    drawn, by_index = thinned(completed, DOTS, 200), np.sort(table.contenders(completed))
    lowest = np.minimum.accumulate(scores[by_index] * sign)
    corners = (np.diff(lowest, prepend=np.inf) < 0) | (by_index == by_index[-1:])
    best_so_far = {
        "type": "scatter",
        "mode": "lines",
        "name": "best so far",
        "line": {"shape": "hv", "color": "#111827"},
        "x": by_index[corners],
        "y": lowest[corners] * sign,
    }
    traces = [*scored_dots(table, drawn, drawn, scores[drawn]), best_so_far]
    axes = {"xaxis": {"title": "trial"}, "yaxis": score_axis(table, objective, scores[drawn])}
    return figure("Optimization history", traces, len(drawn), len(completed), **axes)


def intermediate_values(table: TrialTable, objective: int) -> Figure:
    """The trials' curves, with the pruned ones dashed."""
    has_curve = table.report_counts(np.arange(table.size)) > 0
    traces, shown, values = [], 0, np.zeros(0)
    for state in (State.PRUNED, State.FAILED, State.RUNNING, State.COMPLETED):
        ranked = in_order(table, objective, state)
        rows = np.append(ranked, np.setdiff1d(table.having(state), ranked))
        rows = thinned(rows[has_curve[rows]], _CURVES, _CURVES // 3)
        if len(rows):
            trials, x, y = np.hstack([_line(table, row, objective) for row in rows.tolist()])
            dash = "dash" if state is State.PRUNED else "solid"
            line = {"color": COLOURS[state], "width": 1, "dash": dash}
            marker = {"size": 3, "color": COLOURS[state]}
            traces.append(dots(state, trials, x, y, mode="lines+markers", line=line, marker=marker))
            shown, values = shown + len(rows), np.append(values, y)
    axes = {"xaxis": {"title": "report"}, "yaxis": score_axis(table, objective, values)}
    return figure("Intermediate values", traces, shown, int(has_curve.sum()), **axes)


def _line(table: TrialTable, row: int, objective: int) -> np.ndarray:
    """`[3, points]`: a curve's trial, reports and scores, and then a gap before the next curve."""
    curve = np.array(table.trial(row).metrics.get(table.objectives.names[objective], ()))
    reports = thinned(np.arange(len(curve)), 200)
    points = np.stack([np.full(len(reports), row), reports + 1, curve[reports]])
    return np.column_stack([points, [row, np.nan, np.nan]])


def timeline(table: TrialTable) -> Figure:
    """When each trial ran. Trials whose start is not known are laid end to end."""
    begun = np.flatnonzero((table.states != State.PENDING.code) | (table.durations > 0))
    drawn = thinned(begun, _BARS)
    starts = table.started[drawn]
    if not starts.all():
        starts = (np.cumsum(table.durations) - table.durations)[drawn]
    starts -= starts.min(initial=np.inf)
    traces = []
    for state, colour in COLOURS.items():
        own = table.states[drawn] == state.code
        if own.any():
            bars = {"y": drawn[own], "base": starts[own], "x": table.durations[drawn[own]]}
            marker = {"color": colour, "line": {"color": colour, "width": 1}}
            look = {"type": "bar", "orientation": "h", "width": 0.8, "marker": marker}
            traces.append(bars | look | {"name": str(state)})
    axes = {"xaxis": {"title": "seconds"}, "yaxis": {"title": "trial"}}
    return figure(
        "Timeline", traces, len(drawn), len(begun), barmode="overlay", showlegend=True, **axes
    )


def pareto_front(table: TrialTable, first: int, second: int) -> Figure:
    """The completed trials on two objectives, with the front over all the objectives marked."""
    if len(table.objectives.goals) < 2:
        raise ResultsError("a Pareto front needs two objectives or more, and there is one.")
    everyone, scores = in_order(table, first, State.COMPLETED), table.scores
    on_front = np.isin(everyone, ranking.front(table, everyone))
    front, rest = thinned(everyone[on_front], DOTS), thinned(everyone[~on_front], DOTS)
    behind = "dominated or infeasible" if table.constraints else "dominated"
    traces = [
        dots(State.PENDING, rest, scores[rest, first], scores[rest, second], name=behind),
        dots(
            State.COMPLETED, front, scores[front, first], scores[front, second], name="Pareto front"
        ),
    ]
    axes = {
        "xaxis": score_axis(table, first, scores[everyone, first]),
        "yaxis": score_axis(table, second, scores[everyone, second]),
    }
    return figure("Pareto front", traces, len(front) + len(rest), len(everyone), **axes)
