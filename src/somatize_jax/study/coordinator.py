"""One worker's dealings with the journal: claiming, taking over and ending trials."""

import atexit
import contextlib
import functools
import math
import os
import pathlib
import shutil
import sys
import tempfile
import threading
import time
import weakref
from concurrent.futures import Future
from types import FrameType
from typing import Any, NamedTuple

from somatize_jax import splitmix
from somatize_jax._util import signals
from somatize_jax._util.waiting import LOG, Wait
from somatize_jax.errors import StoreError, StudyError
from somatize_jax.space import Point
from somatize_jax.state import State
from somatize_jax.store.files import LockBusy
from somatize_jax.store.state import Entry, end_entry
from somatize_jax.store.workers import Worker
from somatize_jax.study import events
from somatize_jax.study.bus import EventBus, ending_events
from somatize_jax.study.reporter import Outcome, Report, TrialReporter
from somatize_jax.study.trial import Claim, LiveTrial
from somatize_jax.trials.feed import SamplerFeed
from somatize_jax.trials.ranking import Leaders

_DEATHS = 3
_LOCK_PATIENCE = 2.0  # seconds that even a worker with no time left waits for the journal

_IN_THIS_PROCESS: weakref.WeakValueDictionary[str, "TrialCoordinator"]
_IN_THIS_PROCESS = weakref.WeakValueDictionary()  # by the names of their workers
_INTERRUPTED: set["TrialCoordinator"] = set()  # kept alive until they have handed their trials back


class Limits(NamedTuple):
    """How long a worker goes on."""

    n_trials: int | None
    lease: float
    max_failures: int


class TrialCoordinator(signals.Listener):
    """Claims and ends the trials of one `Study` object.

    Attributes:
        live: The trials that it holds.
        draining: The tasks of trials that were handed back while an executor still ran them.
    """

    def __init__(
        self, reporter: TrialReporter, feed: SamplerFeed, limits: Limits, seed: splitmix.Seed
    ) -> None:
        self.reporter, self.bus, self._feed, self._limits = reporter, EventBus(), feed, limits
        self._journal = journal = reporter.journal
        self._state, self._table, self._leaders = (
            journal.state,
            journal.table,
            Leaders(journal.table),
        )
        self._key, self._home = splitmix.key(seed), _Home(journal.folder)
        self._new_worker()
        self._events: list[events.Event] = []  # to tell once the journal has been let go
        self._last_recovery, self._failures, self._has_succeeded = -math.inf, 0, False

    def claim(
        self, run: object, deadline: float, *, attended: bool, wait: bool = True
    ) -> LiveTrial | None:
        """The next trial. While other workers hold the last ones it may wait, until `deadline`.

        Whatever it raises, the caller must `hand_back(run)`.
        """
        if self._worker.pid != os.getpid():
            self._new_worker()
        hand_back_interrupted()
        waiting = None
        while True:
            try:
                trial = self._claim_now(run, max(deadline, time.monotonic() + _LOCK_PATIENCE))
            except LockBusy:
                return None
            if trial:
                trial._deadline, trial._attended = deadline, attended
                self._beat()
                if not attended:
                    self.listen(sigterm=self._journal.folder is not None)
            self._publish()
            held = self._journal.read(self._held_by_others) if wait and not trial else None
            if not held:
                return trial
            if not self._take_over_in_process(held):
                waiting = waiting or Wait(deadline, min(1, self._limits.lease / 6))
                holders = ", ".join(
                    f"trial {index} ({who})" for index, who in list(held.items())[:5]
                )
                if not waiting.pause(f"the last trials to end or be taken over: {holders}"):
                    return None
            self._last_recovery = -math.inf

    def reported(self, trial: LiveTrial, report: Report, label: int) -> None:
        """Pass a report on to the listeners."""
        if self.bus.listeners:
            self.bus(
                events.TrialMetric(trial.index, report.metric, report.value, label, report.fold)
            )

    def finish(
        self, trial: LiveTrial, outcome: Outcome, cause: BaseException | None = None
    ) -> None:
        """Record how a trial ended, unless another worker has taken it over."""

        def write() -> tuple[State, StudyError | None]:
            seconds = time.perf_counter() - trial._began
            if not self._state.holds(trial.index, trial.attempt):
                return State.PENDING, None
            if outcome.state is State.PENDING:
                self._release(trial.index, outcome.died, seconds)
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
            self._hand_back([trial])
            raise
        self._let_go(trial)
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
        self._hand_back([trial for trial in list(self.live.values()) if trial._run is run])

    def rest(self) -> None:
        """Stop the heartbeat, if no trial is held. The next claim starts it again."""
        with self._heart_lock:
            if not self.live:
                self._worker.rest()

    def hear(self, frame: FrameType | None) -> None:
        """Mark the trials that nothing will see to after this signal, for handing back."""
        leaving = frame is not None and frame.f_code is LiveTrial.__exit__.__code__
        for trial in list(self.live.values()):
            if (leaving or not trial._attended) and trial._thread is threading.main_thread():
                trial._interrupted = True
                _INTERRUPTED.add(self)

    def resume(self, trial: LiveTrial) -> None:
        """Note that a trial is in use after a Ctrl-C, and claim it again if it was handed back."""

        def claim_again() -> None:
            index, state = trial.index, self._state
            if index in state.pending and state.attempts[index] == trial.attempt:
                self._journal.append(self._start_entry(index) | {"same": True})
                trial.attempt = state.attempts[index]
            if state.holds(index, trial.attempt):
                trial._ended = trial._handed_back = False
                self.live[index] = trial

        self._journal.write(claim_again, trial._lock_deadline())
        trial._interrupted = False
        self._beat()

    def _beat(self) -> None:
        with self._heart_lock:
            self._worker.beat()

    def _new_worker(self) -> None:
        self._heart_lock = threading.RLock()
        self._worker = Worker(self._journal.folder, self._limits.lease)
        self.live: dict[int, LiveTrial] = {}
        self.draining: dict[int, Future[Any]] = {}
        _IN_THIS_PROCESS[self._worker.name] = self

    def _claim_now(self, run: object, deadline: float) -> LiveTrial | None:
        journal, feed = self._journal, self._feed

        def by_index() -> LiveTrial | None:
            trial = self._start_pending(run)
            if trial or not self._has_room():
                return trial
            return self._start_new(run, feed.propose(self._state.sampled, None))

        def by_history() -> LiveTrial | None:
            trial = journal.write(lambda: self._start_pending(run), deadline)
            if trial or not self._has_room():
                return trial
            # A sampler may think for long, so the others are left to report meanwhile.
            point = feed.propose(*journal.read(lambda: (self._state.sampled, feed.finished())))
            latest = max(deadline, time.monotonic() + _LOCK_PATIENCE)
            return journal.write(
                lambda: self._start_pending(run) or self._start_new(run, point), latest
            )

        if feed.learns:
            return journal.choose(by_history, min(deadline, time.monotonic() + self._limits.lease))
        return journal.write(by_index, deadline)

    def _has_room(self) -> bool:
        return self._table.size < (self._limits.n_trials or math.inf)

    def _start_pending(self, run: object) -> LiveTrial | None:
        state = self._state
        if state.running and (
            not self._has_room() or time.monotonic() > self._last_recovery + 0.05
        ):
            self._recover()
        free = state.pending and state.pending - self._still_draining()
        return self._start(run, self._start_entry(min(free))) if free else None

    def _start_new(self, run: object, point: Point | None) -> LiveTrial | None:
        if point is None or not self._has_room():
            return None
        return self._start(run, self._start_entry(self._table.size) | {"point": point})

    def _start_entry(self, index: int) -> Entry:
        return {
            "do": "start",
            "trial": index,
            "worker": self._worker.name,
            "time": round(time.time(), 3),
        }

    def _start(self, run: object, entry: Entry) -> LiveTrial:
        self._journal.append(entry)
        index, table = entry["trial"], self._table
        attempt, last_step = self._state.attempts[index], None
        if attempt > 1:
            watched = table.objectives.watched_name
            labels = [
                table.curves[watched, fold].last_label(index) for fold in table.folds(watched)
            ]
            last_step = next((label for label in reversed(labels) if label is not None), None)
        point = entry["point"] if "point" in entry else table.point(index)
        claim = Claim(index, attempt, point, last_step, self._key, self._home)
        trial = LiveTrial(claim, self.reporter, self, index)
        trial._run, self.live[index] = run, trial
        if self.bus.listeners:
            self._events.append(events.TrialStarted(index, point, attempt))
        return trial

    def _recover(self) -> None:
        """Release the trials of dead workers, and those that this process has lost hold of."""
        self._last_recovery = time.monotonic()
        running, here = dict(self._state.running), self._worker.name.rpartition("-")[0]
        elsewhere = {name for name in running.values() if not (name or "").startswith(f"{here}-")}
        dead = set(filter(self._worker.sees_dead, elsewhere))
        for index, name in sorted(running.items()):
            if name in dead:
                self._release(index, True, 0.0)
            elif name not in elsewhere:
                owner = _IN_THIS_PROCESS.get(name or "")
                if owner is None or index not in owner.live:
                    self._release(index, False, 0.0)

    def _release(self, index: int, died: bool, seconds: float) -> None:
        if died and self._state.deaths[index] + 1 >= _DEATHS:
            error = f"its worker died {_DEATHS} times without the trial getting further"
            self._journal.append(
                end_entry(self._table, index, State.FAILED, seconds) | {"error": error}
            )
            self._note_ending(index)
        else:
            self._journal.append(
                {"do": "back", "trial": index, "died": died, "seconds": round(seconds, 6)}
            )

    def _hand_back(self, trials: list[LiveTrial]) -> None:
        """This is called with an error on its way up, so a store that cannot be written is left.

        What could not be handed back is no longer live, and the next claim releases it.
        """
        state, name = self._state, self._worker.name

        def write() -> None:
            began = {trial.index: trial._began for trial in trials}
            for index, holder in list(state.running.items()):
                if holder == name and index not in self.live:
                    now = time.perf_counter()
                    self._release(index, False, now - began.get(index, now))

        for trial in trials:
            if not trial._ended:
                trial._ended = trial._handed_back = True
            self._let_go(trial)
        self._last_recovery = -math.inf
        with contextlib.suppress(StoreError):
            if name in self._journal.read(lambda: list(state.running.values())):
                self._journal.write(write, time.monotonic() + _LOCK_PATIENCE)

    def _let_go(self, trial: LiveTrial) -> None:
        if self.live.get(trial.index) is trial:
            del self.live[trial.index]
        if not self.live:
            self.stop_listening()

    def _still_draining(self) -> set[int]:
        """The trials that an executor of this process still runs, though they were handed back."""
        folder, found = self._journal.folder, set[int]()
        for other in list(_IN_THIS_PROCESS.values()):
            if other is self or (folder and other._journal.folder == folder):
                other.draining = {
                    at: task for at, task in other.draining.items() if not task.done()
                }
                found |= other.draining.keys()
        return found

    def _held_by_others(self) -> dict[int, str]:
        state = self._state
        held = {
            at: f"worker {name}" for at, name in state.running.items() if name != self._worker.name
        }
        return held | dict.fromkeys(state.pending, "an interrupted executor")

    def _take_over_in_process(self, held: dict[int, str]) -> bool:
        """Hand back what this thread asked another `Study` for, since waiting on it cannot end."""
        for index in held:
            owner = _IN_THIS_PROCESS.get(self._state.running.get(index) or "")
            trial = owner and owner.live.get(index)
            if owner and trial and trial._pid == os.getpid():
                ours = trial._thread is threading.current_thread()
                if ours and trial._attended:
                    raise StudyError(
                        f"trial {index} is being run by another Study on this thread, so waiting "
                        "for it would never end. Let that trial end first."
                    )
                if not trial._attended and (ours or not trial._thread.is_alive()):
                    LOG.warning("taking over trial %d, which was asked for and never told", index)
                    owner._hand_back([trial])
                    return True
        return False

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


def hand_back_interrupted() -> None:
    """Hand back every trial of this process that was left with nothing to see to it by Ctrl-C."""
    for coordinator in list(_INTERRUPTED):
        if coordinator._worker.pid == os.getpid():
            coordinator._hand_back([t for t in list(coordinator.live.values()) if t._interrupted])
        _INTERRUPTED.discard(coordinator)


@atexit.register
def _hand_back_at_exit() -> None:
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for coordinator in list(_IN_THIS_PROCESS.values()):
            coordinator.hear(None)
    hand_back_interrupted()


class _Home:
    """The folder of the trials' folders. With no store it is temporary, and made when needed."""

    def __init__(self, store: pathlib.Path | None) -> None:
        self._store = store

    def __call__(self) -> pathlib.Path:
        return self._store / "trials" if self._store else self._temporary

    @functools.cached_property
    def _temporary(self) -> pathlib.Path:
        folder, pid = pathlib.Path(tempfile.mkdtemp(prefix="somatize-")), os.getpid()

        def remove() -> None:
            if os.getpid() == pid:  # and not a child that was forked from it
                shutil.rmtree(folder, ignore_errors=True)

        weakref.finalize(self, remove)
        return folder
