"""Plots of how the knobs bear on the score."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from somatize_jax.report.figures import (
    COLOURS,
    DOTS,
    Figure,
    figure,
    knob_axis,
    plain,
    score_axis,
    scored_dots,
    ticks,
)
from somatize_jax.report.importance import importances
from somatize_jax.state import State
from somatize_jax.trials.ranking import in_order, thinned
from somatize_jax.trials.table import TrialTable

_KNOBS, _ACROSS = 12, 4


def param_importances(table: TrialTable, objective: int) -> Figure:
    """Each knob's share of the score's variation."""
    shares = dict(list(importances(table, objective).items())[:30])
    bars: dict[str, Any] = {
        "type": "bar",
        "orientation": "h",
        "x": list(shares.values()),
        "y": list(map(plain, shares)),
    }
    bars |= {
        "marker": {"color": COLOURS[State.COMPLETED]},
        "texttemplate": "%{x:.0%}",
        "textposition": "outside",
        "cliponaxis": False,
    }
    axes = {
        "xaxis": {"title": "importance", "tickformat": ".0%"},
        "yaxis": {"autorange": "reversed", "type": "category"},
    }
    return figure("Knob importances", [bars], len(shares), len(shares), **axes)


def slices(table: TrialTable, objective: int, knobs: Sequence[str] | None) -> Figure:
    """The score against each knob, for the trials in which it is active."""
    everyone, positions = (
        in_order(table, objective, State.COMPLETED),
        _chosen(table, objective, knobs),
    )
    rows = thinned(everyone, DOTS // 2, 200)
    numbers, scores = table.points.own_numbers(rows), table.scores[rows, objective]
    across, traces, layout = min(len(positions), _ACROSS), [], {}
    for panel, position in enumerate(positions):
        suffix = str(panel + 1) if panel else ""  # as plotly numbers its axes
        active = ~np.isnan(numbers[:, position])
        axes = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}
        x, y = numbers[active, position], scores[active]
        traces += scored_dots(table, rows[active], x, y, **axes)
        layout[f"xaxis{suffix}"] = knob_axis(table.space.layout[position])
        layout[f"yaxis{suffix}"] = y_axis = score_axis(table, objective, scores)
        if panel:
            y_axis["matches"] = "y"
        if panel % across:
            y_axis |= {"title": None, "showticklabels": False}
    down = -(-len(positions) // across)
    grid = {"rows": down, "columns": across, "pattern": "independent", "xgap": 0.12, "ygap": 0.35}
    return figure(
        "Slices",
        traces,
        len(rows),
        len(everyone),
        grid=grid,
        showlegend=False,
        height=180 + 270 * down,
        **layout,
    )


def parallel_coordinate(table: TrialTable, objective: int, knobs: Sequence[str] | None) -> Figure:
    """A line for each completed trial through its knobs, darker where its score is better."""
    everyone = in_order(table, objective, State.COMPLETED)
    rows = thinned(everyone, DOTS // 2, 200)
    if not len(rows):
        return figure("Parallel coordinates", [], 0, 0)
    numbers, scores = table.points.own_numbers(rows), table.scores[rows, objective]
    axes = [_dimension(score_axis(table, objective, scores), scores)]
    for position in _chosen(table, objective, knobs):
        slot = table.space.layout[position]
        axes.append(
            _dimension(knob_axis(slot), numbers[:, position], ticks(slot) if slot.options else None)
        )
    line = {
        "color": -np.arange(len(rows)),
        "colorscale": [[0, "#dbeafe"], [0.8, "#60a5fa"], [1, "#172554"]],
    }
    trace = {"type": "parcoords", "dimensions": axes, "line": line}
    return figure("Parallel coordinates", [trace], len(rows), len(everyone), margin={"t": 110})


def _dimension(
    axis: dict[str, Any], values: np.ndarray, marks: dict[str, Any] | None = None
) -> dict[str, Any]:
    """These axes have no log type and no missing values, so both are drawn by hand."""
    log, absent = axis["type"] == "log", np.isnan(values)
    log &= not (values <= 0).any()  # as under an earlier space's scale
    values = np.log10(values) if log else values
    low, high = (0.0, 0.0) if absent.all() else (np.nanmin(values), np.nanmax(values))
    if marks is None:
        spots = np.unique(values[~absent])
        spots = np.linspace(low, high, 5) if len(spots) > 8 else spots
        marks = {
            "tickvals": spots.tolist(),
            "ticktext": [f"{10**x if log else x:.3g}" for x in spots],
        }
    if absent.any():
        below = min([low, *marks["tickvals"]]) - ((high - low) / 8 or 1)
        values = np.where(absent, below, values)
        marks = {
            "tickvals": [below, *marks["tickvals"]],
            "ticktext": ["inactive", *marks["ticktext"]],
        }
    return {"label": axis["title"], "values": values} | marks


def _chosen(table: TrialTable, objective: int, knobs: Sequence[str] | None) -> list[int]:
    """The knobs that were asked for, or else all, or in a large space the most important."""
    if not knobs:
        knobs = list(table.space.layout.positions)
        if len(knobs) > _KNOBS:
            knobs = (list(importances(table, objective)) or knobs)[:_KNOBS]
    return [
        table.space.layout.position(knob) for knob in ([knobs] if isinstance(knobs, str) else knobs)
    ]
