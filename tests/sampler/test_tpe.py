import collections
import math

import numpy as np
import pytest

from somatize_jax import Sampler, SamplerError, Space, pareto
from tests.sampler.searching import PLANE, bowl, search

SPACE = Space().real("x", 0, 1).choice("opt", ["adam", "sgd", "lion"])
FINISHED = [
    (SPACE.point({"x": i / 39, "opt": "sgd" if i < 12 else "adam"}), float(i)) for i in range(40)
]


def proposals(sampler, finished=FINISHED, count=100):
    return [sampler.ask(SPACE, 100 + trial, finished) for trial in range(count)]


def test_it_concentrates_where_the_good_trials_were_and_prefers_their_option():
    points = proposals(Sampler.tpe("min"))
    assert np.median([point["x"] for point in points]) < 0.2
    assert collections.Counter(point["opt"] for point in points).most_common(1)[0][0] == "sgd"


def test_an_option_that_nobody_tried_stays_reachable():
    assert "lion" in {point["opt"] for point in proposals(Sampler.tpe("min"), count=300)}


def test_maximising_looks_at_the_other_end():
    assert np.median([point["x"] for point in proposals(Sampler.tpe("max"))]) > 0.8


def test_before_its_startup_it_is_random_search_seed_for_seed():
    points = search(Sampler.tpe("min", seed=7, startup=6), PLANE, bowl, 7)[0]
    plain = list(Sampler.random(7).ask_many(PLANE, range(7)))
    assert points[:6] == plain[:6]
    assert points[6] != plain[6]


def test_a_trial_that_scored_nan_does_not_move_the_proposal():
    spoiled = list(FINISHED)
    for at in (0, 7, 30):
        spoiled.insert(at, (SPACE.point({"x": 0.011 + at / 100, "opt": "sgd"}), math.nan))
    assert proposals(Sampler.tpe("min"), spoiled) == proposals(Sampler.tpe("min"))


def test_it_keeps_knobs_together_that_are_good_only_together():
    points = Sampler.sobol().ask_many(PLANE, range(128))
    finished = [
        (p, min(math.dist(p.values(), c) for c in [(0.2, 0.2), (0.8, 0.8)])) for p in points
    ]
    asked = [Sampler.tpe("min").ask(PLANE, 200 + trial, finished) for trial in range(50)]
    assert np.mean([(p["x"] < 0.5) == (p["y"] < 0.5) for p in asked]) > 0.9


def test_its_settings_are_checked():
    with pytest.raises(SamplerError, match="quantile must be from 0 to 1"):
        Sampler.tpe("min", quantile=15)


def test_with_several_goals_it_does_not_settle_on_one_end_of_a_concave_front():
    space = PLANE
    for knob in range(8):
        space = space.real(f"z{knob}", 0, 1)

    def scores(p):
        radius = 1 + sum((p[f"z{knob}"] - 0.4) ** 2 for knob in range(8))
        shares = p["x"] * p["y"], p["x"] * (1 - p["y"]), 1 - p["x"]
        return tuple(radius * math.sqrt(share) for share in shares)

    goals = ["min"] * 3
    runs = [search(Sampler.tpe(goals, seed), space, scores, 100)[0] for seed in range(9)]
    volumes = [pareto.hypervolume(list(map(scores, run)), (2, 2, 2), goals) for run in runs]
    assert np.mean(volumes) > 6.2
