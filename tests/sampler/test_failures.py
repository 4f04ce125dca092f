"""A guided search leaves regions in which trials fail, and shrugs off failures that are random."""

import math

import numpy as np
import pytest

from somatize_jax import History, Pruned, Sampler, Space, Study
from tests.sampler.searching import PLANE, bowl, search

MAKERS = {
    "auto": Sampler.auto,
    "tpe": Sampler.tpe,
    "cmaes": Sampler.cmaes,
    "nsga2": lambda goal, seed: Sampler.nsga2(goal, seed, population=10),
}
TRIALS = {"auto": 40, "tpe": 60, "cmaes": 150, "nsga2": 150}
every = pytest.mark.parametrize("name", MAKERS)


def scores_by_seed(name, score, space=PLANE, goal="min", seeds=4):
    """`[seeds, trials]`, or with a last axis for several objectives."""
    runs = []
    for seed in range(seeds):
        sampler, history, scores = MAKERS[name](goal, seed), History.empty(space), []
        for trial in range(TRIALS[name]):
            point = sampler.ask(space, trial, history)
            scores.append(score(point))
            history = history.add(point, scores[-1])
        runs.append(scores)
    return np.array(runs)


def lost_in_second_half(scores):
    return np.isnan(scores[:, scores.shape[1] // 2 :]).mean()


@every
@pytest.mark.parametrize(
    ("score", "step"),
    [(math.nan, 0), (None, 0), (-5.0, 0), (math.nan, 3)],
    ids=["NaN at once", "no score", "a score but no report", "NaN later"],
)
def test_a_trial_pruned_with_nothing_to_show_counts_as_failed(name, score, step):
    pruned = failed = History.empty(PLANE)
    for point in Sampler.sobol().ask_many(PLANE, range(32)):
        if point["x"] < point["y"]:
            pruned, failed = pruned.add(point, bowl(point)), failed.add(point, bowl(point))
        else:
            pruned = pruned.add(point, score, "pruned", step)
            failed = failed.add(point, math.nan, "failed")
    sampler = MAKERS[name]("min", 0)
    for trial in range(32, 38):
        assert sampler.ask(PLANE, trial, pruned) == sampler.ask(PLANE, trial, failed)


@every
def test_few_trials_are_lost_when_the_optimum_is_on_the_edge_of_a_failing_region(name):
    def score(p):
        return math.nan if p["x"] > 0.6 else 0.6 - p["x"] + (p["y"] - 0.8) ** 2

    scores = scores_by_seed(name, score)
    assert lost_in_second_half(scores) < 0.1
    assert np.median(np.nanmin(scores, axis=1)) < 0.02


@every
def test_the_search_stays_in_the_tenth_of_the_space_that_works(name):
    def score(p):
        works = p["x"] > 0.7 and p["y"] < 0.33
        return math.dist(p.values(), (0.85, 0.2)) if works else math.nan

    scores = scores_by_seed(name, score)
    assert lost_in_second_half(scores) < 0.2
    assert np.median(np.nanmin(scores, axis=1)) < 0.03


@every
def test_options_that_always_fail_are_left_alone(name):
    def score(p):
        return bowl(p) if p["kind"] == "c" else math.nan

    scores = scores_by_seed(name, score, PLANE.choice("kind", ["a", "b", "c", "d"]))
    assert lost_in_second_half(scores) < 0.15


@pytest.mark.parametrize("name", ["auto", "tpe", "nsga2"])
def test_with_several_objectives_a_failing_region_across_the_front_is_left(name):
    def score(p):
        return (math.nan, 0.0) if p["x"] > 0.5 else (p["x"], 1 - p["x"] + p["y"])

    scores = scores_by_seed(name, score, goal=["min", "min"])
    assert lost_in_second_half(scores[..., 0]) < 0.1


@pytest.mark.parametrize(
    ("name", "regret"), [("auto", 1e-5), ("tpe", 1e-3), ("cmaes", 1e-4), ("nsga2", 1e-3)]
)
def test_failures_that_strike_at_random_do_not_spoil_a_search(name, regret):
    rng = np.random.default_rng(0)
    scores = scores_by_seed(name, lambda p: math.nan if rng.random() < 0.25 else bowl(p))
    assert np.median(np.nanmin(scores, axis=1)) < regret


def test_a_search_in_which_everything_fails_covers_the_space():
    points = search(Sampler.cmaes("min"), PLANE, lambda _: math.nan, 150)[0]
    assert len({(int(3 * p["x"] * 0.999), int(3 * p["y"] * 0.999)) for p in points[-90:]}) == 9


@pytest.mark.parametrize("make", [Sampler.auto, Sampler.tpe])
def test_a_study_leaves_a_region_in_which_trials_are_pruned_before_they_report(make):
    def objective(trial):
        a, b = trial.params["a"], trial.params["b"]
        if a >= b:
            raise Pruned
        return (a - 0.7) ** 2 + (b - 0.4) ** 2

    space = Space().real("a", 0, 1).real("b", 0, 1)
    study = Study(space, objectives="min", n_trials=40, sampler=make("min"))
    study.optimize(objective, progress=False)
    assert sum(trial.state == "pruned" for trial in study.trials) < 15
    assert study.best_trial.score < 0.07  # the best is 0.045
