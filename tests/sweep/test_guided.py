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
