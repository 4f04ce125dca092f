"""Several objectives: sorting into fronts, and the hypervolume that a search reaches."""

import functools
import json
import sys
import time

import numpy as np

from benchmarks import loops
from benchmarks.problems import FRONTS, box
from benchmarks.timing import HEADER, compare, fresh, header, line, peak_memory, seconds
from somatize_jax import Sampler, Study, pareto

SEEDS = 5
PEERS = {"Optuna NSGA-II": "NSGAIISampler", "Optuna TPE": "TPESampler", "Optuna GP": "GPSampler"}
FEWER_SEEDS = {"Optuna GP": 1}  # it takes up to minutes for each


def search(name, problem, trials, seed):
    """The hypervolume of all the points that were tried, and the seconds that it took."""
    (knobs, scores, reference), found = FRONTS[problem], []
    space, goals = box(knobs, 0, 1), ["min"] * len(reference)

    def score(numbers):
        found.append(scores(numbers))
        return found[-1]

    began = time.perf_counter()
    if name in PEERS:
        loops.theirs(loops.optuna_study(PEERS[name], seed, len(goals)), space, score, trials)
    else:
        sampler = getattr(Sampler, name)(goals, seed)
        objectives = [(f"f{at}", goal) for at, goal in enumerate(goals)]
        study = Study(space, objectives=objectives, n_trials=trials, sampler=sampler)
        study.optimize(lambda trial: tuple(score(trial.params.numbers)), progress=False)
    spent = time.perf_counter() - began
    return pareto.hypervolume(found, reference, goals), spent


def median_search(name, problem, trials):
    seeds = range(FEWER_SEEDS.get(name, SEEDS))
    return np.median([search(name, problem, trials, seed) for seed in seeds], axis=0)


def rows():
    from optuna.study._multi_objective import _fast_non_domination_rank

    yield HEADER
    for objectives in (2, 3):
        scores = np.random.default_rng(0).random((10_000, objectives))
        row = compare(
            f"sorting 10,000 points of {objectives} objectives",
            functools.partial(pareto.ranks, scores, ["min"] * objectives),
            {"Optuna": functools.partial(_fast_non_domination_rank, scores)},
            2,
            rounds=3,
        )
        large = fresh("benchmarks.fronts", objectives)
        row.note = (
            f"100,000 points: {seconds(large['seconds'])}, peak {large['bytes'] / 2**30:.2f} GiB"
        )
        yield row
    for trials, names in (
        (2000, ["nsga2", "Optuna NSGA-II"]),
        (100, ["auto", "tpe", "nsga2", *PEERS]),
    ):
        yield header(f"hypervolume at {trials} trials (warm time)", *names)
        for problem in FRONTS:
            medians = [median_search(name, problem, trials) for name in names]
            yield line(problem, *(f"{volume:.3f} ({seconds(spent)})" for volume, spent in medians))


if __name__ == "__main__":
    scores, began = (
        np.random.default_rng(0).random((100_000, int(sys.argv[1]))),
        time.perf_counter(),
    )
    pareto.ranks(scores, ["min"] * scores.shape[1])
    print(json.dumps({"seconds": time.perf_counter() - began, "bytes": peak_memory()}))
