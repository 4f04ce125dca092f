import math
import shutil

import pytest
import torch

from somatize_jax import (
    Budget,
    GoalError,
    Pruned,
    Pruner,
    ResultsError,
    Sampler,
    SamplerError,
    ScoreError,
    Space,
    Study,
    StudyError,
)
from tests.sampler.searching import PLANE, bowl
from tests.study.searches import run, study
from tests.sweep.test_decisions import RULES, by_hand
from tests.sweep.toys import decisions, noisy_curves


def test_trials_can_be_asked_together_and_told_in_any_order():
    search = study(3)
    asked = [search.ask() for _ in range(3)]
    assert search.ask() is None
    assert [t.params for t in asked] == list(Sampler.sobol().ask_many(PLANE, range(3)))
    search.tell(asked[2], torch.tensor(0.5, requires_grad=True))
    search.tell(0, error=OSError("no data"))
    assert [t.state for t in search.trials] == ["failed", "running", "completed"]
    assert (search.best_trial.index, search.best_trial.score) == (2, 0.5)
    with pytest.raises(StudyError, match="not running"):
        search.tell(asked[2], 0.1)
    with pytest.raises(ScoreError, match="2 numbers"):
        search.tell(asked[1], (1.0, 2.0))
    search.tell(asked[1], math.nan)
    assert search.trials[1].reason.kind == "diverged"


@pytest.mark.parametrize("rules", RULES, ids=lambda rules: "+".join(rules))
def test_it_decides_as_the_hand_written_loop_does(rules):
    scores, search = noisy_curves(0), study(60, steps=9, **rules)
    while trial := search.ask():
        with trial:
            for value in scores[trial.index]:
                trial.report_metric("score", value)
    assert decisions(search) == by_hand(scores, **rules)


def test_an_exception_fails_the_trial_with_its_traceback_and_the_study_goes_on(caplog):
    def objective(trial):
        if trial.index == 2:
            raise Pruned
        return 1 / (trial.index - 1)

    search = run(study(), objective)
    assert search.counts() == {"completed": 3, "failed": 1, "pruned": 1}
    assert "1 / (trial.index - 1)" in search.trials[1].error
    assert "ZeroDivisionError" in caplog.text


def test_a_worker_whose_trials_keep_failing_raises_with_the_cause():
    search = study(50)
    with pytest.raises(StudyError, match="5 trials in a row") as raised:
        run(search, lambda trial: {}["typo"])
    assert isinstance(raised.value.__cause__, KeyError)
    assert search.retry_failed() == 5
    assert run(search).counts() == {"completed": 50}


def test_ending_without_the_objectives_metric_is_an_error():
    search = study(objectives=[("f1", "maximize")])
    with pytest.raises(StudyError, match=r"without a score for 'f1'; it reported \['F1'\]"):
        run(search, lambda trial: trial.report_metric("F1", 0.5))
    assert search.counts() == {"failed": 1}


def test_an_enqueued_point_comes_next_and_costs_a_grid_none_of_its_own(tmp_path):
    for _ in range(2):
        search = study(None, sampler=Sampler.grid(2), store=tmp_path)
        search.enqueue({"x": 0.3, "y": 0.8})
        run(search)
    assert [tuple(t.params.values()) for t in search.trials] == [
        (0.3, 0.8),
        (0, 0),
        (1, 0),
        (0, 1),
        (1, 1),
    ]


def test_by_default_it_is_guided_and_keeps_running_trials_apart():
    search = run(Study(PLANE, objectives={"loss": "minimize"}, n_trials=20))
    assert (search.sampler, search.best_trial.score < 1e-3) == (Sampler.auto("min"), True)
    small = Study(Space().int("n", 1, 4), objectives="max", strategy="bayesian", n_trials=4)
    assert sorted(small.ask().params["n"] for _ in range(4)) == [1, 2, 3, 4]


def test_the_hyperband_strategy_prunes_at_rungs_and_learns():
    def objective(trial):
        for step in range(9):
            trial.report_metric("score", bowl(trial.params) + 1 / (1 + step))

    search = run(study(60, strategy="hyperband", steps=9), objective)
    assert {len(trial.metrics["score"]) for trial in search.trials} == {1, 3, 9}
    assert bowl(search.best_trial.params) < 1e-3


def test_freezing_and_the_grid_strategy():
    search = run(study(None, strategy="grid", freeze={"y": 0.8}))
    xs = [trial.params["x"] for trial in search.trials]
    assert sorted(xs) == [0, 0.25, 0.5, 0.75, 1] != xs
    assert search.best_trial.params == {"x": 0.25, "y": 0.8}


def test_with_several_objectives_best_trials_is_the_front():
    search = study(9, objectives=[("cost", "min"), ("gain", "max")], sampler=Sampler.grid(3))
    run(search, lambda t: {"gain": t.params["x"] - t.params["y"], "cost": t.params["x"]})
    assert [trial.score for trial in search.best_trials] == [(0, 0), (0.5, 0.5), (1, 1)]
    with pytest.raises(ResultsError, match="no single"):
        search.best_trial  # noqa: B018


def test_listeners_hear_each_event_in_order():
    def objective(trial):
        trial.report_metric("score", [2, 9, 3, 1][trial.index])

    search, heard = study(4, pruner=Pruner.threshold(upper=5)), []
    search.subscribe(heard.append)
    search.subscribe(pytest.fail)()
    run(search, objective)
    each = ["Completed BestUpdated", "Pruned", "Completed", "Completed BestUpdated"]
    trials = " ".join(f"TrialStarted TrialMetric Trial{ending} StudyProgress" for ending in each)
    assert [
        type(event).__name__ for event in heard
    ] == f"StudyStarted {trials} StudyCompleted".split()
    assert (vars(heard[-2]), heard[-1].best_trials) == (
        {"ended": 4, "total": 4, "best": 1},
        [search.best_trial],
    )


def test_no_trial_starts_after_the_timeout_and_progress_is_shown(capsys):
    assert len(run(study(None), timeout=0).trials) == 0
    study().optimize(lambda trial: 0.25)
    assert "5/5" in (shown := capsys.readouterr().err)
    assert "best 0.25" in shown


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Study(PLANE), GoalError, "not a goal"),
        (lambda: study(objectives=[("f1", "mni")]), GoalError, "not a goal"),
        (lambda: study(objectives=[("a", "min"), ("a", "max")]), GoalError, "each metric once"),
        (lambda: study(sampler=Sampler.tpe("max")), GoalError, 'given "max"'),
        (lambda: study(objectives=["min", "max"], pruner=Pruner.diverged()), GoalError, "watch="),
        (lambda: study(strategy="hyperband"), StudyError, "steps="),
        (lambda: study(budget=Budget.halving("min")), StudyError, "steps="),
        (lambda: study(strategy="annealing"), StudyError, "one of"),
        (lambda: study(strategy="multi_objective"), StudyError, "two objectives"),
        (lambda: study(strategy="random", sampler=Sampler.sobol()), StudyError, "Drop it"),
        (lambda: study(sampler="tpe"), StudyError, "takes a Sampler"),
        (lambda: study(sampler=Sampler.grid()), SamplerError, "shuffle="),
        (lambda: run(study(None)), StudyError, "n_trials or timeout"),
    ],
)
def test_bad_settings_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_verdicts_and_the_best_follow_the_record_through_a_retry():
    broken, rules = {2, 3}, {"pruner": Pruner.median("min", startup=2), "steps": 3}
    curves = [[5, 5, 5], [6, 6, 6], [1, 1, 1], [2, 2, 2], [4, 4, 4], [4.5, 4.5, 4.5]]

    def objective(trial):
        for step, score in enumerate(curves[trial.index]):
            trial.report_metric("score", score, step)
            if trial.index in broken:
                raise RuntimeError

    space = Space().real("x", 0, 1)
    study = Study(space, objectives="min", n_trials=4, strategy="random", **rules)
    assert study.optimize(objective, progress=False).best_trial.index == 0
    broken.clear()
    assert study.retry_failed() == 2
    assert study.counts() == {"completed": 2, "pending": 2}
    assert study.optimize(objective, progress=False).best_trial.index == 2
    study.enqueue({"x": 0.5})
    why = study.optimize(objective, progress=False).trials[4].reason
    assert (why.bar, why.count) == (3.5, 4)


def test_a_long_study_proposes_and_prunes_the_same_after_it_is_reopened(tmp_path):
    def objective(trial):
        for step in range(2):
            trial.report_metric("score", bowl(trial.params) + 1 / (1 + step))

    settings = {"steps": 2, "budget": Budget.halving("min", min_steps=1), "store": tmp_path}
    first = study(3300, **settings)
    run(first, objective)
    assert 0.28 < first.counts()["completed"] / 3300 < 0.38
    shutil.copytree(tmp_path, tmp_path / "copy", ignore=shutil.ignore_patterns("copy"))
    steady = study(3310, sampler=Sampler.tpe("min"), **settings)
    run(steady, objective)
    for n_trials in (3304, 3310):
        reopened = Study.load(tmp_path / "copy", n_trials=n_trials, sampler=Sampler.tpe("min"))
        run(reopened, objective)
    assert list(reopened.trials)[3300:] == list(steady.trials)[3300:]
    assert min(bowl(trial.params) for trial in steady.trials[3300:]) < 1e-3
