"""Tune a flax transformer on streamed batches of text, and make an ensemble of the top five.

It learns to predict the next byte of Python's own documentation.
"""

import argparse
import functools
from pydoc_data.topics import topics

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from somatize_jax import Budget, Sampler, Space, Training, sweep

CONTEXT, WIDTH, BATCH, BYTES = 16, 32, 16, 128
TEXT = np.frombuffer(" ".join("".join(topics.values()).split()).encode("ascii", "ignore"), np.uint8)
TRAIN, VALIDATION, TEST = np.split(TEXT, [len(TEXT) * 8 // 10, len(TEXT) * 9 // 10])

space = (
    Space()
    .real("lr", 3e-4, 0.1, log=True)
    .real("warmup", 0.02, 0.3)
    .real("decay", 1e-4, 1, log=True)
)


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(BYTES, WIDTH)(tokens) + nn.Embed(CONTEXT, WIDTH)(jnp.arange(CONTEXT))
        x += nn.MultiHeadAttention(2)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
        x += nn.Dense(WIDTH)(nn.gelu(nn.Dense(2 * WIDTH)(nn.LayerNorm()(x))))
        return nn.log_softmax(nn.Dense(BYTES)(nn.LayerNorm()(x)))


def windows(text, seed, count):
    """Some passages of a text. The same seed gives the same, so a sweep can resume."""
    starts = np.random.default_rng(seed).integers(len(text) - CONTEXT, size=(count, 1))
    return text[starts + np.arange(CONTEXT + 1)].astype(np.int32)


def log_chances(weights, passages):
    """Of each byte, given those before it."""
    predicted = Transformer().apply(weights, passages[:, :-1])
    return (predicted * jax.nn.one_hot(passages[:, 1:], BYTES)).sum(axis=-1)


def loss(weights, passages):
    return -log_chances(weights, passages).mean()


def optimizer(params, steps):
    def rate(step):
        """A warm-up and a cosine decay, by hand: optax's own need a plain number for the peak."""
        progress = (step + 1) / steps
        decay = (1 + jnp.cos(jnp.pi * progress)) / 2
        return params["lr"] * jnp.minimum(progress / params["warmup"], 1) * decay

    return optax.adamw(rate, weight_decay=params["decay"])


def training(steps):
    def init(trial):
        weights = Transformer().init(trial.key, trial.batch[:, :-1])
        return weights, optimizer(trial.params, steps).init(weights)

    def step(state, trial):
        weights, moments = state
        gradient = jax.grad(loss)(weights, trial.batch)
        change, moments = optimizer(trial.params, steps).update(gradient, moments, weights)
        return optax.apply_updates(weights, change), moments

    def evaluate(state, trial):
        return loss(state[0], trial.data)

    return Training(init, step, steps, evaluate, every=max(steps // 20, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=48)
    parser.add_argument("--steps", type=int, default=1000)
    size = parser.parse_args()

    results = sweep(
        training(size.steps),
        space,
        Sampler.sobol(),
        size.trials,
        goal="min",
        budget=Budget.halving("min", factor=2),
        data=windows(VALIDATION, 0, 128),
        batches=functools.partial(windows, TRAIN, count=BATCH),
        keep=5,
    )
    print(results)
    passages = windows(TEST, 0, 512)
    each = np.array([jax.jit(log_chances)(results.state(t)[0], passages) for t in results.top(5)])
    print(f"test loss of the best: {-each[0].mean():.3f}")
    together = np.log(np.exp(each).mean(axis=0))
    print(f"test loss of the top {len(each)} together: {-together.mean():.3f}")


if __name__ == "__main__":
    main()
