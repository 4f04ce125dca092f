"""One worker's way through a study: it claims a trial, records how it ends, and tells listeners."""

import math
import os
import time
from typing import NamedTuple

from somatize_jax import splitmix
from somatize_jax._util.waiting import LOG, Wait
from somatize_jax.errors import StudyError
from somatize_jax.space import Point
from somatize_jax.state import State
from somatize_jax.store.files import LockBusy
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
        self._feed, self._limits, self._key = feed, limits, splitmix.key(seed)
        self._journal = journal = reporter.journal
        self._state, self._table = journal.state, journal.table
        self._leaders, self._folders = Leaders(journal.table), TrialFolders(journal.folder)
        self.held = HeldTrials(journal, limits.lease, self._note_ending)
        self._events: list[events.Event] = []  # to tell once the journal has been let go
        self._failures, self._has_succeeded = 0, False

    def claim(
        self, run: object, deadline: float, *, attended: bool, wait: bool
    ) -> LiveTrial | None:
        """The next trial. While other workers hold the last ones it may wait, until `deadline`.

        `attended` says that the caller sees to the trial's end, whatever is raised. If this itself
        raises, the caller must `hand_back(run)`.
        """
        if self.held.worker.pid != os.getpid():  # a forked child is another worker
            self.held = HeldTrials(self._journal, self._limits.lease, self._note_ending)
        held, waiting = self.held, None
        hand_back_interrupted()
        while True:
            try:
                trial = self._claim_now(run, deadline)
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
            holders = self._journal.read(held.held_by_others)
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
            LOG.warning("trial %d was taken over, so this attempt's result is dropped", trial.index)

    def hand_back(self, run: object) -> None:
        """Make the trials that a call has claimed pending again, unless they have ended."""
        self.held.hand_back([each for each in list(self.held.live.values()) if each._run is run])

    def _claim_now(self, run: object, deadline: float) -> LiveTrial | None:
        journal, feed = self._journal, self._feed

        def patiently() -> float:
            return max(deadline, time.monotonic() + LOCK_PATIENCE)

        def by_index() -> LiveTrial | None:
            trial = self._start_pending(run)
            if trial or not self._has_room():
                return trial
            return self._start_new(run, feed.propose(self._state.sampled, None))

        def by_history() -> LiveTrial | None:
            trial = journal.write(lambda: self._start_pending(run), patiently())
            if trial or not self._has_room():
                return trial
            # A sampler may think for long, so the others are left to report meanwhile.
            point = feed.propose(*journal.read(lambda: (self._state.sampled, feed.finished())))
            return journal.write(
                lambda: self._start_pending(run) or self._start_new(run, point), patiently()
            )

        if not feed.learns:
            return journal.write(by_index, patiently())
        return journal.choose(by_history, min(patiently(), time.monotonic() + self._limits.lease))

    def _has_room(self) -> bool:
        return self._table.size < (self._limits.n_trials or math.inf)

    def _start_pending(self, run: object) -> LiveTrial | None:
        if self._state.running:
            self.held.recover()
        index = self.held.next_pending() if self._state.pending else None
        if index is None:
            return None
        self._journal.append(self.held.start_entry(index))
        return self._make_live(run, index, self._table.point(index))

    def _start_new(self, run: object, point: Point | None) -> LiveTrial | None:
        if point is None or not self._has_room():
            return None
        index = self._table.size
        self._journal.append(self.held.start_entry(index) | {"point": point})
        return self._make_live(run, index, point)

    def _make_live(self, run: object, index: int, point: Point) -> LiveTrial:
        attempt = self._state.attempts[index]
        last_step = self._last_step(index) if attempt > 1 else None
        claim = Claim(index, attempt, point, last_step, self._key, self._folders)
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
