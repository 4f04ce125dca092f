"""All five folds as indices, from the labels that the user holds."""

import numpy as np
import pandas as pd
import somatize.study
from sklearn import model_selection as sk

from benchmarks.timing import HEADER, compare
from somatize_jax import Partition

SCHEMES = [
    ("kfold", {"shuffle": 0}, sk.KFold(5, shuffle=True, random_state=0), ()),
    (
        "stratified",
        {"shuffle": 0},
        sk.StratifiedKFold(5, shuffle=True, random_state=0),
        ("classes",),
    ),
    ("grouped", {}, sk.GroupKFold(5), ("groups",)),
    ("stratified_grouped", {}, sk.StratifiedGroupKFold(5), ("classes", "groups")),
    ("time_series", {}, sk.TimeSeriesSplit(5), ()),
]


def row(n, name, settings, splitter, keys, strings=False):
    rng = np.random.default_rng(0)
    labels = {"classes": rng.integers(10, size=n), "groups": rng.integers(n // 100 + 10, size=n)}
    labels = {key: labels[key].astype(str) if strings else labels[key] for key in keys}
    lists = {key: value.tolist() for key, value in labels.items()}
    ours = getattr(Partition, name)(5, **settings)
    x = np.empty((n, 1))
    peers = {
        "scikit-learn": lambda: list(splitter.split(x, labels.get("classes"), labels.get("groups")))
    }
    large = n >= 100_000 and name != "time_series"
    if large and not strings:
        theirs = getattr(somatize.study.Partition, name)(5, **settings)
        peers["somatize"] = lambda: theirs.folds(n, **lists)
    work, target = f"{name}, n = {n:,}", 2 if large else 1
    if strings:
        work += ", string labels"
    if strings or name == "time_series":  # its folds are new arrays, and scikit-learn's are views
        target = None
    return compare(
        work,
        lambda: list(ours.folds(n, **labels)),
        peers,
        target,
        rounds=3 if large else 7,
    )


def variants(n):
    """Each with what a user of scikit-learn would write for it."""
    rng, seeded = np.random.default_rng(0), {"random_state": 0}
    x, y, groups = np.empty((n, 1)), rng.integers(10, size=n), rng.integers(n // 100 + 10, size=n)
    amounts, pairs = rng.lognormal(size=n), rng.integers(4, size=(n, 2))
    days = pd.Series(pd.to_datetime(rng.integers(n // 1000 + 50, size=n), unit="D", utc=True))
    kfold, stratified = Partition.kfold(5, shuffle=0), Partition.stratified(5, shuffle=0)
    by_class = sk.StratifiedKFold(5, shuffle=True, **seeded)

    def by_day():
        codes, distinct = pd.factorize(days, sort=True)
        for train, test in sk.TimeSeriesSplit(5).split(distinct):
            yield np.flatnonzero(codes <= train[-1]), np.flatnonzero(np.isin(codes, test))

    return {
        "shuffled groups": (
            lambda: Partition.grouped(5, 0).folds(n, groups=groups),
            lambda: sk.GroupKFold(5, shuffle=True, **seeded).split(x, None, groups),
        ),
        "shuffled stratified groups": (
            lambda: Partition.stratified_grouped(5, 0).folds(n, y, groups),
            lambda: sk.StratifiedGroupKFold(5, shuffle=True, **seeded).split(x, y, groups),
        ),
        "kfold, `repeated(3)`": (
            lambda: kfold.repeated(3).folds(n),
            lambda: sk.RepeatedKFold(n_splits=5, n_repeats=3, **seeded).split(x),
        ),
        "stratified, `repeated(3)`": (
            lambda: stratified.repeated(3).folds(n, y),
            lambda: sk.RepeatedStratifiedKFold(n_splits=5, n_repeats=3, **seeded).split(x, y),
        ),
        "kfold, `first(1)`": (
            lambda: kfold.first(1).folds(n),
            lambda: sk.ShuffleSplit(1, test_size=0.2, **seeded).split(x),
        ),
        "stratified, `first(1)`": (
            lambda: stratified.first(1).folds(n, y),
            lambda: sk.StratifiedShuffleSplit(1, test_size=0.2, **seeded).split(x, y),
        ),
        "grouped, `first(1)`": (
            lambda: Partition.grouped(5, 0).first(1).folds(n, groups=groups),
            lambda: sk.GroupShuffleSplit(1, test_size=0.2, **seeded).split(x, None, groups),
        ),
        "10 bins": (
            lambda: Partition.stratified(5, 0, bins=10).folds(n, amounts),
            lambda: by_class.split(x, pd.qcut(amounts, 10, labels=False)),
        ),
        "two crossed columns": (
            lambda: stratified.folds(n, pairs),
            lambda: by_class.split(x, 4 * pairs[:, 0] + pairs[:, 1]),
        ),
        "time series, window and test size": (
            lambda: Partition.time_series(5, 0, n // 4, n // 20).folds(n),
            lambda: sk.TimeSeriesSplit(5, max_train_size=n // 4, test_size=n // 20).split(x),
        ),
        "time series, dated rows": (lambda: Partition.time_series(5).folds(n, times=days), by_day),
    }


def rows():
    yield HEADER
    for n in (1_000_000, 1000):
        for scheme in SCHEMES:
            yield row(n, *scheme)
        for name, (ours, theirs) in variants(n).items():
            yield compare(
                f"{name}, n = {n:,}",
                lambda ours=ours: list(ours()),
                {"scikit-learn": lambda theirs=theirs: list(theirs())},
                1 if n == 1000 else 2,
                rounds=7 if n == 1000 else 3,
            )
    yield row(300_000, *SCHEMES[1], strings=True)
