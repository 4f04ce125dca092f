"""Stepping a few chunks of trials from one rung to the next, on one thread."""

import dataclasses
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from somatize_jax import x64
from somatize_jax._sweep import cohort as cohorts
from somatize_jax._sweep.cohort import Cohort
from somatize_jax._sweep.device import Device
from somatize_jax._sweep.groups import Groups
from somatize_jax._sweep.ledger import Ledger
from somatize_jax._sweep.program import Program
from somatize_jax._sweep.referee import Referee
from somatize_jax.goal import loss
from somatize_jax.pruner.curves import Scoring
from somatize_jax.state import State


class Best(NamedTuple):
    """The best trial so far, and its state."""

    trial: int
    program: Program
    state: list[Any]


class Track:
    """What all the jobs of a sweep share."""

    def __init__(self, ledger: Ledger, groups: Groups, device: Device) -> None:
        self.ledger, self.groups, self.device = ledger, groups, device
        self.referee = Referee(ledger)
        self.x64 = x64.widest(float) == np.float64  # the setting is per thread
        self.cancelled, self._lock = threading.Event(), threading.Lock()
        self.best: Best | None = None

    def offer(self, program: Program, completed: Cohort) -> None:
        """Keep the state of the best of some trials, if it is the best so far."""
        at = self._losses(completed.trials).argmin()
        trial, xp = int(completed.trials[at]), self.device.arrays
        with self._lock:
            holder = self.best.trial if self.best else trial
            if (self._losses(trial), trial) <= (self._losses(holder), holder):
                state = [
                    xp.array(xp.asarray(x)[completed.rows[at]]) for x in completed.arrays or ()
                ]
                self.best = Best(trial, program, jax.block_until_ready(state))

    def _losses(self, trials: Any) -> Any:
        return loss(self.ledger.goal, self.ledger.scores[trials])


class Stretch(NamedTuple):
    """The steps from one rung to the next."""

    start: int
    end: int
    tick: Callable[[int], Any]  # told how many steps were just taken
    keep: bool  # whether there is room for the survivors' states; if not, they start over


@dataclasses.dataclass
class _Chunk:
    """As many lanes as a program takes. Spare lanes repeat the last trial, and are not live."""

    trials: np.ndarray
    live: np.ndarray
    lanes: Any
    state: list[Any]
    best: list[Any]  # the state at each trial's best report, if that is its score

    def cohort(self) -> Cohort:
        return Cohort.of(self.trials, self.state + self.best).take(self.live)


class Job:
    """Some trials of one group, to be taken through a stretch."""

    def __init__(
        self, track: Track, stretch: Stretch, program: Program, hand: list[Cohort]
    ) -> None:
        self._track, self._ledger, self._stretch = track, track.ledger, stretch
        self.program, self._hand = program, hand
        self._open, self._taken = cohorts.trials_of(hand), stretch.start
        # Both are asked for here, since the user's functions are traced on the user's thread.
        self.width = program.width(len(self._open))
        thins = program.fit.thin and track.ledger.rules.judges
        self._thin = min(program.width(1), self.width) if thins else self.width

    def run(self) -> list[Cohort]:
        """Take the steps, and return the trials that are still running."""
        track, stretch = self._track, self._stretch
        afresh = any(cohort.arrays is None for cohort in self._hand)
        hand, self._hand = [Cohort.of(self._open)] if afresh else self._hand, []
        with jax.enable_x64(track.x64), jax.default_device(track.device.handle):
            chunks = list(self._chunks(hand))
            del hand  # or the states that were cut would stay in memory
            for step in range(0 if afresh else stretch.start, stretch.end):
                if track.cancelled.is_set() or not chunks:
                    break
                for chunk in chunks:
                    self._step(chunk, step)
                if step >= stretch.start:
                    chunks = self._judged(chunks, step + 1)
        return [chunk.cohort() for chunk in chunks] if stretch.keep else [Cohort.of(self._open)]

    def unfinished(self) -> Cohort:
        """After a failure: the trials that it had not finished with, to start afresh."""
        self._ledger.reopen(self._open)
        return Cohort.of(self._open)

    def rest(self) -> Stretch:
        """After a failure: the part of the stretch that is left."""
        return self._stretch._replace(start=self._taken)

    def _chunks(self, hand: list[Cohort]) -> Iterator[_Chunk]:
        track, program, leaves = self._track, self.program, len(self.program.model.state)
        for part in cohorts.dealt(hand, self.width):
            live = np.arange(self.width) < sum(len(cohort.trials) for cohort in part)
            last = np.arange(len(part[-1].trials))
            part[-1] = part[-1].take(np.append(last, np.full((~live).sum(), last[-1])))
            trials = cohorts.trials_of(part)
            lanes = track.groups.lanes(program.group, trials, self._ledger.numbers[trials])
            arrays = program.init(lanes) if part[0].arrays is None else track.device.packed(part)
            yield _Chunk(trials, live, lanes, arrays[:leaves], arrays[leaves:])

    def _step(self, chunk: _Chunk, step: int) -> None:
        began, names = time.perf_counter(), self.program.model.metrics
        chunk.state, metrics = self.program.step(chunk.state, chunk.lanes, step)
        values, trials = np.asarray(metrics)[chunk.live], chunk.trials[chunk.live]
        counts = self._ledger.report(trials, step, names, values, time.perf_counter() - began)
        if self._ledger.scoring is Scoring.BEST:
            improved, xp = np.zeros_like(chunk.live), self._track.device.arrays
            improved[chunk.live] = counts
            chunk.best = cohorts.where(improved, chunk.state, chunk.best or chunk.state, xp)

    def _judged(self, chunks: list[_Chunk], reports: int) -> list[_Chunk]:
        """The chunks without the trials that end at this report, packed if that saves one."""
        ledger, trials = self._ledger, self._open
        self._track.referee.judge(trials, reports)
        if reports == ledger.steps:
            ledger.end(trials[ledger.running(trials)], State.COMPLETED)
        if not (running := ledger.running(trials)).all():
            for chunk in chunks:
                self._retire(chunk)
            chunks = [chunk for chunk in chunks if chunk.live.any()]
        self._stretch.tick(len(trials))
        self._open, self._taken = trials[running], reports
        if len(self._open) and reports < self._stretch.end:
            width = self._thin if len(self._open) <= 2 * self._thin else self.width
            if width < self.width or len(self._open) <= width * (len(chunks) - 1):
                self.width = width
                return list(self._chunks([chunk.cohort() for chunk in chunks]))
        return chunks

    def _retire(self, chunk: _Chunk) -> None:
        states = self._ledger.states[chunk.trials]
        if (completed := chunk.live & (states == State.COMPLETED.code)).any():
            own = Cohort.of(chunk.trials, chunk.best or chunk.state)
            self._track.offer(self.program, own.take(completed))
        chunk.live = chunk.live & (states == State.RUNNING.code)
