"""The time to a model as good as the one that Optuna finds in half a minute.

One search: `python -m benchmarks.good_model TASK SEED SEARCH`, where the last is a set-up of
Optuna's or our `n_trials`. It prints its seconds, and its winner's loss on fresh seeds.
"""

import gc
import json
import pathlib
import statistics
import sys
import time

import jax
import numpy as np

from benchmarks import searches
from benchmarks.networks import TASKS
from benchmarks.tasks import STEPS
from benchmarks.timing import fresh, header, line, seconds
from somatize_jax import Budget, sweep

MODELS, SEEDS, FRESH_SEEDS, ALLOWED = ("mlp", "deep", "transformer"), 9, 16, 30
SETUPS = "TPE", "TPE, Hyperband"
LADDER = [16 * 2**power for power in range(9)]


def ours(task, data, folds, seed, trials):
    """The settings that the README recommends."""
    results = sweep(
        searches.training_of(task),
        searches.space_of(task),
        n_trials=trials,
        goal="min",
        budget=Budget.auto("min"),
        folds=folds,
        data=data,
        seed=seed,
        progress=False,
    )
    return dict(results.best_trial.params)


def theirs(task, data, folds, seed, setup):
    import optuna

    pruner = optuna.pruners.NopPruner()
    if "Hyperband" in setup:
        pruner = optuna.pruners.HyperbandPruner(1, STEPS, 3)
    scores = searches.jitted_scores(task, data, folds)
    sampler = optuna.samplers.TPESampler(seed=seed)
    endless = task._replace(trials=10**6)
    return searches.with_optuna(endless, seed, scores, sampler, pruner, timeout=ALLOWED).best_params


def main(name, seed, search):
    task = TASKS[name]
    prepared = searches.prepare(task)
    if not search.isdigit():
        import optuna  # noqa: F401
    gc.collect()
    began = time.perf_counter()
    if search.isdigit():
        winner = ours(task, *prepared, int(seed), int(search))
    else:
        winner = theirs(task, *prepared, int(seed), search)
    taken = time.perf_counter() - began
    again = jax.jit(searches.to_the_end(task, *prepared))
    losses = [again(winner, 2**31 - 1 - each) for each in range(FRESH_SEEDS)]
    print(json.dumps({"seconds": taken, "loss": float(np.nan_to_num(np.mean(losses), nan=np.inf))}))


def medians(name, search):
    runs = [fresh("benchmarks.good_model", name, seed, search) for seed in range(SEEDS)]
    print(name, search, runs, file=sys.stderr)
    return [statistics.median(run[key] for run in runs) for key in ("loss", "seconds")]


def plot(times):
    """docs/good-model.png: for each model, Optuna's seconds and ours."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 2.6), layout="tight")
    places = np.arange(len(times))
    theirs_, ours_ = np.transpose(list(times.values()))
    for shift, taken, label, colour in [
        (-0.19, theirs_, "Optuna", "#9ca3af"),
        (0.19, ours_, "somatize-jax", "#2563eb"),
    ]:
        bars = axes.barh(places + shift, np.nan_to_num(taken), 0.36, label=label, color=colour)
        axes.bar_label(bars, [f" {x:.0f} s" if x == x else " not reached" for x in taken])
    axes.set(yticks=places, yticklabels=list(times), xlim=(0, 1.55 * theirs_.max()))
    axes.set_xlabel("seconds to an equally good model, with compilation")
    axes.invert_yaxis()
    axes.legend(frameon=False, loc="lower right")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(pathlib.Path(__file__).parent.parent / "docs/good-model.png", dpi=110)


def rows():
    times = {}
    yield header(
        "model",
        "Optuna's best",
        "its loss",
        "its time",
        "our trials",
        "our loss",
        "our time",
        "ratio",
    )
    for name in MODELS:
        target, allowed, setup = min((*medians(name, setup), setup) for setup in SETUPS)
        for trials in LADDER:
            loss, taken = medians(name, trials)
            if loss <= target or taken > allowed:
                break
        times[name] = allowed, taken if loss <= target else np.nan
        ratio = f"{allowed / taken:.2g}x" if loss <= target else "not reached"
        yield line(
            name,
            setup,
            f"{target:.4f}",
            seconds(allowed),
            trials,
            f"{loss:.4f}",
            seconds(taken),
            ratio,
        )
    if not fresh("benchmarks.searches", "ours", "logistic", 0, 1)["accelerated"]:
        plot(times)


if __name__ == "__main__":
    main(*sys.argv[1:])
