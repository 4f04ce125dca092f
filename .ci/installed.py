"""The main job on an installed package with no extras. `release` runs it beside the vectors."""

import importlib.resources
import json
import pathlib
import sys

import jax
import jax.numpy as jnp
import numpy as np

import somatize_jax as sj

assert pathlib.Path(sj.__file__).is_relative_to(sys.prefix)
assert importlib.resources.files("somatize_jax").joinpath("py.typed").is_file()

vectors, names = (json.loads(pathlib.Path(f"{x}.json").read_text()) for x in ("vectors", "names"))
space = sj.Space().real("lr", 1e-5, 0.1, log=True).real("drop", 0, 0.5).int("batch", 16, 128)
space = space.choice("opt", ["adam", "sgd", "lion"])
points = [sj.Sampler.read(row["sampler"]).ask(space, row["trial"]) for row in vectors["points"]]
assert list(map(str, points)) == names
for name, expected in vectors["held_out"].items():
    folds = sj.Partition.read(name).folds(23, **vectors["samples"])
    assert [test.tolist() for _, test in folds] == expected

x = np.random.default_rng(0).normal(size=(200, 4))
y = x @ np.arange(4.0)


def step(w, trial):
    (x, y), (train, test) = trial.data, trial.fold
    w -= trial.params["lr"] * ((x @ w - y) * train) @ x / train.sum()
    return w, jnp.average((x @ w - y) ** 2, weights=test)


rates = sj.Space().real("lr", 1e-3, 10, log=True)
results = sj.sweep(
    sj.Training(lambda trial: jnp.zeros(4), step, steps=9),
    rates,
    sj.Sampler.sobol(),
    256,
    goal="min",
    budget=sj.Budget.halving("min", min_steps=1),
    folds=sj.Partition.kfold(3, shuffle=0).masks(sj.Samples(len(y))),
    data=(x, y),
    progress=False,
)
assert results.best_trial.score < 1e-3

study = sj.Study(rates, objectives="min", n_trials=20, store=sys.argv[1])
study.optimize(lambda trial: np.log10(trial.params["lr"]) ** 2, progress=False)
assert study.best_trial.score < 0.01
print(f"JAX {jax.__version__}, numpy {np.__version__}, Python {sys.version.split()[0]}: it runs")
