"""What a sweep returns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from somatize_jax._sweep.training import PyTree
from somatize_jax._util import checks
from somatize_jax.errors import ResultsError
from somatize_jax.report.results import Results
from somatize_jax.trials import confirmation
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.table import TrialTable
from somatize_jax.trials.trial import Trial

Replayed = tuple[PyTree, dict[str, list[float]]]


class SweepResults(Results):
    """The trials of a sweep, and the trained states of the best.

    Attributes:
        interrupted: Whether Ctrl-C ended the sweep. The trials that had not finished are pending.

    Examples:
        >>> from somatize_jax import Sampler, Space, sweep
        >>> space = Space().int("x", 1, 5)
        >>> objective = lambda trial: trial.params["x"]
        >>> results = sweep(objective, space, Sampler.grid(), goal="max", progress=False)
        >>> results.best_trial.score, results.counts(), results.interrupted
        (5.0, {'completed': 5}, False)
    """

    def __init__(
        self,
        _table: TrialTable,
        _states: dict[int, PyTree],
        _replay: Callable[[int, int, int, bool], Replayed],
        _confirm: "Callable[[Rows, int], SweepResults]",
        _interrupted: bool,
    ) -> None:
        self.space, self.objectives = _table.space, _table.objectives
        self._table, self._states, self.interrupted = _table, _states, _interrupted
        self._replay: Callable[[int, int, int, bool], Replayed] | None = _replay
        self._confirm: Callable[[Rows, int], SweepResults] | None = _confirm

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_replay": None, "_confirm": None}  # which hold the user's functions

    @property
    def best_state(self) -> PyTree:
        """The `state` of `best_trial`."""
        return self.state(self.best_trial)

    def state(self, trial: Trial | int) -> PyTree:
        """Get the trained state of one of the best trials.

        Args:
            trial: One of `top(keep)`, or its index.

        Returns:
            Its state at the report that is its score. With folds or repeats, each array leads with
            an axis of runs, in the order of `fold_scores`.

        Raises:
            ResultsError: If its state was not kept.

        Examples:
            >>> from somatize_jax import Sampler, Space, Training, sweep
            >>> training = Training(lambda t: t.params["x"], lambda x, t: (2 * x, x), steps=2)
            >>> space = Space().int("x", 1, 5)
            >>> results = sweep(training, space, Sampler.grid(), goal="min", keep=2, progress=False)
            >>> [int(results.state(trial)) for trial in results.top(2)]
            [4, 8]
        """
        index = self._index(trial)
        if index not in self._states:
            raise ResultsError(
                f"the state of trial {self._table.trial(index).index} was not kept: "
                f"{len(self._states)} of the best were. Raise keep=, or make it again with replay."
            )
        return self._states[index]

    def replay(
        self, trial: Trial | int, fold: int = 0, repeat: int = 0, jit: bool = True
    ) -> Replayed:
        """Run one trial alone, as far as it got, with the keys and batches that it had.

        Args:
            trial: Any trial, or its index. One that failed or never began is run to its end.
            fold: Which of the folds to run it on.
            repeat: Which of the repeats.
            jit: With False, every value in your functions is concrete, for a debugger.

        Returns:
            Its last state, and each metric's reports in that one run.

        Raises:
            ResultsError: If there is no such trial or run, or these results came from a pickle.

        Examples:
            >>> from somatize_jax import Sampler, Space, Training, sweep
            >>> training = Training(lambda t: t.params["x"], lambda x, t: (2 * x, x), steps=2)
            >>> space = Space().int("x", 1, 5)
            >>> results = sweep(training, space, Sampler.grid(), goal="min", progress=False)
            >>> state, metrics = results.replay(4)
            >>> int(state), metrics
            (20, {'score': [5.0, 10.0]})
        """
        if self._replay is None:
            raise ResultsError(
                "a pickle of results does not hold your functions, so cannot replay."
            )
        return self._replay(self._index(trial), fold, repeat, jit)

    def confirm(self, top: int = 5, repeats: int = 16) -> "SweepResults":
        """Train the best few trials again with fresh keys, since the best of many is partly luck.

        Args:
            top: How many of the best trials.
            repeats: How many keys to run each fold under. No trial is pruned.

        Returns:
            Those trials, with their own indices, ranked by the fresh scores alone. The same call
            always gives the same results.

        Raises:
            ResultsError: If no trial has completed, a count is out of range, or these results came
                from a pickle.

        Examples:
            >>> import jax
            >>> from somatize_jax import Sampler, Space, sweep
            >>> noisy = lambda trial: trial.params["x"] + jax.random.normal(trial.key)
            >>> space = Space().int("x", 1, 5)
            >>> results = sweep(noisy, space, Sampler.grid(), goal="min", progress=False)
            >>> results.confirm(top=3, repeats=64).best_trial.params
            Point({'x': 1})
        """
        if self._confirm is None:
            raise ResultsError("a pickle of results does not hold your functions, to confirm with.")
        rows, repeats = confirmation.finalists(self._table, top, repeats)
        confirmed, indices = self._confirm(rows, repeats), self._table.indices
        confirmed._table.indices = rows if indices is None else indices[rows]
        return confirmed

    def _index(self, trial: Trial | int) -> int:
        """A trial's row."""
        index, indices = trial.index if isinstance(trial, Trial) else trial, self._table.indices
        if indices is None:
            return checks.whole(index, "a trial's index", ResultsError, 0, self._table.size - 1)
        if checks.trial(index, ResultsError) not in indices:
            raise ResultsError(f"trial {index} is not among those confirmed, {indices.tolist()}.")
        return int(np.searchsorted(indices, index))
