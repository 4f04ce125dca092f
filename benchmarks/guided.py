"""What a guided trial costs, with a score that costs next to nothing."""

import functools

from benchmarks import loops
from benchmarks.problems import box
from benchmarks.timing import HEADER, compare, header, line, once, seconds
from somatize_jax import History, Sampler, Study

SPACE, TPE, AUTO = box(10), Sampler.tpe("min"), Sampler.auto("min")


def sphere(values):
    return sum(x * x for x in values)


def with_history(sampler, trials, space=SPACE):
    history = History.empty(space)
    for trial in range(trials):
        point = sampler.ask(space, trial, history)
        history = history.add(point, sphere(point.values()))


def with_list(sampler, trials):
    finished = []
    for trial in range(trials):
        point = sampler.ask(SPACE, trial, finished)
        finished.append((point, sphere(point.values())))


def with_study(sampler, trials):
    study = Study(SPACE, objectives="min", sampler=sampler, n_trials=trials)
    study.optimize(lambda trial: sphere(trial.params.values()), progress=False)


def optimize(study, trials):
    names = SPACE.names()
    study.optimize(lambda trial: sphere(trial.suggest_float(n, -5, 5) for n in names), trials)


def rows():
    yield HEADER
    for trials, target in ((1000, 2), (5000, 5)):
        yield compare(
            f"`tpe` in a `Study`, {trials} trials",
            lambda trials=trials: with_study(TPE, trials),
            {"Rustuna": lambda trials=trials: optimize(loops.rustuna_study(0), trials)},
            target,
            rounds=5 if trials == 1000 else 1,
        )
    peer = {"our `History`": lambda: with_history(TPE, 5000)}
    yield compare("`tpe`, 5000 trials as a list", lambda: with_list(TPE, 5000), peer, rounds=1)
    yield compare(
        "`auto` in a `Study`, each of 100 trials",
        lambda: with_study(AUTO, 100),
        {"Optuna's GP": lambda: optimize(loops.optuna_study("GPSampler", 0), 100)},
        5,
        rounds=1,
        per=100,
    )
    for sampler in (Sampler.cmaes("min"), Sampler.nsga2(["min"]), TPE):
        run = functools.partial(loops.ours, sampler, SPACE, sphere, 3000)
        yield compare(
            f"`{type(sampler).__name__.lower()}`, each of 3000 trials, with another running",
            functools.partial(run, running=2),
            {"our own with none running": run},
            rounds=1,
            per=3000,
        )
    yield header("`auto`, one `ask`", "100 trials", "1000 trials", "10,000 trials")
    for knobs in (10, 100):
        space, times = box(knobs), []
        for trials in (100, 1000, 10_000):
            points = Sampler.random().ask_many(space, range(trials))
            scores = sphere(points[name] for name in space.names())
            history = History.empty(space).add(points, scores)
            ask = functools.partial(AUTO.ask, space, trials, history)
            ask()
            times.append(seconds(once(ask, 20)))
        yield line(f"{knobs} knobs", *times)
