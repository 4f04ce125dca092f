"""What a sweep returns."""

from typing import Any

from somatize_jax.lazy import Lazy
from somatize_jax.record import Trial
from somatize_jax.results import Columns, Results
from somatize_jax.sweep.ledger import Ledger


class SweepResults(Results):
    """The trials of a sweep, and the trained state of the best."""

    def __init__(self, ledger: Ledger, best_state: Any, interrupted: bool) -> None:
        self.objectives, self._ledger, self._best_state = ledger.objectives, ledger, best_state
        self.interrupted = interrupted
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
        return Columns(
            *(x[: ledger.size] for x in (ledger.states, ledger.all_scores, ledger.reasons.code))
        )
