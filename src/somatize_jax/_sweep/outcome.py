"""What a sweep returns."""

from typing import Any

import numpy as np

from somatize_jax._sweep.ledger import Ledger
from somatize_jax._util.lazy import Lazy
from somatize_jax.report.results import Results
from somatize_jax.report.view import Columns
from somatize_jax.space import Space
from somatize_jax.trials.trial import Trial


class SweepResults(Results):
    """The trials of a sweep, and the trained state of the best."""

    def __init__(self, space: Space, ledger: Ledger, best_state: Any, interrupted: bool) -> None:
        self.objectives, self._ledger, self._best_state = ledger.objectives, ledger, best_state
        self.space, self.interrupted = space, interrupted
        """Whether Ctrl-C ended the sweep. The trials that had not finished are pending."""

    @property
    def trials(self) -> Lazy[Trial]:
        """Every trial, in the order of their indices. Each is made when it is read."""
        return Lazy(self._ledger.size, self._ledger.trial, "trials")

    @property
    def best_state(self) -> Any:
        """The best trial's state. With folds or repeats, its arrays lead with an axis of runs."""
        self.best_trial  # noqa: B018 - raises if there is none
        return self._best_state

    def _columns(self) -> Columns:
        ledger = self._ledger
        scores = np.where(ledger.lengths[:, None] > 0, ledger.all_scores, np.nan)
        columns = ledger.states, scores, ledger.reasons.code, ledger.lengths, ledger.durations
        return Columns(*(column[: ledger.size] for column in columns))

    def _numbers(self, at: np.ndarray) -> np.ndarray:
        return self._ledger.numbers[at]
