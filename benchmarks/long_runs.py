"""64 trials of 30,000 small steps, in a new process: `python -m benchmarks.long_runs WAY`."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import once
from somatize_jax import Pruner, Sampler, Space, Training, sweep

TRIALS, STEPS = 64, 30_000
X = np.random.default_rng(0).standard_normal((64, 8), np.float32)


def step(weights, lr):
    """A gradient step of least squares."""
    loss, gradient = jax.value_and_grad(lambda w: jnp.mean((X @ w - X[:, 0]) ** 2))(weights)
    return weights - lr * gradient, loss


def ours(**settings):
    training = Training(lambda _: jnp.zeros(8), lambda w, t: step(w, t.params["lr"]), STEPS)
    space = Space().real("lr", 1e-6, 1e-4, log=True)
    return sweep(training, space, Sampler.sobol(), TRIALS, goal="min", progress=False, **settings)


def by_hand():
    def run(lr):
        return jax.lax.scan(lambda w, _: step(w, lr), jnp.zeros(8), length=STEPS)

    return jax.jit(jax.vmap(run))(np.geomspace(1e-6, 1e-4, TRIALS))


WAYS = {
    "vmap": by_hand,
    "nothing pruned": ours,
    '`score="best"`': lambda: ours(score="best"),
    "`stop=` patience": lambda: ours(stop=Pruner.patience(100, "min")),
}

if __name__ == "__main__":
    jax.devices()  # starting the backend is no part of either
    print(json.dumps({"seconds": once(WAYS[sys.argv[1]]), "warm": once(WAYS[sys.argv[1]])}))
