"""`Study`, as users call it. It keeps the record, and decides nothing itself."""

import collections
import contextlib
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from somatize_jax import limits, splitmix
from somatize_jax._util import checks
from somatize_jax._util.lazy import Lazy
from somatize_jax._util.scores import curve
from somatize_jax.errors import StudyError
from somatize_jax.goal import agree
from somatize_jax.report.results import Results
from somatize_jax.report.view import Columns
from somatize_jax.sampler import Sampler
from somatize_jax.sampler.base import searchable
from somatize_jax.space import Space
from somatize_jax.state import State
from somatize_jax.store import header as headers
from somatize_jax.store.book import Book, Entry, Row, ending, number
from somatize_jax.store.journal import Journal
from somatize_jax.study import driving, events
from somatize_jax.study import strategy as strategies
from somatize_jax.study.clerk import Clerk, Terms
from somatize_jax.study.desk import Desk
from somatize_jax.study.progress import progress_bar
from somatize_jax.study.proposer import Proposer
from somatize_jax.study.settings import arguments, entry
from somatize_jax.study.signals import orderly_exit
from somatize_jax.study.tally import Tally
from somatize_jax.study.trial import LiveTrial, scores_of
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.rules import Rules, trial_count
from somatize_jax.trials.trial import Trial


class Study(Results):
    """The record of a search that runs one trial at a time, in one process or in many.

    Args:
        space: The knobs.
        graph: In place of `space`: a `Graph`, to `run` on some data.
        name: What to call it in the progress bar and in events.
        objectives: `[(metric, goal), ...]`, or a mapping of those. A bare goal names the metric
            `"score"`.
        n_trials: How many trials the whole study has, over all its runs and workers. Without it,
            the study goes on until the sampler runs out or `optimize` times out.
        sampler: A `Sampler` or any object with its `ask`. The default is `auto`.
        strategy: In place of a sampler: `"grid"`, `"random"`, `"bayesian"`, `"hyperband"` or
            `"multi_objective"`.
        pruner: One pruner or several, which give up on a trial.
        stop: One pruner or several, which end a trial early as completed.
        budget: Gives up on the worse trials at each rung. It needs `steps`.
        steps: How many reports a whole trial makes.
        score: Which report is a trial's score: `"last"`, `"best"` or `"mean"`.
        watch: With several objectives, the one that pruners and the budget follow.
        freeze: Knobs to hold at fixed values.
        store: A folder to keep the record in. Without one it lives in memory.
        seed: The seed of the default sampler, and of each `trial.seed`.
        lease: Seconds of silence after which another machine's worker counts as dead.
        max_failures: How many trials in a row may fail before this worker raises; twice as many
            once it has had a success.

    >>> study = Study(Space().int("x", 0, 4), objectives="min", strategy="grid")
    >>> study.optimize(lambda trial: (trial.params["x"] - 3) ** 2, progress=False).best_trial.params
    Point({'x': 3})
    """

    def __init__(
        self,
        space: Space | None = None,
        name: str = "tune",
        objectives: Any = None,
        n_trials: int | None = None,
        *,
        graph: Any = None,
        sampler: Any = None,
        strategy: str | None = None,
        pruner: Any = None,
        stop: Any = None,
        budget: Any = None,
        steps: int | None = None,
        score: str | None = None,
        watch: str | int | None = None,
        freeze: Mapping[str, Any] | None = None,
        store: str | os.PathLike[str] | None = None,
        seed: splitmix.Seed = 0,
        lease: float = 60.0,
        max_failures: int = 5,
    ) -> None:
        if (space is None) == (graph is None):
            raise StudyError("a study takes either a space or graph=.")
        space = searchable(graph.search_space() if space is None else space)
        self.graph, self.name = graph, str(name)
        self.space = space.freeze(freeze) if freeze else space
        self.objectives = Objectives.of(objectives, watch)
        self.sampler, budget = strategies.schemes(strategy, self.objectives, seed, sampler, budget)
        rules = Rules.of(self.objectives, score, pruner, stop, budget)
        agree(self.objectives.given, self.sampler)
        if steps is not None:
            steps = checks.whole(steps, "steps", StudyError, 1, limits.STEPS)
        elif budget:
            raise StudyError(f"{budget} shares steps out, so say how many a trial has: steps=.")
        if n_trials is not None:  # enqueued points may take the study past the sampler's own end
            n_trials = checks.whole(n_trials, "n_trials", StudyError, 1, limits.LAST_TRIAL)
            trial_count(self.sampler, self.space, n_trials, limits.LAST_TRIAL)
        lease = checks.real(lease, "lease", StudyError, 0.01, 1e6)
        max_failures = checks.whole(max_failures, "max_failures", StudyError, 1, 2**62)
        terms = Terms(n_trials, lease, max_failures)
        self.n_trials, self._started, self._told_complete = n_trials, False, False
        self._enqueued: collections.Counter[str] = collections.Counter()
        self._settings = entry(self.name, n_trials, self.sampler, rules, seed)
        self._refusal: str | None = None
        self._journal = self._open(store, headers.describe(self.space, rules, steps))
        desk, self._tally = Desk(rules, steps, self._journal), Tally(rules)
        self._clerk = Clerk(desk, Proposer(self.sampler, desk), terms, seed)

    def _open(self, store: Any, header: headers.Header) -> Journal:
        if store is None:
            return Journal(Book(self.space))
        from somatize_jax.store.folder import Folder  # only a store needs filelock

        if isinstance(store, Folder):  # from `load`, which has read it already
            stored = headers.read(store.folder)
            headers.refuse_another(store.folder, stored, header | {"kind": stored["kind"]})
            return store
        with (journal := Folder.open(store, self.space, header)) as book:
            if not book.settings:
                journal.append(self._settings)
        return journal

    @classmethod
    def load(cls, store: str | os.PathLike[str], **changes: Any) -> "Study":
        """The study or sweep in a folder, with the settings that it last ran with, or `changes`."""
        from somatize_jax.store.folder import Folder, located

        header = headers.read(folder := located(store))
        journal = Folder(folder, space := headers.space_of(header))
        with journal as book:
            last = book.settings
        settings = arguments(header, last)
        if "strategy" in changes:
            settings["sampler"] = None
        settings.update(changes, store=journal)
        study = cls(space, **settings)
        if header["kind"] == "sweep":
            study._refusal = f"{folder} holds a sweep, which only sweep(..., store=) can add to."
        elif not last.get("sampler") and not changes.keys() & {"sampler", "strategy"}:
            study._refusal = "this study ran with a sampler of your own. Pass sampler= to load."
        return study

    def ask(self) -> LiveTrial | None:
        """The next trial, or None once there are `n_trials` or the sampler has run out.

        While other workers hold the last trials it waits, and takes over from any that die.
        """
        return self._ask(math.inf)

    def tell(
        self, trial: LiveTrial | int, score: Any = None, *, error: BaseException | None = None
    ) -> None:
        """End a trial: with a score, with its reports if there is none, or with what it raised."""
        live = trial if isinstance(trial, LiveTrial) else self._clerk.live.get(trial)
        if live is None or live.settled or live._owner is not self._clerk:
            raise StudyError(f"{trial!r} is not running in this study, so it cannot be told.")
        self._clerk.settle(live, live.outcome(score, error), error)

    def optimize(
        self,
        objective: Callable[[LiveTrial], Any],
        *,
        timeout: float | None = None,
        progress: bool = True,
        executor: Executor | None = None,
        workers: int | None = None,
    ) -> "Study":
        """Run `objective(trial)` on each trial. It may return the score, or only report it.

        No trial starts after `timeout` seconds. With an `executor`, `workers` trials run at a time:
        by default as many as it has room for.
        """
        if not callable(objective):
            raise StudyError(f"optimize takes a function of a trial, not {objective!r}.")
        total = self.n_trials or getattr(self.sampler, "total", lambda _: None)(self.space)
        if timeout is None and not total and isinstance(self.sampler, Sampler):
            raise StudyError(f"{self.sampler} never runs out, so give n_trials or timeout.")
        seconds = math.inf if timeout is None else checks.real(timeout, "timeout", StudyError, 0)
        loop = objective, self._ask, self._clerk, time.monotonic() + seconds
        with contextlib.ExitStack() as stack:
            if self._journal.folder:
                stack.enter_context(orderly_exit())
            if progress:
                bar = progress_bar(self.name, total, self._journal, self._clerk.herald)
                stack.enter_context(bar)
            if executor is None:
                driving.here(*loop)
            else:
                if workers is None:
                    workers = getattr(executor, "_max_workers", os.cpu_count() or 1)
                workers = checks.whole(workers, "workers", StudyError, 1, 2**20)
                driving.on_executor(*loop, executor, workers)
        return self

    def run(
        self, train: Any, eval: Any, metrics: Mapping[str, Any] | None = None, **settings: Any
    ) -> "Study":
        """Optimise the graph: fit fresh copies on `train`, and score them on `eval`, each `(x, y)`.

        An objective is computed by its `function(y, predicted)` in `metrics`, or else by
        scikit-learn's metric of that name, or else is what a node reported. `settings` are those
        of `optimize`.
        """
        if self.graph is None:
            raise StudyError("run fits a graph. Make the study with graph=, or call optimize.")
        functions = {name: (metrics or {}).get(name) for name in self.objectives.names}
        return self.optimize(
            self.graph._objective(train, eval, functions, self._clerk.herald), **settings
        )

    def add(
        self,
        params: Mapping[str, Any],
        score: Any = None,
        *,
        state: str = "completed",
        metrics: Mapping[str, Sequence[float]] | None = None,
        duration: float = 0.0,
    ) -> None:
        """Record a trial that was run elsewhere. Running the script again does not repeat it."""
        ended = State.read(state)
        reports = {name: curve(values).tolist() for name, values in (metrics or {}).items()}
        if ended in (State.PENDING, State.RUNNING):
            raise StudyError(f"add takes a trial that has ended, not one that is {state}.")
        row = Row("", reports={name: dict(enumerate(values)) for name, values in reports.items()})
        scores = None if score is None else scores_of(score, len(self.objectives.goals))
        ended, reason, scores = self._clerk.desk.conclude(row, ended, None, scores)
        kept = {"metrics": {name: list(map(number, values)) for name, values in reports.items()}}
        self._queue(
            params,
            lambda index: [
                {"do": "start", "trial": index, "worker": None},
                ending(index, ended, duration, scores, reason) | kept,
            ],
        )

    def enqueue(self, params: Mapping[str, Any]) -> None:
        """Make a point the next trial. Running the same script again does not add it again."""
        self._queue(params, lambda index: [])

    def _queue(self, params: Mapping[str, Any], then: Callable[[int], list[Entry]]) -> None:
        point = self.space.point(params)
        with self._writing() as book:
            if self._enqueued[str(point)] >= book.queued[str(point)]:
                index = len(book.rows)
                self._journal.append({"do": "queue", "trial": index, "point": point}, *then(index))
        self._enqueued[str(point)] += 1

    def retry_failed(self) -> int:
        """Make the failed trials pending again, and return how many there were."""
        with self._writing() as book:
            if failed := [at for at, row in book.rows.items() if row.state is State.FAILED]:
                self._journal.append({"do": "retry", "trials": failed})
        return len(failed)

    def subscribe(self, listener: Callable[[events.Event], Any]) -> Callable[[], None]:
        """Call `listener` with every event from now on. Returns a function that stops that."""
        return self._clerk.herald.subscribe(listener)

    @property
    def trials(self) -> Sequence[Trial]:
        """Every trial of every worker, in the order of their indices."""
        with self._journal as book:
            return Lazy(len(book.rows), book.trial, "trials")

    def _columns(self) -> Columns:
        with self._journal as book:
            return self._tally.columns(book)

    def _numbers(self, at: np.ndarray) -> np.ndarray:
        with self._journal as book:
            return np.reshape(
                [book.point(index).numbers for index in at.tolist()], (-1, len(self.space))
            )

    def _writing(self) -> Journal:
        if self._refusal:
            raise StudyError(self._refusal)
        return self._journal

    def _ask(self, deadline: float) -> LiveTrial | None:
        herald = self._clerk.herald
        if not self._started:
            with self._writing() as book:
                if book.settings != self._settings:
                    self._journal.append(self._settings)
            self._started = True
            herald.tell(events.StudyStarted(self.name, self.n_trials))
        trial = self._clerk.claim(deadline)
        complete = trial is None and not self._journal.book.running
        if complete and not self._told_complete and herald.listeners:
            herald.tell(events.StudyCompleted(self.best_trials))
        self._told_complete = complete
        return trial
