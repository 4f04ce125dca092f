"""Wide and conditional spaces, through the shells and the kernel."""

import functools
import itertools

import jax
import numpy as np
import optuna
from scipy.stats import qmc

from benchmarks import loops
from benchmarks.problems import box
from benchmarks.timing import HEADER, compare
from somatize_jax import Sampler, Space, Study


def mixed(knobs):
    space = Space()
    for at in range(knobs // 4):
        space = space.real(f"lr{at}", 1e-5, 0.1, log=True).real(f"drop{at}", 0, 0.5)
        space = space.int(f"width{at}", 8, 512).choice(f"act{at}", ["relu", "gelu", "tanh"])
    return space


def conditional(knobs):
    space = Space()
    for at in range(knobs // 4):
        space = space.choice(kind := f"kind{at}", ["dense", "conv", "skip"])
        space = space.int(f"width{at}", 8, 512, log=True, when={kind: ["dense", "conv"]})
        space = space.int(f"size{at}", 1, 7, when={kind: "conv"})
        space = space.real(f"drop{at}", 0, 0.5, when={kind: "dense"})
    return space


def score(numbers):
    return sum(abs(x - 1) ** 0.5 for x in numbers if x == x)


def search(work, sampler, space, trials, peer, study):
    def ours():
        own = Study(space, objectives="min", n_trials=trials, sampler=sampler)
        own.optimize(lambda trial: score(trial.params.numbers), progress=False)

    return compare(
        f"{work}, each of {trials} trials",
        ours,
        {peer: lambda: loops.theirs(study(), space, score, trials)},
        rounds=1,
        per=trials,
    )


def declare(knobs):
    floats = optuna.distributions.FloatDistribution
    peers = {"Optuna's distributions": lambda: {f"x{at}": floats(-5, 5) for at in range(knobs)}}
    return compare(f"declaring {knobs} knobs", lambda: box(knobs), peers, rounds=3)


def batches(knobs, trials):
    space, sampler, starts = box(knobs), Sampler.sobol(), itertools.count(0, trials)
    peers = {"scipy": lambda: qmc.Sobol(knobs, seed=0).random(trials) * 10 - 5}

    def columns(points):
        return [points[name] for name in space.names()]

    def shell():
        return columns(sampler.ask_many(space, range(start := next(starts), start + trials)))

    kernel = jax.jit(lambda index: columns(sampler.draw(space, index)))
    size = f"{trials:,} sobol points of {knobs} knobs"
    yield compare(f"`ask_many`, {size}", shell, peers, rounds=3)
    yield compare(f"jitted `draw`, {size}", lambda: kernel(np.arange(trials)), peers, rounds=3)


def rows():
    yield HEADER
    random, tpe = Sampler.random(), Sampler.tpe("min")
    rustuna = functools.partial(loops.rustuna_study, 0)
    for name, space in (("mixed", mixed(200)), ("conditional", conditional(200))):
        work = f"200 {name} knobs"
        yield search(f"`random`, {work}", random, space, 200, "Rustuna", loops.rustuna_random)
        yield search(f"`tpe`, {work}", tpe, space, 200, "Rustuna", rustuna)
    yield search("`tpe`, 12 conditional knobs", tpe, conditional(12), 500, "Rustuna", rustuna)
    yield search("`tpe`, 4 mixed knobs", tpe, mixed(4), 100, "Rustuna", rustuna)
    study = functools.partial(loops.optuna_study, "TPESampler", 0)
    work = "`auto`, 200 conditional knobs"
    yield search(work, Sampler.auto("min"), conditional(200), 50, "Optuna's TPE", study)
    study = functools.partial(loops.optuna_study, "CmaEsSampler", 0)
    yield search("`cmaes`, 200 knobs", Sampler.cmaes("min"), box(200), 200, "Optuna", study)
    for knobs in (200, 2000):
        yield declare(knobs)
    for knobs, trials in ((10, 128), (10, 4096), (10, 65_536), (200, 4096), (200, 65_536)):
        yield from batches(knobs, trials)
