"""The sweep's loop: waves of trials, each run from rung to rung. It decides nothing itself."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from somatize_jax import limits
from somatize_jax._sweep.cohort import Cohort, packed_on_host, trials_of
from somatize_jax._sweep.device import Device
from somatize_jax._sweep.job import Stretch, Track
from somatize_jax._sweep.ledger import Ledger
from somatize_jax._sweep.model import Model
from somatize_jax._sweep.outcome import SweepResults
from somatize_jax._sweep.plan import Plan
from somatize_jax._sweep.program import Program
from somatize_jax._sweep.runner import Runner, Work
from somatize_jax._sweep.sizing import Load
from somatize_jax._util import checks
from somatize_jax.errors import SweepError
from somatize_jax.pruner.curves import Scoring
from somatize_jax.state import State

if TYPE_CHECKING:  # it brings in filelock, which only a store needs
    from somatize_jax._sweep.checkpoint import Checkpoint


class Loop:
    """One run of a sweep."""

    def __init__(self, plan: Plan, batch_size: int | None, mesh: Any) -> None:
        self._plan = _, rules, source, common, groups, schedule = plan
        self._training, self._common, self._source = plan.training, common, source
        self._groups, self._rules, self._schedule = groups, rules, schedule
        if batch_size is not None:
            batch_size = checks.whole(batch_size, "batch_size", SweepError, 1, limits.TRIALS)
        self._batch_size = batch_size
        shape = schedule.trials, schedule.steps, common.runs
        self._ledger = Ledger(source.space.layout, *shape, rules)
        self._members = np.zeros(schedule.trials, np.int32)  # each trial's group
        self._programs: list[Program] = []
        self._device = Device.of(common.arrays[0].device, mesh)
        common.arrays = self._device.everywhere(common.arrays)
        self._checkpoint: Checkpoint | None = None
        self._pool = ThreadPoolExecutor(self._device.threads, "somatize")
        self._compilers = ThreadPoolExecutor(self._device.threads, "somatize-compile")
        self._track = Track(self._ledger, groups, self._device)
        self._runner = Runner(self._track, self._pool)

    def run(self, progress: bool, store: Any) -> SweepResults:
        """Run every wave, or as many as Ctrl-C allows."""
        # Naming the device spares tracing the routes that only others take.
        with jax.default_device(self._device.handle), jax.disable_jit(False):
            return self._run(progress, store)

    def _run(self, progress: bool, store: Any) -> SweepResults:
        interrupted = False
        try:
            if store is not None:
                from somatize_jax._sweep.checkpoint import Checkpoint

                self._checkpoint = Checkpoint(store, self._plan)
            self._prepare()
            saved = self._resume(self._checkpoint) if self._checkpoint else range(0)
            with _bar(self._schedule.planned, int(self._ledger.lengths.sum()), progress) as tick:
                for wave in self._schedule.waves:
                    if wave.start < saved.start:
                        continue
                    if self._source.guided and wave.start >= saved.stop:
                        self._open(wave)
                    self._run_wave(range(wave.start, min(wave.stop, self._ledger.size)), tick)
                    if self._ledger.size < wave.stop:  # the sampler ran out
                        break
        except KeyboardInterrupt:
            interrupted = True
        finally:
            self._track.cancelled.set()
            self._pool.shutdown(cancel_futures=True)
            self._compilers.shutdown(cancel_futures=True)
            if self._checkpoint:
                self._checkpoint.close()
        self._ledger.states[self._ledger.where(State.RUNNING)] = State.PENDING.code
        results = SweepResults(self._source.space, self._ledger, self._best_state(), interrupted)
        if interrupted:
            print(f"sweep interrupted: {results.counts()}", file=sys.stderr)
        return results

    def _prepare(self) -> None:
        """Start what can compile in the background, and draw every point that can be drawn now."""
        self._trace()  # with no static knobs, the one group is known already
        if self._source.guided:
            self._groups.admit_any(self._schedule.trials)
        else:
            self._open(range(self._schedule.trials))
        if budget := self._rules.budget:
            self._compilers.submit(budget.cut, np.zeros(0), 0, len(self._schedule.waves[0]))

    def _resume(self, checkpoint: "Checkpoint") -> range:
        """Take up what was saved, and return the wave to go on from."""
        if saved := checkpoint.wave:
            checkpoint.restore(self._ledger)
            for wave in self._schedule.waves:  # so that the groups are numbered as they were
                if self._source.guided and wave.start < saved.stop:
                    self._enter(self._ledger.numbers[wave.start : min(wave.stop, saved.stop)])
            self._track.best = checkpoint.best(self._programs, self._members)
        return saved

    def _open(self, trials: range) -> None:
        self._enter(self._source.numbers(trials, self._ledger))

    def _enter(self, numbers: np.ndarray) -> None:
        self._members[self._ledger.open(numbers)] = self._groups.of(numbers)
        self._trace()

    def _trace(self) -> None:
        for params in self._groups.params[len(self._programs) :]:
            model = Model(self._training, self._common, params, self._rules.objectives.names)
            load = self._load(group := len(self._programs))
            self._programs.append(Program(group, model, self._device, self._compilers, load))
            if len(self._schedule.waves) == 1:  # so that it compiles while the next is traced
                self._programs[group].width(load.wave)

    def _load(self, group: int) -> Load:
        """A group's part of the sweep, which is taken to be all until the points are known."""
        schedule, rules = self._schedule, self._rules
        known = self._ledger.size == schedule.trials
        own = np.flatnonzero(self._members == group) if known else np.arange(schedule.trials)
        sizes = np.diff(own.searchsorted([wave.stop for wave in schedule.waves]), prepend=0)
        steps = schedule.planned * len(own) // schedule.trials
        tails = len(sizes) * schedule.steps if rules.judges or rules.budget else 0
        wave = int(sizes.max())
        return Load(wave, schedule.work(wave), len(own), steps, tails, self._batch_size)

    def _run_wave(self, wave: range, tick: Callable[[int], Any]) -> None:
        ledger, trials = self._ledger, np.arange(wave.start, wave.stop)
        referee, brackets = self._track.referee, self._schedule.brackets[: wave.stop]
        referee.begin(wave)
        ledger.states[trials[ledger.states[trials] == State.PENDING.code]] = State.RUNNING.code
        for bracket in np.unique(brackets[trials]).tolist():
            entered = trials[(brackets[trials] == bracket) & ledger.running(trials)]
            cohorts, taken = self._cohorts(entered), ledger.lengths[entered].max(initial=0)
            for start, end in self._schedule.stretches(bracket):
                if end <= taken:  # before the sweep was resumed
                    continue
                if not (work := self._work(entered[ledger.running(entered)], cohorts)):
                    break
                copies = 2 if self._rules.scoring is Scoring.BEST else 1
                size = copies * sum(each.trials * each.program.state_bytes for each in work)
                stretch = Stretch(start, end, tick, keep=size <= self._device.room)
                cohorts = self._runner.run(stretch, work)
                if end < self._schedule.steps:
                    referee.cut(np.flatnonzero(brackets == bracket), end)
                self._save(wave, cohorts)
        if self._checkpoint:
            self._checkpoint.publish(ledger, wave)

    def _cohorts(self, trials: np.ndarray) -> dict[int, list[Cohort]]:
        groups, saved = self._members[trials], self._checkpoint
        each = {group: trials[groups == group] for group in np.unique(groups).tolist()}
        return {
            group: [saved.cohort(group, self._programs[group], own) if saved else Cohort.of(own)]
            for group, own in each.items()
        }

    def _save(self, wave: range, cohorts: dict[int, list[Cohort]]) -> None:
        if self._checkpoint:
            for group, own in cohorts.items():
                alive = [cohort for cohort in self._survivors(own) if len(cohort.trials)]
                arrays = packed_on_host(alive) if all(one.arrays for one in alive) else None
                cohorts[group] = [Cohort.of(trials_of(alive), arrays)] if alive else []
            kept = {group: own[0] for group, own in cohorts.items() if own}
            self._checkpoint.save(self._ledger, wave, kept, self._track.best)

    def _work(self, running: np.ndarray, cohorts: dict[int, list[Cohort]]) -> list[Work]:
        counts = np.bincount(self._members[running]).tolist()
        return [
            Work(self._programs[group], count, self._survivors(cohorts[group]))
            for group, count in enumerate(counts)
            if count
        ]

    def _survivors(self, cohorts: list[Cohort]) -> Iterator[Cohort]:
        """The trials that are still running. Each cohort is let go as soon as it has been read."""
        cohorts.reverse()
        while cohorts:
            cohort = cohorts.pop()
            yield cohort.take(self._ledger.running(cohort.trials))

    def _best_state(self) -> Any:
        if self._track.best is None:
            return None
        _, program, arrays = self._track.best
        arrays = arrays if self._common.stacked else [array[0] for array in arrays]
        return program.model.skeleton.fill(jax.device_put(arrays))


@contextlib.contextmanager
def _bar(steps: int, taken: int, shown: bool) -> Iterator[Callable[[int], Any]]:
    if not shown:
        yield lambda steps: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=steps, initial=taken, unit="step", desc="sweep") as bar:
        yield bar.update
        bar.total = bar.n  # pruners leave some of the planned steps untaken
