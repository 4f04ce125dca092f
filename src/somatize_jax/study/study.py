"""`Study`, as users call it. It keeps the record, and decides nothing itself."""

import collections
import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Self, TypeVar

from somatize_jax import budget as budgets
from somatize_jax import limits, splitmix
from somatize_jax._util import checks, signals
from somatize_jax.errors import SpaceError, StudyError
from somatize_jax.goal import agree
from somatize_jax.report.results import Results
from somatize_jax.sampler import Sampler
from somatize_jax.sampler.base import searchable
from somatize_jax.space import Point, Space
from somatize_jax.state import State
from somatize_jax.store import files, workers
from somatize_jax.store import header as headers
from somatize_jax.store.journal import FileJournal, Journal
from somatize_jax.store.related import warm_start_from
from somatize_jax.store.state import Entry, point_fields, request
from somatize_jax.study import confirming, events, execution, opening, settings
from somatize_jax.study.bus import Listener, progress_bar
from somatize_jax.study.coordinator import Limits, TrialCoordinator
from somatize_jax.study.enough import Enough
from somatize_jax.study.held import hand_back_interrupted
from somatize_jax.study.reporter import (
    Outcome,
    TrialReporter,
    added_entry,
    read_notes,
    read_returned,
)
from somatize_jax.study.trial import LiveTrial
from somatize_jax.trials import confirmation
from somatize_jax.trials.constraints import GivenConstraints
from somatize_jax.trials.feed import AnySampler, SamplerFeed, total_points, trial_count
from somatize_jax.trials.objectives import GivenGoals, Objectives
from somatize_jax.trials.rules import Pruners, StoppingRules
from somatize_jax.trials.table import TrialTable
from somatize_jax.trials.trial import Trial

T = TypeVar("T")


class Study(Results):
    """The record of a search that runs one trial at a time, in one process or in many.

    Args:
        space: The knobs. It may differ from those that the folder's earlier trials ran on. A new
            knob needs a `default=`, which is taken as its value in them.
        name: What to call it in the progress bar and in events.
        objectives: `[(metric, goal), ...]`, or a mapping of those. A bare goal, `"min"` or `"max"`,
            names the metric `"score"`.
        n_trials: How many trials the whole study has, over all its runs and workers. Without it,
            the study goes on until the sampler runs out or `optimize` times out.
        graph: In place of `space`: a `Graph`, to `run` on some data.
        sampler: A `Sampler` or any object with its `ask`. The default is `auto`.
        strategy: In place of a sampler: `"grid"`, `"random"`, `"bayesian"`, `"hyperband"` or
            `"multi_objective"`.
        pruner: One pruner or several, which give up on a trial.
        stop: One pruner or several, which end a trial early as completed.
        budget: Gives up on the worse trials at each rung. It needs `steps`.
        steps: How many reports a whole trial makes. At the last of them, no pruner gives up on it.
        score: Which report is a trial's score: `"last"`, `"best"` or `"mean"`. The default is
            `"best"` with `stop=`, and `"last"` without.
        watch: With several objectives, the one that pruners and the budget follow.
        constraints: The `(lower, upper)` bounds of metrics, with None for no bound. A trial that
            is past one is never among the best, and guided samplers learn to avoid it.
        warm_start: A related search: a folder, a `Study` or a sweep's results. Its best points are
            tried first, and a guided sampler learns from its trials while they agree with these.
        freeze: Knobs to hold at fixed values.
        store: A folder to keep the record in. Without one it lives in memory.
        seed: The seed of the default sampler, and of each `trial.seed`.
        lease: Seconds of silence after which another machine's worker counts as dead.
        max_failures: How many trials in a row may fail before this worker raises; twice as many
            once it has had a success.

    Raises:
        GoalError: If a goal is missing, or a scheme was given another.
        StudyError: If the settings do not go together.
        StoreError: If the folder holds a search whose scores could not be compared with these,
            or a new knob has no default.

    Examples:
        >>> study = Study(Space().int("x", 0, 4), objectives="min", strategy="grid")
        >>> study.optimize(lambda trial: (trial.params["x"] - 3) ** 2, progress=False)
        5 trials: 5 completed
        best: trial ..., score 0
          x = 3
    """

    def __init__(
        self,
        space: Space | None = None,
        name: str = "tune",
        objectives: GivenGoals | None = None,
        n_trials: int | None = None,
        *,
        graph: Any = None,
        sampler: AnySampler | None = None,
        strategy: str | None = None,
        pruner: Pruners = None,
        stop: Pruners = None,
        budget: budgets.Base | None = None,
        steps: int | None = None,
        score: str | None = None,
        watch: str | int | None = None,
        constraints: GivenConstraints | None = None,
        warm_start: files.Location | Results | None = None,
        freeze: Mapping[str, Any] | None = None,
        store: files.Location | None = None,
        seed: splitmix.Seed = 0,
        lease: float = 60.0,
        max_failures: int = 5,
    ) -> None:
        if (space is None) == (graph is None):
            raise StudyError("a study takes either a space or graph=.")
        space = searchable(graph.search_space() if space is None else space)
        self.graph, self.name = graph, str(name)
        self.space = space.freeze(freeze) if freeze else space
        self.objectives = goals = Objectives.of(objectives, watch)
        self.sampler, budget = settings.sampler_and_budget(strategy, goals, seed, sampler, budget)
        if steps is not None:
            steps = checks.whole(steps, "steps", StudyError, 1, limits.STEPS)
        rules = StoppingRules.of(goals, score, pruner, stop, budget, steps, constraints)
        agree(goals.for_sampler, self.sampler)
        if budget:
            budget._refuse_alone()
        if budget and steps is None:
            raise StudyError(f"{budget} shares steps out, so say how many a trial has: steps=.")
        if n_trials is not None:  # enqueued points may take the study past the sampler's own end
            n_trials = checks.whole(n_trials, "n_trials", StudyError, 1, limits.LAST_TRIAL)
            trial_count(self.sampler, self.space, n_trials, limits.LAST_TRIAL)
        self.n_trials = n_trials
        self._limits = Limits(
            n_trials,
            checks.real(lease, "lease", StudyError, 0.01, 1e6),
            checks.whole(max_failures, "max_failures", StudyError, 1, 2**62),
        )
        self._settings = settings.entry(self.name, n_trials, self.sampler, rules, seed)
        related = warm_start_from(warm_start, self.space, goals)
        self._related = related and related.for_json(self.space)
        self._journal = self._open(store, rules)
        self._table, state = self._journal.table, self._journal.state
        self._journal.read(lambda: opening.refuse_unknown_values(self._table))
        if not state.settings and store is not None and not isinstance(store, FileJournal):
            self._journal.write(self._record_settings)
        related = related or opening.stored_warm_start(state.warm_start, self._table)
        feed = SamplerFeed(self.sampler, rules, self._table, warm_start=related)
        reporter = TrialReporter(rules, self._journal)
        self._coordinator = TrialCoordinator(reporter, feed, self._limits, seed)
        self._requests: collections.Counter[str] = collections.Counter()
        self._refusal: str | None = None
        self._started = self._complete = self._holds_a_sweep = False
        self._earlier_stops = state.stops

    @classmethod
    def load(cls, store: files.Location, **changes: Any) -> Self:
        """Open the study or sweep in a folder. This never waits for a worker that is writing.

        Args:
            store: The folder.
            **changes: Arguments of `Study` that differ from those it last ran with. To go on with
                a sampler of your own, a scheme whose class is not defined here, or a space that
                has objects as options, pass it again.

        Returns:
            The study. One that holds a sweep can only be read.

        Raises:
            StoreError: If the folder holds no study, or a file of it is missing or damaged.

        Examples:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     Study(Space().int("x", 0, 4), objectives="min", store=folder).add({"x": 1}, 0.5)
            ...     Study.load(folder, n_trials=10).best_trial.params
            Point({'x': 1})
        """
        folder = files.locate(store)
        header, journal = headers.latest_journal(folder)
        stored, lacking = settings.arguments(header, journal.state.settings)
        if any(slot.named for slot in journal.table.space.layout):
            lacking["space"] = "objects as options, of which a store holds only the names"
        given = set(changes)
        if "strategy" in changes:
            given.add("sampler")
            stored.pop("sampler", None)
        stored.update({"space": journal.table.space} | changes, store=journal)
        study = cls(**stored)
        ours = headers.describe(study.space, study._coordinator.reporter.rules)
        lacking = {argument: what for argument, what in lacking.items() if argument not in given}
        known = {key: x for key, x in ours.items() if key != "kind" and key not in lacking}
        headers.refuse_another(folder, header, known)
        for argument in sorted(lacking):
            study._refusal = f"this study ran with {lacking[argument]}. Pass {argument}= to load."
        if header["kind"] == "sweep":
            study._holds_a_sweep = True
            study._refusal = f"{folder} holds a sweep, which only sweep(..., store=) can add to."
        return study

    def ask(self, timeout: float | None = None) -> LiveTrial | None:
        """Claim the next trial. End it with `with trial:`, or with `tell`.

        While other workers hold the last trials it waits, and takes over from any that die.

        Args:
            timeout: The most seconds to wait for other workers.

        Returns:
            The trial. None once there are `n_trials`, the sampler has run out, the study has been
            stopped, or time is up.

        Raises:
            StudyError: If the study was loaded without a scheme that it needs.
            StoreError: If the folder cannot be written.

        Examples:
            >>> study = Study(Space().int("x", 0, 4), objectives="min", sampler=Sampler.grid())
            >>> study.ask()
            LiveTrial(0, x=0)
        """
        run = object()
        try:
            trial = self._claim(run, _deadline(timeout), None, attended=False, wait=True)
            if trial is None:
                self._coordinator.held.rest()
            return trial
        except BaseException:
            self._coordinator.hand_back(run)
            raise

    def tell(
        self,
        trial: LiveTrial | int,
        score: object = None,
        *,
        error: BaseException | str | None = None,
    ) -> None:
        """End a trial that `ask` gave.

        Args:
            trial: The trial, or its index.
            score: Its score, or a tuple or dict of them. Without one, its reports give the score.
            error: What it raised, or text that says why it failed. `Pruned` prunes it.

        Raises:
            StudyError: If the trial is not running here, has no score, or is one failure too many.
            ScoreError: If `score` is not a number for each objective.

        Examples:
            >>> study = Study(Space().int("x", 0, 4), objectives="min", strategy="grid")
            >>> study.tell(study.ask(), 0.5)
            >>> study.tell(study.ask(), error="out of memory")
            >>> study.counts()
            {'completed': 1, 'failed': 1}
        """
        coordinator = self._coordinator
        live = trial if isinstance(trial, LiveTrial) else coordinator.held.live.get(trial)
        if live and live._interrupted and live._owner is coordinator:
            coordinator.resume(live)
        if live is None or live._ended or live._owner is not coordinator:
            raise StudyError(f"{trial!r} is not running in this study, so it cannot be told.")
        if isinstance(error, type) and issubclass(error, BaseException):
            error = error()
        if error is None or isinstance(error, BaseException):
            coordinator.finish(live, live._outcome(score, error), error)
        else:
            coordinator.finish(live, Outcome(State.FAILED, error=str(error)))

    def optimize(
        self,
        objective: Callable[[LiveTrial], object],
        *,
        timeout: float | None = None,
        target: float | None = None,
        patience: int | None = None,
        progress: bool = True,
        executor: Executor | None = None,
        workers: int | None = None,
    ) -> Self:
        """Run an objective on each trial, until there are none left.

        Args:
            objective: A function of a `LiveTrial`. It returns the score, or a tuple or dict of
                metrics, or only reports them.
            timeout: Seconds after which no trial starts, and no other worker is waited for.
            target: No trial starts once the best score is this good.
            patience: No trial starts once so many have ended, over all runs and workers, since the
                best last improved or the space last changed.
            progress: Whether to draw a bar on standard error.
            executor: Runs trials side by side. Its processes must be started with `spawn`.
            workers: How many trials the executor runs at a time. By default, all it has room for.

        Returns:
            This study.

        Raises:
            StudyError: If nothing would end the study, the objective does not suit it, or
                `max_failures` trials in a row fail.
            StoreError: If the folder cannot be written.

        Examples:
            >>> study = Study(Space().real("x", -1, 1), objectives="min", n_trials=10)
            >>> len(study.optimize(lambda trial: trial.params["x"] ** 2, progress=False).trials)
            10
        """
        if not callable(objective):
            raise StudyError(f"optimize takes a function of a trial, not {objective!r}.")
        total = self.n_trials or total_points(self.sampler, self.space)
        enough = None
        if target is not None or patience is not None:
            enough = Enough(self._journal.state, target, patience)
        if timeout is None and not total and not enough and isinstance(self.sampler, Sampler):
            raise StudyError(
                f"{self.sampler} never runs out, so give n_trials or timeout, target or patience."
            )
        run, deadline, coordinator = object(), _deadline(timeout), self._coordinator
        self._earlier_stops = self._read(lambda _: self._journal.state.stops)

        def next_trial(wait: bool) -> LiveTrial | None:
            if time.monotonic() >= deadline:
                return None
            return self._claim(run, deadline, enough, attended=True, wait=wait)

        with contextlib.ExitStack() as stack:
            if self._journal.folder:
                stack.enter_context(signals.exit_on_sigterm())
            if progress:
                table = self._read(lambda table: table)
                stack.enter_context(progress_bar(self.name, total, table, coordinator.bus))
            try:
                if executor is None:
                    execution.run_here(objective, next_trial, coordinator)
                else:
                    execution.run_on_executor(
                        objective, next_trial, coordinator, executor, workers, deadline
                    )
            except BaseException:
                coordinator.hand_back(run)
                raise
            finally:
                coordinator.held.rest()
        return self

    def confirm(
        self,
        objective: Callable[[LiveTrial], object],
        top: int = 5,
        repeats: int = 5,
        **options: Any,
    ) -> Results:
        """Run the best few trials again on fresh seeds, since the best of many is partly luck.

        The study's own trials stay as they are. With a store the repeats are kept in its
        `confirm` folder, so workers share them, and a script that is run again resumes them.

        Args:
            objective: As for `optimize`. It should take its randomness from `trial.seed`.
            top: How many of the best trials.
            repeats: How often to run each. No repeat is pruned.
            **options: `executor`, `workers`, `timeout` and `progress`, as for `optimize`.

        Returns:
            Those trials, with their own indices, ranked by the fresh scores alone. A score is the
            mean of the repeats', which are its `fold_scores`. A trial completes only if all do.

        Raises:
            ResultsError: If no trial has completed, or a count is out of range.

        Examples:
            >>> study = Study(Space().int("x", 0, 4), objectives="min", strategy="grid")
            >>> def noisy(trial):
            ...     return trial.params["x"] + trial.seed % 100 / 100
            >>> confirmed = study.optimize(noisy, progress=False).confirm(noisy, 2, progress=False)
            >>> confirmed.best_trial.params, len(confirmed.best_trial.fold_scores)
            (Point({'x': 0}), 5)
        """
        if self._holds_a_sweep:
            raise StudyError(f"{self._refusal} Call confirm on what that returns.")
        rows, repeats = self._read(lambda table: confirmation.finalists(table, top, repeats))
        points = self._read(
            lambda table: [confirming.runnable(table, row) for row in rows.tolist()]
        )
        repeated, rules = confirming.Repeated(objective, points), self._coordinator.reporter.rules
        folder, round_ = self._journal.folder, self._requests["confirm"]
        runs = Study(
            Space().int("repeat", 1, len(rows) * repeats),
            f"{self.name}, confirming",
            dict(zip(self.objectives.names, self.objectives.goals, strict=True)),
            sampler=Sampler.grid(min(len(rows) * repeats, limits.GRID_STEPS)),
            stop=rules.stops,
            steps=rules.steps,
            score=rules.scoring,
            watch=self.objectives.watched,
            constraints=rules.constraints.for_json(),
            store=folder and folder / "confirm" / f"{repeated.digest(repeats)}-{round_}",
            seed=confirmation.fresh_seed(self._settings["seed"], round_),
            lease=self._limits.lease,
            max_failures=self._limits.max_failures,
        )
        runs.retry_failed()
        runs.optimize(repeated, **options)
        if runs._complete:
            self._requests["confirm"] += 1
        return self._read(lambda table: confirming.Confirmed(table, rows, runs._table, repeats))

    def stop(self) -> None:
        """Let no worker start another trial. Those that are running go on to their end.

        It holds until a new run begins: a call of `optimize`, or `ask` on a `Study` that is made
        after this.

        Raises:
            StudyError: If the folder holds a sweep.

        Examples:
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.stop()
            >>> study.ask() is None
            True
        """
        self._amend({"do": "stop"})

    def discard(self, trial: Trial | int, reason: str) -> None:
        """Set a trial aside, so that no ranking, sampler or pruner sees it.

        It stays on record, and still counts towards `n_trials`. One that is running ends at its
        next report.

        Args:
            trial: The trial, or its index.
            reason: Why, for the record.

        Raises:
            StudyError: If there is no such trial, `reason` is no text, or the folder holds a sweep.

        Examples:
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.add({"x": 1}, 0.0)
            >>> study.add({"x": 2}, 0.5)
            >>> study.discard(0, "leaked labels")
            >>> study.best_trial.index, str(study.trials[0].reason)
            (1, 'discarded: leaked labels')
        """
        size = self._read(lambda table: table.size)
        given = trial.index if isinstance(trial, Trial | LiveTrial) else trial
        index = checks.trial(given, StudyError)
        if index >= size:
            raise StudyError(f"there is no trial {index}: the study has {size:,}.")
        if not isinstance(reason, str) or not reason.strip():
            raise StudyError(f"discard takes a reason as text, not {reason!r}.")
        self._amend({"do": "discard", "trial": index, "why": reason})

    def run(
        self,
        train: tuple[Any, Any],
        eval: tuple[Any, Any],
        metrics: Mapping[str, Callable[[Any, Any], float]] | None = None,
        **options: Any,
    ) -> Self:
        """Optimise the study's graph: fit fresh copies of its nodes, and score them.

        Args:
            train: The `(x, y)` to fit on.
            eval: The `(x, y)` to score on.
            metrics: A `function(y, predicted)` for each objective. One that has none is computed by
                scikit-learn's metric of that name, or else is what a node reported.
            **options: The arguments of `optimize`.

        Returns:
            This study.

        Raises:
            StudyError: If the study has no graph.
            GraphError: If an objective can be neither computed nor reported.

        Examples:
            >>> from sklearn.linear_model import Ridge
            >>> from somatize_jax import Graph, search
            >>> graph = Graph.somatize(Ridge(alpha=search(choices=[0.01, 100.0])))
            >>> study = graph.study(objectives={"mse": "min"}, strategy="grid")
            >>> line = [[0], [1], [2]], [0, 1, 2]
            >>> study.run(line, line, progress=False).best_trial.params
            Point({'Ridge.alpha': 0.01})
        """
        if self.graph is None:
            raise StudyError("run fits a graph. Make the study with graph=, or call optimize.")
        functions = {name: (metrics or {}).get(name) for name in self.objectives.names}
        objective = self.graph._objective(train, eval, functions, self._coordinator.bus)
        return self.optimize(objective, **options)

    def add(
        self,
        params: Mapping[str, Any],
        score: object = None,
        *,
        state: str = "completed",
        metrics: Mapping[str, Sequence[float] | Mapping[int, float]] | None = None,
        duration: float = 0.0,
        message: str = "",
        notes: Mapping[str, object] | None = None,
    ) -> None:
        """Record a trial that was run elsewhere. It counts towards `n_trials`.

        A script that is run again does not repeat the very same call.

        Args:
            params: Its point.
            score: Its score, or a tuple or dict of them. Without one, `metrics` give the score.
            state: `"completed"`, `"pruned"` or `"failed"`.
            metrics: Each metric's reports: a list, or a mapping from step to value.
            duration: Its seconds.
            message: Why it was pruned, or why it failed.
            notes: Its notes, as `LiveTrial.note` takes them.

        Raises:
            SpaceError: If the point is not in the space.
            StudyError: If it has not ended, or has completed with no score.

        Examples:
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.add({"x": 3}, metrics={"score": {10: 0.9, 20: 0.5}})
            >>> study.best_trial.score
            0.5
        """
        point = self.space.point(params)
        end = self._ending(score, state, metrics or {}, duration, message, notes)
        self._request(point, params, end)

    def enqueue(self, params: Mapping[str, Any]) -> None:
        """Make a point the next trial. It counts towards `n_trials`.

        A script that is run again does not enqueue it again.

        Args:
            params: Values for some or all of the knobs. The others take their defaults if they
                have one, and otherwise the sampler fills them in.

        Raises:
            SpaceError: If no point of the space has these values.

        Examples:
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.enqueue({"x": 3})
            >>> study.ask().params
            Point({'x': 3})
        """
        try:
            point = self.space.point(params)
        except SpaceError:
            point = self._read(lambda table: self._coordinator.feed.filled(params, table.size))
        self._request(point, params)

    def retry_failed(self) -> int:
        """Make the failed trials pending, so that they are run again.

        Returns:
            How many there were.

        Examples:
            >>> study = Study(Space().int("x", 0, 4), objectives="min", strategy="grid")
            >>> study.tell(study.ask(), error="no data")
            >>> study.retry_failed(), study.ask().attempt
            (1, 2)
        """

        def retry() -> int:
            failed = self._table.having(State.FAILED).tolist()
            if failed:
                self._journal.append({"do": "retry", "trials": failed})
            return len(failed)

        return self._write(retry)

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Hear of this worker's trials from now on.

        Args:
            listener: A function that is called with each of the `events`.

        Returns:
            A function that unsubscribes it.

        Examples:
            >>> study = Study(Space().int("x", 0, 4), objectives="min", sampler=Sampler.grid())
            >>> unsubscribe = study.subscribe(print)
            >>> trial = study.ask()
            StudyStarted(name='tune', n_trials=None)
            TrialStarted(index=0, params=Point({'x': 0}), attempt=1)
        """
        return self._coordinator.bus.subscribe(listener)

    def _open(self, store: object, rules: StoppingRules) -> Journal:
        if store is None:
            return Journal(rules.new_table(self.space))
        if isinstance(store, FileJournal):  # from `load`, which has read it already
            opening.adapt(store.table, self.space, rules)
            return store
        folder = files.locate(store)  # type: ignore[arg-type]
        headers.establish(folder, headers.describe(self.space, rules))
        return opening.journal_in(folder, self.space, rules)

    def _unrecorded(self) -> list[Entry]:
        """The entries by which the record does not yet say how this study runs."""
        state, space = self._journal.state, {"space": self._table.points.current}
        wanted = [(self._settings | space, state.settings)]
        if self._related:
            wanted += [({"do": "warm", "trials": self._related} | space, state.warm_start or {})]
        return [ours for ours, recorded in wanted if ours != recorded]

    def _record_settings(self) -> None:
        opening.declare(self._journal, self.space)
        if entries := self._unrecorded():
            self._journal.append(*entries)

    def _amend(self, entry: Entry) -> None:
        """Append an entry that needs none of the study's schemes."""
        if self._holds_a_sweep:
            raise StudyError(self._refusal)
        self._journal.write(lambda: self._journal.append(entry))

    def _read(self, reader: Callable[[TrialTable], T]) -> T:
        hand_back_interrupted()
        return self._journal.read(lambda: reader(self._table))

    def _lost(self) -> int:
        folder = self._journal.folder
        if folder is None:
            return 0
        holders = self._read(lambda _: list(self._journal.state.running.values()))
        return sum(workers.is_lost(folder, name, self._limits.lease) for name in holders)

    def _write(self, action: Callable[[], T], deadline: float = math.inf) -> T:
        if self._refusal:
            raise StudyError(self._refusal)
        return self._journal.write(action, deadline)

    def _ending(
        self,
        score: object,
        state: str,
        metrics: Mapping[str, Sequence[float] | Mapping[int, float]],
        duration: float,
        message: str,
        notes: Mapping[str, object] | None,
    ) -> Entry:
        """The entry that ends a trial, from the arguments of `add`."""
        ended = State.read(state)
        if ended not in (State.COMPLETED, State.PRUNED, State.FAILED):
            raise StudyError(f"add takes a trial that has ended, not one that is {state}.")
        seconds = checks.real(duration, "duration", StudyError, 0, 1e12)
        outcome = Outcome(ended, returned=read_returned(self.objectives, score))
        if ended is State.FAILED:
            outcome = outcome._replace(error=message or None)
        elif ended is State.PRUNED:
            outcome = outcome._replace(message=message)
        end = added_entry(self._coordinator.reporter.rules, self.space, outcome, metrics, seconds)
        return end | {"notes": read_notes(notes)} if notes else end

    def _request(
        self,
        point: Point,
        given: Mapping[str, Any],
        end: Entry | None = None,
        space: Space | None = None,
    ) -> None:
        """Queue a new trial, and perhaps end it, unless an earlier run made this call as often.

        A call is known by the values that it gave, since the rest may differ in another run.
        `space` is the point's, if that is not the study's.
        """
        name, asked, state = str(point), point._name(given), self._journal.state
        keys = [request(each, end) if end else each for each in (asked, name)]
        fields = {} if asked == name else {"asked": asked}
        later = [{"do": "start", "worker": None}, end] if end else []

        def append() -> None:
            if self._requests[keys[0]] >= max(len(state.requests[key]) for key in keys):
                is_latest = self._table.points.current == state.settings.get("space", 0)
                if not is_latest and not self._started:
                    self._record_settings()
                place = point_fields(self._table, point)
                if space is not None:
                    place = {"point": name, "space": opening.declare(self._journal, space)}
                queue = {"do": "queue"} | place | fields
                index = {"trial": self._table.size}
                self._journal.append(*(entry | index for entry in (queue, *later)))

        self._write(append)
        self._requests[keys[0]] += 1

    def _claim(
        self, run: object, deadline: float, enough: Enough | None, attended: bool, wait: bool
    ) -> LiveTrial | None:
        bus, journal, state = self._coordinator.bus, self._journal, self._journal.state

        def end_an_earlier_stop() -> None:
            if state.stopped and state.stops == self._earlier_stops:
                journal.append({"do": "resume"})

        try:
            if not self._started and (self._refusal or journal.read(self._unrecorded)):
                self._write(self._record_settings, deadline)
            if state.stopped and state.stops == self._earlier_stops:
                self._write(end_an_earlier_stop, deadline)
        except files.LockBusy:
            return None
        if not self._started:
            self._started = True
            bus(events.StudyStarted(self.name, self.n_trials))
        trial = self._coordinator.claim(run, deadline, enough or (lambda: False), attended, wait)
        unfinished = state.running or state.pending or time.monotonic() >= deadline
        complete = trial is None and not unfinished
        if complete and not self._complete and bus.listeners:
            bus(events.StudyCompleted(self.best_trials))
        self._complete = complete
        return trial


def _deadline(timeout: float | None) -> float:
    if timeout is None:
        return math.inf
    return time.monotonic() + checks.real(timeout, "timeout", StudyError, 0)
