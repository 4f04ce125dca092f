"""What the plots share: their look, their axes, and keeping users' text from being markup."""

import html
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from somatize_jax._util.extras import need
from somatize_jax.space.slot import Slot
from somatize_jax.state import State
from somatize_jax.trials.table import TrialTable

Figure = Any
"""A `plotly.graph_objects.Figure`. plotly is optional, and has no type annotations."""

DOTS = 4000
"""The most trials that one panel draws. A browser is slow with more, and an eye gains nothing."""

COLOURS = {
    State.COMPLETED: "#2563eb",
    State.PRUNED: "#f59e0b",
    State.FAILED: "#dc2626",
    State.RUNNING: "#16a34a",
    State.PENDING: "#9ca3af",
    State.DISCARDED: "#e5e7eb",
}


def plain(text: str) -> str:
    """Text that plotly shows as it is. It would otherwise read tags in it."""
    return html.escape(text, quote=False)


def figure(
    title: str, traces: list[dict[str, Any]], shown: int, of: int, **layout: object
) -> Figure:
    """A plotly figure, which says so if it leaves trials out or has none."""
    if shown < of:
        title += f" ({shown:,} of {of:,} trials drawn)"
    if not shown:
        middle = {"x": 0.5, "y": 0.5, "xref": "paper", "yref": "paper", "showarrow": False}
        layout["annotations"] = [middle | {"text": "No trials to show"}]
    return need("plotly.graph_objects", "plots").Figure(
        traces, {"title": title, "template": "plotly_white"} | layout
    )


def dots(
    state: State, trials: np.ndarray, x: ArrayLike, y: ArrayLike, **more: object
) -> dict[str, Any]:
    """Some trials of one state, as markers."""
    marker = {
        "color": COLOURS[state],
        "size": 6,
        "opacity": 0.75 if state is State.COMPLETED else 0.4,
    }
    hover = {
        "customdata": trials,
        "hovertemplate": "trial %{customdata}<br>%{x}, %{y}<extra></extra>",
    }
    return (
        {"type": "scatter", "mode": "markers", "name": str(state), "x": x, "y": y, "marker": marker}
        | hover
        | more
    )


def scored_dots(
    table: TrialTable, trials: np.ndarray, x: np.ndarray, y: np.ndarray, **more: object
) -> list[dict[str, Any]]:
    """Some completed trials as markers, with the infeasible ones in grey."""
    meets = table.feasible(trials)
    traces = [dots(State.COMPLETED, trials[meets], x[meets], y[meets], **more)]
    if not meets.all():
        named = more | {"name": "infeasible"}
        traces.append(dots(State.PENDING, trials[~meets], x[~meets], y[~meets], **named))
    return traces


def score_axis(table: TrialTable, objective: int, values: np.ndarray) -> dict[str, Any]:
    """An axis for scores: logarithmic if they are positive and a few would squash the rest."""
    values = values[np.isfinite(values)]
    log = len(values) and values.min() > 0 and values.max() / 10 > np.median(values)
    return {
        "title": plain(table.objectives.names[objective]),
        "type": "log" if log else "linear",
        "exponentformat": "e",
    }


def knob_axis(slot: Slot) -> dict[str, Any]:
    """An axis for a knob's numbers."""
    axis = {
        "title": plain(slot.name),
        "type": "log" if slot.scale == "log" else "linear",
        "exponentformat": "e",
    }
    if slot.options:
        return axis | ticks(slot) | {"range": [-0.5, len(slot.options) - 0.5]}
    return axis


def ticks(slot: Slot) -> dict[str, Any]:
    """A choice's options as the labels of their positions; at most 30 of them."""
    positions = range(0, len(slot.options), -(-len(slot.options) // 30))
    return {
        "tickvals": list(positions),
        "ticktext": [plain(slot.option_names[at]) for at in positions],
    }
