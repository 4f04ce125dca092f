"""Running an objective over a study's trials: here, or on an executor."""

import contextlib
import os
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, NamedTuple, Protocol

from somatize_jax._util import checks, signals
from somatize_jax._util.waiting import LOG
from somatize_jax.errors import StoreError, StudyError, WorkerDied
from somatize_jax.state import State
from somatize_jax.study.coordinator import TrialCoordinator
from somatize_jax.study.reporter import Outcome, Report, UsageError
from somatize_jax.study.trial import LiveTrial, RemoteOwner, ends_quietly

Objective = Callable[[LiveTrial], object]

_POLL = 0.5  # seconds between looks at an executor's room


class NextTrial(Protocol):
    """Gives the next trial, or None if there is none or time is up."""

    def __call__(self, wait: bool) -> LiveTrial | None:
        """`wait` says whether to wait for other workers."""


class _Result(NamedTuple):
    """What an executor's task sends back."""

    outcome: Outcome
    reports: list[tuple[Report, int]]  # those that the study has not heard
    notes: dict[str, Any]
    mistake: UsageError | None


def run_here(objective: Objective, next_trial: NextTrial, coordinator: TrialCoordinator) -> None:
    """Run one trial after another."""
    while trial := next_trial(wait=True):
        outcome, raised = _attempt(objective, trial)
        if not trial._ended and not isinstance(raised, StoreError):
            coordinator.finish(trial, outcome, raised)
        if raised and not ends_quietly(raised):
            raise raised


def run_on_executor(
    objective: Objective,
    next_trial: NextTrial,
    coordinator: TrialCoordinator,
    executor: futures.Executor,
    workers: int | None,
    deadline: float,
) -> None:
    """Keep `workers` trials in flight, or all it has room for. The claims stay in this process."""
    _refuse_fork(executor)
    if workers is not None:
        workers = checks.whole(workers, "workers", StudyError, 1, 2**20)

    def room() -> int:
        """It is asked again and again, since a cluster may grow."""
        return workers or getattr(executor, "_max_workers", None) or os.cpu_count() or 1

    tasks: dict[futures.Future[_Result], LiveTrial] = {}
    try:
        while True:
            most = room()
            while len(tasks) < most and (trial := next_trial(wait=not tasks)):
                with signals.deferred():  # so that no task runs that could not be cancelled
                    tasks[executor.submit(_task, objective, trial)] = trial
            if not tasks:
                return
            for task in _first_done(tasks, deadline, room, most):
                _collect(task, tasks.pop(task), coordinator)
    except futures.BrokenExecutor as error:
        raise StudyError(
            "a process of the executor died, and it takes no more work. The trials that were "
            "running have been handed back: call optimize with a new executor."
        ) from error
    finally:
        for task, trial in tasks.items():
            if not task.done() and not task.cancel():
                coordinator.held.draining[trial.index] = task  # its next report raises `Pruned`
            elif not task.cancelled() and not trial._ended:
                with contextlib.suppress(BaseException):  # an error is already on its way up
                    _collect(task, trial, coordinator)


def _refuse_fork(executor: futures.Executor) -> None:
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise StudyError(
            "this executor forks, and JAX hangs in a forked process. Start its processes with "
            'spawn: ProcessPoolExecutor(n, mp_context=multiprocessing.get_context("spawn")).'
        )


def _attempt(objective: Objective, trial: LiveTrial) -> tuple[Outcome, BaseException | None]:
    try:
        return trial._outcome(objective(trial), None), None
    except BaseException as error:
        if os.getpid() != trial._pid:  # a child that the objective forked
            raise
        return trial._outcome(None, error), error


def _task(objective: Objective, trial: LiveTrial) -> _Result:
    outcome, raised = _attempt(objective, trial)
    if isinstance(raised, StoreError | KeyboardInterrupt):
        raise raised
    reports = trial._owner.reports if isinstance(trial._owner, RemoteOwner) else []
    mistake = raised if isinstance(raised, UsageError) else None
    return _Result(outcome, reports, trial._notes, mistake)


def _first_done(
    tasks: dict[futures.Future[_Result], LiveTrial],
    deadline: float,
    room: Callable[[], int],
    most: int,
) -> set[futures.Future[_Result]]:
    """The tasks that have ended, once any has; or none, once there is `room` for over `most`."""
    began = time.monotonic()
    patience = min(max(deadline - began, 0) + 3, 3600)  # running trials may end after the deadline
    while True:
        done = futures.wait(tasks, _POLL, futures.FIRST_COMPLETED).done
        if done or room() > most:
            return done
        if time.monotonic() - began > patience:
            running = sorted(trial.index for trial in tasks.values())
            LOG.warning("waiting for the executor's trials %s. Ctrl-C hands them back", running)
            patience *= 10


def _collect(
    task: futures.Future[_Result], trial: LiveTrial, coordinator: TrialCoordinator
) -> None:
    try:
        outcome, reports, notes, mistake = task.result()
    except (WorkerDied, futures.BrokenExecutor) as error:
        coordinator.finish(trial, Outcome(State.PENDING, died=True))
        if isinstance(error, WorkerDied):
            return
        raise
    reporter = coordinator.reporter

    def record() -> None:
        if reporter.journal.state.holds(trial.index, trial.attempt):
            for report, _ in reports:
                reporter.record(trial.index, report)
            reporter.note(trial.index, notes)

    if not reporter.journal.folder:  # a folder has them already
        reporter.journal.write(record)
    for report, label in reports:
        coordinator.reported(trial, report, label)
    coordinator.finish(trial, outcome)
    if mistake:
        raise mistake
