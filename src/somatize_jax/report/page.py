"""A search as one HTML page that needs no network."""

import html
from collections.abc import Iterable

import numpy as np

from somatize_jax._util.extras import need
from somatize_jax.report import advice, export, knobs, progress
from somatize_jax.trials.table import TrialTable

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #111827 }
body { max-width: 1100px; margin: 2rem auto; padding: 0 1rem }
pre, .scroll { overflow-x: auto }
pre { background: #f3f4f6; padding: 1rem; border-radius: 6px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { text-align: left; padding: .25rem .75rem; border-bottom: 1px solid #e5e7eb }
"""


def page(table: TrialTable, title: str, summary: str, best: list[int]) -> str:
    """The summary, the advice, a table of the `best` trials, and every plot that applies."""
    several, watched = len(table.objectives.goals) > 1, table.objectives.watched
    figures = [progress.pareto_front(table, 0, 1)] if several else []
    figures += [
        progress.optimization_history(table, at) for at in range(len(table.objectives.goals))
    ]
    figures += [knobs.param_importances(table, watched), knobs.slices(table, watched, None)]
    figures += [knobs.parallel_coordinate(table, watched, None)]
    if table.report_counts(np.arange(table.size)).max(initial=0) > 1:
        figures += [progress.intermediate_values(table, watched)]
    figures += [progress.timeline(table)]
    options = {"full_html": False, "include_plotlyjs": False, "config": {"displaylogo": False}}
    plots = "\n".join(
        one.to_html(default_height=one.layout.height or 450, **options) for one in figures
    )
    cells = export.columns(table, np.array(best, int))
    cells = {
        key: column.tolist()
        for key, column in cells.items()
        if key not in ("state", "reason", "error", "feasible")
    }
    rows = "\n".join(
        [_row("th", cells), *(_row("td", row) for row in zip(*cells.values(), strict=True))]
    )
    items = "".join(f"<li>{html.escape(each)}</li>" for each in advice.advice(table))
    advised = f"<h2>Advice</h2><ul>{items}</ul>" if items else ""
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{html.escape(title)}</title><style>{_STYLE}</style>
<script>{need("plotly.offline", "plots").get_plotlyjs()}</script></head>
<body><h1>{html.escape(title)}</h1><pre>{html.escape(summary)}</pre>
{advised}
<h2>Best trials</h2><div class="scroll"><table>{rows}</table></div>
{plots}
</body></html>
"""


def _row(tag: str, values: Iterable[object]) -> str:
    texts = (f"{x:.6g}" if isinstance(x, float) and x == x else export.text(x) for x in values)
    return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"
