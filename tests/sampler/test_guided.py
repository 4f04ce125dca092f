"""What holds of every sampler that learns from a history."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import History, Sampler, Space
from tests.sampler.searching import PLANE, bowl, search

MAKERS = {
    "tpe": Sampler.tpe,
    "gp": Sampler.gp,
    "cmaes": Sampler.cmaes,
    "nsga2": lambda goal, seed=0: Sampler.nsga2([goal], seed, population=10),
}
TRIALS = {"tpe": 100, "gp": 40, "cmaes": 200, "nsga2": 300}
every = pytest.mark.parametrize("name", MAKERS)


@every
def test_maximising_a_score_is_minimising_its_negative(name):
    low = search(MAKERS[name]("min"), PLANE, bowl, 40)[0]
    assert search(MAKERS[name]("max"), PLANE, lambda point: -bowl(point), 40)[0] == low
    assert search(MAKERS[name]("min", seed=1), PLANE, bowl, 1)[0] != low[:1]


SCORES = {
    "plain": bowl,
    "hugely offset": lambda p: 1e9 + bowl(p),
    "tiny": lambda p: 1e-200 * bowl(p),
    "huge": lambda p: 1e308 * (bowl(p) - 0.5),
    "heavy-tailed": lambda p: math.expm1(200 * bowl(p)),
    "infinite in places": lambda p: math.inf if p["x"] > 0.6 else bowl(p),
    "NaN in places": lambda p: math.nan if p["y"] < 0.4 else bowl(p),
}


@every
@pytest.mark.parametrize("kind", SCORES)
def test_the_optimum_is_found_whatever_the_scores_look_like(name, kind):
    points = search(MAKERS[name]("min"), PLANE, SCORES[kind], TRIALS[name])[0]
    assert all(PLANE.point(dict(point)) == point for point in points)
    assert min(map(bowl, points)) < 1e-3


@every
def test_an_optimum_on_a_bound_is_found(name):
    points = search(MAKERS[name]("min"), PLANE, lambda p: p["x"] - p["y"], TRIALS[name])[0]
    assert min(p["x"] - p["y"] for p in points) < -0.97
    assert len(set(points)) == len(points)


@every
@pytest.mark.parametrize("score", [0.0, math.nan, math.inf, -math.inf])
def test_scores_that_tell_nothing_and_repeated_points_still_give_new_points_in_range(name, score):
    history = History.empty(PLANE).add(Sampler.random().ask_many(PLANE, [0] * 12), [score] * 12)
    points = search(MAKERS[name]("min"), PLANE, lambda _: score, 30, history)[0]
    assert len({PLANE.point(dict(point)) for point in points}) == 30


SIXTEEN = (
    Space()
    .choice("a", ["x", "y"])
    .int("b", 1, 3, log=True, when={"a": "x"})
    .real("c", 0, 0.3, step=0.1)
    .real("frozen", 0, 1)
    .freeze({"frozen": 0.5})
)


@every
def test_no_point_comes_twice_before_all_have_been_tried_running_ones_included(name):
    for seed in range(3):
        sampler, finished = MAKERS[name]("min", seed), []
        for trial in range(17):
            point = sampler.ask(SIXTEEN, trial, finished)
            finished.append((point, [None, point["c"], point["c"], math.nan][trial % 4]))
        assert len({point for point, _ in finished[:16]}) == 16
        assert finished[16][0] in {point for point, _ in finished[:16]}
    assert len(set(sampler.ask_many(SIXTEEN, range(16)))) == 16


@every
def test_a_batch_is_what_single_asks_give_while_the_earlier_ones_run(name):
    sampler = MAKERS[name]("min")
    history = search(sampler, PLANE, bowl, 12)[1]
    batch = list(sampler.ask_many(PLANE, range(12, 20), history))
    assert batch == search(sampler, PLANE, lambda _: None, 8, history)[0]
    gaps = [math.dist(a.values(), b.values()) for a, b in itertools.combinations(batch, 2)]
    assert min(gaps) > 1e-4
    assert np.mean(gaps) > 0.03


@every
def test_conditional_and_frozen_knobs_of_every_kind_are_searched(name):
    space = (
        Space()
        .choice("opt", ["adam", "sgd", "lion"])
        .real("lr", 1e-5, 1, log=True)
        .real("momentum", 0.5, 0.999, scale="reverse_log", when={"opt": "sgd"})
        .int("width", 8, 512, log=True)
        .int("depth", 1, 9)
        .freeze({"depth": 3})
    )

    def score(p):
        own = 4 * abs(p["momentum"] - 0.9) if p["opt"] == "sgd" else 1.5
        return own + abs(math.log10(p["lr"]) + 2) / 2 + abs(math.log2(p["width"]) - 6) / 4

    runs = [
        search(MAKERS[name]("min", seed), space, score, TRIALS[name] * 3 // 2)[0]
        for seed in range(3)
    ]
    assert all(space.read(str(point)) == point for point in runs[0])
    assert np.median([min(map(score, points)) for points in runs]) < 0.25


@pytest.mark.parametrize("name", ["tpe", "gp"])
def test_pruned_trials_count_by_how_far_they_got_and_not_by_their_scores(name):
    points = Sampler.sobol().ask_many(PLANE, range(40))
    distance = np.array(list(map(bowl, points)))
    steps = np.digitize(-distance, np.quantile(-distance, [0.4, 0.7, 0.9])) + 1
    history = History.empty(PLANE).add(points, 10.0 * steps, state="pruned", step=steps)
    proposed = [MAKERS[name]("min").ask(PLANE, trial, history) for trial in range(40, 60)]
    assert np.median(list(map(bowl, proposed))) < np.quantile(distance, 0.2)


@pytest.mark.parametrize("name", ["tpe", "gp", "cmaes"])
def test_a_whole_search_runs_inside_one_scan_for_many_seeds_at_once(name):
    def run(seed):
        def trial(history, index):
            point = MAKERS[name]("min", seed).draw(PLANE, index, history)
            return history.add(point, bowl(point)), bowl(point)

        return jax.lax.scan(trial, History.empty(PLANE, TRIALS[name]), jnp.arange(TRIALS[name]))[
            1
        ].min()

    assert (jax.jit(jax.vmap(run))(jnp.arange(3)) < 1e-3).all()


@pytest.mark.parametrize("name", ["cmaes", "nsga2"])
def test_the_host_and_a_replay_under_jit_give_the_same_points(name):
    space, sampler = Space().int("x", 0, 12).int("y", 0, 12), MAKERS[name]("min")
    history, draw = History.empty(space, 128), jax.jit(sampler.draw)
    for trial in range(120):
        point = sampler.ask(space, trial, history)
        assert point == draw(space, trial, history).point()
        history = history.add(point, None if trial % 7 == 3 else bowl(point))


def test_the_last_untried_point_of_a_nested_conditional_space_is_found():
    space = Space().choice("kind", ["a", "b", "c"]).int("n", 1, 30, log=True, when={"kind": "a"})
    space = space.choice("deep", [0, 1], when={"kind": ["a", "b"]})
    space = space.real("rate", 0, 1, step=0.25, when={"deep": 1})
    points = list(Sampler.grid(30).ask_many(space, range(Sampler.grid(30).total(space))))
    for missing in (0, 57, len(points) - 1):
        finished = [(point, float(at)) for at, point in enumerate(points) if at != missing]
        assert Sampler.tpe("min").ask(space, len(points), finished) == points[missing]


@every
def test_the_declared_defaults_are_tried_first_unless_they_have_been(name):
    space = Space().real("x", 0, 1, default=0.125).real("y", 0, 1, default=0.3)
    sampler = MAKERS[name]("min")
    first, second = search(sampler, space, bowl, 2)[0]
    assert dict(first) == {"x": 0.125, "y": 0.3}
    assert second["x"] != 0.125
    assert sampler.ask(space, 0, [(first, 1.0)]) != first


def test_a_knob_with_no_default_is_filled_in_by_the_sampler():
    space = Space().real("x", 0, 1, default=0.125).real("y", 0, 1)
    points = [Sampler.tpe("min", seed).ask(space, 0) for seed in range(2)]
    assert [point["x"] for point in points] == [0.125, 0.125]
    assert points[0]["y"] != points[1]["y"]
