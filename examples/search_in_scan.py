"""A whole search as one compiled program: drawing, cutting, fitting and pruning in `lax.scan`."""

import argparse

import jax
import jax.numpy as jnp
from sklearn.datasets import load_diabetes

from somatize_jax import Curves, Partition, Pruner, Sampler, Samples, Space

space = Space().real("ridge", 1e-4, 10, log=True).real("gamma", 1e-2, 100, log=True)
sampler, pruner, partition = Sampler.halton(seed=0), Pruner.median("min"), Partition.kfold(5, 0)


@jax.jit(static_argnames="trials")
def search(x, y, trials):
    """Kernel ridge regression. A trial reports one fold at a time, and stops when it lags."""
    folds = partition.masks(Samples(len(y)))
    distances = ((x[:, None] - x) ** 2).sum(axis=-1)

    def held_out_error(point, train, test):
        kernel = jnp.exp(-point["gamma"] * distances)
        system = kernel * train * train[:, None] + point["ridge"] * jnp.eye(len(y))
        predicted = kernel @ jnp.linalg.solve(system, y * train)
        return jnp.average((predicted - y) ** 2, weights=test)

    def run(completed, trial):
        point = sampler.draw(space, trial)

        def going(state):
            return (state[1] < partition.k) & ~pruner.judge(Curves(*state), completed).pruned

        def report(state):
            curve, fold = state
            error = held_out_error(point, folds.train[fold], folds.test[fold])
            return curve.at[fold].set((curve[fold - 1] * fold + error) / (fold + 1)), fold + 1

        curve, length = jax.lax.while_loop(going, report, (jnp.zeros(partition.k), 0))
        done = length == partition.k
        values, lengths = completed.values.at[trial], completed.lengths.at[trial]
        completed = Curves(values.set(curve), lengths.set(done * length))
        return completed, (point, jnp.where(done, curve[-1], jnp.inf))

    nobody = Curves(jnp.zeros((trials, partition.k)), jnp.zeros(trials, int))
    return jax.lax.scan(run, nobody, jnp.arange(trials))[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    x, y = load_diabetes(return_X_y=True)
    points, scores = search(x, (y - y.mean()) / y.std(), parser.parse_args().trials)
    print(f"{jnp.isinf(scores).sum()} of {len(scores)} trials pruned")
    print(f"best: {points.point(scores.argmin())}, error {scores.min():.4f}")


if __name__ == "__main__":
    main()
