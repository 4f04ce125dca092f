"""Multi-label folds beside `iterative-stratification`: their balance, and their time."""

import itertools

import numpy as np
from iterstrat.ml_stratifiers import MultilabelStratifiedKFold
from sklearn.datasets import make_multilabel_classification

from benchmarks.timing import HEADER, compare, header, line
from somatize_jax import Partition

K, SEEDS = 5, 5


def long_tailed(n, labels, seed):
    """Labels that are the rarer the later they come, and that go together by hidden topics."""
    rng = np.random.default_rng(seed)
    topics = rng.gamma(0.5, 2, (12, labels))[rng.integers(12, size=n)]
    return rng.random((n, labels)) < 0.5 * topics / np.arange(1, labels + 1)


def even(n, labels, seed):
    return make_multilabel_classification(n, 1, n_classes=labels, n_labels=4, random_state=seed)[1]


def ours(y, seed):
    return [test for _, test in Partition.stratified(K, shuffle=seed).folds(len(y), y)]


def theirs(y, seed):
    folds = MultilabelStratifiedKFold(K, shuffle=True, random_state=seed).split(y, y)
    return [test for _, test in folds]


def unevenness(y, tests):
    """How far a fold's count is from its share, for labels, pairs and sizes; and the holes."""

    def off(columns):
        counts = np.array([columns[test].sum(axis=0) for test in tests])
        return np.abs(counts - counts.mean(axis=0)).mean()

    y = y.astype(bool)
    pairs = np.column_stack([a & b for a, b in itertools.combinations(y.T[:12], 2)])
    holes = sum((~y[test].any(axis=0) & (y.sum(axis=0) >= K)).sum() for test in tests)
    return off(y), off(pairs), off(np.ones((len(y), 1))), holes


def rows():
    yield header("labels (ours, theirs)", "a label", "a pair of labels", "a fold's size", "holes")
    for make, n, labels in [
        (even, 600, 6),
        (even, 2400, 14),
        (long_tailed, 1000, 45),
        (long_tailed, 7000, 160),
    ]:
        made = [make(n, labels, seed) for seed in range(SEEDS)]
        found = [
            np.mean([unevenness(y, cut(y, seed)) for seed, y in enumerate(made)], axis=0)
            for cut in (ours, theirs)
        ]
        name = f"{labels}, {make.__name__.replace('_', '-')}, n = {n:,}"
        yield line(name, *(f"{a:.2f}, {b:.2f}" for a, b in zip(*found, strict=True)))
    yield HEADER
    for n, labels, target in [(1000, 20, 1), (1_000_000, 20, 2), (100_000, 200, 2)]:
        y = long_tailed(n, labels, 0)
        yield compare(
            f"{labels} labels, n = {n:,}",
            lambda y=y: ours(y, 0),
            {"`iterative-stratification`": lambda y=y: theirs(y, 0)},
            target,
            rounds=5 if n == 1000 else 1,
        )
