"""One worker's way through a study: it claims a trial, records how it ends, and tells listeners."""

import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somatize_jax import splitmix
from somatize_jax._util.waiting import LOG, Wait
from somatize_jax.errors import StudyError
from somatize_jax.space import Point, allowed
from somatize_jax.state import State
from somatize_jax.store.files import LockBusy
from somatize_jax.store.state import Entry, point_fields
from somatize_jax.study import events
from somatize_jax.study.bus import EventBus, ending_events
from somatize_jax.study.held import LOCK_PATIENCE, HeldTrials, hand_back_interrupted
from somatize_jax.study.reporter import Outcome, Report, TrialReporter
from somatize_jax.study.trial import Claim, LiveTrial, TrialFolders
from somatize_jax.trials.feed import SamplerFeed
from somatize_jax.trials.ranking import Leaders


class Limits(NamedTuple):
    """How long a worker goes on."""

    n_trials: int | None
    lease: float
    max_failures: int


class TrialCoordinator:
    """Claims and ends the trials of one `Study` object.

    A `run` is any object that stands for one call of `ask` or `optimize`.
    """

    def __init__(
        self, reporter: TrialReporter, feed: SamplerFeed, limits: Limits, seed: splitmix.Seed
    ) -> None:
        self.reporter, self.bus = reporter, EventBus()
        self.feed, self._limits = feed, limits
        self._seed = splitmix.seed(splitmix.key(seed))
        self._journal = journal = reporter.journal
        self._state, self._table = journal.state, journal.table
        self._leaders, self._folders = Leaders(journal.table), TrialFolders(journal.folder)
        self._table.home = self._folders
        self.held = HeldTrials(journal, limits.lease, self._note_ending)
        self._events: list[events.Event] = []  # to tell once the journal has been let go
        self._failures, self._has_succeeded = 0, False

    def claim(
        self, run: object, deadline: float, enough: Callable[[], bool], attended: bool, wait: bool
    ) -> LiveTrial | None:
        """The next trial. While other workers hold the last ones it may wait, until `deadline`.

        There is none once the study is stopped, or has searched `enough`. `attended` says that the
        caller sees to the trial's end, whatever is raised. If this itself raises, the caller must
        `hand_back(run)`.
        """
        if self.held.worker.pid != os.getpid():  # a forked child is another worker
            self.held = HeldTrials(self._journal, self._limits.lease, self._note_ending)
        held, waiting = self.held, None
        hand_back_interrupted()

        def is_over() -> bool:
            return self._state.stopped or enough()

        while True:
            try:
                trial = self._claim_now(run, deadline, is_over)
            except LockBusy:
                return None
            if trial:
                held.beat()
                if attended:
                    trial._attended, trial._deadline = True, deadline
                else:
                    held.listen(sigterm=self._journal.folder is not None)
            self._publish()
            if trial or not wait:
                return trial
            holders = self._journal.read(lambda: {} if is_over() else held.held_by_others())
            if not holders:
                return None
            if not held.take_over_in_process(list(holders)):
                waiting = waiting or Wait(deadline, min(1, self._limits.lease / 6))
                some = [f"trial {index} ({who})" for index, who in holders.items()][:5]
                if not waiting.pause(f"the last trials to end or be taken over: {', '.join(some)}"):
                    return None

    def resume(self, trial: LiveTrial) -> None:
        """Note that a trial is in use after a Ctrl-C, and claim it again if it was handed back."""
        self.held.resume(trial)

    def reported(self, trial: LiveTrial, report: Report, label: int) -> None:
        """Pass a report on to the listeners."""
        if self.bus.listeners:
            metric, value, _, fold = report
            self.bus(events.TrialMetric(trial.index, metric, value, label, fold))

    def finish(
        self, trial: LiveTrial, outcome: Outcome, cause: BaseException | None = None
    ) -> None:
        """Record how a trial ended, unless another worker has taken it over."""

        def write() -> tuple[State, StudyError | None]:
            seconds = time.perf_counter() - trial._began
            if not self._state.holds(trial.index, trial.attempt):
                return State.PENDING, None
            if outcome.state is State.PENDING:
                self.held.release(trial.index, outcome.died, seconds)
                return State.PENDING, None
            mistake = self.reporter.end(trial.index, outcome, seconds)
            self._note_ending(trial.index)
            return outcome.state, mistake

        try:
            if trial._interrupted:
                self.resume(trial)
            state, mistake = self._journal.write(write, trial._lock_deadline())
            trial._ended = True
        except BaseException:
            trial._interrupted = True  # so that it can be told again
            self.held.hand_back([trial])
            raise
        self.held.let_go(trial)
        self._publish()
        if mistake:
            raise mistake
        if state is State.FAILED:
            self._count_failure(trial, outcome.error or "", cause)
        elif state is not State.PENDING:
            self._failures, self._has_succeeded = 0, True
        elif outcome.state is not State.PENDING:
            fate = "taken over or discarded"
            LOG.warning("trial %d was %s, so this attempt's result is dropped", trial.index, fate)

    def hand_back(self, run: object) -> None:
        """Make the trials that a call has claimed pending again, unless they have ended."""
        self.held.hand_back([each for each in list(self.held.live.values()) if each._run is run])

    def _claim_now(
        self, run: object, deadline: float, is_over: Callable[[], bool]
    ) -> LiveTrial | None:
        journal, feed = self._journal, self.feed

        def patiently() -> float:
            return max(deadline, time.monotonic() + LOCK_PATIENCE)

        def pending_or_none() -> tuple[LiveTrial | None, bool]:
            """A pending trial, and whether to make a new one instead."""
            if is_over():
                return None, False
            trial = self._start_pending(run)
            return trial, not trial and self._has_room()

        def pending_or(point: Point | None) -> LiveTrial | None:
            trial, make_one = pending_or_none()
            return self._start_new(run, point) if make_one else trial

        def by_index() -> LiveTrial | None:
            trial, make_one = pending_or_none()
            if not make_one:
                return trial
            return self._start_new(run, feed.proposal(self._state.sampled)())

        def by_history() -> LiveTrial | None:
            trial, make_one = journal.write(pending_or_none, patiently())
            if not make_one:
                return trial
            # A sampler may think for long, so the others are left to report meanwhile.
            propose = journal.read(lambda: feed.proposal(self._state.sampled))
            point = propose()
            return journal.write(lambda: pending_or(point), patiently())

        if not feed.learns:
            return journal.write(by_index, patiently())
        return journal.choose(by_history, min(patiently(), time.monotonic() + self._limits.lease))

    def _has_room(self) -> bool:
        return self._table.size < (self._limits.n_trials or math.inf)

    def _start_pending(self, run: object) -> LiveTrial | None:
        if self._state.running:
            self.held.recover()
        while self._state.pending and (index := self.held.next_pending()) is not None:
            if (fields := self._in_this_space(index)) is not None:
                self._journal.append(self._start_entry(index) | fields)
                return self._make_live(run, index, self._table.point(index))
            why = "it had not ended when the space changed, and its point is no longer in it"
            LOG.warning("trial %d (%s) is discarded: %s", index, self._table.point(index), why)
            self._journal.append({"do": "discard", "trial": index, "why": why})
        return None

    def _in_this_space(self, index: int) -> Entry | None:
        """The fields that move a pending trial into this worker's space, or None if it is out."""
        table, rows = self._table, np.array([index])
        if not table.points.foreign(rows).item():
            return {}
        numbers, own = table.numbers(rows)[0], table.point(index).named
        point = Point(table.space.layout, numbers.tolist())
        if any(own.get(name, value) != value for name, value in point.named.items()):
            return None
        if not allowed.holds(table.space.layout, numbers):
            return None
        return point_fields(table, point) | {"moved": True}

    def _start_entry(self, index: int) -> Entry:
        return self.held.start_entry(index) | {"seed": self._seed}

    def _start_new(self, run: object, point: Point | None) -> LiveTrial | None:
        if point is None:
            return None
        index = self._table.size
        self._journal.append(self._start_entry(index) | point_fields(self._table, point))
        return self._make_live(run, index, point)

    def _make_live(self, run: object, index: int, point: Point) -> LiveTrial:
        attempt = self._state.attempts[index]
        last_step = self._last_step(index) if attempt > 1 else None
        seed = self._table.seeds.item(index)
        claim = Claim(index, attempt, point, last_step, seed, self._folders)
        trial = LiveTrial(claim, self.reporter, self, index)
        trial._run, self.held.live[index] = run, trial
        if self.bus.listeners:
            self._events.append(events.TrialStarted(index, point, attempt))
        return trial

    def _last_step(self, index: int) -> int | None:
        table, watched = self._table, self._table.objectives.watched_name
        labels = [table.curves[watched, fold].last_label(index) for fold in table.folds(watched)]
        return next((label for label in reversed(labels) if label is not None), None)

    def _note_ending(self, index: int) -> None:
        if self.bus.listeners:
            self._events += ending_events(self._leaders, index, self._limits.n_trials)

    def _publish(self) -> None:
        while self._events:
            happened, self._events = self._events, []
            self.bus(*happened)

    def _count_failure(self, trial: LiveTrial, error: str, cause: BaseException | None) -> None:
        LOG.warning("trial %d (%s) failed: %s", trial.index, trial.params, error.rstrip())
        self._failures += 1
        # A worker that has had a success is less likely to be broken than to be unlucky.
        allowed = self._limits.max_failures * (2 if self._has_succeeded else 1)
        if self._failures >= allowed:
            self._failures = 0
            last_line = error.strip().rpartition("\n")[2]
            raise StudyError(
                f"{allowed} trials in a row failed on this worker, the last with {last_line!r}. "
                "Put that right, and call retry_failed()."
            ) from cause
