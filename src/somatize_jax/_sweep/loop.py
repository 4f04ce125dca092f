"""The sweep's loop: waves of trials, each run from rung to rung. It decides nothing itself."""

import contextlib
import dataclasses
import functools
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from somatize_jax import x64
from somatize_jax._jax import runtime
from somatize_jax._sweep.checkpoint import Checkpoint
from somatize_jax._sweep.device import Device
from somatize_jax._sweep.engine import Engine
from somatize_jax._sweep.groups import Groups
from somatize_jax._sweep.job import Context, FoundNan
from somatize_jax._sweep.lineage import Lineage
from somatize_jax._sweep.model import Model
from somatize_jax._sweep.plan import Plan
from somatize_jax._sweep.recorder import Recorder, Reports
from somatize_jax._sweep.replay import replay
from somatize_jax._sweep.results import Replayed, SweepResults
from somatize_jax._sweep.resuming import Saver
from somatize_jax._util import checks, signals
from somatize_jax._util.waiting import LOG
from somatize_jax.budget import Pbt
from somatize_jax.errors import ResultsError, StoreError, SweepError
from somatize_jax.state import State
from somatize_jax.store.files import Location
from somatize_jax.trials import confirmation
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.feed import SamplerFeed
from somatize_jax.trials.scoring import violations
from somatize_jax.trials.table import TrialTable

SAVE_SECONDS = 60.0


class Options(NamedTuple):
    """The settings of a sweep that change none of its trials."""

    device: Device
    batch_size: int | None
    keep: int
    store: Location | None
    listener: Callable[[Reports], object] | None
    progress: bool


class Loop:
    """One run of a sweep."""

    def __init__(self, plan: Plan, options: Options) -> None:
        self._plan, self._options, self._device = plan, options, options.device
        self._recorder = recorder = Recorder(plan)
        self._table, self._lineage = recorder.table, Lineage(plan, recorder.table)
        shared, wide = self._device.put(plan.inputs.shared), x64.widest(float) == np.float64
        lineage = self._lineage
        self._context = Context(
            plan, self._device, recorder, shared, lineage.lanes, lineage.boundary, wide
        )
        self._engine = Engine(
            self._context, options.batch_size, options.keep, runtime.debugs_nans()
        )
        self._saver: Saver | None = None
        self._waves, self._wave = plan.waves(), range(0)
        self._show: Callable[[], object] = lambda: None
        self._saved_at, self._saving_takes = time.monotonic(), 0.0
        self._signals: list[int] = []
        self._possible_groups: int | None = None  # unless every trial's group is known at once
        if plan.guided or not plan.groups.static:
            self._possible_groups = plan.groups.most_possible(plan.n_trials)

    def run(self) -> SweepResults:
        """Run every wave, or as many as Ctrl-C allows."""
        options = self._options
        with contextlib.ExitStack() as stack:
            stack.callback(self._engine.close)
            # Naming the device spares tracing the routes that only others take.
            stack.enter_context(jax.default_device(self._device.handle))
            stack.enter_context(runtime.outside_mesh())
            stack.enter_context(jax.disable_jit(False))
            stack.enter_context(jax.debug_nans(False))
            if options.store is None:
                return self._guarded()
            stack.enter_context(signals.exit_on_sigterm())
            store = Checkpoint(options.store, self._plan, self._device)
            self._saver = Saver(store, self._context, self._engine, self._lineage)
            return store.hold(self._guarded)

    def _guarded(self) -> SweepResults:
        """Run the sweep. However it ends, what had been done is saved."""
        try:
            with contextlib.ExitStack() as stack:
                if self._device.spans_processes:  # they can stop only once they agree to
                    self._signals = stack.enter_context(signals.deferred(deliver=False))
                self._run_waves()
            with signals.deferred(deliver=False):
                return self._results(interrupted=False)
        except KeyboardInterrupt:
            results = self._stop()
            print(f"sweep interrupted: {results.counts()}", file=sys.stderr)
            return results
        except FoundNan as found:
            self._stop()
            raise self._locate_nan(*found.args) from None
        except BaseException as error:
            if not self._device.spans_processes or isinstance(error, SystemExit):
                results = self._stop(save=not isinstance(error, StoreError))
                if isinstance(error, StoreError) and self._wave:
                    error.results = results
                    error.add_note("The trials that had finished are in this error's `results`.")
            raise

    def _run_waves(self) -> None:
        plan, saver = self._plan, self._saver
        saved = saver.store.wave if saver else range(0)
        if saver:
            self._waves = plan.waves(saver.store.notes.get("counts", ()))
        feed = None
        if not isinstance(plan.source, np.ndarray):
            feed = SamplerFeed(plan.source, plan.rules, self._table, plan.n_trials, plan.warm_start)
        self._engine.add_groups(self._waves, self._possible_groups, compile_now=not saved)
        if plan.rules.budget and not saved:
            self._engine.compilers.submit(
                plan.rules.budget._warm_up, len(self._waves[0]), plan.space
            )
        if isinstance(plan.source, np.ndarray):
            self._enter(plan.source, compile_now=not saved)
            self._lineage.follow_schedules()
        elif feed and not plan.guided:
            self._enter(feed.propose_many(range(plan.n_trials)), compile_now=not saved)
        if saver and saved:
            self._resume(saver, saved)
        with self._bar():
            for wave in self._waves:
                if feed and wave.start == self._table.size:
                    self._enter(feed.propose_many(wave), compile_now=True)
                if saved.start <= wave.start < self._table.size:
                    self._run_wave(range(wave.start, min(wave.stop, self._table.size)))
                if self._table.size < wave.stop:  # the sampler has run out
                    break
        self._engine.keep_missing()

    def _enter(self, numbers: np.ndarray, compile_now: bool) -> None:
        """Add trials to the table, and trace any group that is new among them."""
        engine, members = self._engine, self._plan.groups.of(numbers)
        rows = np.arange(self._table.size, self._table.size + len(numbers))
        engine.members[rows] = members
        engine.add_groups(self._waves, self._possible_groups, compile_now)
        for group in np.unique(members).tolist():
            metrics = engine.programs[group].model.metrics
            if missing := set(self._table.constraints.metrics) - set(metrics):
                raise SweepError(
                    f"{min(missing)!r} has a constraint, but the metrics are {list(metrics)}. "
                    "Return it in a dict with the score."
                )
            self._recorder.reserve(rows[members == group], metrics)
        self._table.append(numbers)

    def _resume(self, saver: Saver, saved: range) -> None:
        if self._plan.guided:
            numbers = np.vstack(
                [saver.store.saved[name] for name in ("earlier/numbers", "numbers")]
            )
            for wave in self._waves:  # so that the groups are numbered as they were
                if wave.start < saved.stop:
                    self._enter(numbers[wave.start : wave.stop], compile_now=False)
        saver.restore()
        self._recorder.news(np.arange(saved.stop))  # which an earlier run has heard

    def _run_wave(self, wave: range) -> None:
        table, recorder, policy = self._table, self._recorder, self._recorder.policy
        rows, self._wave = np.arange(wave.start, wave.stop), wave
        table.states[table.having(State.PENDING, rows)] = State.RUNNING.code
        for own, rungs in policy.cohorts(rows):
            first = own.item(0)
            for rung in (*rungs, self._plan.training.reports):
                own = own[recorder.running(own)]
                self._engine.advance(own, rung, self._tick, self._rest)
                arrived = own[recorder.running(own) & (recorder.lengths[own] == rung)]
                if len(arrived):
                    self._at_rung(arrived, rung, first)
                self._tell()
                slow_to_save = self._saving_takes > max(1, (time.monotonic() - self._saved_at) / 10)
                if not (self._saver and self._device.agree(slow_to_save)[0]):
                    self._save()
        self._save()
        if self._saver:
            self._saver.store.publish(table, rows)
        table.commit(rows)

    def _at_rung(self, rows: Rows, rung: int, first: int) -> None:
        recorder, budget, lineage = self._recorder, self._plan.rules.budget, self._lineage
        if not isinstance(budget, Pbt):
            recorder.end(recorder.policy.cut(rows, room=len(self._waves[0]), before=first))
        elif lineage.copied_at < (self._wave.start, rung):
            recorder.score(rows)
            groups, plan = self._engine.members[rows], self._plan
            moves = []
            for group in np.unique(groups).tolist():
                own = rows[groups == group]
                scores = self._table.scores[own, plan.rules.objectives.watched]
                past = (violations(self._table, own) > 0).any(axis=1)
                if not past.all():  # those that are past a bound copy, and are not copied
                    scores[past] = np.nan
                parents, numbers = budget._exploit(
                    plan.space,
                    self._table.numbers(own),
                    scores,
                    own,
                    plan.groups.static,
                    plan.inputs.shared.key,
                    rung,
                )
                copies = parents != np.arange(len(own))
                moves.append((group, own[parents[copies]], own[copies], numbers[copies]))
            with signals.deferred():
                for group, sources, targets, numbers in moves:
                    self._engine.copy_states(group, sources, targets)
                    lineage.copy(sources, targets, numbers, rung)
                lineage.copied_at, recorder.changed = (self._wave.start, rung), True

    def _tick(self) -> bool:
        """Show the progress, and say whether it is time to save and to tell the listener."""
        self._show()
        waited = time.monotonic() - self._saved_at
        overdue = waited > max(SAVE_SECONDS, 10 * self._saving_takes)
        due, number = self._device.agree(overdue, max(self._signals, default=0))
        if number:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
        return bool(due and (self._saver or self._options.listener))

    def _rest(self) -> None:
        self._tell()
        self._save()
        self._saved_at = time.monotonic()

    def _tell(self) -> None:
        if self._options.listener:
            reports = self._recorder.news(np.arange(self._wave.start, self._wave.stop))
            if len(reports.index):
                self._options.listener(reports)

    def _save(self) -> None:
        if self._saver and self._recorder.changed and self._wave:
            began = time.monotonic()
            self._recorder.score(self._table.having(State.RUNNING))
            self._saver.save(self._wave)
            self._recorder.changed, self._saved_at = False, time.monotonic()
            self._saving_takes = self._saved_at - began

    def _stop(self, save: bool = True) -> SweepResults:
        """End early. A second Ctrl-C gives up on the calls in flight, and saves the rest."""
        with contextlib.suppress(KeyboardInterrupt, Exception):  # the device may be what failed
            self._engine.pause()
            self._engine.keep_best()
        with signals.deferred(deliver=False):
            with self._recorder.lock:
                self._recorder.closed = True
            try:
                if save:
                    self._save()
            except (StoreError, jax.errors.JaxRuntimeError) as error:
                LOG.warning("the sweep's latest work could not be saved: %s", error)
            return self._results(interrupted=True)

    def _results(self, interrupted: bool) -> SweepResults:
        table, engine, stacked = self._table, self._engine, self._plan.inputs.stacked
        unfinished = table.having(State.RUNNING)
        self._recorder.score(unfinished)
        table.states[unfinished] = State.PENDING.code
        states = {}
        for trial, arrays in engine.kept.items():
            arrays = jax.device_put(arrays if stacked else [array[0] for array in arrays])
            states[trial] = engine.programs[engine.members[trial]].model.skeleton.fill(arrays)
        models = [program.model for program in engine.programs]
        again = functools.partial(_replay, table, models, engine.members, self._lineage)
        confirm = functools.partial(_confirm, self._plan, self._options, table)
        return SweepResults(table, states, again, confirm, interrupted)

    def _locate_nan(self, trial: int, steps: int) -> FloatingPointError:
        """Run a trial again without `jit`, for JAX to raise at the line that makes a NaN."""
        model, inputs = self._engine.programs[self._engine.members[trial]].model, self._plan.inputs
        name = f"trial {trial} ({self._table.point(trial)})"
        for run in range(inputs.runs):
            fold, repeat = divmod(run, inputs.repeats)
            try:
                with jax.debug_nans(True):
                    replay(model, self._lineage, trial, fold, repeat, steps, jit=False)
            except FloatingPointError as error:
                located = FloatingPointError(f"in {name}, fold {fold}, repeat {repeat}: {error}")
                return located.with_traceback(error.__traceback__)
        return FloatingPointError(
            f"{name} has a NaN by step {steps}, but none when it is run alone."
        )

    @contextlib.contextmanager
    def _bar(self) -> Iterator[None]:
        if not (self._options.progress and self._device.leads):
            yield
            return
        from tqdm.auto import tqdm

        def taken() -> int:
            return int(self._recorder.steps_taken(np.arange(self._table.size)).sum())

        planned = sum(count * steps for count, steps in self._plan.stretches(self._plan.n_trials))
        with tqdm(total=planned, initial=taken(), unit="step", desc="sweep") as bar:
            self._show = lambda: bar.update(taken() - bar.n)
            yield
            self._show()
            bar.total = bar.n  # pruners leave some of the planned steps untaken


def _confirm(
    plan: Plan, options: Options, table: TrialTable, rows: Rows, repeats: int
) -> SweepResults:
    """A sweep of some trials' points alone, under other keys."""
    static = [plan.space.layout[position].name for position in plan.groups.static]
    again = dataclasses.replace(
        plan,
        source=table.numbers(rows),
        n_trials=len(rows),
        rules=plan.rules.unpruned(),
        inputs=plan.inputs.repeated(confirmation.fresh_seed(plan.inputs.shared.key, 0), repeats),
        groups=Groups(plan.space, static, len(plan.groups.examples)),
        wave=None,
        warm_start=None,
        schedules=[table.schedules.get(row, ()) for row in rows.tolist()],
    )
    return Loop(again, options._replace(store=None, listener=None)).run()


def _replay(
    table: TrialTable,
    models: list[Model],
    members: np.ndarray,
    lineage: Lineage,
    trial: int,
    fold: int,
    repeat: int,
    jit: bool,
) -> Replayed:
    model = models[members[trial]]
    fold = checks.whole(fold, "fold", ResultsError, 0, model.inputs.folds - 1)
    repeat = checks.whole(repeat, "repeat", ResultsError, 0, model.inputs.repeats - 1)
    reports = 0 if trial in table.errors else table.report_counts(np.array([trial])).item()
    steps = model.training._steps_at(reports or model.training.reports)
    return replay(model, lineage, trial, fold, repeat, steps, jit)
