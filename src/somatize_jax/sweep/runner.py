"""Stepping cohorts of trials through their program, chunk by chunk, on a few threads."""

import collections
import dataclasses
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import jax
import numpy as np

from somatize_jax import x64
from somatize_jax.curves import Scoring
from somatize_jax.goal import loss
from somatize_jax.rules import Rules
from somatize_jax.state import State
from somatize_jax.sweep.cohort import Cohort, join, regroup
from somatize_jax.sweep.device import Device
from somatize_jax.sweep.groups import Groups
from somatize_jax.sweep.ledger import Ledger
from somatize_jax.sweep.program import Program
from somatize_jax.sweep.referee import Referee

_JUDGED_CHUNKS = 16  # chunks that advance together, so that their survivors can be compacted


@dataclasses.dataclass
class _Chunk:
    """As many lanes as a program takes. Spare lanes repeat the last trial, and are not live."""

    trials: np.ndarray
    live: np.ndarray
    lanes: Any
    state: list[Any]
    best: list[Any]  # the state at each trial's best report, if that is its score

    def cohort(self, xp: Any) -> Cohort:
        return Cohort(self.trials, self.state + self.best).take(np.flatnonzero(self.live), xp)


class Stretch(NamedTuple):
    """The steps from one rung to the next."""

    start: int
    end: int
    referee: Referee
    tick: Callable[[int], Any]  # told how many steps were just taken
    keep: bool  # whether there is room for the survivors' states; if not, they start over


class Work(NamedTuple):
    """One group's part of a stretch."""

    group: int
    program: Program
    trials: int
    cohorts: Iterable[Cohort]


class Runner:
    """Runs stretches, writes them in the ledger, and holds the state of the best trial so far."""

    def __init__(
        self, rules: Rules, ledger: Ledger, groups: Groups, device: Device, pool: Executor
    ) -> None:
        self._rules, self._ledger, self._groups = rules, ledger, groups
        self._device, self._pool, self._xp = device, pool, device.arrays
        self._x64 = x64.widest(float) == np.float64  # the setting is per thread
        self._lock = threading.Lock()
        self.best: tuple[int, Program, list[Any]] | None = None
        """The index, program and state of the best trial so far."""
        self.cancelled = threading.Event()

    def run(self, stretch: Stretch, work: list[Work]) -> dict[int, list[Cohort]]:
        """Run a stretch, and return each group's trials that are still running."""
        survivors: dict[int, list[Cohort]] = collections.defaultdict(list)
        flying: collections.deque[tuple[int, Future[Cohort]]] = collections.deque()

        def land(leave: int) -> None:
            while len(flying) > leave:
                group, future = flying.popleft()
                survivors[group].append(future.result())

        widths = [each.program.width(each.trials) for each in work]  # all compile side by side
        for each, size in zip(work, widths, strict=True):
            if self._rules.judges:
                share = size * self._device.threads
                fit = self._device.room // (4 * share * each.program.state_bytes + 1)
                size *= max(1, min(_JUDGED_CHUNKS, fit, each.trials // share))
            for cohort in regroup(each.cohorts, size, self._xp):
                width = each.program.width(len(cohort.trials))
                future = self._pool.submit(self._advance, stretch, each, width, cohort)
                flying.append((each.group, future))
                land(leave=2 * self._device.threads)
        land(leave=0)
        return survivors

    def _advance(self, stretch: Stretch, work: Work, width: int, cohort: Cohort) -> Cohort:
        group, program = work.group, work.program
        with jax.enable_x64(self._x64), jax.default_device(self._device.handle):
            chunks = list(self._chunks(group, program, width, cohort))
            for step in range(0 if cohort.arrays is None else stretch.start, stretch.end):
                if self.cancelled.is_set() or not chunks:
                    break
                trials = np.concatenate([self._step(program, chunk, step) for chunk in chunks])
                if step < stretch.start:
                    continue
                stretch.tick(len(trials))
                if self._rules.judges:
                    stretch.referee.judge(
                        trials, step + 1, max(program.fit.widest, width) * _JUDGED_CHUNKS
                    )
                if step + 1 == self._ledger.curves.shape[1]:
                    self._ledger.end(trials[self._ledger.running(trials)], State.COMPLETED)
                live = sum(self._retire(program, chunk) for chunk in chunks)
                chunks = [chunk for chunk in chunks if chunk.live.any()]
                if live <= width * (len(chunks) - 1):
                    packed = join([chunk.cohort(self._xp) for chunk in chunks], self._xp)
                    chunks = list(self._chunks(group, program, width, packed))
            if stretch.keep and chunks:
                return join([chunk.cohort(self._xp) for chunk in chunks], self._xp)
            return Cohort(cohort.trials[self._ledger.running(cohort.trials)], None)

    def _chunks(self, group: int, program: Program, width: int, cohort: Cohort) -> Iterator[_Chunk]:
        for part in regroup([cohort], width, self._xp):
            live = np.arange(width) < len(part.trials)
            trials, arrays = part if live.all() else part.take(np.cumsum(live) - 1, self._xp)
            lanes = self._groups.lanes(group, trials, self._ledger.numbers[trials])
            arrays = program.init(lanes) if arrays is None else arrays
            leaves = len(program.model.state)
            yield _Chunk(trials, live, lanes, arrays[:leaves], arrays[leaves:])

    def _step(self, program: Program, chunk: _Chunk, step: int) -> np.ndarray:
        began = time.perf_counter()
        chunk.state, metrics = program.step(chunk.state, chunk.lanes, step)
        values, trials = np.asarray(metrics)[chunk.live], chunk.trials[chunk.live]
        counts = np.zeros_like(chunk.live)
        counts[chunk.live] = self._ledger.report(
            trials, step, program.model.metrics, values, time.perf_counter() - began
        )
        if self._rules.scoring is Scoring.BEST:
            chunk.best = [
                self._xp.where(counts.reshape(-1, *[1] * (new.ndim - 1)), new, old)
                for new, old in zip(chunk.state, chunk.best or chunk.state, strict=True)
            ]
        return trials

    def _retire(self, program: Program, chunk: _Chunk) -> int:
        """Close the lanes of the trials that have ended, and count the rest."""
        states = self._ledger.states[chunk.trials]
        completed = np.flatnonzero(chunk.live & (states == State.COMPLETED.code))
        if len(completed):
            lane = completed[self._losses(chunk.trials[completed]).argmin()]
            index = int(chunk.trials[lane])
            with self._lock:
                holder = self.best[0] if self.best else index
                if (self._losses(index), index) <= (self._losses(holder), holder):
                    arrays = map(self._xp.asarray, chunk.best or chunk.state)
                    self.best = index, program, [self._xp.array(array[lane]) for array in arrays]
        chunk.live = chunk.live & (states == State.RUNNING.code)
        return int(chunk.live.sum())

    def _losses(self, trials: Any) -> Any:
        return loss(self._rules.goal, self._ledger.scores[trials])
