"""Bounds on metrics, in both loops and in a bare one."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import (
    Budget,
    GoalError,
    History,
    HistoryError,
    Pruner,
    ResultsError,
    Sampler,
    StoreError,
    Study,
    StudyError,
    SweepError,
    Training,
)
from tests.sampler.searching import PLANE, bowl
from tests.study.searches import run, study
from tests.sweep.toys import LINE, sweep

SMALL = {"size": (None, 0.6)}


def measured(trial):
    """The best feasible point is (0.05, 0.55), with the score 0.125."""
    return {"score": bowl(trial.params), "size": trial.params["x"] + trial.params["y"]}


def test_an_infeasible_trial_stays_on_record_and_is_never_the_best(tmp_path):
    search = study(constraints={"size": (1, 2), "score": (None, 8)}, store=tmp_path)
    for score, size in [(0, 3), (1, math.nan), (2, 0.5), (9, 1)]:
        search.add({"x": 0, "y": 0}, {"score": score, "size": size})
    with pytest.raises(ResultsError, match="None of the 4 completed trials meets score <= 8"):
        _ = search.best_trial
    search.add({"x": 0, "y": 0}, {"score": 3, "size": 2})
    for each in (search, Study.load(tmp_path)):
        assert each.top(9) == each.best_trials == [each.trials[4]]
        assert each.trials_dataframe()["feasible"].tolist() == [t.feasible for t in each.trials]
        assert "5 completed (4 infeasible)" in str(each)
        assert list(each.plot_optimization_history().data[-1].y) == [3]
    assert Study.load(tmp_path, constraints={"size": (0, None)}).best_trial.index == 0


def test_a_constrained_metric_that_is_never_given_is_an_error():
    with pytest.raises(StudyError, match="without 'size', which has a constraint"):
        run(study(constraints=SMALL))
    with pytest.raises(SweepError, match="'size' has a constraint"):
        sweep(lambda trial: trial.params["x"], LINE, Sampler.sobol(), 4, constraints=SMALL)


@pytest.mark.parametrize(
    "given", [{"a": 20}, {"a": (2, 1)}, {"a": (None, None)}, {"a": ("1", 2)}, ["a"]]
)
def test_what_is_no_constraint_is_refused(given):
    with pytest.raises(GoalError, match="'a'"):
        study(constraints=given)


@pytest.mark.parametrize(
    ("make", "trials", "gap"),
    [(Sampler.auto, 25, 0.003), (Sampler.tpe, 150, 0.02), (Sampler.cmaes, 200, 0.01)],
    ids=["auto", "tpe", "cmaes"],
)
def test_a_guided_sampler_closes_in_on_an_optimum_at_the_bound(make, trials, gap):
    search = run(study(trials, sampler=make("min"), constraints=SMALL), measured)
    assert 0.125 <= search.best_trial.score < 0.125 + gap


@pytest.mark.parametrize("make", [Sampler.auto, Sampler.nsga2], ids=["auto", "nsga2"])
def test_with_several_objectives_the_search_keeps_to_the_feasible_front(make):
    def objective(trial):
        x, y = trial.params.values()
        return {"a": x, "b": y, "size": x + y}

    settings = {"objectives": {"a": "max", "b": "max"}, "constraints": SMALL}
    trials = 40 if make is Sampler.auto else 400
    search = run(study(trials, sampler=make(["max", "max"]), **settings), objective)
    sizes = [sum(trial.score) for trial in search.best_trials]
    assert len(sizes) > 7
    assert 0.55 < np.median(sizes) <= max(sizes) <= 0.6


@pytest.mark.parametrize(
    "ending",
    [
        {"pruner": Pruner.median("min", startup=1)},
        {"budget": Budget.halving("min", min_steps=1)},
        {"budget": Budget.auto("min")},
    ],
    ids=["median", "halving", "auto"],
)
def test_no_feasible_trial_is_pruned_for_being_behind_infeasible_ones(ending):
    search = study(99, steps=9, constraints=SMALL, **ending)
    for score, size in [*((at / 100, 1) for at in range(12)), (5, 0)]:
        with search.ask() as trial:
            trial.report_metric("size", size)
            for step in range(9):
                trial.report_metric("score", score - step / 100)
    assert search.best_trial.index == 12


def test_a_sweep_keeps_the_state_of_the_best_feasible_trial_and_stores_its_constraints(tmp_path):
    def step(x, trial):
        return x, {"score": -x, "size": x}

    training = Training(lambda trial: trial.params["x"], step, 9)
    settings = {"budget": Budget.halving("min", min_steps=1), "store": tmp_path}
    results = sweep(training, LINE, Sampler.sobol(), 64, constraints=SMALL, **settings)
    assert 0.58 < results.best_state == -results.best_trial.score <= 0.6
    assert Study.load(tmp_path).best_trial == results.best_trial
    with pytest.raises(StoreError, match="constraints"):
        sweep(training, LINE, Sampler.sobol(), 64, **settings)


def test_a_wide_sweep_with_no_sampler_follows_a_constraint_and_a_rule():
    results = sweep(measured, PLANE.where("x > 0.1"), n_trials=400, constraints=SMALL)
    assert min(trial.params["x"] for trial in results.trials) > 0.1
    assert 0.13 <= results.best_trial.score < 0.14


def test_a_history_takes_violations_on_the_host_and_under_jit():
    points, empty = Sampler.sobol().ask_many(PLANE, range(32)), History.empty(PLANE, constraints=1)
    past = points["x"] - 0.5

    def add(history):
        return history.add(points, -points["x"], violations=jnp.asarray(past))

    here, there = (
        Sampler.tpe("min").ask(PLANE, 32, each) for each in (add(empty), jax.jit(add)(empty))
    )
    assert here == there
    assert here["x"] < 0.7
    with pytest.raises(HistoryError, match="give violations="):
        empty.add(points, past)
