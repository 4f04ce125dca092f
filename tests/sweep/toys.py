"""Small trainings whose scores can be worked out by hand."""

import functools

import chex
import jax.numpy as jnp
import numpy as np

import somatize_jax
from somatize_jax import Space, Training
from somatize_jax._sweep.program import Program

sweep = functools.partial(somatize_jax.sweep, goal="min", progress=False)
LINE = Space().real("x", 0, 1)


def scripted(scores):
    """Trial `i` reports row `i` of `scores`. Its state is its index and the steps it has taken."""
    table = jnp.asarray(scores, jnp.float32)

    def step(state, trial):
        return {"trial": trial.index, "steps": state["steps"] + 1}, table[
            trial.index, state["steps"]
        ]

    return Training(lambda trial: {"trial": trial.index, "steps": 0}, step, table.shape[1])


def noisy_curves(seed, trials=60, steps=9):
    """Falling curves with ties and NaNs among them."""
    rng = np.random.default_rng(seed)
    scores = (
        rng.integers(8, size=(trials, 1))
        + rng.integers(6, size=(trials, steps))
        - np.arange(steps) / 4
    )
    return np.where(rng.random(scores.shape) < 0.02, np.nan, scores)


def decisions(results):
    return [(t.state, str(t.metrics["score"]), str(t.reason)) for t in results.trials]


def around_each_call(monkeypatch, watch):
    """`watch(call, pool, chunk, common)` stands in for each call of a sweep's compiled program."""
    compiled = Program.compiled

    def watched(self, width):
        return functools.partial(watch, compiled(self, width))

    monkeypatch.setattr(Program, "compiled", watched)


def before_each_call(monkeypatch, watch):
    """`watch(width, start, stop)` is told of each call of a sweep's compiled program."""

    def told(call, pool, chunk, common):
        watch(len(chunk.live), int(common.start), int(common.stop))
        return call(pool, chunk, common)

    around_each_call(monkeypatch, told)


def assert_same(found, expected):
    assert list(found.trials) == list(expected.trials)
    chex.assert_trees_all_equal(found.best_state, expected.best_state, strict=True)
