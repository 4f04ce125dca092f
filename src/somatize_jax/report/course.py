"""Plots of how a search went."""

from typing import Any

import numpy as np

from somatize_jax import pareto
from somatize_jax.errors import ResultsError
from somatize_jax.report.figures import COLOURS, DOTS, dots, figure, score_axis
from somatize_jax.report.view import View, thinned
from somatize_jax.state import State

_CURVES, _BARS = 150, 1000


def optimization_history(view: View, objective: int) -> Any:
    """Each completed trial's score, and the best so far."""
    scores, everyone = view.columns.scores[:, objective], view.scored(objective, State.COMPLETED)
    at, in_order = thinned(everyone, DOTS, 200), np.sort(everyone)
    best = np.minimum.accumulate(scores[in_order] * view.objectives.goals[objective].sign)
    steps = np.flatnonzero((np.diff(best, prepend=np.inf) < 0) | (in_order == in_order[-1:]))
    line = {
        "type": "scatter",
        "mode": "lines",
        "name": "best so far",
        "line": {"shape": "hv", "color": "#111827"},
    }
    line |= {"x": in_order[steps], "y": best[steps] * view.objectives.goals[objective].sign}
    axes = {"xaxis": {"title": "trial"}, "yaxis": score_axis(view, objective, scores[at])}
    return figure(
        "Optimization history",
        [dots(State.COMPLETED, at, at, scores[at]), line],
        len(at),
        len(everyone),
        **axes,
    )


def intermediate_values(view: View, objective: int) -> Any:
    """The trials' curves, with the pruned ones dashed."""
    columns, metric, traces, shown = view.columns, view.objectives.names[objective], [], 0
    values: list[Any] = []
    for state in (State.PRUNED, State.FAILED, State.RUNNING, State.COMPLETED):
        ranked = view.scored(objective, state)
        everyone = np.append(
            ranked, np.setdiff1d(np.flatnonzero(columns.states == state.code), ranked)
        )
        x: list[Any] = []
        y: list[Any] = []
        names: list[Any] = []
        reported = everyone[columns.reports[everyone] > 0]
        for index in thinned(reported, _CURVES, _CURVES // 3).tolist():
            curve = view.trials[index].metrics.get(metric, ())
            reports = thinned(np.arange(len(curve)), 200).tolist()
            x += [*(report + 1 for report in reports), None]
            y += [*(curve[report] for report in reports), None]
            names += [index] * (len(reports) + 1)
            shown += 1
        if x:
            line = {
                "color": COLOURS[state],
                "width": 1,
                "dash": "dash" if state is State.PRUNED else "solid",
            }
            marker = {"size": 3, "color": COLOURS[state]}
            traces.append(
                dots(state, np.array(names), x, y, mode="lines+markers", line=line, marker=marker)
            )
            values += y
    axes = {
        "xaxis": {"title": "report"},
        "yaxis": score_axis(view, objective, np.array(values, float)),
    }
    return figure("Intermediate values", traces, shown, int((columns.reports > 0).sum()), **axes)


def timeline(view: View) -> Any:
    """When each trial ran. Trials whose start is not known are laid end to end."""
    columns = view.columns
    everyone = np.flatnonzero((columns.states != State.PENDING.code) | (columns.durations > 0))
    at = thinned(everyone, _BARS)
    starts = np.array([view.trials[index].started for index in at.tolist()], float)
    if np.isnan(starts).any():
        starts = (np.cumsum(columns.durations) - columns.durations)[at]
    starts -= starts.min(initial=np.inf)
    traces = []
    for state, colour in COLOURS.items():
        if (own := columns.states[at] == state.code).any():
            marker = {"color": colour, "line": {"color": colour, "width": 1}}
            bars = {
                "y": at[own],
                "base": starts[own],
                "x": columns.durations[at[own]],
                "width": 0.8,
            }
            traces.append(
                {"type": "bar", "orientation": "h", "name": str(state), "marker": marker} | bars
            )
    axes = {"xaxis": {"title": "seconds"}, "yaxis": {"title": "trial"}}
    return figure(
        "Timeline", traces, len(at), len(everyone), barmode="overlay", showlegend=True, **axes
    )


def pareto_front(view: View, first: int, second: int) -> Any:
    """The completed trials on two objectives, with the front over all the objectives marked."""
    if len(view.objectives.goals) < 2:
        raise ResultsError("a Pareto front needs two objectives or more, and there is one.")
    everyone, scores = view.scored(first, State.COMPLETED), view.columns.scores
    on_front = pareto.front(scores[everyone], view.objectives.goals)
    front, rest = thinned(everyone[on_front], DOTS), thinned(everyone[~on_front], DOTS)
    traces = [
        dots(State.PENDING, rest, scores[rest, first], scores[rest, second], name="dominated"),
        dots(
            State.COMPLETED, front, scores[front, first], scores[front, second], name="Pareto front"
        ),
    ]
    axes = {
        "xaxis": score_axis(view, first, scores[everyone, first]),
        "yaxis": score_axis(view, second, scores[everyone, second]),
    }
    return figure("Pareto front", traces, len(front) + len(rest), len(everyone), **axes)
