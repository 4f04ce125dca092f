"""The sweep: waves of trials, each run from rung to rung. It decides nothing itself."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from somatize_jax import budget as budgets
from somatize_jax import check, limits, splitmix
from somatize_jax import pruner as pruners
from somatize_jax.curves import Scoring
from somatize_jax.errors import SweepError
from somatize_jax.goal import agree
from somatize_jax.rules import Rules
from somatize_jax.sampler.base import searchable
from somatize_jax.space import Space
from somatize_jax.state import State
from somatize_jax.sweep.cohort import Cohort
from somatize_jax.sweep.device import Device
from somatize_jax.sweep.groups import Groups
from somatize_jax.sweep.ledger import Ledger
from somatize_jax.sweep.model import Common, Model
from somatize_jax.sweep.outcome import SweepResults
from somatize_jax.sweep.program import Program
from somatize_jax.sweep.referee import Referee
from somatize_jax.sweep.runner import Runner, Stretch
from somatize_jax.sweep.source import Source
from somatize_jax.sweep.training import SweepTrial, Training

Pruners = pruners.Base | list[pruners.Base] | None


def sweep(
    training: Training | Callable[[SweepTrial], Any],
    space: Space,
    sampler: Any,
    n_trials: int | None = None,
    *,
    goal: str,
    budget: budgets.Base | None = None,
    pruner: Pruners = None,
    stop: Pruners = None,
    score: str | None = None,
    folds: Any = None,
    repeats: int = 1,
    data: Any = None,
    seed: splitmix.Seed = 0,
    static: str | Iterable[str] = (),
    max_groups: int = 32,
    wave: int | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> SweepResults:
    """Evaluate many trials under `vmap`. Ctrl-C returns the trials that had finished.

    Args:
        training: A `Training`, or an `objective(trial)` that returns a score.
        space: The knobs.
        sampler: A `Sampler`, any object with its `ask`, or a list of points to run as given.
        n_trials: How many trials. A grid or a list of points needs none.
        goal: `"min"` or `"max"`.
        budget: Shares the steps out, giving up on the worse trials at each rung.
        pruner: One pruner or several, which give up on a trial.
        stop: One pruner or several, which end a trial early as completed.
        score: Which report is a trial's score: `"last"`, `"best"` or `"mean"`. The default is
            `"best"` with `stop=`, and `"last"` without.
        folds: A pytree with a leading axis. Each trial is run on each slice, as `trial.fold`.
        repeats: How many keys to run each fold under. A step's score is the mean of all runs.
        data: A pytree that every trial gets as `trial.data`.
        seed: The seed of `trial.key`.
        static: Numeric knobs that must arrive as Python values, such as a width.
        max_groups: The most combinations of static values, each of which is compiled.
        wave: How many trials start together. Each wave sees only the waves before it.
        batch_size: The most trials in one `vmap`. The default suits the model and the device.
        progress: Whether to draw a bar on standard error.

    >>> from somatize_jax import Sampler, Space
    >>> results = sweep(lambda trial: (trial.params["x"] - 3) ** 2, Space().int("x", 0, 9),
    ...                 Sampler.grid(10), goal="min", progress=False)
    >>> results.best_trial.params
    Point({'x': 3})
    """
    rules = Rules.of(goal, score, pruner, stop, budget)
    agree(rules.goal, sampler)
    training, source = Training.of(training), Source(sampler, searchable(space), n_trials)
    waves = _waves(source.count, wave, source.guided or any(j.compares for j in rules.judges))
    if batch_size is not None:
        batch_size = check.whole(batch_size, "batch_size", SweepError, 1, limits.TRIALS)
    common, groups = Common(seed, data, folds, repeats), Groups(space, static, max_groups)
    return _Sweep(training, space, source, rules, common, groups, waves, batch_size).run(progress)


def _waves(trials: int, size: int | None, learns: bool) -> list[range]:
    """The trials of each wave. By default a wave is a quarter of all that came before it."""
    if size is not None or not learns:
        size = trials if size is None else check.whole(size, "wave", SweepError, 1, limits.TRIALS)
        return [range(start, min(start + size, trials)) for start in range(0, trials, size)]
    waves, start = [], 0
    while start < trials:
        waves.append(range(start, start := min(start + max(8, start // 4), trials)))
    return waves


class _Sweep:
    def __init__(
        self,
        training: Training,
        space: Space,
        source: Source,
        rules: Rules,
        common: Common,
        groups: Groups,
        waves: list[range],
        batch_size: int | None,
    ) -> None:
        self.training, self.source, self.rules = training, source, rules
        self.common, self.groups, self.waves, self.batch_size = common, groups, waves, batch_size
        trials, steps, budget = source.count, training.steps, rules.budget
        if trials * (cells := max(steps, len(space), common.runs)) > limits.CELLS:
            raise SweepError(
                f"{trials:,} trials of {cells:,} steps, knobs or runs each are more than "
                f"{limits.CELLS:,} values. Use fewer, or do more work in each step."
            )
        self.rungs = budget.rungs(steps) if budget else [steps]
        self.brackets = np.resize(budget.brackets(steps) if budget else [0], trials)
        self.plan = budget.plan(trials, steps) if budget else [[(trials, steps)]]
        self.ledger = Ledger(space.layout, trials, steps, common.runs, rules.goal, rules.scoring)
        self.members = np.zeros(trials, np.int32)
        self.programs: list[Program] = []
        self.device = Device(common.arrays[0].device)
        self.pool = ThreadPoolExecutor(self.device.threads, "somatize")

    def run(self, progress: bool) -> SweepResults:
        from tqdm.auto import tqdm

        if self.source.guided:
            self.groups.admit_any(self.source.count)
        else:
            self.open(range(self.source.count))
        planned = sum(
            count * (rung - before)
            for bracket in self.plan
            for (count, rung), (_, before) in zip(bracket, [(0, 0), *bracket], strict=False)
        )
        interrupted = False
        with tqdm(total=planned, unit="step", desc="sweep", disable=not progress) as bar:
            self.runner = Runner(
                self.rules, self.ledger, self.groups, self.device, self.pool, bar.update
            )
            try:
                for wave in self.waves:
                    if self.source.guided:
                        self.open(wave)
                    self.run_wave(np.arange(wave.start, min(wave.stop, self.ledger.size)))
                    if self.ledger.size < wave.stop:
                        break
                bar.total = bar.n
            except KeyboardInterrupt:
                interrupted = True
            finally:
                self.runner.cancelled.set()
                self.pool.shutdown(cancel_futures=True)
        self.ledger.states[self.ledger.where(State.RUNNING)] = State.PENDING.code
        results = SweepResults(self.ledger, self.best_state(), interrupted)
        if interrupted:
            print(f"sweep interrupted: {results.counts()}", file=sys.stderr)
        return results

    def open(self, trials: range) -> None:
        """Give trials their points, and trace the model for any group that is new."""
        numbers = self.source.numbers(trials, self.ledger)
        self.members[self.ledger.open(numbers)] = self.groups.of(numbers)
        largest = max(map(len, self.waves))
        for params in self.groups.params[len(self.programs) :]:
            model = Model(self.training, self.common, params)
            self.programs.append(
                Program(model, self.common, self.device, self.pool, self.batch_size, largest)
            )

    def run_wave(self, trials: np.ndarray) -> None:
        referee = Referee(self.rules, self.ledger)
        self.ledger.states[trials] = State.RUNNING.code
        for bracket in np.unique(self.brackets[trials]):
            entered = trials[self.brackets[trials] == bracket]
            groups = self.members[entered]
            cohorts = {
                group: [Cohort(entered[groups == group], None)]
                for group in np.unique(groups).tolist()
            }
            rungs = self.rungs[bracket:]
            for start, end in zip([0, *rungs], rungs, strict=False):
                running = entered[self.ledger.states[entered] == State.RUNNING.code]
                if not len(running):
                    break
                counts = np.bincount(self.members[running], minlength=len(self.programs))
                copies = 2 if self.rules.scoring is Scoring.BEST else 1
                size = copies * counts @ [program.state_bytes for program in self.programs]
                work = [
                    (
                        group,
                        self.programs[group],
                        int(counts[group]),
                        self.survivors(cohorts[group]),
                    )
                    for group in np.flatnonzero(counts).tolist()
                ]
                cohorts = self.runner.run(
                    Stretch(start, end, referee, size <= self.device.room), work
                )
                if end < self.training.steps:
                    referee.cut(np.flatnonzero(self.brackets[: trials[-1] + 1] == bracket), end)

    def survivors(self, cohorts: list[Cohort]) -> Iterator[Cohort]:
        """The trials that are still running. Each cohort is let go as soon as it has been read."""
        cohorts.reverse()
        while cohorts:
            cohort = cohorts.pop()
            running = self.ledger.states[cohort.trials] == State.RUNNING.code
            yield cohort.take(np.flatnonzero(running), self.device.arrays)

    def best_state(self) -> Any:
        if self.runner.best_state is None:
            return None
        program, arrays = self.runner.best_state
        arrays = arrays if self.common.stacked else [array[0] for array in arrays]
        return program.model.skeleton.fill(jax.device_put(arrays))
