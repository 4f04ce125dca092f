"""What a sweep hands to the user's functions, and what it hands back."""

import os
import pickle
import signal
import threading

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch

from somatize_jax import Budget, Partition, Pruner, Sampler, Samples, Space, Training, splitmix
from tests.sweep.toys import LINE, noisy_curves, scripted, sweep


def test_each_trial_runs_the_point_that_ask_gives():
    space = LINE.int("n", 1, 9).choice("width", [16, 32])
    results = sweep(
        lambda t: t.params["x"] + t.params["n"] * t.params["width"], space, Sampler.halton(3), 70
    )
    for trial in results.trials:
        x, n, width = trial.params.values()
        assert trial.params == Sampler.halton(3).ask(space, trial.index)
        assert trial.score == np.float32(x) + np.float32(n * width)
        assert trial.duration > 0
    assert results.best_state is None


def test_a_steps_score_is_the_mean_over_folds_and_repeats():
    training = Training(
        lambda t: t.fold["a"] * 2, lambda s, t: (s, {"twice": s, "score": t.fold["a"]}), 2
    )
    results = sweep(
        training, LINE, Sampler.sobol(), 3, folds={"a": np.array([1.0, 2, 6])}, repeats=2
    )
    best = results.best_trial
    assert (best.score, best.fold_scores) == (3, [1, 1, 2, 2, 6, 6])
    assert best.stderr == pytest.approx(np.std(best.fold_scores, ddof=1) / 6**0.5)
    assert best.metrics == {"score": [3, 3], "twice": [6, 6]}
    assert results.best_state.tolist() == [2, 2, 4, 4, 12, 12]


def test_every_seed_trial_fold_repeat_and_step_has_its_own_key():
    seen = []

    def note(trial):
        jax.debug.callback(
            lambda key: seen.append(splitmix.seed(key)), jax.random.key_data(trial.key)
        )
        return 0.0

    for seed in (0, 2**32):
        training = Training(note, lambda state, trial: (state, note(trial)), 2)
        sweep(training, LINE, Sampler.sobol(), 4, folds=np.zeros(3), repeats=2, seed=seed)
    assert len(set(seen)) == len(seen) == 2 * 4 * 3 * 2 * 3


def test_static_knobs_arrive_as_python_values_and_cuts_rank_across_groups():
    space = (
        LINE.int("depth", 1, 2)
        .choice("act", ["relu", None])
        .real("slope", 0, 1, when={"act": "relu"})
    )
    traced = []

    def init(trial):
        params = trial.params
        traced.append((params["depth"], params["act"], "slope" in params))
        return jnp.ones(params["depth"])

    training = Training(init, lambda state, trial: (state, trial.params["x"] + state.sum()), 3)
    results = sweep(
        training, space, Sampler.sobol(), 60, static=["depth"], budget=Budget.halving("min")
    )
    assert sorted(traced, key=str) == [(d, a, bool(a)) for d in (1, 2) for a in ("relu", None)]
    ranked = sorted(results.trials, key=lambda trial: trial.params["x"] + trial.params["depth"])
    assert results.top(99) == ranked[:20]
    assert results.best_state.shape == (1,)


def test_a_state_may_hold_keys_functions_and_python_numbers():
    def init(trial):
        return {"key": trial.key, "act": jnp.tanh, "n": 0, "w": jnp.ones(2, jnp.bfloat16)}

    def step(state, trial):
        key, use = jax.random.split(state["key"])
        return state | {"key": key, "n": state["n"] + 1}, state["act"](jax.random.normal(use))

    results = sweep(
        Training(init, step, 3),
        LINE,
        Sampler.sobol(),
        9,
        budget=Budget.halving("min"),
        score="best",
    )
    assert results.best_state["act"] is jnp.tanh
    assert jnp.issubdtype(results.best_state["key"].dtype, jax.dtypes.prng_key)
    assert results.best_state["n"] == 1 + np.argmin(results.best_trial.metrics["score"])


def test_data_may_hold_pandas_torch_and_plain_values():
    data = {"a": pd.Series([1.0, 2]), "b": torch.ones(2, requires_grad=True), "n": 3, "name": "x"}
    results = sweep(
        lambda t: t.data["a"] @ t.data["b"] + jnp.ones(t.data["n"]).sum(),
        LINE,
        Sampler.sobol(),
        1,
        data=data,
    )
    assert results.best_trial.score == 6


def test_cross_validation_scores_each_fold_on_what_it_held_out():
    y = np.random.default_rng(0).normal(size=50).astype(np.float32)
    partition = Partition.kfold(4, shuffle=0)

    def objective(trial):
        rows, weights = trial.fold.batches(trial.key, 8)
        fitted = jnp.average(trial.data[rows], weights=weights)
        return jnp.average((trial.data - fitted) ** 2, weights=trial.fold.test)

    results = sweep(objective, LINE, Sampler.sobol(), 2, folds=partition.masks(Samples(50)), data=y)
    expected = [np.mean((y[test] - y[train].mean()) ** 2) for train, test in partition.folds(50)]
    chex.assert_trees_all_close(results.best_trial.fold_scores, expected, rtol=1e-5)


def test_with_x64_on_trials_run_in_float64():
    with jax.enable_x64(True):
        training = Training(lambda t: t.params["x"], lambda state, t: (state, state), 3)
        results = sweep(training, LINE, Sampler.random(), 9, budget=Budget.halving("min"))
        assert results.best_state.dtype == np.float64
    assert all(trial.score == trial.params["x"] for trial in results.trials)


def test_a_list_of_points_is_run_as_given_and_a_grid_needs_no_count():
    first = sweep(lambda trial: trial.params["x"], LINE, Sampler.grid(5))
    again = sweep(
        lambda trial: -trial.params["x"], LINE, [t.params for t in first.top(2)] + [{"x": 0.6}]
    )
    assert [trial.params["x"] for trial in again.trials] == [0, 0.25, 0.6]
    assert len(sweep(lambda trial: 0.0, LINE, Sampler.grid(5), 99).trials) == 5
    assert len(sweep(lambda trial: 0.0, LINE, Sampler.grid(5, shuffle=0), 3).trials) == 3


def test_a_users_own_sampler_sees_earlier_waves_and_may_run_out():
    class Halver:
        def ask(self, space, trial, finished=()):
            assert [score is None for _, score in finished] == [
                i >= trial - trial % 2 for i in range(trial)
            ]
            scores = [score for _, score in finished if score is not None]
            return None if trial == 5 else {"x": min(scores, default=1) / 2}

    results = sweep(lambda trial: trial.params["x"], LINE, Halver(), 50, wave=2)
    assert [trial.score for trial in results.trials] == [0.5, 0.5, 0.25, 0.25, 0.125]


def test_a_second_sweep_compiles_nothing_and_yet_sees_changed_globals(compilations):
    offset = {"value": 1.0}

    def objective(trial):
        return trial.params["x"] * 0 + offset["value"]

    sweep(objective, LINE, Sampler.sobol(0), 40)
    with compilations() as compiled:
        sweep(objective, Space().real("x", 2, 3), Sampler.sobol(1), 50, seed=9)
    offset["value"] = 2.0
    assert not compiled
    assert sweep(objective, LINE, Sampler.sobol(0), 40).best_trial.score == 2


def test_pruned_trials_cost_no_more_steps():
    lanes = []

    def step(state, trial):
        jax.debug.callback(lambda index: lanes.append(index), trial.index)
        return state, jnp.where(trial.index % 8 == 0, 0.0, 9.0)

    training = Training(lambda trial: 0, step, 5)
    sweep(training, LINE, Sampler.sobol(), 2048, pruner=Pruner.threshold(upper=1), batch_size=4)
    assert 2048 + 4 * 256 <= len(lanes) <= 2048 + 2 * 4 * 256


def test_ctrl_c_keeps_the_trials_that_had_finished(capsys):
    once, handled = threading.Lock(), threading.Event()

    def interrupt(index):
        if index >= 40 and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        if index >= 40:
            handled.wait(30)

    def on_signal(*_):
        handled.set()
        raise KeyboardInterrupt

    def step(state, trial):
        jax.debug.callback(interrupt, trial.index)
        return state, -1.0 * trial.index

    usual = signal.signal(signal.SIGINT, on_signal)
    try:
        results = sweep(
            Training(lambda trial: trial.index, step, 2), LINE, Sampler.sobol(), 5000, batch_size=4
        )
    finally:
        signal.signal(signal.SIGINT, usual)
    assert results.interrupted
    assert results.counts().keys() == {"completed", "pending"}
    assert 10 < results.counts()["completed"] < 500
    assert results.best_state == results.best_trial.index
    assert "interrupted" in capsys.readouterr().err


def test_progress_is_shown_and_results_print_and_pickle(capsys):
    rules = {"budget": Budget.halving("min"), "progress": True}
    results = sweep(scripted(noisy_curves(0)), LINE, Sampler.sobol(), 60, **rules)
    assert "100%" in capsys.readouterr().err
    assert f"best: trial {results.best_trial.index}" in str(results)
    assert pickle.loads(pickle.dumps(results)).top(3) == results.top(3)
