"""The table of schemes that the contract tests run over. A new scheme adds one row."""

import hashlib
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from somatize_jax import Budget, Curves, History, Partition, Pruner, Sampler, Samples, Space, State

FROZEN = pathlib.Path(__file__).parent / "data/digests.json"


class Family(NamedTuple):
    facade: Any
    inputs: Callable  # variant -> arguments, of the same shapes for every variant
    kernel: Callable  # (scheme, *arguments) -> arrays
    shell: Callable  # (scheme, *arguments) -> plain values
    read: Callable  # the kernel's arrays -> what the shell gives


def space(variant):
    return (
        Space()
        .real("lr", 1e-5 * (1 + variant), 0.1, log=True)
        .real("beta", 0.5, 0.999 - variant / 100, scale="reverse_log")
        .real("shift", -0.3 - variant, 1.7)
        .real("drop", 0.1, 0.7 + variant, step=0.2)
        .int("batch", 16, 512 + variant, log=True)
        .int("depth", 1, 3 + variant)
        .choice("opt", ["adam", "sgd", None])
        .real("momentum", 0, 0.99, when={"opt": ["sgd"]})
    )


def history(variant, objectives):
    """Completed, pruned, failed and running trials."""
    points = Sampler.random(variant).ask_many(space(variant), range(30))
    scores = np.stack(
        [np.log(points["lr"]) + points["shift"], points["beta"] - points["shift"]], axis=1
    )
    states = np.resize(
        [State(name).code for name in ["completed"] * 7 + ["pruned", "failed", "running"]], 30
    )
    return History.empty(space(variant)).add(points, scores[:, :objectives], states, 2)


def samples(variant):
    rng = np.random.default_rng(variant)
    return Samples(120, rng.permutation(120) % 3, np.minimum(rng.permutation(120) % 23, 17))


def curves(variant):
    rng = np.random.default_rng(variant)
    mine = np.append(0.8 + rng.random(5) * (variant % 2), 1.9 - variant)
    return Curves(mine), Curves(rng.random((9, 8)), rng.integers(5, 9, 9))


def held_out(partition, samples):
    folds = np.full((partition.repeats, samples.n), -1)
    for number, (_, test) in enumerate(partition.folds(samples)):
        folds[number * partition.repeats // partition.n_folds, test] = number
    return folds.squeeze().tolist()


def measured(variant):
    """A continuous target, and times."""
    order = np.random.default_rng(variant).permutation(120)
    return (Samples(120, order % 50 / 7, times=order % 30),)


def tagged(variant):
    sets = np.random.default_rng(variant).permutation(120) ** 2 % 31
    return (Samples(120, sets[:, None] >> np.arange(5) & 1),)


def listed(curves):
    return np.asarray(curves.values).view(np.float64)[..., 0].tolist()


def promoted(budget, scores):
    first = np.flatnonzero(
        np.resize(budget.brackets(50), 1000) == 0
    ).tolist()  # one bracket's trials
    others = {
        i: [score] * budget.min_steps for i, score in zip(first, scores.tolist(), strict=False)
    }
    return [not budget.verdict(others[i], others, trial=i, steps=50) for i in others]


def ending_curves(variant):
    """Six completed trials, and four at a rung of which two are hopeless under either goal."""
    levels = np.append(np.random.default_rng(variant).random(6), [9, -9, 8, -8])
    return Curves(levels[:, None] + np.linspace(0.1, 0, 9), [9] * 6 + [6] * 4)


def forecast_verdicts(budget, curves):
    lengths = curves.lengths.tolist()
    others = {i: curve[: lengths[i]] for i, curve in enumerate(listed(curves))}
    return [bool(budget.verdict(others[i], others, trial=i, steps=9)) for i in others]


SAMPLER = Family(
    Sampler,
    lambda variant: (space(variant), np.uint32(7 + 1000 * variant)),
    lambda sampler, space, index: sampler.draw(space, index),
    lambda sampler, space, index: sampler.ask(space, index),
    lambda points: points.point(),
)
GUIDED = Family(
    Sampler,
    lambda variant: (space(variant), np.uint32(40 + variant), history(variant, 1)),
    lambda sampler, space, index, history: sampler.draw(space, index, history),
    lambda sampler, space, index, history: sampler.ask(space, index, history),
    lambda points: points.point(),
)
SEVERAL = GUIDED._replace(
    inputs=lambda variant: (space(variant), np.uint32(40), history(variant, 2))
)
PARTITION = Family(
    Partition,
    lambda variant: (samples(variant),),
    lambda partition, samples: (partition.assign(samples), *partition.masks(samples)),
    held_out,
    lambda arrays: arrays[0].tolist(),
)
MEASURED, TAGGED = PARTITION._replace(inputs=measured), PARTITION._replace(inputs=tagged)
PRUNER = Family(
    Pruner,
    curves,
    lambda pruner, mine, others: pruner.judge(mine, others),
    lambda pruner, mine, others: pruner.verdict(listed(mine), others),
    lambda verdicts: verdicts.reason(),
)
BUDGET = Family(
    Budget,
    lambda variant: (np.random.default_rng(variant).integers(6, size=20).astype(np.float32),),
    lambda budget, scores: budget.promote(scores),
    promoted,
    lambda mask: mask.tolist(),
)

FORECASTING = Family(
    Budget,
    lambda variant: (ending_curves(variant),),
    lambda budget, curves: budget.judge(curves).pruned,
    forecast_verdicts,
    lambda mask: mask.tolist(),
)
LEARNING = GUIDED, SEVERAL, FORECASTING
"""The families whose answers repeat on one machine only."""


class Row(NamedTuple):
    family: Family
    name: str  # of variant 0
    make: Callable  # variant -> a scheme that differs from the others in no shape


def goal(variant):
    return ["min", "max"][variant % 2]


BIG = 2**63 + 5
ROWS = [
    Row(SAMPLER, "grid:4", lambda v: Sampler.grid(4)),
    Row(SAMPLER, "grid:4:shuffled:0", lambda v: Sampler.grid(4, shuffle=v * BIG % 2**64)),
    Row(SAMPLER, "random:3", lambda v: Sampler.random(3 + v * BIG % 2**64)),
    Row(SAMPLER, "halton:0", lambda v: Sampler.halton(v * BIG % 2**64)),
    Row(SAMPLER, "sobol:0", lambda v: Sampler.sobol(v * BIG % 2**64)),
    Row(
        GUIDED,
        "tpe:0:min:startup:10:candidates:24:quantile:0.15",
        lambda v: Sampler.tpe(goal(v), v, 10 + v),
    ),
    Row(GUIDED, "gp:0:min", lambda v: Sampler.gp(goal(v), v)),
    Row(GUIDED, "cmaes:0:min", lambda v: Sampler.cmaes(goal(v), v)),
    Row(SEVERAL, "nsga2:0:min+max:population:8", lambda v: Sampler.nsga2([goal(v), "max"], v, 8)),
    Row(SEVERAL, "auto:0:min+max", lambda v: Sampler.auto([goal(v), "max"], v)),
    Row(PARTITION, "kfold:5", lambda v: Partition.kfold(5)),
    Row(PARTITION, "kfold:5:shuffled:7", lambda v: Partition.kfold(5, shuffle=7 + v)),
    Row(PARTITION, "stratified:5", lambda v: Partition.stratified(5)),
    Row(PARTITION, "stratified:5:shuffled:0", lambda v: Partition.stratified(5, shuffle=v)),
    Row(PARTITION, "grouped:5", lambda v: Partition.grouped(5)),
    Row(PARTITION, "stratified-grouped:5", lambda v: Partition.stratified_grouped(5)),
    Row(PARTITION, "timeseries:5", lambda v: Partition.time_series(5, gap=v)),
    Row(PARTITION, "timeseries:5:gap:2", lambda v: Partition.time_series(5, gap=2 + v)),
    Row(
        PARTITION,
        "grouped:5:shuffled:0:first:2:repeated:3",
        lambda v: Partition.grouped(5, v).first(2).repeated(3),
    ),
    Row(PARTITION, "stratified-grouped:5:shuffled:0", lambda v: Partition.stratified_grouped(5, v)),
    Row(MEASURED, "stratified:5:bins:4", lambda v: Partition.stratified(5, bins=4 + v)),
    Row(TAGGED, "stratified:4:shuffled:0", lambda v: Partition.stratified(4, shuffle=v)),
    Row(
        MEASURED,
        "timeseries:3:window:7:test:4:first:2",
        lambda v: Partition.time_series(3, v, 7 + v, 4 + v).first(2),
    ),
    Row(PRUNER, "percentile:50:min:warmup:0:startup:5", lambda v: Pruner.median(goal(v), v)),
    Row(
        PRUNER,
        "percentile:33.3:min:warmup:1:startup:2",
        lambda v: Pruner.percentile(33.3 + v, goal(v), 1, 2 + v),
    ),
    Row(PRUNER, "threshold:lower:none:upper:1.1", lambda v: Pruner.threshold(v or None, 1.1 + v)),
    Row(PRUNER, "threshold:lower:none:upper:none", lambda v: Pruner.diverged()),
    Row(PRUNER, "patience:3:delta:0:min", lambda v: Pruner.patience(3 - v, goal(v), v / 10)),
    Row(BUDGET, "halving:3:min:from:1", lambda v: Budget.halving(goal(v), 3 + v, 1 + v)),
    Row(BUDGET, "hyperband:3:min:from:1", lambda v: Budget.hyperband(goal(v), 3 + v, 1 + v)),
    Row(FORECASTING, "auto:min", lambda v: Budget.auto(goal(v))),
]


def answer(row, variant):
    return row.family.kernel(row.make(variant), *row.family.inputs(variant))


def digests():
    """A hash of each scheme's answers, to the bit, and of a few thousand points of each sampler."""
    found = {}
    for row in ROWS:
        if row.family in LEARNING:
            continue
        answers = [answer(row, variant) for variant in range(3)]
        if row.family is SAMPLER:
            answers.append(row.make(1).draw(space(1), np.arange(4000)))
        arrays = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(answers)]
        found[row.name] = hashlib.sha256(b"".join(arrays)).hexdigest()
    return found
