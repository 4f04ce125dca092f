"""CMA-ES at 5000 trials: its regret beside the `cmaes` package, and its time beside Optuna's."""

import json
import sys
import time

import jax.numpy as jnp
import numpy as np

from benchmarks import loops, problems
from benchmarks.timing import HEADER, Row, fresh, header, line
from somatize_jax import Sampler, sweep

TRIALS, SEEDS, SOLVED = 5000, 11, 1e-8


def ours(problem, seed):
    found = []

    def score(numbers):
        found.append(problem.regret(numbers))
        return found[-1]

    loops.ours(Sampler.cmaes("min", seed), problem.space, score, TRIALS)
    return min(found)


def package(problem, seed):
    """From the centre, restarted when it says so from a random point, with twice the population."""
    import cmaes

    knobs, rng, found = len(problem.space), np.random.default_rng(seed), []
    mean, population, bounds = np.zeros(knobs), None, np.tile([-5.0, 5.0], (knobs, 1))
    while len(found) < TRIALS:
        run = cmaes.CMA(
            mean, 2.0, bounds, seed=int(rng.integers(2**31)), population_size=population
        )
        while len(found) < TRIALS and not (run.generation and run.should_stop()):
            told = [(x, problem.regret(x)) for x in (run.ask() for _ in range(run.population_size))]
            run.tell(told)
            found += [score for _, score in told]
        mean, population = rng.uniform(-4, 4, knobs), 2 * run.population_size
    return min(found[:TRIALS])


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def timed(library):
    space = problems.box(10)
    study = loops.optuna_study("CmaEsSampler", 0) if library == "optuna" else None
    began = time.perf_counter()
    if study:
        loops.theirs(study, space, lambda x: rosenbrock(np.array(x)), TRIALS)
        return {"seconds": time.perf_counter() - began}
    times = []
    for seed in range(2):
        sweep(
            lambda trial: rosenbrock(jnp.stack(list(trial.params.values()))),
            space,
            Sampler.cmaes("min", seed),
            TRIALS,
            goal="min",
            progress=False,
        )
        times.append(time.perf_counter() - began - sum(times))
    return {"seconds": times[0], "warm": times[1]}


def rows():
    yield header("mean log10 regret, with 1e-8 as solved", "`cmaes`", "the `cmaes` package")
    for problem in (problems.bbob(*which) for which in problems.BBOB):
        found = [[search(problem, seed) for seed in range(SEEDS)] for search in (ours, package)]
        yield line(problem.name, *np.log10(np.maximum(found, SOLVED)).mean(axis=1).tolist())
    own, peer = (fresh("benchmarks.evolution", library) for library in ("ours", "optuna"))
    yield HEADER
    yield Row(
        "`cmaes` in `sweep`, 5000 trials",
        own["warm"],
        "Optuna's CMA-ES",
        peer["seconds"],
        10,
        own["seconds"],
    )


if __name__ == "__main__":
    print(json.dumps(timed(sys.argv[1])))
