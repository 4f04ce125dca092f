"""`sweep`, as users call it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jax.sharding import Mesh

from somatize_jax import budget as budgets
from somatize_jax import limits, splitmix
from somatize_jax._sweep.default import CappedGroups, DefaultSampler
from somatize_jax._sweep.device import Device
from somatize_jax._sweep.groups import Groups
from somatize_jax._sweep.inputs import Inputs
from somatize_jax._sweep.loop import Loop, Options
from somatize_jax._sweep.plan import Aggregate, Plan, read_source
from somatize_jax._sweep.recorder import Reports
from somatize_jax._sweep.results import SweepResults
from somatize_jax._sweep.training import PyTree, SweepTrial, Training, as_training
from somatize_jax._util import checks
from somatize_jax.errors import SweepError
from somatize_jax.report.results import Results
from somatize_jax.sampler.base import searchable
from somatize_jax.space import Space
from somatize_jax.store.files import Location
from somatize_jax.store.related import warm_start_from
from somatize_jax.trials.constraints import GivenConstraints
from somatize_jax.trials.feed import AnySampler
from somatize_jax.trials.objectives import GivenGoals, Objectives
from somatize_jax.trials.rules import Pruners, StoppingRules


def sweep(
    training: Training | Callable[[SweepTrial], Any],
    space: Space,
    sampler: AnySampler | Iterable[Mapping[str, Any]] | None = None,
    n_trials: int | None = None,
    *,
    goal: GivenGoals,
    watch: str | int | None = None,
    budget: budgets.Base | None = None,
    pruner: Pruners = None,
    stop: Pruners = None,
    score: str | None = None,
    constraints: GivenConstraints | None = None,
    warm_start: Location | Results | None = None,
    folds: PyTree = None,
    repeats: int = 1,
    aggregate: str = "mean",
    data: PyTree = None,
    batches: Callable[[int], PyTree] | None = None,
    seed: splitmix.Seed = 0,
    static: str | Iterable[str] = (),
    max_groups: int = 32,
    wave: int | None = None,
    keep: int | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    store: Location | None = None,
    listener: Callable[[Reports], object] | None = None,
    progress: bool = True,
) -> SweepResults:
    """Train many trials at once under `vmap`. Ctrl-C returns the trials that had finished.

    Args:
        training: A `Training`, or an `objective(trial)` that returns a score.
        space: The knobs.
        sampler: A `Sampler`, any object with its `ask`, or a list of points to run as given.
            With none, the sweep picks a guided search that suits the space and `n_trials`.
        n_trials: How many trials. A grid or a list of points needs none, nor does a finite space
            with no sampler. In a `store`, a larger number than before adds trials.
        goal: `"min"` or `"max"`. For several objectives, a list with a goal for each score, or a
            mapping from the name of each metric to its goal.
        watch: With several objectives, the name or position of the one that pruners, the budget
            and `score="best"` follow.
        budget: Shares the steps out between the trials.
        pruner: One pruner or several, which give up on a trial.
        stop: One pruner or several, which end a trial early as completed.
        score: Which report is a trial's score: `"last"`, `"best"` or `"mean"`. The default is
            `"best"` with `stop=`, and `"last"` without.
        constraints: The `(lower, upper)` bounds of metrics, with None for no bound. A trial that
            is past one is never among the best, and guided samplers learn to avoid it.
        warm_start: A related search: a folder, a `Study` or a sweep's results. Its best points are
            tried first, and a guided sampler learns from its trials while they agree with these.
        folds: A pytree with a leading axis. Each trial is run on each slice, as `trial.fold`.
        repeats: How many keys to run each fold under.
        aggregate: How the folds and repeats make one report: their `"mean"`, their `"median"`, or
            `"iqm"`, the mean of their middle half. The last two count a NaN as the worst.
        data: A pytree of arrays that every trial gets as `trial.data`.
        batches: A function of the step, which runs on the host ahead of the device. Every trial
            gets its answer as `trial.batch`. The same step must always give the same batch.
        seed: The seed of `trial.key`, and of the points if there is no sampler.
        static: Numeric knobs that must arrive as Python values, such as a width.
        max_groups: The most combinations of static values, each of which is compiled. With no
            sampler the sweep keeps within it, and with one it refuses to go past it.
        wave: How many trials start together. Each wave sees only the waves before it.
        keep: How many of the best trials keep their state. The default is 1, or none with several
            objectives.
        batch_size: The most trials in one `vmap`. The default suits the model and the device.
        mesh: Devices to share the trials between. It may span the processes of `jax.distributed`,
            each of which then makes this same call.
        store: A folder to save in: at each rung, about once a minute, and on Ctrl-C or SIGTERM.
            Running again resumes from it.
        listener: A function that is given the new `Reports` at each rung, and about once a minute.
        progress: Whether to draw a bar on standard error.

    Returns:
        The trials, and the states of the best.

    Raises:
        SweepError: If a setting is wrong, or a function cannot be traced or returns the wrong
            thing.
        GoalError: If a goal is missing, or a scheme was given another.
        StoreError: If the folder was made with other settings or code, or cannot be written.

    Examples:
        >>> results = sweep(lambda trial: (trial.params["x"] - 3) ** 2, Space().int("x", 0, 9),
        ...                 n_trials=10, goal="min", progress=False)
        >>> results.best_trial.params
        Point({'x': 3})
    """
    training, objectives = as_training(training), Objectives.of(goal, watch)
    rules = StoppingRules.of(objectives, score, pruner, stop, budget, training.reports, constraints)
    groups: Groups
    if sampler is None:
        groups = CappedGroups(searchable(space), static, max_groups)
        sampler = DefaultSampler(space, objectives.for_sampler, seed, n_trials, groups)
        n_trials = sampler.n_trials
    else:
        groups = Groups(searchable(space), static, max_groups)
    source, count = read_source(sampler, space, n_trials)
    if batch_size is not None:
        batch_size = checks.whole(batch_size, "batch_size", SweepError, 1, limits.TRIALS)
    if keep is None:
        keep = 1 if len(objectives.goals) == 1 else 0
    if listener is not None and not callable(listener):
        raise SweepError(f"listener= takes a function of some reports, not {listener!r}.")
    plan = Plan(
        training=training,
        space=space,
        source=source,
        n_trials=count,
        rules=rules,
        aggregate=Aggregate.read(aggregate),
        inputs=Inputs(seed, data, folds, repeats, batches),
        groups=groups,
        wave=wave,
        warm_start=warm_start_from(warm_start, space, objectives),
    )
    keep = checks.whole(keep, "keep", SweepError, 0, limits.TRIALS)
    return Loop(plan, Options(Device.of(mesh), batch_size, keep, store, listener, progress)).run()
