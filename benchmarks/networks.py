"""Larger models for the sweeps: a wide MLP, a CNN and a transformer, each trained by AdamW."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.tasks import TASKS as SMALL
from benchmarks.tasks import Task, load_digits, mean_over

KNOBS = {"lr": (1e-4, 0.1, True), "decay": (1e-4, 1, True), "scale": (0.1, 3, True)}


def network(shapes, predict, load, trials, batch):
    """The task of a classifier `predict(weights, x)`. A step is an epoch, on each of two folds."""

    def optimizer(params):
        return optax.adamw(params["lr"], weight_decay=params["decay"])

    def losses(weights, x, y):
        return optax.softmax_cross_entropy(predict(weights, x), jax.nn.one_hot(y, 10))

    def init(params, key):
        weights = [
            params["scale"] * jax.random.normal(own, shape) / np.prod(shape[:-1]) ** 0.5
            for own, shape in zip(jax.random.split(key, len(shapes)), shapes, strict=True)
        ]
        return weights, optimizer(params).init(weights)

    def step(state, params, fold, data, key):
        x, y = data

        def update(state, batch):
            (weights, moments), (rows, share) = state, batch
            gradient = jax.grad(lambda w: losses(w, x[rows], y[rows]) @ share / share.sum())(
                weights
            )
            change, moments = optimizer(params).update(gradient, moments, weights)
            return (optax.apply_updates(weights, change), moments), None

        state = jax.lax.scan(update, state, fold.batches(key, batch))[0]
        return state, mean_over(fold.test, losses(state[0], x, y))

    return Task(KNOBS, trials, 2, load, init, step)


def load_wide():
    """40,000 noisy copies of ten random patterns."""
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=40_000, dtype=np.int32)
    patterns = rng.standard_normal((10, 784), np.float32) / 10
    return patterns[y] + rng.standard_normal((len(y), 784), np.float32), y


def wide(weights, x):
    return jax.nn.relu(jax.nn.relu(x @ weights[0]) @ weights[1]) @ weights[2]


def load_images():
    """The digits, enlarged to 16 by 16."""
    x, y = load_digits()
    return x.reshape(-1, 8, 8, 1).repeat(2, axis=1).repeat(2, axis=2), y


def cnn(weights, x):
    layout = "NHWC", "HWIO", "NHWC"
    for kernel in weights[:-1]:
        x = jax.nn.relu(jax.lax.conv_general_dilated(x, kernel, (2, 2), "SAME", None, None, layout))
    return x.reshape(len(x), -1) @ weights[-1]


def transformer(weights, x):
    """One block with two heads, in which each row of a digit is a token."""
    embedding, positions, qkv, out, up, down, head = weights
    x = x.reshape(-1, 8, 8) @ embedding + positions
    q, k, v = jnp.split((jax.nn.standardize(x) @ qkv).reshape(-1, 8, 6, 16), 3, axis=2)
    x += jax.nn.dot_product_attention(q, k, v).reshape(x.shape) @ out
    x += jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
    return jax.nn.standardize(x).mean(axis=1) @ head


CONVOLUTIONS = [(3, 3, 1, 16), (3, 3, 16, 32), (3, 3, 32, 32), (128, 10)]
BLOCK = [(8, 32), (8, 32), (32, 96), (32, 32), (32, 64), (64, 32), (32, 10)]
TASKS = SMALL | {
    "wide": network([(784, 128), (128, 128), (128, 10)], wide, load_wide, 243, 256),
    "cnn": network(CONVOLUTIONS, cnn, load_images, 81, 64),
    "transformer": network(BLOCK, transformer, load_digits, 81, 64),
}
