"""`sweep` as users call it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from jax.sharding import Mesh

from somatize_jax import budget as budgets
from somatize_jax import pruner as pruners
from somatize_jax import splitmix
from somatize_jax._sweep.common import Common
from somatize_jax._sweep.groups import Groups
from somatize_jax._sweep.loop import Loop
from somatize_jax._sweep.outcome import SweepResults
from somatize_jax._sweep.plan import Plan
from somatize_jax._sweep.source import Source
from somatize_jax._sweep.training import SweepTrial, Training
from somatize_jax.space import Space
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.rules import Rules

Pruners = pruners.Base | list[pruners.Base] | None


def sweep(
    training: Training | Callable[[SweepTrial], Any],
    space: Space,
    sampler: Any,
    n_trials: int | None = None,
    *,
    goal: str | Sequence[str] | Mapping[str, str],
    watch: str | int | None = None,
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
    mesh: Mesh | None = None,
    store: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> SweepResults:
    """Evaluate many trials under `vmap`. Ctrl-C returns the trials that had finished.

    Args:
        training: A `Training`, or an `objective(trial)` that returns a score.
        space: The knobs.
        sampler: A `Sampler`, any object with its `ask`, or a list of points to run as given.
        n_trials: How many trials. A grid or a list of points needs none.
        goal: `"min"` or `"max"`. For several objectives, a list with a goal for each score, or a
            mapping from the name of each metric to its goal.
        watch: With several objectives, the name or position of the one that pruners, the budget
            and `score="best"` follow.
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
        mesh: Devices to share the trials between.
        store: A folder to save in after each rung and wave. Running again resumes from it.
        progress: Whether to draw a bar on standard error.

    >>> from somatize_jax import Sampler, Space
    >>> results = sweep(lambda trial: (trial.params["x"] - 3) ** 2, Space().int("x", 0, 9),
    ...                 Sampler.grid(10), goal="min", progress=False)
    >>> results.best_trial.params
    Point({'x': 3})
    """
    plan = Plan.of(
        Training.of(training),
        Rules.of(Objectives.of(goal, watch), score, pruner, stop, budget),
        Source(sampler, space, n_trials),
        Common(seed, data, folds, repeats),
        Groups(space, static, max_groups),
        wave,
    )
    return Loop(plan, batch_size, mesh).run(progress, store)
