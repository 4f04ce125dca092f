"""A trial while it runs: what it is told, how it reports, and how its code's end is read."""

import functools
import math
import os
import pathlib
import shutil
import tempfile
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import Any, NamedTuple, Protocol

import numpy as np

from somatize_jax._util import checks, scores, signals
from somatize_jax.errors import Pruned, ScoreError, StoreError, StudyError, TrialError
from somatize_jax.space import Point
from somatize_jax.state import State
from somatize_jax.store import files
from somatize_jax.study.reporter import (
    Outcome,
    Report,
    TrialReporter,
    UsageError,
    read_label,
    read_notes,
    read_returned,
)
from somatize_jax.trials.trial import trial_seeds

_GRACE = 5.0  # seconds that a trial may still wait for the journal once its time is up


class Owner(Protocol):
    """What a trial needs of whoever claimed it."""

    def resume(self, trial: "LiveTrial") -> None:
        """Note that a trial is in use after a Ctrl-C, and claim it again if it was handed back."""

    def reported(self, trial: "LiveTrial", report: Report, label: int) -> None:
        """Take note of a report."""

    def finish(
        self, trial: "LiveTrial", outcome: Outcome, cause: BaseException | None = None
    ) -> None:
        """Record how a trial ended."""


class TrialFolders:
    """Gives the folder of the trials' folders. With no store it is temporary, and made if used."""

    def __init__(self, store: pathlib.Path | None) -> None:
        self._store = store

    def __call__(self) -> pathlib.Path:
        """The folder."""
        return self._store / "trials" if self._store else self._temporary

    @functools.cached_property
    def _temporary(self) -> pathlib.Path:
        folder, pid = pathlib.Path(tempfile.mkdtemp(prefix="somatize-")), os.getpid()

        def remove() -> None:
            if os.getpid() == pid:  # and not a child that was forked from it
                shutil.rmtree(folder, ignore_errors=True)

        weakref.finalize(self, remove)
        return folder


class Claim(NamedTuple):
    """One attempt at a trial."""

    trial: int
    attempt: int
    params: Point
    last_step: int | None
    study_seed: int
    home: Callable[[], pathlib.Path]  # gives the folder that holds each trial's own


class LiveTrial:
    """A trial that `Study.ask` has claimed for you. `with trial:` records how the block ends.

    The block completes the trial with what it reported. `Pruned` prunes it, and another exception
    fails it; neither leaves the block. Ctrl-C hands the trial back, to be run again.

    Attributes:
        index: Its position in the study, counted from 0.
        params: Its point.
        attempt: 1 the first time that the trial is run, 2 the next, and so on.
        last_step: The label of its latest report of the objective, in any attempt, or None.

    Examples:
        >>> from somatize_jax import Space, Study
        >>> study = Study(Space().int("x", 0, 4), objectives={"loss": "min"}, strategy="grid")
        >>> with study.ask() as trial:
        ...     trial.report_metric("loss", 0.5)
        >>> study.best_trial.score
        0.5
    """

    def __init__(self, _claim: Claim, _reporter: TrialReporter, _owner: Owner, _row: int) -> None:
        self.index, self.attempt, self.params, self.last_step = _claim[:4]
        self._claim, self._reporter, self._owner, self._row = _claim, _reporter, _owner, _row
        self._pid, self._thread = os.getpid(), threading.current_thread()
        self._began, self._deadline = time.perf_counter(), math.inf
        self._verdict: Outcome | None = None
        self._run: object = None  # stands for the call of `ask` or `optimize` that claimed it
        self._attended = False  # whether `with` or `optimize` will see to its end
        self._interrupted = False  # whether Ctrl-C came while nothing did
        self._ended = self._handed_back = False
        self._notes: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"LiveTrial({self.index}, {self.params})"

    def __reduce__(self) -> tuple[Any, ...]:
        claim = self._claim._replace(home=self._claim.home().resolve)
        return _in_another_process, (claim, *self._reporter.portable(self.index))

    @property
    def seed(self) -> int:
        """A seed below 2^32 for the model's own randomness, the same on every attempt."""
        study_seed = np.array([self._claim.study_seed], np.uint64)
        return trial_seeds(study_seed, np.array([self.index])).item()

    @property
    def dir(self) -> pathlib.Path:
        """A folder of its own for checkpoints, which every attempt shares."""
        folder = self._claim.home() / str(self.index)
        for each in (folder.parent, folder):
            with files.explained(each):
                each.mkdir(exist_ok=True)
        return folder

    def report_metric(
        self, name: str, value: object, step: int | None = None, *, fold: int | None = None
    ) -> None:
        """Record a value, and raise `Pruned` if the trial should end here.

        Args:
            name: The metric. Pruners and the budget look at the objective of this name.
            value: One number: a float, or a numpy, JAX or torch scalar.
            step: The report's label, such as the epoch. Trials are compared at equal labels, and
                going back to a label replaces the reports from there on. So a trial that is run
                again resumes by giving labels. With none, it is one more than the last, and
                starts from 0 in each attempt.
            fold: The fold of a cross-validation that this is from. Each has a curve of its own,
                which is compared with the other trials' in that fold. The trial's score is the
                mean of the folds' scores.

        Raises:
            Pruned: If a pruner, `stop=` or the budget ends the trial, or another worker has it now.
            ScoreError: If `value` is not one number, or `step` or `fold` is not a whole one.
            StudyError: If the trial has ended, or the labels start again with no `fold`.

        Examples:
            >>> from somatize_jax import Space, Study
            >>> study = Study(Space().int("x", 0, 4), objectives="min", strategy="grid")
            >>> with study.ask() as trial:
            ...     for fold, curve in enumerate([[0.9, 0.5], [0.8, 0.25]]):
            ...         for epoch, loss in enumerate(curve):
            ...             trial.report_metric("score", loss, epoch, fold=fold)
            >>> study.best_trial.score, study.best_trial.fold_scores
            (0.375, [0.5, 0.25])
        """
        if self._interrupted:
            self._owner.resume(self)
        if self._ended and not self._handed_back:
            raise StudyError(f"trial {self.index} has ended, so it cannot report.")
        if not isinstance(name, str):
            raise ScoreError(f"report_metric takes a name and then a value, not {name!r} first.")
        if step is not None:
            step = read_label(step)
        if fold is not None:
            fold = checks.whole(fold, "a report's fold", ScoreError, 0, 2**31 - 1)
        report, reporter = Report(name, scores.exactly(1, value)[0], step, fold), self._reporter

        def record() -> tuple[int | None, Outcome | None]:
            if not reporter.journal.state.holds(self._row, self.attempt):
                return None, Outcome(State.PENDING)
            return reporter.record(self._row, report), reporter.judge(self._row, report)

        label, verdict = reporter.journal.write(record, self._lock_deadline())
        if label is not None:
            if name == reporter.rules.objectives.watched_name:
                self.last_step = label
            self._owner.reported(self, report, label)
        if verdict:
            self._verdict = verdict
            raise Pruned(verdict.why or "the trial was handed back, taken over or discarded")

    def note(self, /, **notes: object) -> None:
        """Keep some facts with the trial, as its `notes`. They are kept however it ends.

        Args:
            **notes: Any JSON values. Arrays and paths are converted, and NaN becomes text. A name
                that is given again takes the new value.

        Raises:
            StudyError: If JSON cannot hold a value, they take more than 1 MiB, or the trial has
                ended.

        Examples:
            >>> from somatize_jax import Space, Study
            >>> study = Study(Space().int("x", 0, 4), objectives="min", strategy="grid")
            >>> with study.ask() as trial:
            ...     trial.note(best_iteration=74)
            ...     trial.report_metric("score", 0.5)
            >>> study.best_trial.notes
            {'best_iteration': 74}
        """
        if self._interrupted:
            self._owner.resume(self)
        if self._ended and not self._handed_back:
            raise StudyError(f"trial {self.index} has ended, so it cannot take notes.")
        plain, journal = read_notes(notes), self._reporter.journal

        def record() -> None:
            if journal.state.holds(self._row, self.attempt):
                self._reporter.note(self._row, plain)

        journal.write(record, self._lock_deadline())
        self._notes |= plain

    def __enter__(self) -> "LiveTrial":
        if self._interrupted:
            self._owner.resume(self)
        self._attended = True
        return self

    def __exit__(
        self, kind: type | None, raised: BaseException | None, trace: TracebackType | None
    ) -> bool:
        self._attended = False
        if self._ended or os.getpid() != self._pid:
            return isinstance(raised, Pruned)
        self._owner.finish(self, self._outcome(None, raised), raised)
        return ends_quietly(raised)

    def _lock_deadline(self) -> float:
        if self._deadline == math.inf:
            return math.inf
        return max(self._deadline, time.monotonic() + _GRACE)

    def _outcome(self, returned: object, raised: BaseException | None) -> Outcome:
        """How it has ended, given what its code returned or raised."""
        if raised is None or isinstance(raised, Pruned):
            outcome = self._verdict or Outcome(State.COMPLETED)
            if raised and not self._verdict:
                outcome = Outcome(State.PRUNED, message=str(raised))
            metrics = read_returned(self._reporter.rules.objectives, returned)
            return Outcome(outcome.state, outcome.why, metrics, outcome.message)
        if isinstance(raised, StoreError) or signals.is_interrupt(raised):
            return Outcome(State.PENDING)  # through no fault of its own
        if not isinstance(raised, Exception) and not signals.is_error_exit(raised):
            return Outcome(State.PENDING, died=True)  # it may resume, but must get further
        if isinstance(raised, TrialError):
            return Outcome(State.FAILED, error=str(raised))
        return Outcome(State.FAILED, error="".join(traceback.format_exception(raised)))


def ends_quietly(raised: BaseException | None) -> bool:
    """Whether the study goes on after a trial's code has raised this."""
    return isinstance(raised, Exception) and not isinstance(raised, StoreError | UsageError)


class RemoteOwner:
    """Stands in for the owner in another process, and keeps the reports to take back to it."""

    def __init__(self) -> None:
        self.reports: list[tuple[Report, int]] = []

    def resume(self, trial: LiveTrial) -> None:
        """Do nothing, since only the study's own process hands trials back."""

    def reported(self, trial: LiveTrial, report: Report, label: int) -> None:
        """Keep a report."""
        self.reports.append((report, label))

    def finish(
        self, trial: LiveTrial, outcome: Outcome, cause: BaseException | None = None
    ) -> None:
        """Refuse, since only the study can."""
        raise StudyError("a trial in another process cannot end itself. Return from the objective.")


def _in_another_process(claim: Claim, reporter: Callable[[], TrialReporter], row: int) -> LiveTrial:
    return LiveTrial(claim, reporter(), RemoteOwner(), row)
