"""The best of any set of trials."""

import collections
from collections.abc import Sequence

import numpy as np

from somatize_jax import limits, pareto
from somatize_jax._util import checks, notation
from somatize_jax.errors import ResultsError
from somatize_jax.reason import KINDS
from somatize_jax.report.methods import Reported
from somatize_jax.report.view import Columns, View
from somatize_jax.space import Space
from somatize_jax.state import STATES, State
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.trial import Trial


class Results(Reported):
    """What both loops offer about their trials."""

    space: Space
    objectives: Objectives

    @property
    def trials(self) -> Sequence[Trial]:
        """Every trial, in the order of their indices."""
        raise NotImplementedError

    def _columns(self) -> Columns:
        raise NotImplementedError

    def _numbers(self, at: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    @property
    def best_trial(self) -> Trial:
        """The completed trial with the best score. A tie goes to the lower index."""
        if len(self.objectives.goals) > 1:
            raise ResultsError(
                f"with {len(self.objectives.goals)} objectives no single trial is the best. "
                f"Choose among best_trials, the {len(self.best_trials)} on the Pareto front."
            )
        if not (best := self.top(1)):
            raise ResultsError(f"no trial completed, so none is the best: {self._counted()}.")
        return best[0]

    @property
    def best_trials(self) -> list[Trial]:
        """The completed trials that no other beats: with several objectives, the Pareto front."""
        (states, scores, *_), trials = self._columns(), self.trials
        completed = np.flatnonzero(states == State.COMPLETED.code)
        front = completed[pareto.front(scores[completed], self.objectives.goals)]
        return [trials[at] for at in front.tolist()]

    def top(self, n: int) -> list[Trial]:
        """The best `n` completed trials. With several objectives, by front and then by crowding."""
        n = checks.whole(n, "n", ResultsError, 0, limits.LAST_TRIAL)
        best, trials = self._ranked(n).tolist(), self.trials
        return [trials[at] for at in best]

    def counts(self) -> dict[str, int]:
        """How many trials are in each state, with the pruned ones counted by their reason."""
        states, _, reasons, *_ = self._columns()
        pruned = states == State.PRUNED.code
        counts = collections.Counter(
            dict(zip(map(str, STATES), np.bincount(states[~pruned]).tolist(), strict=False))
        )
        for kind, count in zip(KINDS, np.bincount(reasons[pruned]).tolist(), strict=False):
            counts[f"pruned ({kind})" if kind else "pruned"] = count
        return dict(+counts)

    def view(self) -> View:
        """The trials as they stand now, for tables and plots."""
        return View(self.space.layout, self.objectives, self._columns(), self.trials, self._numbers)

    def __repr__(self) -> str:
        lines = [f"{len(self.trials):,} trials: {self._counted()}"]
        if len(self.objectives.goals) > 1:
            return f"{lines[0]}\n{len(self.best_trials):,} on the Pareto front"
        for best in self.top(1):
            spread = "" if best.stderr is None else f" +- {best.stderr:.2g}"
            lines.append(f"best: trial {best.index}, score {best.score:.6g}{spread}")
            lines += [
                f"  {notation.write(knob)} = {value!r}" for knob, value in best.params.items()
            ]
        return "\n".join(lines)

    def _ranked(self, n: int) -> np.ndarray:
        """The best `n` completed trials, best first."""
        states, scores, *_ = self._columns()
        completed, goals = np.flatnonzero(states == State.COMPLETED.code), self.objectives.goals
        scores = scores[completed]
        if len(goals) > 1:
            order = np.lexsort((-pareto.crowding(scores, goals), pareto.ranks(scores, goals)))
            return completed[order[:n]]
        losses = self.objectives.losses(scores)[:, 0]
        if n == 1 and len(losses):
            return completed[losses.argmin(axis=0, keepdims=True)]
        return completed[np.argsort(losses, kind="stable")[:n]]

    def _counted(self) -> str:
        return ", ".join(f"{count:,} {what}" for what, count in self.counts().items()) or "none ran"
