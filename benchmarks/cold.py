"""New processes, from the interpreter's start to its end."""

import functools
import subprocess
import sys
import tempfile

from benchmarks import records
from benchmarks.timing import HEADER, compare

ADD = """
import jax.numpy as jnp
print(jnp.array([1.0, 2.0]) + jnp.array([3.0, 4.0]))
"""
DECIDE = """
from somatize_jax import Partition, Pruner, Sampler, Space
space = Space().real("lr", 1e-5, 0.1, log=True).int("depth", 1, 8).choice("opt", ["adam", "sgd"])
print(Sampler.{sampler}.ask(space, 0))
print(list(Partition.{partition}.folds(1000, [row % 3 for row in range(1000)], range(1000))))
print(Pruner.{pruner}.verdict([0.9, 0.8], [[0.5, 0.4, 0.3]] * 6))
"""
CHOICES = [
    ("sobol(0)", "stratified(5, shuffle=0)", "median('min')"),
    ("random(0)", "kfold(5, shuffle=0)", "patience(1, 'min')"),
    ("halton(0)", "grouped(5)", "threshold(upper=0.5)"),
    ("grid(5)", "stratified_grouped(5)", "median('max')"),
]
LOOP = """
from somatize_jax import History, Sampler, Space
space = Space()
for knob in range(10):
    space = space.real(f"x{knob}", -5, 5)
sampler, history = Sampler.tpe("min"), History.empty(space)
for trial in range(1000):
    point = sampler.ask(space, trial, history)
    history = history.add(point, sum(x * x for x in point.values()))
"""
STUDY = """
from somatize_jax import Space, Study
space = Space().real("x", -5, 5).real("y", -5, 5)
score = lambda trial: trial.params["x"] ** 2 + trial.params["y"] ** 2
Study(space, objectives="min", n_trials=30).optimize(score, progress=False)
"""
OPTUNA = """
import optuna
optuna.logging.set_verbosity(optuna.logging.ERROR)
score = lambda trial: sum(trial.suggest_float(f"x{{k}}", -5, 5) ** 2 for k in range({knobs}))
optuna.create_study(sampler=optuna.samplers.{sampler}()).optimize(score, {trials})
"""
COMMAND = "import sys; from {}.cli import main; sys.exit(main())"


def python(code, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", code, *arguments]
    return functools.partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)


def row(work, ours, peer, theirs, target=None, rounds=5):
    return compare(work, ours, {peer: theirs}, target, rounds, cold=False)


def commands(trials):
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as other:
        records.ours(own, trials)
        records.theirs(other, min(trials, 1000))
        records.enlarge(other, 1000, trials)
        storage = "--study-name", "s", "--storage", f"{other}/journal.log"
        for ours, theirs in (("best", "best-trial"), ("export", "trials")):
            yield row(
                f"`somatize-jax {ours}`, {trials:,} trials",
                python(COMMAND.format("somatize_jax"), ours, own),
                f"`optuna {theirs}`",
                python(COMMAND.format("optuna"), theirs, *storage),
                rounds=3 if trials <= 1000 else 1,
            )


def rows():
    yield HEADER
    for sampler, partition, pruner in CHOICES:
        names = ", ".join(f"`{call.partition('(')[0]}`" for call in (sampler, partition, pruner))
        code = DECIDE.format(sampler=sampler, partition=partition, pruner=pruner)
        yield row(f"first {names}", python(code), "JAX adding two arrays", python(ADD), 1 / 1.5)
    theirs = OPTUNA.format(knobs=10, sampler="TPESampler", trials=1000)
    yield row("`tpe`, 1000 trials", python(LOOP), "Optuna", python(theirs), 2, rounds=1)
    theirs = OPTUNA.format(knobs=2, sampler="GPSampler", trials=30)
    yield row(
        "a default `Study`, 30 trials", python(STUDY), "Optuna's GP", python(theirs), rounds=1
    )
    for trials in (100, 10_000, 100_000):
        yield from commands(trials)
