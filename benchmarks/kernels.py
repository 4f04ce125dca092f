"""Large kernels under `jit` on the default device, beside peers on the host."""

import jax
import jax.numpy as jnp
import numpy as np
import optuna
from scipy.stats import qmc
from sklearn import model_selection as sk

from benchmarks.problems import box
from benchmarks.timing import HEADER, compare
from somatize_jax import Budget, Partition, Sampler, Samples, pareto

N = 2**20


def row(work, kernel, given, peer, theirs):
    jitted, given = jax.jit(kernel), jax.device_put(given)
    return compare(work, lambda: jitted(given), {peer: theirs}, rounds=3)


def rows():
    yield HEADER
    rng, space = np.random.default_rng(0), box(10)

    def columns(index):
        points = Sampler.sobol().draw(space, index)
        return [points[name] for name in space.names()]

    scipy = lambda: qmc.Sobol(10, seed=0).random(N)  # noqa: E731
    yield row("`draw`, 2^20 sobol points of 10 knobs", columns, jnp.arange(N), "scipy", scipy)
    y, splitter = rng.integers(10, size=N), sk.StratifiedKFold(5, shuffle=True)
    masks, split = Partition.stratified(5, shuffle=0).masks, lambda: list(splitter.split(y, y))
    yield row("stratified `masks`, n = 2^20", masks, Samples(N, y), "scikit-learn", split)
    scores = rng.random(N, np.float32)
    promote, numpy = Budget.halving("min").promote, lambda: np.argsort(scores, kind="stable")
    yield row("`promote` of 2^20 scores", promote, scores, "numpy's stable sort", numpy)
    losses = rng.random((10_000, 3), np.float32)
    ranks = lambda losses: pareto.ranks(losses, ["min"] * 3)  # noqa: E731
    theirs = lambda: optuna.study._multi_objective._fast_non_domination_rank(losses)  # noqa: E731
    yield row("`pareto.ranks`, 10,000 points of 3", ranks, losses, "Optuna", theirs)
