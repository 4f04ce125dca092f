import math

import jax
import numpy as np
import pytest

from somatize_jax import History, Sampler, Space, pareto
from tests.sampler.searching import PLANE, bowl, search


@pytest.mark.parametrize("space", [Space().real("x", 0, 1), PLANE], ids=len)
@pytest.mark.parametrize("seed", range(3))
def test_it_learns_to_stay_out_of_a_region_that_fails_just_past_the_optimum(space, seed):
    def score(p):
        return math.nan if p["x"] > 0.5 else 0.5 - p["x"] + (p.get("y", 0.3) - 0.3) ** 2

    scores = list(map(score, search(Sampler.auto("min", seed), space, score, 100)[0]))
    assert np.isnan(scores[50:]).sum() < 25
    assert np.nanmin(scores) < 0.02


def test_it_ignores_the_knobs_that_do_not_matter():
    space = PLANE
    for knob in range(10):
        space = space.real(f"idle{knob}", 0, 1)
    assert min(map(bowl, search(Sampler.auto("min"), space, bowl, 50)[0])) < 1e-4


def test_it_follows_a_narrow_slanted_valley_to_its_floor():
    def valley(p):
        return 100 * (p["y"] - p["x"] ** 2) ** 2 + (p["x"] - 0.7) ** 2

    assert min(map(valley, search(Sampler.auto("min"), PLANE, valley, 450)[0])) < 1e-10


def test_after_1024_trials_with_choices_it_still_converges():
    space = PLANE.choice("c", [1, 2])
    points = Sampler.random().ask_many(space, range(1025))
    history = History.empty(space, 2048).add(points, [bowl(p) + p["c"] - 1 for p in points])
    found = search(Sampler.auto("min"), space, lambda p: bowl(p) + p["c"] - 1, 300, history)[0]
    assert min(bowl(p) for p in found if p["c"] == 1) < 1e-10


def test_it_is_the_gaussian_process_at_first_and_partly_tpe_after_1024_trials_with_choices():
    space, auto = PLANE.choice("c", [1, 2]), Sampler.auto("min", 3)
    for trials, other in [(20, Sampler.gp), (1026, Sampler.tpe)]:
        points = Sampler.random().ask_many(space, range(trials))
        history = History.empty(space, 2048).add(points, bowl(points))
        assert auto.ask(space, trials, history) == other("min", 3).ask(space, trials, history)
    assert jax.jit(auto.draw)(space, trials, history).point() == auto.ask(space, trials, history)


def test_after_1024_trials_on_ranges_it_converges_and_compiles_only_now_and_then(compilations):
    points = Sampler.random().ask_many(PLANE, range(1025))
    history = History.empty(PLANE).add(points, list(map(bowl, points)))
    with compilations() as compiled:
        found = search(Sampler.auto("min"), PLANE, bowl, 3200, history)[0]
    assert min(map(bowl, found[:500])) < 1e-12
    assert len(compiled) <= 6


@pytest.mark.parametrize(
    ("make", "trials"), [(Sampler.auto, 50), (Sampler.tpe, 300), (Sampler.nsga2, 800)]
)
def test_with_several_goals_it_spreads_along_the_front(make, trials):
    def scores(p):
        return p["x"], -((1 - p["x"]) ** 2 + 5 * (p["y"] - 0.7) ** 2)

    points = search(make(["min", "max"]), PLANE, scores, trials)[0]
    assert pareto.hypervolume(list(map(scores, points)), (1, -1), ["min", "max"]) > 0.62  # of 2/3
