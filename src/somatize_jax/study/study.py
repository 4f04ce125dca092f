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
from somatize_jax.errors import StudyError
from somatize_jax.goal import agree
from somatize_jax.report.results import Results
from somatize_jax.sampler import Sampler
from somatize_jax.sampler.base import searchable
from somatize_jax.space import Space
from somatize_jax.state import State
from somatize_jax.store import files, workers
from somatize_jax.store import header as headers
from somatize_jax.store.journal import FileJournal, Journal
from somatize_jax.store.state import Entry, request
from somatize_jax.study import events, execution, settings
from somatize_jax.study.bus import Listener, progress_bar
from somatize_jax.study.coordinator import Limits, TrialCoordinator
from somatize_jax.study.held import hand_back_interrupted
from somatize_jax.study.reporter import Outcome, TrialReporter, added_entry, read_returned
from somatize_jax.study.trial import LiveTrial
from somatize_jax.trials.feed import AnySampler, SamplerFeed, total_points, trial_count
from somatize_jax.trials.objectives import GivenGoals, Objectives
from somatize_jax.trials.rules import Pruners, StoppingRules
from somatize_jax.trials.table import TrialTable

T = TypeVar("T")


class Study(Results):
    """The record of a search that runs one trial at a time, in one process or in many.

    Args:
        space: The knobs.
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
        freeze: Knobs to hold at fixed values.
        store: A folder to keep the record in. Without one it lives in memory.
        seed: The seed of the default sampler, and of each `trial.seed`.
        lease: Seconds of silence after which another machine's worker counts as dead.
        max_failures: How many trials in a row may fail before this worker raises; twice as many
            once it has had a success.

    Raises:
        GoalError: If a goal is missing, or a scheme was given another.
        StudyError: If the settings do not go together.
        StoreError: If the folder holds a search whose scores could not be compared with these.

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
        rules = StoppingRules.of(goals, score, pruner, stop, budget, steps)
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
        self._journal = self._open(store, rules)
        self._table = self._journal.table
        feed = SamplerFeed(self.sampler, rules, self._table)
        reporter = TrialReporter(rules, self._journal)
        self._coordinator = TrialCoordinator(reporter, feed, self._limits, seed)
        self._requests: collections.Counter[str] = collections.Counter()
        self._refusal: str | None = None
        self._started = self._complete = False

    @classmethod
    def load(cls, store: files.Location, **changes: Any) -> Self:
        """Open the study or sweep in a folder. This never waits for a worker that is writing.

        Args:
            store: The folder.
            **changes: Arguments of `Study` that differ from those it last ran with. To go on with
                a sampler of your own, or a scheme whose class is not defined here, pass it again.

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
        header = headers.read(folder)
        journal = FileJournal(folder, headers.new_table(folder, header))
        stored, lacking = settings.arguments(header, journal.read(lambda: journal.state.settings))
        given = set(changes)
        if "strategy" in changes:
            given.add("sampler")
            stored.pop("sampler", None)
        stored.update(changes, store=journal)
        study = cls(journal.table.space, **stored)
        ours = headers.describe(study.space, study._coordinator.reporter.rules)
        lacking = {argument: what for argument, what in lacking.items() if argument not in given}
        known = {key: x for key, x in ours.items() if key != "kind" and key not in lacking}
        headers.refuse_another(folder, header, known)
        for argument in sorted(lacking):
            study._refusal = f"this study ran with {lacking[argument]}. Pass {argument}= to load."
        if header["kind"] == "sweep":
            study._refusal = f"{folder} holds a sweep, which only sweep(..., store=) can add to."
        return study

    def ask(self, timeout: float | None = None) -> LiveTrial | None:
        """Claim the next trial. End it with `with trial:`, or with `tell`.

        While other workers hold the last trials it waits, and takes over from any that die.

        Args:
            timeout: The most seconds to wait for other workers.

        Returns:
            The trial. None once there are `n_trials`, the sampler has run out, or time is up.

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
            trial = self._claim(run, _deadline(timeout), attended=False, wait=True)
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
        progress: bool = True,
        executor: Executor | None = None,
        workers: int | None = None,
    ) -> Self:
        """Run an objective on each trial, until there are none left.

        Args:
            objective: A function of a `LiveTrial`. It returns the score, or a tuple or dict of
                metrics, or only reports them.
            timeout: Seconds after which no trial starts, and no other worker is waited for.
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
        if timeout is None and not total and isinstance(self.sampler, Sampler):
            raise StudyError(f"{self.sampler} never runs out, so give n_trials or timeout.")
        run, deadline, coordinator = object(), _deadline(timeout), self._coordinator

        def next_trial(wait: bool) -> LiveTrial | None:
            if time.monotonic() >= deadline:
                return None
            return self._claim(run, deadline, attended=True, wait=wait)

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

        Raises:
            SpaceError: If the point is not in the space.
            StudyError: If it has not ended, or has completed with no score.

        Examples:
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.add({"x": 3}, metrics={"score": {10: 0.9, 20: 0.5}})
            >>> study.best_trial.score
            0.5
        """
        ended, point = State.read(state), self.space.point(params)
        if ended in (State.PENDING, State.RUNNING):
            raise StudyError(f"add takes a trial that has ended, not one that is {state}.")
        seconds = checks.real(duration, "duration", StudyError, 0, 1e12)
        returned = read_returned(self.objectives, score)
        if ended is State.FAILED:
            outcome = Outcome(ended, returned=returned, error=message or None)
        elif ended is State.PRUNED:
            outcome = Outcome(ended, returned=returned, message=message)
        else:
            outcome = Outcome(ended, returned=returned)
        end = added_entry(
            self._coordinator.reporter.rules, self.space, point, outcome, metrics or {}, seconds
        )
        queue, start = {"do": "queue", "point": point}, {"do": "start", "worker": None}
        self._request(request(str(point), end), queue, start, end)

    def enqueue(self, params: Mapping[str, Any]) -> None:
        """Make a point the next trial. It counts towards `n_trials`.

        A script that is run again does not enqueue it again.

        Args:
            params: The point.

        Raises:
            SpaceError: If it is not in the space.

        Examples:
            >>> study = Study(Space().int("x", 0, 4), objectives="min")
            >>> study.enqueue({"x": 3})
            >>> study.ask().params
            Point({'x': 3})
        """
        point = self.space.point(params)
        self._request(str(point), {"do": "queue", "point": point})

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
            return store
        folder = files.locate(store)  # type: ignore[arg-type]
        headers.establish(folder, headers.describe(self.space, rules))
        journal = FileJournal(folder, rules.new_table(self.space))
        if not journal.read(lambda: journal.state.settings):
            journal.write(lambda: journal.append(self._settings))
        return journal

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

    def _request(self, key: str, *entries: Entry) -> None:
        """Append a new trial's entries, unless an earlier run made this call as often."""

        def append() -> None:
            if self._requests[key] >= len(self._journal.state.requests[key]):
                index = {"trial": self._table.size}
                self._journal.append(*(entry | index for entry in entries))

        self._write(append)
        self._requests[key] += 1

    def _claim(self, run: object, deadline: float, attended: bool, wait: bool) -> LiveTrial | None:
        bus, state = self._coordinator.bus, self._journal.state
        if not self._started:
            if self._refusal or self._journal.read(lambda: state.settings) != self._settings:
                try:
                    self._write(lambda: self._journal.append(self._settings), deadline)
                except files.LockBusy:
                    return None
            self._started = True
            bus(events.StudyStarted(self.name, self.n_trials))
        trial = self._coordinator.claim(run, deadline, attended=attended, wait=wait)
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
