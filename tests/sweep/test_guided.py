"""Sweeps with samplers that learn, and with several objectives."""

import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import (
    Budget,
    GoalError,
    Pruner,
    ResultsError,
    Sampler,
    Space,
    SweepError,
    Training,
    pareto,
)
from tests.sampler.searching import PLANE, bowl
from tests.sweep.toys import LINE, sweep

FALLING = Training(
    lambda trial: 0, lambda state, trial: (state, bowl(trial.params) + 1 / (trial.step + 1)), 9
)


@pytest.mark.parametrize("sampler", [Sampler.tpe("min", startup=4), Sampler.cmaes("min")], ids=str)
def test_waves_of_one_ask_what_the_hand_written_loop_asks(sampler):
    results = sweep(FALLING, PLANE, sampler, 30, budget=Budget.halving("min"), wave=1)
    points, curves = [], []
    for trial in results.trials:
        history = Budget.auto("min").history(PLANE, points, curves, steps=9)
        assert trial.params == sampler.ask(PLANE, trial.index, history)
        points.append(trial.params)
        curves.append(trial.metrics["score"])
    assert len(results.counts()) == 2


@pytest.mark.parametrize("budget", [None, Budget.halving("min"), Budget.hyperband("min")], ids=str)
@pytest.mark.parametrize("make", [Sampler.auto, Sampler.tpe, Sampler.cmaes])
def test_later_waves_close_in_on_the_optimum(make, budget):
    results = sweep(FALLING, PLANE, make("min"), 150, budget=budget)
    assert bowl(results.best_trial.params) < 1e-3
    if make is Sampler.auto:  # once it has pinned the optimum down, it looks elsewhere
        assert bowl(results.best_trial.params) < 2e-4
    else:
        assert np.median([bowl(trial.params) for trial in results.trials[100:]]) < 0.03
    assert len({trial.params for trial in results.trials}) == 150


def test_under_hyperband_a_sampler_is_not_drawn_to_trials_that_were_merely_never_judged():
    # The scores of different rungs point to opposite ends, and only the last is the truth.
    training = Training(
        lambda t: 0, lambda s, t: (s, jnp.where(t.step < 8, -10 - t.params["x"], t.params["x"])), 9
    )
    results = sweep(training, LINE, Sampler.tpe("min"), 200, budget=Budget.hyperband("min"))
    assert np.median([trial.params["x"] for trial in results.trials[120:]]) < 0.5


def test_a_guided_sweep_is_refused_if_it_could_make_too_many_groups_or_has_the_other_goal():
    with pytest.raises(SweepError, match="max_groups"):
        sweep(lambda trial: 0.0, Space().int("n", 1, 99), Sampler.tpe("min"), 50, static="n")
    with pytest.raises(GoalError, match='given "max"'):
        sweep(FALLING, PLANE, Sampler.tpe("max"), 9)


def trade_off(trial):
    return trial.params["x"], trial.params["x"] - trial.params["y"]


@pytest.mark.parametrize(
    ("objective", "goal"),
    [
        (trade_off, ["min", "max"]),
        (lambda trial: {"score": jnp.stack(trade_off(trial))}, ["min", "max"]),
        (lambda trial: dict(zip("ab", trade_off(trial), strict=True)), {"a": "min", "b": "max"}),
    ],
)
def test_with_several_objectives_best_trials_is_the_front(objective, goal):
    results = sweep(objective, PLANE, Sampler.grid(3), goal=goal)
    assert [trial.score for trial in results.best_trials] == [(0, 0), (0.5, 0.5), (1, 1)]
    assert [trial.index for trial in results.top(3)] == [0, 2, 1]
    assert "3 on the Pareto front" in str(results)
    with pytest.raises(ResultsError, match="no single trial"):
        results.best_trial  # noqa: B018


def test_a_budget_or_pruner_is_told_which_objective_to_watch():
    def step(state, trial):
        return state, {
            "size": trial.params["y"] + trial.step,
            "gain": trial.params["x"] - trial.step,
        }

    training, goal = Training(lambda trial: 0, step, 3), {"size": "min", "gain": "max"}
    for rules in (
        {"budget": Budget.halving("max")},
        {"pruner": Pruner.diverged()},
        {"score": "best"},
    ):
        with pytest.raises(GoalError, match="watch="):
            sweep(training, PLANE, Sampler.grid(3), goal=goal, **rules)
    results = sweep(
        training,
        PLANE,
        Sampler.grid(3),
        goal=goal,
        watch="gain",
        budget=Budget.halving("max"),
        score="best",
    )
    assert [trial.score for trial in results.top(9)] == [(0, 1), (0.5, 1), (1, 1)]
    with pytest.raises(GoalError, match='given "max"'):
        sweep(
            training, PLANE, Sampler.grid(3), goal=goal, watch="size", budget=Budget.halving("max")
        )


@pytest.mark.parametrize("make", [Sampler.nsga2, Sampler.auto])
def test_a_sampler_of_several_goals_drives_a_sweep_to_the_front(make):
    results = sweep(
        trade_off,
        PLANE,
        make(["min", "max"]),
        500 if make is Sampler.nsga2 else 60,
        goal=["min", "max"],
    )
    assert len(results.best_trials) > 20
    assert np.median([trial.params["y"] for trial in results.best_trials]) < 0.02


def test_a_trial_with_one_objective_that_diverged_is_not_on_the_front():
    results = sweep(
        lambda t: (t.params["x"], jnp.log(t.params["x"] - 0.25)),
        LINE,
        Sampler.grid(3),
        goal=["min", "min"],
    )
    assert [trial.index for trial in results.best_trials] == [1]
    with pytest.raises(SweepError, match="1 scores, for 2 goals"):
        sweep(lambda trial: 0.0, LINE, Sampler.grid(3), goal=["min", "min"])


def objective(trial):
    return bowl(trial.params)


@pytest.mark.parametrize(("n_trials", "reached"), [(30, 1e-3), (1000, 1e-9), (20_000, 1e-12)])
def test_with_no_sampler_a_sweep_spends_its_trials_well_and_repeats_none(n_trials, reached):
    results = sweep(objective, PLANE, n_trials=n_trials)
    assert results.best_trial.score < reached
    assert len({trial.params for trial in results.trials}) == n_trials


def test_with_no_sampler_a_sweep_of_middling_length_is_not_caught_in_ripples():
    space = Space().real("a", -2, 2).real("b", -2, 2).real("c", -2, 2).real("d", -2, 2)

    def ripples(trial):
        offsets = jnp.stack([trial.params[name] for name in "abcd"]) - 0.3
        return (offsets**2 + 1 - jnp.cos(6 * offsets)).sum()

    found = [sweep(ripples, space, n_trials=256, seed=seed).best_trial.score for seed in range(7)]
    assert np.median(found) < 5e-3


def test_with_no_sampler_the_seed_fixes_the_points_and_the_defaults_come_first():
    space = Space().real("x", 0, 1, default=0.125).real("y", 0, 1)

    def points(**settings):
        return [t.params for t in sweep(objective, space, n_trials=300, **settings).trials]

    usual = points()
    assert usual[0]["x"] == 0.125
    assert points(batch_size=3) == usual
    assert points(seed=1)[1] != usual[1]


@pytest.mark.parametrize(("n_trials", "count"), [(None, 420), (5000, 420), (400, 400)])
def test_with_no_sampler_no_point_of_a_finite_space_comes_twice(n_trials, count):
    space = Space().choice("deep", [False, True]).int("x", 0, 19)
    space = space.int("y", 1, 20, log=True, when={"deep": True})
    results = sweep(lambda trial: 1.0 * trial.params["x"], space, n_trials=n_trials)
    assert len(results.trials) == len({trial.params for trial in results.trials}) == count


def test_with_no_sampler_an_endless_space_needs_n_trials():
    with pytest.raises(SweepError, match="give n_trials"):
        sweep(objective, PLANE)


def test_with_no_sampler_static_knobs_keep_within_max_groups():
    space = LINE.int("width", 8, 512, log=True).choice("opt", ["adam", "sgd"])
    space = space.real("momentum", 0, 1, when={"opt": "sgd"})

    def loss(trial):
        return (trial.params["x"] - 0.3) ** 2 + trial.params.get("momentum", 1.0)

    results = sweep(loss, space, n_trials=300, static="width", max_groups=6)
    points = [space.point(dict(trial.params)) for trial in results.trials]
    assert len({(point["width"], point["opt"]) for point in points}) == 6
    assert len(set(points)) == 300
    assert results.best_trial.score < 1e-3


def test_with_no_sampler_a_sweep_finds_a_front_and_keeps_out_of_a_region_that_fails():
    def scores(trial):
        x, y = trial.params["x"], trial.params["y"]
        return x, jnp.where(y < 0.5, jnp.nan, (1 - x) ** 2 + 5 * (y - 0.7) ** 2)

    results = sweep(scores, PLANE, n_trials=600, goal=["min", "min"])
    front = [trial.score for trial in results.best_trials]
    assert pareto.hypervolume(front, (1, 1), ["min", "min"]) > 0.65  # of 2/3
    assert sum(trial.params["y"] < 0.5 for trial in results.trials) < 100


def test_with_no_sampler_a_stored_sweep_resumes_to_the_same_points_and_can_be_lengthened(tmp_path):
    def interrupt(reports):
        if reports.index.max() > 100:
            raise KeyboardInterrupt

    whole = [trial.params for trial in sweep(objective, PLANE, n_trials=300).trials]
    assert sweep(objective, PLANE, n_trials=300, store=tmp_path, listener=interrupt).interrupted
    assert [t.params for t in sweep(objective, PLANE, n_trials=300, store=tmp_path).trials] == whole
    longer = [t.params for t in sweep(objective, PLANE, n_trials=900, store=tmp_path).trials]
    assert longer[:300] == whole
    assert len(set(longer)) == 900
