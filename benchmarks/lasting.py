"""What a search gains from its earlier trials, from a related search, and from `confirm`."""

import statistics
import tempfile
import time

import numpy as np

from benchmarks import problems
from benchmarks.timing import header, line, seconds
from somatize_jax import Budget, Pruner, Sampler, Space, Study

SEEDS, TRIALS, BEFORE = 20, 60, 30


def searched(space, regret, seed, trials, **settings):
    """A study, and after each of its new trials the lowest regret among those."""
    study = Study(space, objectives="min", seed=seed, **settings)
    done = len(study.trials)
    for _ in range(trials):
        trial = study.ask()
        study.tell(trial, regret(trial.params.numbers))
    return study, np.minimum.accumulate([trial.score for trial in study.trials[done:]])


def trials_to(curves, target):
    """How many trials the median search takes to reach a regret."""
    reached = np.flatnonzero(np.median(curves, axis=0) <= target)
    return reached[0] + 1 if len(reached) else f"over {len(curves[0])}"


def bowl(centre, offset=0.0, scale=1.0):
    """A slanted bowl with ripples, whose lowest value is `offset`, at `centre`."""
    turn = np.linalg.qr(np.random.default_rng(len(centre)).normal(size=(len(centre),) * 2))[0]
    weights = np.geomspace(1, 0.2, len(centre))

    def loss(numbers):
        z = turn @ (np.array(numbers) - centre)
        return float(offset + scale * (weights @ (z**2 + 0.5 * (1 - np.cos(2 * z)))))

    return loss


def centre_of(knobs, seed):
    return np.random.default_rng([knobs, seed]).uniform(-3, 3, knobs)


def widening(knobs, seed):
    """The first knob's optimum lies in the half of its range that is added."""
    centre = centre_of(knobs, seed)
    centre[0] = 1 + abs(centre[0])
    wide = problems.box(knobs)
    narrow = Space([*Space().real("x0", -5, 0).knobs, *wide.knobs[1:]])
    with tempfile.TemporaryDirectory() as folder:
        searched(narrow, bowl(centre), seed, BEFORE, store=folder)
        widened = searched(wide, bowl(centre), seed, TRIALS, store=folder)[1]
    return searched(wide, bowl(centre), seed, TRIALS)[1], widened


def warm_starts(knobs, seed):
    """The related task's optimum is a little off, and its scores have another scale.

    The misleading task's is on the far side of the space.
    """
    centre, space = centre_of(knobs, seed), problems.box(knobs)
    nearby = centre + np.random.default_rng(seed).normal(0, 0.3, knobs)
    curves = [searched(space, bowl(centre), seed, TRIALS)[1]]
    for other in (bowl(nearby, 7, 3), bowl(centre - 5 * np.sign(centre), 7, 3)):
        source = searched(space, other, seed + 100, 50)[0]
        curves.append(searched(space, bowl(centre), seed, TRIALS, warm_start=source)[1])
    return curves


def typical_regret(knobs):
    """That of a random point."""
    points = np.random.default_rng(0).uniform(-5, 5, (1000, knobs))
    return np.median([bowl(centre_of(knobs, at % SEEDS))(x) for at, x in enumerate(points)])


def winners(seed):
    """The true regrets of the best single score's trial, and of the confirmed winner."""
    regret = bowl(centre_of(4, seed))

    def noisy(trial):
        return regret(trial.params.numbers) + np.random.default_rng(trial.seed).normal(0, 1)

    study = Study(problems.box(4), objectives="min", n_trials=TRIALS, seed=seed)
    confirmed = study.optimize(noisy, progress=False).confirm(noisy, progress=False)
    return [regret(each.best_trial.params.numbers) for each in (study, confirmed)]


def quality():
    yield header("knobs", "within", "fresh", "widened", "fresh", "related task", "misleading task")
    for knobs in (3, 6):
        runs = [[*widening(knobs, seed), *warm_starts(knobs, seed)] for seed in range(SEEDS)]
        for share in (0.01, 0.001):
            target = share * typical_regret(knobs)
            reached = (trials_to(curves, target) for curves in np.swapaxes(runs, 0, 1))
            yield line(knobs, f"{share:.1%}", *reached)
    single, confirmed = np.transpose([winners(seed) for seed in range(20)])
    gains = single - confirmed
    yield header("best single score", "confirmed winner", "gain", "its standard error")
    yield line(single.mean(), confirmed.mean(), gains.mean(), statistics.stdev(gains) / 20**0.5)


def cost_of_each(space, marks, reports=0, **settings):
    """The seconds of a trial, over the thousand trials before each mark."""

    def objective(trial):
        ends.append(time.perf_counter())
        loss = sum(x * x for x in trial.params.numbers)
        for report in range(reports):
            trial.report_metric("score", loss + 1 / (1 + report))
        trial.note(first=trial.params.numbers[0])
        return {"score": loss, "size": trial.params.numbers[0]}

    ends = []
    study = Study(space, "s", "min", marks[-1], constraints={"size": (None, 3)}, **settings)
    study.optimize(objective, progress=False, patience=marks[-1])
    return [seconds((ends[mark - 1] - ends[mark - 1001]) / 1000) for mark in marks]


def cost():
    marks, box = (3000, 10_000, 100_000), problems.box(4)
    yield header("a trial's cost, at trial", *(f"{mark:,}" for mark in marks))
    random = {"sampler": Sampler.random(), "reports": 3, "steps": 3}
    yield line("`random`", *cost_of_each(box, marks, sampler=Sampler.random()))
    yield line("`auto`", *cost_of_each(box, marks))
    yield line("`tpe`", *cost_of_each(box, marks, sampler=Sampler.tpe("min")))
    yield line("median", *cost_of_each(box, marks, pruner=Pruner.median("min"), **random))
    halving = Budget.halving("min", min_steps=1)
    yield line("halving", *cost_of_each(box, marks, budget=halving, **random))


def forecast_cost():
    def each_report(reports):
        study = Study(box, "s", "min", 6, steps=reports, **settings)
        began = time.perf_counter()
        while trial := study.ask():
            with trial:
                for report in range(reports):
                    trial.report_metric("score", trial.params["x0"] ** 2 + 1 / (1 + report))
        made = sum(len(trial.metrics["score"]) for trial in study.trials)
        return seconds((time.perf_counter() - began) / made)

    box, settings = problems.box(4), {"sampler": Sampler.random(), "budget": Budget.auto("min")}
    yield header("`Budget.auto`", "at 1500", "at 10,000")
    yield line("a trial, by trials", *cost_of_each(box, (1500, 10_000), 2, steps=2, **settings))
    yield line("a report, by reports", each_report(1500), each_report(10_000))


def rows():
    yield from quality()
    yield from cost()
    yield from forecast_cost()
