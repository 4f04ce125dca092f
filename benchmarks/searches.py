"""One whole search by one library: `python -m benchmarks.searches LIBRARY TASK SEED [TRIALS]`.

It prints its seconds, best score and peak memory. Imports, the data and the folds, which every
library is given alike, come before the clock starts. Compilation comes after.
"""

import functools
import gc
import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.networks import TASKS
from benchmarks.tasks import STEPS
from benchmarks.timing import peak_memory
from somatize_jax import Budget, Partition, Sampler, Samples, Space, Training, sweep


def space_of(task):
    space = Space()
    for name, (low, high, log) in task.knobs.items():
        space = space.real(name, low, high, log=log)
    return space


def ours(task, data, folds, seed, sampler=Sampler.sobol, budget=Budget.halving, read=None):
    training = Training(
        lambda trial: task.init(trial.params, trial.key),
        lambda state, trial: task.step(state, trial.params, trial.fold, trial.data, trial.key),
        STEPS,
    )
    results = sweep(
        training,
        space_of(task),
        sampler(seed=seed),
        task.trials,
        goal="min",
        budget=budget and budget("min", min_steps=1),
        folds=folds,
        data=data,
        seed=seed,
        progress=False,
    )
    return read(results) if read else results.best_trial.score


def on_all_folds(task, data, folds):
    """A trial's `init` and `step`, jitted, with the folds under `vmap` and the keys made inside."""
    data = jax.device_put(data)

    def keys(trial, step):
        return jax.random.split(jax.random.fold_in(jax.random.key(trial), step), task.folds)

    @jax.jit
    def init(params, trial):
        return jax.vmap(task.init, (None, 0))(params, keys(trial, STEPS))

    @jax.jit
    def step(state, params, trial, number):
        each = jax.vmap(task.step, (0, None, 0, None, 0))
        state, scores = each(state, params, folds, data, keys(trial, number))
        return state, scores.mean()

    return init, step


def with_optuna(task, seed, scores, sampler=None, pruner=None, callbacks=()):
    """Optuna's search, where `scores(params, trial)` yields the score after each step."""
    import optuna

    def objective(trial):
        params = {
            n: trial.suggest_float(n, lo, hi, log=log) for n, (lo, hi, log) in task.knobs.items()
        }
        for step, score in enumerate(scores(params, seed * task.trials + trial.number), 1):
            trial.report(score, step)
            if score != score or (step < STEPS and trial.should_prune()):
                raise optuna.TrialPruned
        return score

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        study_name=f"seed {seed}",
        sampler=sampler or optuna.samplers.RandomSampler(seed),
        pruner=pruner or optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
    )
    study.optimize(objective, task.trials, callbacks=callbacks)
    return study.best_value


def jitted_scores(task, data, folds):
    init, step = on_all_folds(task, data, folds)

    def scores(params, trial):
        state = init(params, trial)
        for number in range(STEPS):
            state, score = step(state, params, trial, number)
            yield float(score)

    return scores


def optuna_jax(task, data, folds, seed):
    return with_optuna(task, seed, jitted_scores(task, data, folds))


def optuna_torch(task, data, folds, seed):
    import torch
    from torch import nn

    x, y = torch.tensor(data[0]), torch.tensor(data[1]).long()
    sides = [[torch.tensor(np.flatnonzero(m)) for m in fold] for fold in zip(*folds, strict=True)]

    def one_fold(params, train, test):
        model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
        for layer in model[::2]:
            nn.init.normal_(layer.weight, std=params["scale"] / layer.in_features**0.5)
            nn.init.zeros_(layer.bias)
        sgd = torch.optim.SGD(
            model.parameters(), params["lr"], params["momentum"], weight_decay=params["decay"]
        )
        for _ in range(STEPS):
            for rows in train[torch.randperm(len(train))].split(64):
                sgd.zero_grad()
                nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
                sgd.step()
            with torch.no_grad():
                score = nn.functional.cross_entropy(model(x[test]), y[test]).item()
            yield score

    def scores(params, trial):
        torch.manual_seed(trial)
        runs = [one_fold(params, *fold) for fold in sides]
        return (sum(each) / len(each) for each in zip(*runs, strict=True))

    return with_optuna(task, seed, scores)


def to_the_end(task, data, folds):
    """A trial's last score, with nothing pruned."""
    init, step = on_all_folds(task, data, folds)

    def score(params, trial):
        advance = lambda state, number: step(state, params, trial, number)  # noqa: E731
        return jax.lax.scan(advance, init(params, trial), jnp.arange(STEPS))[1][-1]

    return score


def plain_vmap(task, data, folds, seed):
    rng, params = np.random.default_rng(seed), {}
    for name, (low, high, log) in task.knobs.items():
        units = rng.random(task.trials)
        params[name] = low * (high / low) ** units if log else low + (high - low) * units
    scores = jax.jit(jax.vmap(to_the_end(task, data, folds)))(params, np.arange(task.trials))
    return float(np.nanmin(scores))


def with_hyperoptax(task, data, folds, seed):
    import hyperoptax

    kinds = {True: hyperoptax.LogSpace, False: hyperoptax.LinearSpace}
    space = {name: kinds[log](low, high) for name, (low, high, log) in task.knobs.items()}
    state, search = hyperoptax.RandomSearch.init(space, n_parallel=64)
    score = to_the_end(task, data, folds)

    def objective(key, params):
        return -score(params, jax.random.bits(key))

    _, (_, scores) = search.optimize_scan(
        state, jax.random.PRNGKey(seed), objective, task.trials // 64
    )
    return -float(np.nanmax(scores))


LIBRARIES = {
    "ours": (ours, []),
    "optuna": (optuna_jax, ["optuna"]),
    "torch": (optuna_torch, ["optuna", "torch"]),
    "vmap": (plain_vmap, []),
    "hyperoptax": (with_hyperoptax, ["hyperoptax"]),
}


def prepare(task):
    x, y = task.load()
    return (x, y), Partition.stratified(task.folds, shuffle=0).masks(Samples(len(y), classes=y))


def main(library, name, seed, trials=None):
    search, modules = LIBRARIES[library]
    task = TASKS[name]._replace(trials=int(trials or TASKS[name].trials))
    run = functools.partial(search, task, *prepare(task))
    for module in modules:
        __import__(module)
    gc.collect()  # or the full collection that the imports have made due lands in the timing
    began = time.perf_counter()
    found = {"best": run(int(seed)), "seconds": time.perf_counter() - began}
    found |= {"bytes": peak_memory(), "accelerated": jax.default_backend() != "cpu"}
    if library == "ours":
        began = time.perf_counter()
        run(int(seed) + 100)
        found["warm"] = time.perf_counter() - began
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
