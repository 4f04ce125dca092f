"""Tune an MLP on handwritten digits: a guided, cross-validated search that prunes by forecast."""

import argparse

import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits

from somatize_jax import Budget, Partition, Samples, Space, Training, sweep

TRIALS = 128
space = (
    Space()
    .real("lr", 1e-4, 3, log=True)
    .real("decay", 1e-6, 0.1, log=True)
    .real("scale", 0.01, 3, log=True)
    .choice("optimizer", ["adam", "sgd"])
    .real("momentum", 0, 0.99, when={"optimizer": ["sgd"]})
)


def optimizer(params):
    # A choice among strings arrives as a plain string, so Python can branch on it.
    if params["optimizer"] == "adam":
        return optax.adamw(params["lr"], weight_decay=params["decay"])
    decay = optax.add_decayed_weights(params["decay"])
    return optax.chain(decay, optax.sgd(params["lr"], params["momentum"]))


def predict(weights, x):
    return jax.nn.relu(x @ weights["w1"] + weights["b1"]) @ weights["w2"] + weights["b2"]


def loss(weights, x, y, share):
    each = optax.softmax_cross_entropy(predict(weights, x), jax.nn.one_hot(y, 10))
    return jnp.average(each, weights=share)


def init(trial):
    first, second = jax.random.split(trial.key)
    weights = {
        "w1": trial.params["scale"] * jax.random.normal(first, (64, 32)) / 64**0.5,
        "b1": jnp.zeros(32),
        "w2": trial.params["scale"] * jax.random.normal(second, (32, 10)) / 32**0.5,
        "b2": jnp.zeros(10),
    }
    return weights, optimizer(trial.params).init(weights)


def step(state, trial):
    """One epoch of one trial on one fold."""
    x, y = trial.data

    def update(state, batch):
        (weights, moments), (rows, share) = state, batch
        gradient = jax.grad(loss)(weights, x[rows], y[rows], share)
        change, moments = optimizer(trial.params).update(gradient, moments, weights)
        return (optax.apply_updates(weights, change), moments), None

    state, _ = jax.lax.scan(update, state, trial.fold.batches(trial.key, 64))
    right = predict(state[0], x).argmax(axis=-1) == y
    return state, {
        "score": loss(state[0], x, y, trial.fold.test),
        "accuracy": jnp.average(right, weights=trial.fold.test),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=TRIALS)
    parser.add_argument("--epochs", type=int, default=27)
    size = parser.parse_args()

    x, y = load_digits(return_X_y=True)
    results = sweep(
        Training(init, step, steps=size.epochs),
        space,
        n_trials=size.trials,
        goal="min",
        budget=Budget.auto("min"),
        folds=Partition.stratified(3, shuffle=0).masks(Samples(len(y), classes=y)),
        data=(x / 16, y),
    )
    print(results)
    best = results.confirm(top=3, repeats=4).best_trial  # the best of many scores is partly luck
    print(f"on fresh seeds, trial {best.index} is the best, with a loss of {best.score:.4f}")
    print(f"held-out accuracy: {best.metrics['accuracy'][-1]:.3f}")


if __name__ == "__main__":
    main()
