import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import (
    Budget,
    BudgetError,
    GoalError,
    Partition,
    Pruner,
    PrunerError,
    Sampler,
    SamplerError,
    Samples,
    ScoreError,
    SpaceError,
    SweepError,
    Training,
)
from tests.sweep.toys import LINE, sweep

SPACE = LINE.int("width", 1, 99)


def never(trial):
    raise AssertionError("the model was run")


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"goal": "mni"}, GoalError, "not a goal"),
        ({"pruner": Pruner.median("max")}, GoalError, 'given "max"'),
        ({"stop": [Pruner.patience(1, "max")]}, GoalError, 'given "max"'),
        ({"budget": Budget.halving("max")}, GoalError, 'given "max"'),
        ({"pruner": Budget.halving("min")}, PrunerError, "goes in budget="),
        ({"budget": Pruner.diverged()}, BudgetError, "takes a Budget"),
        ({"budget": Budget.halving("min", min_steps=2)}, BudgetError, "only 1 steps"),
        ({"score": "first"}, ScoreError, "not 'first'"),
        ({"n_trials": None}, SamplerError, "give n_trials"),
        ({"n_trials": 10**12}, SamplerError, "16,777,216"),
        ({"sampler": Sampler.grid(9), "n_trials": 10}, SamplerError, "81 points.*shuffle="),
        ({"sampler": "sobol"}, SweepError, "a Sampler or a list"),
        ({"sampler": [], "n_trials": None}, SweepError, "at least one"),
        ({"sampler": [{"x": 2, "width": 1}]}, SpaceError, "cannot be 2"),
        ({"static": ["depth"]}, SpaceError, "no knob 'depth'"),
        ({"static": "width"}, SweepError, "groups.*max_groups is 32"),
        ({"wave": 0}, SweepError, "wave"),
        ({"batch_size": 0}, SweepError, "batch_size"),
        ({"repeats": 0}, SweepError, "repeats"),
        ({"folds": (np.zeros(3), np.zeros(4))}, SweepError, "share a leading axis"),
        ({"folds": Partition.kfold(2)}, SweepError, r"partition\.masks"),
        ({"folds": Partition.kfold(2).folds(4)}, SweepError, r"partition\.masks"),
        ({"folds": list(Partition.kfold(2).folds(4))}, SweepError, r"partition\.masks"),
        ({"folds": jax.jit(Partition.kfold(5).masks)(Samples(3))}, SweepError, "fault"),
        ({"data": np.array([2**40])}, SweepError, "do not fit in int32"),
        ({"data": np.array(["a"])}, SweepError, "Encode it"),
        ({"training": Training(never, never, 2**24), "n_trials": 999}, SweepError, "999 trials of"),
    ],
    ids=lambda given: "+".join(given) if isinstance(given, dict) else "",
)
def test_bad_settings_are_refused_before_the_model_is_touched(settings, error, message):
    usual = {"training": never, "space": SPACE, "sampler": Sampler.sobol(), "n_trials": 64}
    with pytest.raises(error, match=message):
        sweep(**usual | settings)


@pytest.mark.parametrize(
    "use",
    [jnp.zeros, lambda n: sum(range(n)), lambda n: 1 if n > 3 else 0, lambda n: jnp.ones(99)[:n]],
)
def test_a_traced_knob_used_as_a_shape_is_pointed_to_static(use):
    with pytest.raises(SweepError, match=r"static=\['width'\]"):
        sweep(lambda trial: jnp.sum(use(trial.params["width"])), SPACE, Sampler.sobol(), 4)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda state, trial: 0.5, r"must return \(state, score\)"),
        (lambda state, trial: (jnp.zeros(3), 0.5), r"float32\[2\] and returned float32\[3\]"),
        (lambda state, trial: (state, state), "one number"),
        (lambda state, trial: (state, None), "one number"),
        (lambda state, trial: (state, {"loss": 0.5}), 'named "score"'),
    ],
)
def test_a_step_that_returns_the_wrong_thing_is_told_so(step, message):
    with pytest.raises(SweepError, match=message):
        sweep(Training(lambda trial: jnp.zeros(2), step, 2), LINE, Sampler.sobol(), 4)


def test_the_users_own_error_comes_through_unchanged():
    with pytest.raises(TypeError, match="incompatible shapes"):
        sweep(lambda trial: jnp.zeros(2) + jnp.zeros(3), LINE, Sampler.sobol(), 4)


@pytest.mark.parametrize(
    "data", [iter([1.0]), {"batches": (x for x in [1.0])}, [map(float, "12")]], ids=type
)
def test_an_iterator_in_the_data_is_pointed_to_batches(data):
    with pytest.raises(SweepError, match="batches="):
        sweep(never, LINE, Sampler.sobol(), 4, data=data)


@pytest.mark.parametrize("name", ["step", "index", "repeat"])
def test_a_list_that_is_indexed_by_a_traced_count_blames_that_and_no_knob(name):
    def objective(trial):
        return trial.params["x"] * trial.data[getattr(trial, name)]

    with pytest.raises(SweepError, match=rf"it is trial\.{name}\."):
        sweep(objective, LINE, Sampler.sobol(), 4, data=[np.float32(1), np.float32(2)])


def test_a_step_that_changes_a_static_field_is_told_its_path():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it lags behind the newest JAX

    def init(trial):
        return {"model": nnx.Sequential(nnx.Linear(2, 2, rngs=nnx.Rngs(0)), nnx.Dropout(0.5))}

    def step(state, trial):
        state["model"].eval()
        return state, 0.0

    with pytest.raises(SweepError, match=r"state\['model'\]\.layers.*\.deterministic") as refused:
        sweep(Training(init, step, 2), LINE, Sampler.sobol(), 4)
    assert len(str(refused.value)) < 300
