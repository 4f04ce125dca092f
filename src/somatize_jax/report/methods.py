"""The tables and plots, as methods of anything that has a view of its trials."""

from collections.abc import Sequence
from typing import Any

from somatize_jax.report import course, importance, knobs, table
from somatize_jax.report.view import View


class Reported:
    """What a study and a sweep's results can draw."""

    def view(self) -> View:
        """The trials as they stand now."""
        raise NotImplementedError

    def trials_dataframe(self) -> Any:
        """A pandas frame with a row for each trial, and a `params.name` column for each knob."""
        return table.dataframe(self.view())

    def param_importances(self, objective: str | int | None = None) -> dict[str, float]:
        """Each knob's share of an objective's variation, largest first."""
        return importance.importances(*self._on(objective))

    def plot_optimization_history(self, objective: str | int | None = None) -> Any:
        """A plotly figure of each completed trial's score, and the best so far."""
        return course.optimization_history(*self._on(objective))

    def plot_intermediate_values(self, objective: str | int | None = None) -> Any:
        """A plotly figure of the trials' curves, with the pruned ones dashed."""
        return course.intermediate_values(*self._on(objective))

    def plot_timeline(self) -> Any:
        """A plotly figure of when each trial ran."""
        return course.timeline(self.view())

    def plot_pareto_front(self, x: str | int = 0, y: str | int = -1) -> Any:
        """A plotly figure of two objectives: by default the first and the last."""
        view = self.view()
        return course.pareto_front(view, view.objective(x), y if y == -1 else view.objective(y))

    def plot_param_importances(self, objective: str | int | None = None) -> Any:
        """A plotly figure of `param_importances`."""
        return knobs.param_importances(*self._on(objective))

    def plot_slice(
        self, params: Sequence[str] | None = None, objective: str | int | None = None
    ) -> Any:
        """A plotly figure of the score against each of `params`."""
        return knobs.slices(*self._on(objective), params)

    def plot_parallel_coordinate(
        self, params: Sequence[str] | None = None, objective: str | int | None = None
    ) -> Any:
        """A plotly figure with a line for each completed trial through `params`."""
        return knobs.parallel_coordinate(*self._on(objective), params)

    def _on(self, objective: str | int | None) -> tuple[View, int]:
        view = self.view()
        return view, view.objective(objective)
