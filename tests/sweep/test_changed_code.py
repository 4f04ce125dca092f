"""A folder is continued only by code that computes the same."""

import pathlib
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import Sampler, StoreError
from tests.sweep import stored
from tests.sweep.toys import LINE, assert_same, sweep

SCRIPT = """
import dataclasses
import jax, jax.numpy as jnp, numpy as np
from somatize_jax import Training

DECAY, WEIGHTS, NOTE = 0.5, np.arange(3.0), "first try"

@dataclasses.dataclass
class Config:
    shift: float = 1.0

config = Config()

def helper(x):
    return jnp.tanh(x)

def step(x, trial):
    x = jax.lax.fori_loop(0, 3, lambda _, x: x * DECAY, x) + config.shift
    x = jnp.where(trial.step > 3, x + 0.25, x)
    return x, helper(x @ WEIGHTS) + trial.batch

training = Training(lambda trial: jnp.full(3, trial.params["x"]), step, 6)
batches = lambda step: np.float32(min(step, 9))
"""
CHANGES = {
    "global": ("0.5,", "0.6,"),
    "array": ("arange(3.0)", "arange(1.0, 4.0)"),
    "attribute": ("float = 1.0", "float = 2.0"),
    "helper": ("tanh", "sin"),
    "loop": ("0, 3,", "0, 4,"),
    "late step": ("0.25", "0.75"),
    "init": ('trial.params["x"])', '-trial.params["x"])'),
    "late batch": ("step, 9", "step, 2"),
}
changes = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


def run(folder, old="", new=""):
    assert old in SCRIPT
    script = {"__name__": "__main__"}
    exec(SCRIPT.replace(old, new), script)
    return sweep(
        script["training"], LINE, Sampler.sobol(), 6, batches=script["batches"], store=folder
    )


def upgrade_jax(monkeypatch):
    """Another version, which traces the same code into another program."""
    monkeypatch.setattr(jax, "__version__", "9.9.9")
    where = jnp.where
    monkeypatch.setattr(jnp, "where", lambda test, a, b: where(~test, b, a))


@changes
def test_any_change_to_what_is_computed_is_refused(tmp_path, change):
    expected = run(tmp_path)
    with pytest.raises(StoreError, match="made with other code"):
        run(tmp_path, *change)
    assert_same(run(tmp_path), expected)


@pytest.mark.parametrize(
    "change",
    [
        ("helper", "renamed"),
        ("first try", "second try"),
        ("    return x, helper", "    # a comment\n    unused = x * 2\n    return x, helper"),
        ("    return x, helper", '    jax.debug.print("{}", x)\n    return x, helper'),
    ],
    ids=["name", "unread", "dead code", "print"],
)
def test_a_change_that_computes_the_same_is_not(tmp_path, change):
    assert_same(run(tmp_path), run(tmp_path, *change))


def test_a_new_jax_is_not_refused(tmp_path, monkeypatch):
    expected = run(tmp_path)
    upgrade_jax(monkeypatch)
    assert_same(run(tmp_path), expected)


@changes
def test_a_change_is_still_refused_under_a_new_jax(tmp_path, monkeypatch, change):
    run(tmp_path)
    upgrade_jax(monkeypatch)
    with pytest.raises(StoreError, match="made with other code"):
        run(tmp_path, *change)


def test_a_change_to_a_sampler_of_the_users_own_is_refused(tmp_path):
    def search(ask):
        sampler = type("Mine", (), {"ask": ask})()
        return sweep(lambda trial: trial.params["x"], LINE, sampler, 4, store=tmp_path)

    search(lambda self, space, index, history=None: space.point({"x": index / 8}))
    with pytest.raises(StoreError, match="a sampler or pruner of your own"):
        search(lambda self, space, index, history=None: space.point({"x": index / 4}))


def test_a_folder_with_no_digest_is_checked_by_running_a_few_trials_again(tmp_path, monkeypatch):
    first = pathlib.Path(__file__).parents[1] / "data/store-v1/sweep"
    monkeypatch.setattr(stored, "bowl", lambda params: params["x"] + np.float32(3))
    with pytest.raises(StoreError, match="made with other code"):
        stored.run("halving", store=shutil.copytree(first, tmp_path / "copy"))
