"""When `optimize` has searched enough: a target has been reached, or nothing improves any more."""

from typing import Any

from somatize_jax import limits
from somatize_jax._util import checks
from somatize_jax.errors import StudyError
from somatize_jax.store.state import JournalState
from somatize_jax.trials.ranking import Leaders


class Enough:
    """Calling it, with the journal up to date, says whether to start no more trials."""

    def __init__(self, state: JournalState, target: Any, patience: int | None) -> None:
        self._state, self._leaders = state, Leaders(state.table)
        self._target = self._patience = None
        if target is not None:
            if len(state.table.objectives.goals) > 1:
                raise StudyError(
                    "target= is one score, and there are several objectives. Use patience=, or "
                    "call stop() from a listener."
                )
            self._target = checks.real(target, "target", StudyError)
        if patience is not None:
            self._patience = checks.whole(patience, "patience", StudyError, 1, limits.LAST_TRIAL)

    def __call__(self) -> bool:
        """Whether the study has reached its target, or has run out of patience."""
        leaders, table = self._leaders, self._state.table
        leaders.catch_up()
        if not len(leaders.rows):
            return False
        if self._target is not None:
            sign = table.objectives.watched_goal.sign
            if sign * table.scores.item(leaders.rows[0], 0) <= sign * self._target:
                return True
        since = table.n_committed - max(leaders.improved_at, self._state.space_changed_at)
        return self._patience is not None and since >= self._patience
