"""Trials that raise on the device, or make a NaN under `jax.debug_nans`."""

import traceback

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

from somatize_jax import Budget, Sampler, Space, State, Study, Training
from tests.sweep.toys import sweep

NUMBERS = Space().int("x", 0, 19)


def solving(fails):
    """Each step checks itself as a diffrax solver does."""

    def step(x, trial):
        x = eqx.error_if(x, fails(trial.params["x"], trial.step), "the solver took too many steps")
        return x + 1, x

    return Training(lambda trial: 1.0 * trial.params["x"], step, 9)


@pytest.mark.parametrize("budget", [None, Budget.halving("min", min_steps=1)], ids=str)
def test_a_runtime_error_fails_its_own_trial_and_no_other(budget, tmp_path):
    training = solving(lambda x, step: ((x == 0) & (step == 2)) | (x == 13))
    results = sweep(training, NUMBERS, Sampler.grid(20), budget=budget, store=tmp_path)
    failed = [trial for trial in results.trials if trial.state is State.FAILED]
    assert {t.index: t.metrics.get("score", []) for t in failed} == {0: [0, 1], 13: []}
    assert all("the solver took too many steps" in trial.error for trial in failed)
    assert (results.best_trial.index, results.best_state) == (1, 10)
    assert list(Study.load(tmp_path).trials) == list(results.trials)
    again = sweep(training, NUMBERS, Sampler.grid(20), budget=budget, store=tmp_path)
    assert list(again.trials) == list(results.trials)


def test_an_error_in_every_trial_ends_the_sweep():
    with pytest.raises(Exception, match="too many steps"):
        sweep(solving(lambda x, step: x >= 0), NUMBERS, Sampler.random(), 500)


def test_debug_nans_names_the_trial_and_the_line():
    def step(x, trial):
        root = jnp.sqrt(x - 3 * (trial.params["x"] == 7) * trial.step * trial.repeat)
        return x, root

    training = Training(lambda trial: 10.0, step, 9)
    with (
        jax.debug_nans(True),
        pytest.raises(FloatingPointError, match=r"trial 7 \(x=7\), fold 0, repeat 1") as raised,
    ):
        sweep(training, NUMBERS, Sampler.grid(20), repeats=2)
    assert "root = jnp.sqrt" in "".join(traceback.format_tb(raised.tb))


def test_debug_nans_is_silent_about_the_librarys_own_nans():
    space = NUMBERS.real("y", 0, 1, when={"x": 3})
    training = Training(lambda trial: 0.0, lambda x, trial: (x, trial.params["x"]), 9)
    with jax.debug_nans(True):
        results = sweep(
            training, space, Sampler.tpe("min"), 30, budget=Budget.halving("min", min_steps=1)
        )
    assert results.best_trial.score < 5
