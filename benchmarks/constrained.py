"""Searches under constraints, on public test problems whose optima are known."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks import loops
from benchmarks.timing import header, line
from somatize_jax import Sampler, Space, Study

TRIALS = 100


class Problem(NamedTuple):
    bounds: list
    measure: Callable  # the knobs' values -> the loss, and then what must be 0 or less
    optimum: float

    @property
    def space(self):
        space = Space()
        for knob, (low, high) in enumerate(self.bounds):
            space = space.real(f"x{knob}", low, high)
        return space


def gardner(x, y):
    """Gardner et al., "Bayesian Optimization with Inequality Constraints" (2014), simulation 2."""
    return math.sin(x) + y, math.sin(x) * math.sin(y) + 0.95


def gramacy(x, y):
    """Gramacy et al., "Modeling an Augmented Lagrangian for Blackbox Constrained Optimization"."""
    wave = 1.5 - x - 2 * y - 0.5 * math.sin(2 * math.pi * (x * x - 2 * y))
    return x + y, wave, x * x + y * y - 1.5


def spring(wire, coil, turns):
    """The tension and compression spring, from Coello (2000)."""
    stress = (4 * coil**2 - wire * coil) / (12566 * (coil * wire**3 - wire**4))
    return (
        (turns + 2) * coil * wire**2,
        1 - coil**3 * turns / (71785 * wire**4),
        stress + 1 / (5108 * wire**2) - 1,
        1 - 140.45 * wire / (coil**2 * turns),
        (wire + coil) / 1.5 - 1,
    )


def vessel(shell, head, radius, length):
    """The pressure vessel of Sandgren (1990), with thicknesses that are not rounded."""
    cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    cost += 3.1661 * shell**2 * length + 19.84 * shell**2 * radius
    volume = math.pi * radius**2 * length + 4 / 3 * math.pi * radius**3
    return cost, 0.0193 * radius - shell, 0.00954 * radius - head, 1_296_000 - volume


def g04(a, b, c, d, e):
    """Himmelblau's problem, which is g04 of the CEC 2006 suite."""
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    loss = 5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40792.141
    return loss, u - 92, -u, v - 110, 90 - v, w - 25, 20 - w


def g24(x, y):
    """g24 of the CEC 2006 suite."""
    first = y - 2 * x**4 + 8 * x**3 - 8 * x**2 - 2
    return -x - y, first, y - 4 * x**4 + 32 * x**3 - 88 * x**2 + 96 * x - 36


def truss(a, b):
    """The three-bar truss, from Ray and Saini (2001)."""
    under = 2**0.5 * a * a + 2 * a * b
    stresses = (2**0.5 * a + b) / under, b / under, 1 / (a + 2**0.5 * b)
    return 100 * (2 * 2**0.5 * a + b), *(2 * stress - 2 for stress in stresses)


def g09(a, b, c, d, e, f, g):
    """g09 of the CEC 2006 suite."""
    loss = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6 + 7 * f**2
    return (
        loss + g**4 - 4 * f * g - 10 * f - 8 * g,
        2 * a**2 + 3 * b**4 + c + 4 * d**2 + 5 * e - 127,
        7 * a + 3 * b + 10 * c**2 + d - e - 282,
        23 * a + b**2 + 6 * f**2 - 8 * g - 196,
        4 * a**2 + b**2 - 3 * a * b + 2 * c**2 + 5 * f - 11 * g,
    )


PROBLEMS = {
    "Gardner": Problem([(0, 6)] * 2, gardner, math.asin(0.95) - 1),
    "Gramacy": Problem([(0, 1)] * 2, gramacy, 0.599788),
    "spring": Problem([(0.05, 2), (0.25, 1.3), (2, 15)], spring, 0.0126652),
    "pressure vessel": Problem([(0.0625, 6.1875)] * 2 + [(10, 200)] * 2, vessel, 5885.3327),
    "g04": Problem([(78, 102), (33, 45)] + [(27, 45)] * 3, g04, -30665.5387),
}
# The sampler was worked out on these, and not on those above.
TUNING = {
    "g24": Problem([(0, 3), (0, 4)], g24, -5.5080133),
    "truss": Problem([(0.001, 1)] * 2, truss, 263.89584),
    "g09": Problem([(-10, 10)] * 7, g09, 680.63005),
}


def ours(problem, seed, sampler=Sampler.auto):
    def objective(trial):
        measured.append(problem.measure(*trial.params.values()))
        return dict(zip(names, measured[-1], strict=True))

    count, measured = len(problem.measure(*np.mean(problem.bounds, axis=1))), []
    names = ["score", *(f"g{at}" for at in range(1, count))]
    settings = {"sampler": sampler("min", seed), "constraints": dict.fromkeys(names[1:], (None, 0))}
    Study(problem.space, "s", "min", TRIALS, **settings).optimize(objective, progress=False)
    return measured


def theirs(problem, seed, sampler):
    def objective(trial):
        measured.append(problem.measure(*loops.suggested(trial, space)))
        for at, value in enumerate(measured[-1][1:]):
            trial.set_constraint(f"g{at}", value)
        return measured[-1][0]

    measured, space = [], problem.space
    loops.optuna_study(sampler, seed).optimize(objective, TRIALS)
    return measured


def regrets(problem, measured):
    """After each trial: the best feasible loss, less the optimum. Infinite until there is one."""
    losses = [loss if max(past) <= 0 else math.inf for loss, *past in measured]
    return np.minimum.accumulate(losses) - problem.optimum


def median_regrets(search, problem, seeds, *sampler):
    runs = [regrets(problem, search(problem, seed, *sampler)) for seed in range(seeds)]
    return np.median(runs, axis=0)


def rows():
    yield header("problem", "Optuna TPE", "Optuna GP", "`auto`", "trials to match TPE", "and GP")
    for name, problem in PROBLEMS.items():
        tpe = median_regrets(theirs, problem, 11, "TPESampler")[-1]
        gp = median_regrets(theirs, problem, 3, "GPSampler")[-1]
        found = median_regrets(ours, problem, 11)
        matched = [next(iter(np.flatnonzero(found <= peer) + 1), "never") for peer in (tpe, gp)]
        yield line(name, tpe, gp, found[-1], *matched)
