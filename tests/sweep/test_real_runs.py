"""Evaluating now and then, streamed batches, kept states, replays, aggregates and listeners."""

import collections
import functools
import pickle
import threading

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from somatize_jax import Budget, Pruner, ResultsError, Sampler, SweepError, Training
from tests.sweep.toys import LINE, decisions, noisy_curves, scripted, sweep

HALVING = Budget.halving("min", min_steps=1)


def load(step):
    return {"x": np.full(3, step % 7, np.float32), "step": step}


def walk(x, trial):
    """Whole numbers, so that every device and width gives the same bits."""
    noise = jax.random.randint(trial.key, (), -8, 8)
    return x + noise + trial.batch["x"].sum() * trial.fold + trial.repeat


WALK = Training(
    init=lambda trial: jnp.round(64 * trial.params["x"]),
    step=walk,
    steps=200,
    evaluate=lambda x, trial: {"score": x + jax.random.randint(trial.key, (), 0, 4), "x": x},
    every=30,
)
walks = functools.partial(
    sweep, WALK, LINE, Sampler.sobol(), 12, batches=load, folds=np.array([1.0, -1.0]), repeats=2
)


@pytest.mark.parametrize(
    ("steps", "every", "expected"), [(10, 4, [4, 8, 10]), (6, 3, [3, 6]), (2, 5, [2])]
)
def test_a_report_comes_after_every_so_many_steps_and_after_the_last(steps, every, expected):
    def evaluate(taken, trial):
        return {"score": taken, "step": trial.step}

    training = Training(lambda trial: 0, lambda taken, trial: taken + 1, steps, evaluate, every)
    results = sweep(training, LINE, Sampler.sobol(), 3)
    assert results.best_trial.metrics == {"score": expected, "step": expected}
    assert results.best_state == steps


def test_how_often_a_trial_is_evaluated_changes_none_of_its_steps():
    rarely = Training(WALK.init, WALK.step, WALK.steps, WALK.evaluate, every=200)
    results = sweep(rarely, LINE, Sampler.sobol(), 12, **walks.keywords)
    assert [t.metrics["x"] for t in results.trials] == [t.metrics["x"][-1:] for t in walks().trials]


def test_every_trial_gets_each_steps_batch_which_is_loaded_once_off_the_users_thread():
    loads, threads = collections.Counter(), set()

    def counted(step):
        loads[step] += 1
        threads.add(threading.current_thread())
        return load(step)

    def step(total, trial):
        return total + trial.batch["x"][0], trial.params["x"] + abs(
            trial.batch["step"] - trial.step
        )

    training = Training(lambda trial: 0.0, step, 300)
    budget = Budget.halving("min", min_steps=30)
    results = sweep(
        training, LINE, Sampler.sobol(), 40, batches=counted, budget=budget, batch_size=4
    )
    assert loads == dict.fromkeys(range(300), 1)
    assert threads - {threading.current_thread()}
    assert results.best_state == sum(step % 7 for step in range(300))
    assert all(max(trial.metrics["score"]) < 1 for trial in results.trials)


def test_a_short_batch_is_refused_and_a_loaders_own_error_comes_through():
    with pytest.raises(SweepError, match=r"batches\(150\) gave .*\[2\].*Pad or drop"):
        walks(batches=lambda step: load(step) | ({"x": np.ones(2)} if step == 150 else {}))
    with pytest.raises(ZeroDivisionError):
        walks(batches=lambda step: load(1 // (150 - step)))
    with pytest.raises(SweepError, match="function of the step"):
        walks(batches=map(load, range(200)))


@pytest.mark.parametrize("rules", [{}, {"score": "best"}, {"stop": Pruner.patience(2, "min")}])
@pytest.mark.parametrize("wave", [7, 60])
def test_the_best_few_keep_the_state_that_goes_with_their_score(rules, wave):
    curves = noisy_curves(0)
    results = sweep(scripted(curves), LINE, Sampler.sobol(), 60, keep=5, wave=wave, **rules)
    for trial in results.top(5):
        state = results.state(trial)
        assert state["trial"] == trial.index
        assert curves[trial.index, state["steps"] - 1] == trial.score
    with pytest.raises(ResultsError, match="not kept: 5 of the best"):
        results.state(results.top(6)[-1])


def test_with_several_objectives_the_states_that_are_kept_are_of_the_front():
    def step(x, trial):
        return x, (x, jnp.where(trial.index % 2, 1 - x, 2))

    training = Training(lambda trial: trial.params["x"], step, 2)
    results = sweep(training, LINE, Sampler.sobol(), 20, goal=["min", "min"], keep=4)
    for trial in results.top(4):
        assert trial in results.best_trials
        assert results.state(trial) == np.float32(trial.params["x"])


@pytest.mark.parametrize("jit", [True, False])
def test_a_replay_has_the_keys_and_batches_that_its_run_had(jit):
    results = walks()
    best = results.best_trial
    for run, (fold, repeat) in list(enumerate(np.ndindex(2, 2)))[0 if jit else 3 :]:
        state, metrics = results.replay(best, fold, repeat, jit=jit)
        assert state == results.best_state[run]
        assert metrics["score"][-1] == best.fold_scores[run]


def test_a_pruned_trial_is_replayed_as_far_as_it_got_and_without_jit_is_concrete():
    seen = []

    def step(x, trial):
        seen.append(x)
        return x + 1, x

    training = Training(lambda trial: trial.params["x"], step, 9)
    results = sweep(training, LINE, Sampler.sobol(), 9, budget=HALVING)
    pruned = next(trial for trial in results.trials if len(trial.metrics["score"]) == 3)
    seen.clear()
    assert results.replay(pruned, jit=False)[1] == pruned.metrics
    assert [float(x) for x in seen] == pruned.metrics["score"]
    with pytest.raises(ResultsError, match="repeat"):
        results.replay(pruned, repeat=1)
    with pytest.raises(ResultsError, match="pickle"):
        pickle.loads(pickle.dumps(results)).replay(pruned)


@pytest.mark.parametrize("goal", ["min", "max"])
@pytest.mark.parametrize("repeats", [4, 7, 9])
def test_the_median_and_the_iqm_count_a_nan_as_the_worst(goal, repeats):
    scores = np.random.default_rng(repeats).integers(99, size=(10, repeats)).astype(float)
    scores[::2, 1], scores[1] = np.nan, np.nan
    worst = np.nan_to_num(scores, nan=np.inf if goal == "min" else -np.inf)

    def objective(trial):
        return trial.data[trial.index, trial.repeat]

    search = functools.partial(sweep, objective, LINE, Sampler.sobol(), 10, goal=goal)
    for name, expected in {
        "median": np.median(worst, axis=1),
        "iqm": stats.trim_mean(worst, 0.25, axis=1),
    }.items():
        results = search(data=scores, repeats=repeats, aggregate=name)
        found = np.array([trial.score for trial in results.trials], float)
        chex.assert_trees_all_close(np.delete(found, 1), np.delete(expected, 1))
        assert results.counts()["completed"] == 9


def test_pruners_and_the_best_state_follow_the_aggregate():
    curves = noisy_curves(5)
    table = jnp.asarray(np.stack([curves - 50, curves, curves * np.nan]))
    training = Training(
        lambda trial: 0, lambda n, trial: (n + 1, table[trial.repeat, trial.index, n]), 9
    )
    search = functools.partial(
        sweep, space=LINE, sampler=Sampler.sobol(), n_trials=60, stop=Pruner.patience(2, "min")
    )
    found, expected = search(training, repeats=3, aggregate="median"), search(scripted(curves))
    assert decisions(found) == decisions(expected)
    assert found.best_state[0] == expected.best_state["steps"]


def test_a_listener_hears_each_report_once_and_none_of_a_spare_lane():
    heard = []
    results = walks(budget=HALVING, batch_size=8, listener=heard.append)
    assert [sorted(set(reports.step)) for reports in heard] == [
        [30],
        [60, 90],
        [120, 150, 180, 200],
    ]
    curves = collections.defaultdict(list)
    for reports in heard:
        for index, score in zip(reports.index, reports.metrics["score"], strict=True):
            curves[index].append(score)
    assert curves == {trial.index: trial.metrics["score"] for trial in results.trials}
