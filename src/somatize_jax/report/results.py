"""What a study and a sweep's results both offer: their best trials, and tables and plots of all."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from somatize_jax import limits, reason
from somatize_jax._util import checks, notation
from somatize_jax._util.lazy import Lazy
from somatize_jax.errors import ResultsError
from somatize_jax.report import advice, export, importance, knobs, progress
from somatize_jax.report.figures import Figure
from somatize_jax.space import Space
from somatize_jax.state import STATES, State
from somatize_jax.trials import ranking
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.table import TrialTable
from somatize_jax.trials.trial import Trial

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")


class Results:
    """The trials of a search. Plots need the `plots` extra, and are plotly figures.

    Attributes:
        space: The knobs.
        objectives: The metrics that are optimised, as `names` and `goals`.
    """

    space: Space
    objectives: Objectives
    _table: TrialTable

    @property
    def trials(self) -> Sequence[Trial]:
        """Every trial, in the order of their indices. Each is made when it is read."""
        return self._read(lambda table: Lazy(table.size, table.trial, "trials"))

    @property
    def best_trial(self) -> Trial:
        """The completed, feasible trial with the best score. A tie goes to the lower index.

        Raises:
            ResultsError: If there is none, or there are several objectives.
        """
        if len(self.objectives.goals) > 1:
            raise ResultsError(
                f"with {len(self.objectives.goals)} objectives no single trial is the best. "
                f"Choose among best_trials, the {len(self.best_trials)} on the Pareto front."
            )
        best = self.top(1)
        if not best and "completed" in self.counts():
            raise ResultsError(f"no trial is feasible, so none is the best. {self.advice()[0]}")
        if not best:
            raise ResultsError(f"no trial completed, so none is the best: {self._summary()}.")
        return best[0]

    @property
    def best_trials(self) -> list[Trial]:
        """The completed, feasible trials that no other beats: the Pareto front."""
        return self._read(lambda table: list(map(table.trial, ranking.front(table).tolist())))

    def top(self, n: int) -> list[Trial]:
        """List the best of the completed, feasible trials.

        Args:
            n: How many, at most.

        Returns:
            The trials, best first. With several objectives, by Pareto front and then by crowding.

        Raises:
            ResultsError: If `n` is not a count.

        Examples:
            >>> from somatize_jax import Study
            >>> study = Study(Space().int("x", 0, 4), objectives="max", strategy="grid")
            >>> study = study.optimize(lambda trial: trial.params["x"], progress=False)
            >>> [trial.score for trial in study.top(2)]
            [4.0, 3.0]
        """
        n = checks.whole(n, "n", ResultsError, 0, limits.LAST_TRIAL)
        return self._read(lambda table: list(map(table.trial, ranking.top(table, n).tolist())))

    def counts(self) -> dict[str, int]:
        """Count the trials.

        Returns:
            How many are in each state, with the pruned ones counted by their reason.

        Examples:
            >>> from somatize_jax import Study
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.add({"x": 0}, 0.5)
            >>> study.add({"x": 1}, float("nan"))
            >>> study.counts()
            {'completed': 1, 'pruned (diverged)': 1}
        """
        return self._read(_counts)

    def advice(self) -> list[str]:
        """Say what the trials suggest doing next.

        Returns:
            A sentence or two for each knob on whose bound the best trials lie, for a winner that
            is within the noise of the next, and for constraints that no trial meets.

        Examples:
            >>> from somatize_jax import Sampler, Study
            >>> study = Study(Space().int("x", 0, 9), objectives="max", sampler=Sampler.grid(10))
            >>> study.optimize(lambda trial: trial.params["x"], progress=False).advice()
            ['The best trials lie at the upper bound of x, 9. If it can go further, ...']
        """
        return self._read(advice.advice)

    def trials_dataframe(self) -> "pandas.DataFrame":
        """Make a table of the trials. This needs the `pandas` extra.

        Returns:
            A row for each trial, with a column for each metric, `params.name` for each knob and
            `notes.name` for each note.

        Examples:
            >>> from somatize_jax import Study
            >>> study = Study(Space().int("x", 0, 4), objectives={"loss": "min"})
            >>> study.add({"x": 1}, {"loss": 0.3, "accuracy": 0.9})
            >>> study.trials_dataframe().loc[0, ["loss", "accuracy"]].tolist()
            [0.3, 0.9]
        """
        return self._read(export.dataframe)

    def param_importances(self, objective: str | int | None = None) -> dict[str, float]:
        """Estimate how much each knob matters, in the region that was searched.

        This is the permutation importance of Breiman, "Random Forests" (2001).

        Args:
            objective: The name or position of an objective. The default is the watched one.

        Returns:
            Each knob's share of the score's variation, largest first.

        Examples:
            >>> from somatize_jax import Study
            >>> study = Study(Space().int("x", 0, 4).int("y", 0, 4), "s", "min", strategy="grid")
            >>> list(study.optimize(lambda t: t.params["y"], progress=False).param_importances())
            ['y', 'x']
        """
        return self._read(lambda table: importance.importances(table, self._position(objective)))

    def plot_optimization_history(self, objective: str | int | None = None) -> Figure:
        """Plot each completed trial's score, and the best so far.

        Args:
            objective: The name or position of an objective. The default is the watched one.

        Returns:
            The figure.

        Examples:
            >>> from somatize_jax import Study
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.plot_optimization_history().layout.title.text
            'Optimization history'
        """
        return self._read(
            lambda table: progress.optimization_history(table, self._position(objective))
        )

    def plot_intermediate_values(self, objective: str | int | None = None) -> Figure:
        """Plot the trials' curves, with the pruned ones dashed.

        Args:
            objective: The name or position of an objective. The default is the watched one.

        Returns:
            The figure.

        Examples:
            >>> from somatize_jax import Study
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.plot_intermediate_values().layout.title.text
            'Intermediate values'
        """
        return self._read(
            lambda table: progress.intermediate_values(table, self._position(objective))
        )

    def plot_timeline(self) -> Figure:
        """Plot when each trial ran.

        Returns:
            The figure.

        Examples:
            >>> from somatize_jax import Study
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.plot_timeline().layout.title.text
            'Timeline'
        """
        return self._read(progress.timeline)

    def plot_pareto_front(self, x: str | int = 0, y: str | int = -1) -> Figure:
        """Plot two objectives against each other, with the Pareto front marked.

        Args:
            x: The name or position of one objective.
            y: That of another. The default is the last.

        Returns:
            The figure.

        Examples:
            >>> from somatize_jax import Study
            >>> study = Study(Space().int("x", 0, 4), objectives=["min", "max"])
            >>> study.plot_pareto_front().layout.title.text
            'Pareto front'
        """
        first, second = self._position(x), -1 if y == -1 else self._position(y)
        return self._read(lambda table: progress.pareto_front(table, first, second))

    def plot_param_importances(self, objective: str | int | None = None) -> Figure:
        """Plot `param_importances`.

        Args:
            objective: The name or position of an objective. The default is the watched one.

        Returns:
            The figure.

        Examples:
            >>> from somatize_jax import Study
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.plot_param_importances().layout.title.text
            'Knob importances'
        """
        return self._read(lambda table: knobs.param_importances(table, self._position(objective)))

    def plot_slice(
        self, params: Sequence[str] | None = None, objective: str | int | None = None
    ) -> Figure:
        """Plot the score against each knob, for the trials in which it is active.

        Args:
            params: The knobs to draw. The default is all, or the 12 that matter most.
            objective: The name or position of an objective. The default is the watched one.

        Returns:
            The figure.

        Examples:
            >>> from somatize_jax import Study
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.plot_slice().layout.title.text
            'Slices'
        """
        return self._read(lambda table: knobs.slices(table, self._position(objective), params))

    def plot_parallel_coordinate(
        self, params: Sequence[str] | None = None, objective: str | int | None = None
    ) -> Figure:
        """Plot a line for each completed trial through its knobs, darker if it is better.

        Args:
            params: The knobs to draw. The default is all, or the 12 that matter most.
            objective: The name or position of an objective. The default is the watched one.

        Returns:
            The figure.

        Examples:
            >>> from somatize_jax import Study
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.plot_parallel_coordinate().layout.title.text
            'Parallel coordinates'
        """
        return self._read(
            lambda table: knobs.parallel_coordinate(table, self._position(objective), params)
        )

    def __repr__(self) -> str:
        lines = [f"{len(self.trials):,} trials: {self._summary()}"]
        if len(self.objectives.goals) > 1:
            return f"{lines[0]}\n{len(self.best_trials):,} on the Pareto front"
        for best in self.top(1):
            spread = "" if best.stderr is None else f" +- {best.stderr:.2g}"
            lines.append(f"best: trial {best.index}, score {best.score:.6g}{spread}")
            lines += [
                f"  {notation.write(knob)} = {value!r}" for knob, value in best.params.named.items()
            ]
        return "\n".join(lines)

    def _read(self, reader: Callable[[TrialTable], T]) -> T:
        """Call `reader` on the table, up to date and with nobody writing to it."""
        return reader(self._table)

    def _lost(self) -> int:
        """How many of the running trials have a worker that seems to be dead."""
        return 0

    def _position(self, objective: str | int | None) -> int:
        return self.objectives.position(objective, ResultsError)

    def _summary(self) -> str:
        counts = self.counts()
        lost = min(self._lost(), counts.get("running", 0))
        if lost:
            counts |= {"running": counts["running"] - lost, "lost": lost}
        parts = {what: f"{count:,} {what}" for what, count in counts.items() if count}
        infeasible = counts.get("completed", 0) - self._read(lambda table: len(table.contenders()))
        if infeasible > 0 and self._table.constraints:
            parts["completed"] += f" ({infeasible:,} infeasible)"
        return ", ".join(parts.values()) or "none ran"


def _counts(table: TrialTable) -> dict[str, int]:
    pruned = table.states == State.PRUNED.code
    by_state = np.bincount(table.states[~pruned]).tolist()
    by_kind = np.bincount(table.reasons[pruned, reason.CODE].astype(int)).tolist()
    counts = dict(zip(map(str, STATES), by_state, strict=False))
    for kind, count in zip(table.kinds, by_kind, strict=False):
        counts[f"pruned ({kind})" if kind else "pruned"] = count
    return {what: count for what, count in counts.items() if count}


class Snapshot(Results):
    """The trials of another search as they stand, in a form that can be pickled."""

    def __init__(self, results: Results) -> None:
        self.space, self.objectives = results.space, results.objectives
        self._table = results._read(TrialTable.detached)
