"""Pruners and budgets, on curves of many sizes and forms."""

import jax
import numpy as np
import optuna
import somatize.study
import torch

from benchmarks.timing import HEADER, compare
from somatize_jax import Budget, Pruner

MEDIAN, THEIRS = Pruner.median("min"), somatize.study.Pruner.median(goal="min", startup=5)


def median(work, mine, others, listed, target=None):
    peers = {"somatize": lambda: THEIRS.verdict(mine, listed)}
    return compare(f"median `verdict`, {work}", lambda: MEDIAN.verdict(mine, others), peers, target)


def in_optuna(pruner, mine, others):
    """Optuna's verdict on `mine`, after the others have run under the same pruner."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(pruner=pruner)
    for curve in (*others, mine):
        trial = study.ask()
        for step, score in enumerate(curve, 1):
            trial.report(score, step)
        if curve is not mine:
            trial.should_prune()
            study.tell(trial, score)
    frozen = study.trials[-1]
    return {"Optuna": lambda: pruner.prune(study, frozen)}


def rows():
    yield HEADER
    rng = np.random.default_rng(0)
    others, population = rng.random((1000, 50)), rng.random((4096, 50))
    listed, curves = others.tolist(), population.tolist()
    mine = curves[0]
    yield median("1000 curves of 50 as an array", mine, others, listed, 2)
    yield median("the same as a torch tensor", mine, torch.tensor(others), listed)
    yield median("the same as lists", mine, listed, listed)
    ragged = [curve[: rng.integers(1, 51)] for curve in listed]
    yield median("1000 ragged lists, at report 10", mine[:10], ragged, ragged)
    many = rng.random((10_000, 500))
    yield median("10,000 curves of 500, at report 50", mine, many, many.tolist())
    yield median("20 lists of 50", mine, listed[:20], listed[:20])
    peers = in_optuna(optuna.pruners.MedianPruner(), mine, listed[:20])
    yield compare("the same", lambda: MEDIAN.verdict(mine, listed[:20]), peers)
    patience, peers = Pruner.patience(5, "min"), optuna.pruners.PatientPruner(None, 5)
    for curve in (mine, rng.random(5000).tolist()):
        work = f"patience `verdict`, {len(curve)} reports"
        yield compare(work, lambda c=curve: patience.verdict(c), in_optuna(peers, curve, ()))
    halving, peers = (
        Budget.halving("min", min_steps=1),
        optuna.pruners.SuccessiveHalvingPruner(1, 3),
    )
    for count in (20, 1000):
        field = [curve[:3] for curve in listed[:count]]
        yield compare(
            f"halving `verdict`, {count} others",
            lambda field=field: halving.verdict(mine[:1], field, trial=len(field), steps=27),
            in_optuna(peers, mine[:1], field),
        )
    loop = {"somatize in a loop": lambda: [THEIRS.verdict(curve, listed) for curve in curves]}
    jitted = jax.jit(MEDIAN.judge)
    for work, judge in (("`judge`", MEDIAN.judge), ("jitted `judge`", jitted)):
        yield compare(
            f"{work} of 4096 curves against 1000",
            lambda judge=judge: np.asarray(judge(population, others).pruned),
            loop,
            100,
            rounds=1,
        )
