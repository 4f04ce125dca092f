"""Which worker holds which trial, and how a trial comes back when its holder cannot end it.

A trial is handed back after Ctrl-C or an error, and taken over from a worker that has died. Each
`Study` object is a worker. Those of one process know of each other, since a heartbeat cannot show
that one of them has been abandoned.
"""

import atexit
import contextlib
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from types import FrameType
from typing import Any

from somatize_jax._util import signals
from somatize_jax._util.waiting import LOG
from somatize_jax.errors import StoreError, StudyError
from somatize_jax.state import State
from somatize_jax.store.journal import Journal
from somatize_jax.store.state import Entry, end_entry
from somatize_jax.store.workers import Worker
from somatize_jax.study.trial import LiveTrial

LOCK_PATIENCE = 2.0  # seconds that even a worker with no time left waits for the journal
_DEATHS = 3
_RECOVERY_PAUSE = 0.05  # the least seconds between two looks for dead workers

_IN_THIS_PROCESS: weakref.WeakValueDictionary[str, "HeldTrials"]
_IN_THIS_PROCESS = weakref.WeakValueDictionary()  # by the names of their workers
_INTERRUPTED: set["HeldTrials"] = set()  # kept alive until they have handed their trials back


class HeldTrials(signals.Listener):
    """The trials that one worker holds.

    Attributes:
        live: The trials, by index.
        draining: The tasks of trials that were handed back while an executor still ran them.
    """

    def __init__(self, journal: Journal, lease: float, on_failure: Callable[[int], None]) -> None:
        """`on_failure` is told of a trial that fails because its workers keep dying."""
        self._journal, self._state, self._on_failure = journal, journal.state, on_failure
        self.worker = Worker(journal.folder, lease)
        self.live: dict[int, LiveTrial] = {}
        self.draining: dict[int, Future[Any]] = {}
        self._heart_lock = threading.RLock()
        self._last_recovery = -math.inf
        _IN_THIS_PROCESS[self.worker.name] = self

    def start_entry(self, index: int) -> Entry:
        """The entry by which this worker claims a trial."""
        now = round(time.time(), 3)
        return {"do": "start", "trial": index, "worker": self.worker.name, "time": now}

    def beat(self) -> None:
        """Start the heartbeat, unless it is going."""
        with self._heart_lock:
            self.worker.beat()

    def rest(self) -> None:
        """Stop the heartbeat, if no trial is held."""
        with self._heart_lock:
            if not self.live:
                self.worker.rest()

    def let_go(self, trial: LiveTrial) -> None:
        """Forget a trial that is no longer this worker's."""
        if self.live.get(trial.index) is trial:
            del self.live[trial.index]
        if not self.live:
            self.stop_listening()

    def release(self, index: int, died: bool, seconds: float = 0.0) -> None:
        """Inside `write`: make a running trial pending, or fail it if it keeps killing workers."""
        journal = self._journal
        if died and self._state.deaths[index] + 1 >= _DEATHS:
            error = f"its worker died {_DEATHS} times without the trial getting further"
            journal.append(
                end_entry(journal.table, index, State.FAILED, seconds) | {"error": error}
            )
            self._on_failure(index)
        else:
            seconds = round(seconds, 6)
            journal.append({"do": "back", "trial": index, "died": died, "seconds": seconds})

    def hand_back(self, trials: list[LiveTrial]) -> None:
        """Make some trials pending again, and any that was claimed but never became live.

        An error is on its way up, so a store that cannot be written raises no second one. The next
        `recover` releases what is left.
        """
        state, name = self._state, self.worker.name

        def write() -> None:
            began, now = {trial.index: trial._began for trial in trials}, time.perf_counter()
            for index, holder in list(state.running.items()):
                if holder == name and index not in self.live:
                    self.release(index, False, now - began.get(index, now))

        for trial in trials:
            if not trial._ended:
                trial._ended = trial._handed_back = True
            self.let_go(trial)
        self._last_recovery = -math.inf
        with contextlib.suppress(StoreError):
            if self._journal.read(lambda: name in state.running.values()):
                self._journal.write(write, time.monotonic() + LOCK_PATIENCE)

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
                self._journal.append(self.start_entry(index) | {"same": True})
                trial.attempt = state.attempts[index]
            if state.holds(index, trial.attempt):
                trial._ended = trial._handed_back = False
                self.live[index] = trial

        self._journal.write(claim_again, trial._lock_deadline())
        if not trial._ended:
            self.listen(sigterm=self._journal.folder is not None)
            self.beat()
        trial._interrupted = False

    def recover(self) -> None:
        """Inside `write`: release the trials of dead workers, and those that nothing here holds."""
        if time.monotonic() < self._last_recovery + _RECOVERY_PAUSE:
            return
        self._last_recovery = time.monotonic()
        running = dict(self._state.running)
        elsewhere = {name for name in running.values() if not self.worker.shares_process(name)}
        dead = set(filter(self.worker.sees_dead, elsewhere))
        for index, name in sorted(running.items()):
            if name in dead:
                self.release(index, died=True)
            elif name not in elsewhere:
                holder = _IN_THIS_PROCESS.get(name or "")
                if holder is None or index not in holder.live:
                    self.release(index, died=False)

    def next_pending(self) -> int | None:
        """The first pending trial for this worker that no executor here is still running."""
        folder, free = self._journal.folder, set(filter(self._is_for_me, self._state.pending))
        for other in list(_IN_THIS_PROCESS.values()):
            if other is self or (folder and other._journal.folder == folder):
                other.draining = {at: x for at, x in other.draining.items() if not x.done()}
                free -= other.draining.keys()
        return min(free, default=None)

    def held_by_others(self) -> dict[int, str]:
        """The trials that may yet come to this worker, and who has each."""
        self._last_recovery = -math.inf  # it has nothing else to do
        running, own = self._state.running, self.worker.name
        held = {index: f"worker {name}" for index, name in running.items() if name != own}
        held |= dict.fromkeys(self._state.pending, "an interrupted executor")
        return {index: who for index, who in held.items() if self._is_for_me(index)}

    def _is_for_me(self, index: int) -> bool:
        """A worker on an earlier space leaves alone what its code may not know how to run."""
        points = self._journal.table.points
        is_latest = self._state.settings.get("space", 0) == points.current
        return is_latest or points.space_of(index) is points.space

    def take_over_in_process(self, indices: list[int]) -> bool:
        """Hand back what this thread asked another `Study` for, since waiting on it cannot end."""
        for index in indices:
            holder = _IN_THIS_PROCESS.get(self._state.running.get(index) or "")
            trial = holder.live.get(index) if holder else None
            if holder is None or trial is None or trial._pid != os.getpid():
                continue
            on_this_thread = trial._thread is threading.current_thread()
            if on_this_thread and trial._attended:
                raise StudyError(
                    f"trial {index} is being run by another Study on this thread, so waiting for "
                    "it would never end. Let that trial end first."
                )
            if not trial._attended and (on_this_thread or not trial._thread.is_alive()):
                LOG.warning("taking over trial %d, which was asked for and never told", index)
                holder.hand_back([trial])
                holder.rest()
                return True
        return False


def hand_back_interrupted() -> None:
    """Hand back every trial of this process that was left with nothing to see to it by Ctrl-C."""
    for held in list(_INTERRUPTED):
        if held.worker.pid == os.getpid():
            held.hand_back([trial for trial in list(held.live.values()) if trial._interrupted])
        _INTERRUPTED.discard(held)


@atexit.register
def _hand_back_at_exit() -> None:
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for held in list(_IN_THIS_PROCESS.values()):
            held.hear(None)
    hand_back_interrupted()
