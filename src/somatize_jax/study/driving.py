"""Running an objective over a study's trials: here, or on an executor."""

import contextlib
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

from somatize_jax.errors import StudyError, WorkerDied
from somatize_jax.state import State
from somatize_jax.study import trial as trials
from somatize_jax.study.clerk import Clerk
from somatize_jax.study.trial import LiveTrial, Outcome

Objective = Callable[[LiveTrial], Any]
Ask = Callable[[float], LiveTrial | None]
"""Gives the next trial, waiting on other workers no later than a deadline."""


def here(objective: Objective, ask: Ask, clerk: Clerk, deadline: float) -> None:
    """Run one trial after another."""
    while time.monotonic() < deadline and (trial := ask(deadline)):
        with trial:
            returned = objective(trial)
            if not trial.settled:
                clerk.settle(trial, trial.outcome(returned))


def on_executor(
    objective: Objective,
    ask: Ask,
    clerk: Clerk,
    deadline: float,
    executor: futures.Executor,
    workers: int,
) -> None:
    """Keep `workers` trials in flight. The claims stay with this process."""
    flying: dict[futures.Future[Any], LiveTrial] = {}
    submitting = None
    try:
        while True:
            while len(flying) < workers and time.monotonic() < deadline:
                if not (submitting := ask(0 if flying else deadline)):
                    break
                flying[executor.submit(trials.run, objective, submitting)] = submitting
            if not flying:
                return
            for future in futures.wait(flying, return_when=futures.FIRST_COMPLETED).done:
                _land(future, flying[future], clerk)
                del flying[future]
    except futures.BrokenExecutor as error:
        raise StudyError(
            "a process of the executor died, and it takes no more work. The trials that were "
            "running have been handed back: call optimize with a new executor."
        ) from error
    finally:
        for future, trial in flying.items():
            if not future.cancel() and future.done() and not trial.settled:
                with contextlib.suppress(BaseException):  # an error is already on its way up
                    _land(future, trial, clerk)
        for each in (*flying.values(), submitting):
            if each and not each.settled:
                clerk.settle(each, Outcome(State.PENDING))


def _land(future: futures.Future[Any], trial: LiveTrial, clerk: Clerk) -> None:
    try:
        outcome, reports = future.result()
    except (WorkerDied, futures.BrokenExecutor) as error:
        clerk.settle(trial, Outcome(State.PENDING, died=True))
        if isinstance(error, WorkerDied):
            return
        raise
    for report in reports:
        if not clerk.desk.journal.folder:  # a folder has them already
            clerk.desk.record(trial.index, trial.attempt, report.name, report.value, report.step)
        clerk.heard(report)
    clerk.settle(trial, outcome)
