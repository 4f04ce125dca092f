"""All five folds as indices, from the labels that the user holds."""

import numpy as np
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


def rows():
    yield HEADER
    for n in (1_000_000, 1000):
        for scheme in SCHEMES:
            yield row(n, *scheme)
    yield row(300_000, *SCHEMES[1], strings=True)
