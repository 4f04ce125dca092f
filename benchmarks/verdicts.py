"""The median pruner against 1000 curves of 50 reports."""

import numpy as np
import somatize.study

from benchmarks.timing import HEADER, compare
from somatize_jax import Pruner


def rows():
    yield HEADER
    rng = np.random.default_rng(0)
    others, population = rng.random((1000, 50)), rng.random((4096, 50))
    listed, mine = others.tolist(), population.tolist()
    ours, theirs = Pruner.median("min"), somatize.study.Pruner.median(goal="min", startup=5)
    peer = {"somatize": lambda: theirs.verdict(mine[0], listed)}
    yield compare(
        "one `verdict`, others as an array", lambda: ours.verdict(mine[0], others), peer, 2
    )
    yield compare("one `verdict`, others as lists", lambda: ours.verdict(mine[0], listed), peer)
    yield compare(
        "`judge` of 4096 curves",
        lambda: np.asarray(ours.judge(population, others).pruned),
        {"somatize in a loop": lambda: [theirs.verdict(curve, listed) for curve in mine]},
        100,
        rounds=3,
    )
