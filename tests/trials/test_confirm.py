"""Running the best few trials again, in both loops."""

import jax
import numpy as np
import pytest

from somatize_jax import Budget, Pruner, ResultsError, Sampler, Space, Study, Training
from tests.study.searches import run, study
from tests.sweep.toys import LINE, sweep


def noisy(trial):
    return trial.params["x"] + np.random.default_rng(trial.seed).normal(0, 0.3)


def test_over_twenty_seeds_the_confirmed_winner_is_truly_better():
    gains = []
    for seed in range(20):
        search = run(study(32, seed=seed), noisy)
        confirmed = search.confirm(noisy, repeats=16, progress=False)
        gains.append(search.best_trial.params["x"] - confirmed.best_trial.params["x"])
    assert np.mean(gains) > 2 * np.std(gains, ddof=1) / 20**0.5


def test_the_top_few_are_ranked_by_fresh_unpruned_scores_alone():
    search, seen = study(6, pruner=Pruner.threshold(upper=50)), []
    before = list(run(search, lambda trial: -trial.index).trials)

    def objective(trial):
        seen.append(trial.seed)
        index = [each.params for each in before].index(trial.params)
        trial.report_metric("score", 100)
        if index == 3 and len(seen) > 4:
            raise RuntimeError("only now and then")
        return {"score": index + len(seen) / 100, "other": 2}

    confirmed = search.confirm(objective, top=3, repeats=3, progress=False)
    assert len({*seen, *(trial.seed for trial in before)}) == 9 + 6
    states = [(trial.index, trial.state) for trial in confirmed.trials]
    assert states == [(3, "failed"), (4, "completed"), (5, "completed")]
    best = confirmed.best_trial
    assert (best.params, best.fold_scores) == (before[4].params, [4.02, 4.05, 4.08])
    assert (best.score, best.metrics) == (pytest.approx(4.05), {"other": [2]})
    assert confirmed.trials_dataframe().index.tolist() == [3, 4, 5]
    assert list(search.trials) == before
    with pytest.raises(ResultsError, match="none to confirm"):
        study().confirm(objective)


def test_a_stored_confirmation_resumes_and_gives_old_trials_the_new_knobs(tmp_path):
    run(Study(Space().int("x", 0, 3), objectives="min", strategy="grid", store=tmp_path), noisy)
    wider, seen = Space().int("x", 2, 9).int("y", 0, 9, default=5), []

    def objective(trial):
        seen.append(trial.params)
        if len(seen) == 4:
            raise KeyboardInterrupt
        return trial.params["x"] + trial.params["y"]

    with pytest.raises(KeyboardInterrupt):
        Study.load(tmp_path, space=wider).confirm(objective, 2, 3, progress=False)
    confirmed = Study.load(tmp_path, space=wider).confirm(objective, 2, 3, progress=False)
    assert len(seen) == 7
    assert (confirmed.best_trial.params, confirmed.best_trial.score) == ({"x": 0}, 5)


def test_a_sweep_confirms_with_fresh_keys_and_keeps_the_trials_indices():
    def step(x, trial):
        return x, x + 0.3 * jax.random.normal(trial.key)

    training, budget = Training(lambda trial: trial.params["x"], step, 3), Budget.halving("min")
    results = sweep(training, LINE, Sampler.sobol(), 64, budget=budget)
    confirmed = results.confirm(top=6, repeats=400)
    top = {trial.index: trial for trial in results.top(6)}
    assert {trial.index: trial.params for trial in confirmed.trials} == {
        index: trial.params for index, trial in top.items()
    }
    for trial in confirmed.trials:
        assert trial.score == pytest.approx(trial.params["x"], abs=0.06)
        assert top[trial.index].score not in trial.fold_scores
    best = confirmed.best_trial
    np.testing.assert_allclose(confirmed.state(best.index), best.params["x"], 1e-6)
    assert confirmed.replay(best, repeat=7)[1]["score"][-1] == pytest.approx(best.fold_scores[7])


def test_a_population_is_confirmed_along_its_schedules():
    def step(total, trial):
        return total + trial.params["x"], total + trial.params["x"]

    training = Training(lambda trial: 0.0, step, 8)
    space = LINE.where("x < 0.9")
    results = sweep(
        training, space, Sampler.sobol(), 8, goal="max", budget=Budget.pbt("max", 2, 0.5)
    )
    assert max(len(trial.schedule) for trial in results.top(4)) > 1
    assert all(point["x"] < 0.9 for trial in results.trials for _, point in trial.schedule)
    found = {trial.index: trial.score for trial in results.confirm(4, 2).trials}
    assert found == pytest.approx({trial.index: trial.score for trial in results.top(4)})
