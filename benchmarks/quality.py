"""How good the best point is after each trial. This also draws docs/regret.png."""

import functools
import pathlib

import numpy as np

from benchmarks import loops, problems
from benchmarks.timing import header, line
from somatize_jax import Sampler

PEER = "Optuna TPE"
SEARCHES = {
    "auto": lambda seed: functools.partial(loops.ours, Sampler.auto("min", seed)),
    "tpe": lambda seed: functools.partial(loops.ours, Sampler.tpe("min", seed)),
    PEER: lambda seed: functools.partial(loops.theirs, loops.optuna_study("TPESampler", seed)),
    "Rustuna TPE": lambda seed: functools.partial(loops.theirs, loops.rustuna_study(seed)),
    "Optuna GP": lambda seed: functools.partial(
        loops.theirs, loops.optuna_study("GPSampler", seed)
    ),
}
FEWER_SEEDS = {"Optuna GP": 1}  # it takes a hundred times as long as the others


def regrets(search, problem, seed):
    """After each trial, the true regret of the point with the best score so far."""
    rng, true, seen = np.random.default_rng(seed), [], []

    def score(numbers):
        true.append(problem.regret(numbers))
        seen.append(true[-1] + problem.noise * rng.normal())
        return seen[-1]

    search(problem.space, score, problem.trials, problem.running)
    return [true[np.argmin(seen[: trial + 1])] for trial in range(problem.trials)]


@functools.cache
def random_regret(regret, space, trials, runs):
    """Random search's median regret after as many trials."""
    points = Sampler.random(1).ask_many(space, range(runs * trials))
    return np.median(np.reshape([regret(p.numbers) for p in points], (runs, -1)).min(axis=1))


def scale(problem):
    return random_regret(
        problem.regret, problem.space, problem.trials, 101 if problem.seeds >= 20 else 11
    )


def pooled(name, family):
    curves = [
        np.log10(np.divide(regrets(SEARCHES[name](seed), problem, seed), scale(problem)) + 0.01)
        for problem in family
        for seed in range(FEWER_SEEDS.get(name, problem.seeds))
    ]
    return np.mean(curves, axis=0)


def table(families, names):
    curves = {
        title: {name: pooled(name, family) for name in names} for title, family in families.items()
    }
    yield header("tasks", *(f"`{name}`" if name.islower() else name for name in names))
    for title, found in curves.items():
        reached = {name: np.flatnonzero(found[name] <= found[PEER][-1]) for name in names}
        yield line(
            title,
            *(
                f"{found[n][-1]:.2f} ({reached[n][0] + 1 if len(reached[n]) else 'never'})"
                for n in names
            ),
        )
    return curves


def plot(curves):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(1, len(curves), figsize=(9, 3.4), sharey=True, layout="tight")
    for panel, (title, found) in zip(axes, curves.items(), strict=True):
        for name, curve in found.items():
            panel.plot(
                np.arange(1, len(curve) + 1), curve, "-" if name.islower() else "--", label=name
            )
        panel.axhline(found[PEER][-1], color="grey", linewidth=0.5)
        panel.set(title=title, xlabel="trials", ylim=(-1.8, 1))
    axes[0].set_ylabel("pooled log10 regret")
    axes[-1].legend(frameon=False)
    figure.savefig(pathlib.Path(__file__).parent.parent / "docs/regret.png", dpi=110)


def rows():
    tables = list(map(problems.table, problems.TABLES))
    bbob = [problems.bbob(*which) for which in problems.BBOB]
    plot((yield from table({"tables": tables, "BBOB": bbob}, list(SEARCHES))))
    some = [tables[1], tables[3], bbob[0], bbob[1]]
    harder = {
        "noisy scores": [problem._replace(noise=scale(problem) / 2) for problem in some],
        "a conditional space": [problems.conditional()],
        "30 knobs, of which 4 matter": list(map(problems.few_that_matter, (1, 8))),
        "8 trials running at a time": [problem._replace(running=8) for problem in some],
        "gradient boosting, 50 trials": [problems.boosting()],
    }
    yield from table(harder, ["auto", "tpe", PEER])
