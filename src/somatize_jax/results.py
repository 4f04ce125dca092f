"""The best of any set of trials."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from somatize_jax import check, limits, pareto
from somatize_jax.errors import ResultsError
from somatize_jax.reason import KINDS
from somatize_jax.record import Trial
from somatize_jax.rules import Objectives
from somatize_jax.state import STATES, State


class Columns(NamedTuple):
    """Enough of every trial to rank and count them without making each one."""

    states: np.ndarray  # `State.code`
    scores: np.ndarray  # [trials, objectives]
    reasons: np.ndarray  # `Kind.code`, or 0


class Results:
    """What both loops offer about their trials."""

    objectives: Objectives

    @property
    def trials(self) -> Sequence[Trial]:
        """Every trial, in the order of their indices."""
        raise NotImplementedError

    def _columns(self) -> Columns:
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
            raise ResultsError(f"no trial completed, so none is the best: {self._tally()}.")
        return best[0]

    @property
    def best_trials(self) -> list[Trial]:
        """The completed trials that no other beats: with several objectives, the Pareto front."""
        order, levels = self._ranked()
        trials = self.trials
        return [trials[at] for at in sorted(order[levels == levels[:1]].tolist())]

    def top(self, n: int) -> list[Trial]:
        """The best `n` completed trials. With several objectives, by front and then by crowding."""
        n = check.whole(n, "n", ResultsError, 0, limits.LAST_TRIAL)
        best, trials = self._ranked()[0][:n].tolist(), self.trials
        return [trials[at] for at in best]

    def counts(self) -> dict[str, int]:
        """How many trials are in each state, with the pruned ones counted by their reason."""
        states, _, reasons = self._columns()
        pruned = states == State.PRUNED.code
        counts = collections.Counter(
            dict(zip(map(str, STATES), np.bincount(states[~pruned]).tolist(), strict=False))
        )
        for kind, count in zip(KINDS, np.bincount(reasons[pruned]).tolist(), strict=False):
            counts[f"pruned ({kind})" if kind else "pruned"] = count
        return dict(+counts)

    def __repr__(self) -> str:
        lines = [f"{len(self.trials):,} trials: {self._tally()}"]
        if len(self.objectives.goals) > 1:
            return f"{lines[0]}\n{len(self.best_trials):,} on the Pareto front"
        for best in self.top(1):
            spread = "" if best.stderr is None else f" +- {best.stderr:.2g}"
            lines.append(f"best: trial {best.index}, score {best.score:.6g}{spread}")
            lines += [f"  {knob} = {value!r}" for knob, value in best.params.items()]
        return "\n".join(lines)

    def _ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """The completed trials, best first, and for each its loss or its front."""
        states, scores, _ = self._columns()
        completed, goals = np.flatnonzero(states == State.COMPLETED.code), self.objectives.goals
        scores = scores[completed]
        if len(goals) > 1:
            levels = pareto.ranks(scores, goals)
            order = np.lexsort((-pareto.crowding(scores, goals), levels))
        else:
            levels = self.objectives.losses(scores)[:, 0]
            order = np.argsort(levels, kind="stable")
        return completed[order], levels[order]

    def _tally(self) -> str:
        return ", ".join(f"{count:,} {what}" for what, count in self.counts().items()) or "none ran"
