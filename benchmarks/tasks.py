"""Two small models that the sweeps tune. Ours and the peers' run these same functions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from sklearn import datasets

STEPS = 27


class Task(NamedTuple):
    knobs: dict  # name -> (low, high, log)
    trials: int
    folds: int
    load: Callable  # () -> (x, y)
    init: Callable  # (params, key) -> state
    step: Callable  # (state, params, fold, data, key) -> (state, held-out log loss)


def mean_over(mask, values):
    return jnp.where(mask, values, 0).sum() / mask.sum()


def load_cancer():
    x, y = datasets.load_breast_cancer(return_X_y=True)
    return ((x - x.mean(0)) / x.std(0)).astype(np.float32), y.astype(np.int32)


def logistic_init(params, key):
    weights = (jnp.zeros(30), jnp.zeros(()))
    return weights, weights


def logistic_step(state, params, fold, data, key):
    """Four full-batch momentum updates."""
    x, y = data

    def losses(weights):
        logits = x @ weights[0] + weights[1]
        return jax.nn.softplus(logits) - y * logits

    def update(state, _):
        (w, b), velocity = state
        error = (jax.nn.sigmoid(x @ w + b) - y) * fold.train / fold.train.sum()
        gradient = (error @ x + params["l1"] * jnp.sign(w) + params["l2"] * w, error.sum())
        return descend((w, b), velocity, gradient, params), None

    state = jax.lax.scan(update, state, length=4)[0]
    return state, mean_over(fold.test, losses(state[0]))


def descend(weights, velocity, gradient, params):
    velocity = jax.tree.map(lambda v, g: params["momentum"] * v + g, velocity, gradient)
    return jax.tree.map(lambda w, v: w - params["lr"] * v, weights, velocity), velocity


def load_digits():
    x, y = datasets.load_digits(return_X_y=True)
    return (x / 16).astype(np.float32), y.astype(np.int32)


def mlp_init(params, key):
    noise = params["scale"] * jax.random.normal(key, (64 + 10, 32))
    weights = (noise[:64] / 8, jnp.zeros(32), noise[64:].T / 32**0.5, jnp.zeros(10))
    return weights, jax.tree.map(jnp.zeros_like, weights)


def mlp_step(state, params, fold, data, key):
    """An epoch of SGD in batches of 64."""
    x, y = data

    def losses(weights, x, y):
        w1, b1, w2, b2 = weights
        logits = jax.nn.relu(x @ w1 + b1) @ w2 + b2
        return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, 10)).sum(axis=-1)

    def update(state, batch):
        (weights, velocity), (rows, share) = state, batch
        gradient = jax.grad(lambda w: losses(w, x[rows], y[rows]) @ share / share.sum())(weights)
        gradient = jax.tree.map(lambda g, w: g + params["decay"] * w, gradient, weights)
        return descend(weights, velocity, gradient, params), None

    state = jax.lax.scan(update, state, fold.batches(key, 64))[0]
    return state, mean_over(fold.test, losses(state[0], x, y))


MOMENTUM = (0.0, 0.99, False)
TASKS = {
    "logistic": Task(
        {
            "lr": (1e-3, 30, True),
            "momentum": MOMENTUM,
            "l1": (1e-6, 1, True),
            "l2": (1e-6, 1, True),
        },
        4096,
        5,
        load_cancer,
        logistic_init,
        logistic_step,
    ),
    "mlp": Task(
        {
            "lr": (1e-4, 3, True),
            "momentum": MOMENTUM,
            "decay": (1e-6, 0.1, True),
            "scale": (0.01, 3, True),
        },
        1024,
        3,
        load_digits,
        mlp_init,
        mlp_step,
    ),
}
