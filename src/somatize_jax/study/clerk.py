"""One worker's dealings with the record: claiming trials, taking over lost ones, ending them."""

import contextlib
import functools
import gc
import logging
import math
import os
import pathlib
import shutil
import tempfile
import time
import weakref
from typing import Any, NamedTuple

from somatize_jax import splitmix
from somatize_jax.errors import StudyError
from somatize_jax.state import State
from somatize_jax.store.book import Book, ending
from somatize_jax.store.workers import Worker
from somatize_jax.study import events
from somatize_jax.study.desk import Desk
from somatize_jax.study.herald import Herald
from somatize_jax.study.proposer import Proposer
from somatize_jax.study.trial import Claim, LiveTrial, Outcome

_DEATHS = 3
_FIRST_PAUSE = 0.005
_LOG = logging.getLogger("somatize_jax")


class Terms(NamedTuple):
    """How long a worker goes on."""

    n_trials: int | None
    lease: float
    max_failures: int


class Clerk:
    """Claims and settles the trials of one `Study` object."""

    def __init__(self, desk: Desk, proposer: Proposer, terms: Terms, seed: splitmix.Seed) -> None:
        self.desk, self.terms, self.herald = desk, terms, Herald(desk.rules.objectives)
        self._proposer, self._journal = proposer, desk.journal
        self._key, self._home = splitmix.key(seed), _Home(desk.journal.folder)
        self._worker: Worker | None = None
        self.live: dict[int, LiveTrial] = {}
        self._checked, self._failures, self._succeeded = -math.inf, 0, False

    def claim(self, deadline: float = math.inf) -> LiveTrial | None:
        """The next trial. While other workers hold the last ones it waits, until `deadline`."""
        if self._worker is None or self._worker.pid != os.getpid():
            self._worker, self.live = Worker(self._journal.folder, self.terms.lease), {}
        pause = _FIRST_PAUSE
        while True:
            with (
                self._journal.asking(self.terms.lease)
                if self._proposer.guided
                else contextlib.nullcontext()
            ):
                trial, waiting, happened = self._try(self._worker)
            try:
                self.herald.tell(*happened)
            except BaseException:
                if trial:
                    self.settle(trial, Outcome(State.PENDING))
                raise
            if trial or not waiting or time.monotonic() >= deadline:
                return trial
            if pause == _FIRST_PAUSE:
                gc.collect()  # a dropped `Study` of this process holds its trials until collected
            time.sleep(pause)
            pause, self._checked = min(2 * pause, 1, self.terms.lease / 6), -math.inf

    def heard(self, report: events.TrialMetric) -> None:
        """Pass a report on to the listeners."""
        self.herald.tell(report)

    def settle(
        self, trial: LiveTrial, outcome: Outcome, cause: BaseException | None = None
    ) -> None:
        """Record how a trial ended, unless another worker has taken it over."""
        state, unscored = outcome.state, None
        try:
            with self._journal as book:
                happened, seconds = [], time.perf_counter() - trial.began
                if not book.holds(trial.index, trial.attempt):
                    state = State.PENDING
                elif state is State.PENDING:
                    happened = self._release(book, trial.index, outcome.died, seconds)
                else:
                    row, error = book.rows[trial.index], outcome.error
                    try:
                        state, reason, scores = self.desk.conclude(
                            row, state, outcome.reason, outcome.scores
                        )
                    except StudyError as missing:
                        state, reason, scores = State.FAILED, None, None
                        error, unscored = str(missing), missing
                    entry = ending(trial.index, state, seconds, scores, reason)
                    self._journal.append(entry if error is None else entry | {"error": error})
                    happened = self.herald.of_ending(book, trial.index, self.terms.n_trials)
            trial.settled = True
        finally:
            if self.live.get(trial.index) is trial:  # if it was not recorded, it is run again
                del self.live[trial.index]
                self._checked = self._checked if trial.settled else -math.inf
        self.herald.tell(*happened)
        if unscored:
            raise unscored
        if state is State.FAILED:
            self._failed(trial, outcome.error or "", cause)
        elif state is not State.PENDING:
            self._failures, self._succeeded = 0, True

    def _failed(self, trial: LiveTrial, error: str, cause: BaseException | None) -> None:
        _LOG.warning("trial %d (%s) failed: %s", trial.index, trial.params, error.rstrip())
        self._failures += 1
        # A worker that has had a success is less likely to be broken than to be unlucky.
        if (failures := self._failures) >= self.terms.max_failures * (1 + self._succeeded):
            self._failures = 0
            raise StudyError(
                f"{failures} trials in a row failed on this worker, the last with "
                f"{error.strip().rpartition(chr(10))[2]!r}. "
                "Put that right, and call retry_failed()."
            ) from cause

    def _try(self, worker: Worker) -> tuple[LiveTrial | None, bool, list[events.Event]]:
        """A trial if one can be had now, whether others hold some, and what to tell listeners."""
        guided, most = self._proposer.guided, self.terms.n_trials or math.inf
        with contextlib.ExitStack() as held:
            book = held.enter_context(self._journal)
            happened, point = self._recover(book, worker), None
            if not book.pending and len(book.rows) < most:
                sampled, finished = book.sampled, self._proposer.finished(book)
                if guided:  # it may think for long, so let the others report meanwhile
                    held.close()
                point = self._proposer.ask(book.space, sampled, finished)
                book = held.enter_context(self._journal)
            if book.pending:
                trial = self._start(book, worker, {"trial": min(book.pending)})
            elif point is not None and len(book.rows) < most:
                trial = self._start(book, worker, {"trial": len(book.rows), "point": point})
            else:
                others = any(book.rows[index].worker != worker.name for index in book.running)
                return None, others, happened
        if self.herald.listeners:
            happened.append(events.TrialStarted(trial.index, trial.params, trial.attempt))
        return trial, False, happened

    def _start(self, book: Book, worker: Worker, which: dict[str, Any]) -> LiveTrial:
        who = {"worker": worker.name, "time": round(time.time(), 3)}
        self._journal.append({"do": "start"} | which | who)
        row = book.rows[index := which["trial"]]
        last_step = next(reversed(row.reports.get(self.desk.rules.watched, {})), None)
        claim = Claim(index, row.attempt, book.point(index), last_step, self._key, self._home)
        self.live[index] = LiveTrial(claim, self.desk, self)
        return self.live[index]

    def _recover(self, book: Book, worker: Worker) -> list[events.Event]:
        """Release the trials of dead workers, and our own that we have lost hold of."""
        happened: list[events.Event] = []
        last = len(book.rows) >= (self.terms.n_trials or math.inf)
        if book.running and (last or time.monotonic() - self._checked > 0.05):
            self._checked = time.monotonic()
            holders = {index: book.rows[index].worker or "" for index in sorted(book.running)}
            dead = {
                name for name in set(holders.values()) - {worker.name} if worker.sees_dead(name)
            }
            for index, name in holders.items():
                if name in dead or (name == worker.name and index not in self.live):
                    happened += self._release(book, index, name in dead, 0.0)
        return happened

    def _release(self, book: Book, index: int, died: bool, seconds: float) -> list[events.Event]:
        if died and book.rows[index].deaths + 1 >= _DEATHS:
            error = f"its worker died {_DEATHS} times without the trial getting further"
            self._journal.append(
                ending(index, State.FAILED, seconds, None, None) | {"error": error}
            )
            return self.herald.of_ending(book, index, self.terms.n_trials)
        self._journal.append(
            {"do": "back", "trial": index, "died": died, "seconds": round(seconds, 6)}
        )
        return []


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
