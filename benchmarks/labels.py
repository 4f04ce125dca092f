"""Folds from labels in the forms that people hold them, at awkward sizes, and as masks."""

import jax
import numpy as np
import pandas as pd
import torch
from sklearn import model_selection as sk

from benchmarks.timing import HEADER, compare
from somatize_jax import Partition, Samples

FORMS = {
    "numpy strings": lambda y: np.char.add("class ", y.astype(str)),
    "a list of strings": lambda y: [f"class {label}" for label in y.tolist()],
    "a list of ints": lambda y: y.tolist(),
    "pandas strings": lambda y: pd.Series(y).astype(str),
    "a pandas Categorical": lambda y: pd.Series(y).astype(str).astype("category"),
    "a torch tensor": torch.tensor,
    "floats": lambda y: y.astype(float),
}
STRATIFIED = Partition.stratified(5, shuffle=0), sk.StratifiedKFold(5, shuffle=True, random_state=0)
GROUPED = Partition.grouped(5), sk.GroupKFold(5)
BOTH = Partition.stratified_grouped(5), sk.StratifiedGroupKFold(5)


def labels(n, distinct, seed=0):
    return np.random.default_rng(seed).permutation(n) % distinct


def row(work, pair, n, classes=None, groups=None):
    """Through `split`, which is `folds` as scikit-learn calls it."""
    x = np.empty((n, 0))
    ours, theirs = (
        lambda cv=cv: sum(len(test) for _, test in cv.split(x, classes, groups)) for cv in pair
    )
    return compare(f"{work}, n = {n:,}", ours, {"scikit-learn": theirs}, rounds=3)


def repeated(n):
    y, seeds = labels(n, 10), np.arange(10)
    samples, theirs = Samples(n, classes=y), sk.RepeatedStratifiedKFold(n_repeats=10)
    masks = jax.jit(jax.vmap(lambda seed: Partition.stratified(5, shuffle=seed).masks(samples)))
    peers = {"scikit-learn": lambda: list(theirs.split(y, y))}
    return compare(f"`masks` of 10 seeds under `vmap`, n = {n:,}", lambda: masks(seeds), peers)


def rows():
    yield HEADER
    for n in (150, 200_000):
        for form, make in FORMS.items():
            yield row(f"stratified by {form}", STRATIFIED, n, make(labels(n, 10)))
    yield row("stratified", STRATIFIED, 10_000_000, labels(10_000_000, 10))
    yield row("stratified, 1000 classes", STRATIFIED, 100_000, labels(100_000, 1000))
    for n in (150, 5000):
        yield row("leave-one-out", (Partition.kfold(n), sk.LeaveOneOut()), n)
    for n in (150, 1_000_000):
        yield row("kfold in order", (Partition.kfold(10), sk.KFold(10)), n)
    ids = np.random.default_rng(0).integers(2**62, size=100_000)[labels(300_000, 100_000)]
    yield row("100,000 groups of 64-bit ids", GROUPED, 300_000, groups=ids)
    yield row("100,000 groups of strings", GROUPED, 300_000, groups=ids.astype(str))
    pair = Partition.grouped(1000), sk.LeaveOneGroupOut()
    yield row("leave one of 1000 groups out", pair, 20_000, groups=labels(20_000, 1000))
    both = labels(100_000, 1000), labels(100_000, 5000, seed=1)
    yield row("1000 classes in 5000 groups", BOTH, 100_000, *both)
    for n in (1000, 100_000):
        yield repeated(n)
