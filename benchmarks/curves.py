"""Steps to a good model, on tables of real learning curves.

Each table in `tables/` has the validation loss of 7500 trainings of 27 steps, one for each point
of a grid over five knobs. Regret is the best completed trial's last loss, less the table's best.
The figure is the mean over tables and seeds of `log10(min(regret / R, 100) + 0.01)`, where `R` is
the median regret of 100 random trainings.

The constants of `Budget.auto` were chosen on `TUNING`. For other searches, tables, variants or
numbers of seeds, see `python -m benchmarks.curves --help`.
"""

import argparse
import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import pathlib
from typing import NamedTuple

import numpy as np

from benchmarks.timing import header, line
from somatize_jax import Budget, Pruner, Sampler, Space, Study, Training, sweep

TUNING, HELD_OUT = ["digits_sgd", "diabetes_adam", "cartpole"], ["friedman_cosine", "chars_mlp"]
SEEDS = 48
TRAININGS = [10, 20, 33, 50, 100]
TARGET = -0.75  # Optuna's best, after 100 trainings
VARIANTS = ["plain", "warm-up", "noisy"]


class Task(NamedTuple):
    curves: np.ndarray  # [*grid, reports]: what a search sees
    regrets: np.ndarray  # [*grid]: in units of R
    every: int  # the steps between reports

    @property
    def reports(self):
        return self.curves.shape[-1]

    @property
    def space(self):
        space = Space()
        for knob, levels in enumerate(self.regrets.shape):
            space = space.int(f"k{knob}", 0, levels - 1)
        return space


@functools.cache
def load(table, variant):
    """A table as it is, stretched to 2000 steps of which 400 say nothing, or with noise of R."""
    curves = np.load(pathlib.Path(__file__).parent / f"tables/{table}.npz")["curves"].astype(float)
    last = np.fmin(curves[..., -1], 1e30)
    unit = np.sort(last, axis=None)[int(last.size * (1 - 0.5**0.01))] - last.min()
    regrets, rng = (last - last.min()) / unit, np.random.default_rng(0)
    if variant == "noisy":
        curves = curves + unit * rng.normal(size=curves.shape)
    if variant == "warm-up":
        flat = np.nanmedian(curves[..., 0]) + unit * rng.normal(size=(*last.shape, 10))
        stretched = curves[..., np.linspace(0, 26, 40).round().astype(int)]
        return Task(np.concatenate([flat, stretched], axis=-1), regrets, every=40)
    return Task(curves, regrets, every=1)


def optuna_tpe(pruner, task, seed, reports):
    """Each search gives, for trial after trial, its point and how many reports it made."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruners = {
        None: optuna.pruners.NopPruner,
        "median": optuna.pruners.MedianPruner,
        "Hyperband": lambda: optuna.pruners.HyperbandPruner(1, task.reports, 3),
    }
    sampler = optuna.samplers.TPESampler(seed=seed)
    study = optuna.create_study(study_name=str(seed), sampler=sampler, pruner=pruners[pruner]())
    while reports > 0:
        trial = study.ask()
        point = tuple(
            trial.suggest_int(f"k{k}", 0, n - 1) for k, n in enumerate(task.regrets.shape)
        )
        for made, loss in enumerate(task.curves[point].tolist(), 1):
            if pruner:
                trial.report(loss, made)
            if np.isnan(loss) or (made < task.reports and trial.should_prune()):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, loss)
        reports -= made
        yield point, made


def study(sampler, task, seed, reports, **ending):
    search = Study(
        task.space, "curves", "min", sampler=sampler("min", seed), steps=task.reports, **ending
    )
    while reports > 0:
        trial = search.ask()
        point, made = tuple(trial.params.values()), 0
        with trial:
            for loss in task.curves[point].tolist():
                made += 1
                if ending:
                    trial.report_metric("score", loss)
                if np.isnan(loss):
                    break
            if not ending:
                trial.report_metric("score", loss)
        reports -= made
        yield point, made


class Spent(Exception):
    """Ends a sweep that has used its steps."""


def swept(sampler, task, seed, reports, **ending):
    points, made = {}, np.zeros(reports, int)

    def listen(news):
        if made.sum() >= reports and not made[news.index].any():  # a new wave
            raise Spent
        np.add.at(made, news.index, 1)
        points.update(zip(news.index.tolist(), news.metrics["point"].tolist(), strict=True))

    with contextlib.suppress(Spent):
        sweep(
            Training(start, advance, task.reports * task.every, evaluate=score, every=task.every),
            task.space,
            sampler("min", seed),
            reports // 4,
            goal={"loss": "min"},
            data=(task.curves.astype(np.float32), np.int32(task.every)),
            listener=listen,
            progress=False,
            **ending,
        )
    for index in sorted(points):
        yield np.unravel_index(int(points[index]), task.regrets.shape), made[index]


def start(trial):
    return 0


def advance(steps, trial):
    return steps + 1


def score(steps, trial):
    (curves, every), point = trial.data, 0
    for knob, levels in enumerate(curves.shape[:-1]):
        point = point * levels + trial.params[f"k{knob}"]
    return {"loss": curves.reshape(-1, curves.shape[-1])[point, steps // every - 1], "point": point}


def sobol(goal, seed):
    return Sampler.sobol(seed)


ENDINGS = {
    "no pruning": {},
    "halving": {"budget": Budget.halving("min")},
    "Hyperband": {"budget": Budget.hyperband("min")},
    "median": {"pruner": Pruner.median("min")},
    "Budget.auto": {"budget": Budget.auto("min")},
}
SEARCHES = {
    f"Optuna TPE, {pruner or 'no pruning'}": functools.partial(optuna_tpe, pruner)
    for pruner in (None, "Hyperband", "median")
} | {
    f"{name}, {ending}{suffix}": functools.partial(loop, sampler, **ENDINGS[ending])
    for name, sampler in {"Sobol": sobol, "tpe": Sampler.tpe, "auto": Sampler.auto}.items()
    for ending in ENDINGS
    for suffix, loop in {"": study, ", sweep": swept}.items()
}
SHOWN = [
    *(name for name in SEARCHES if name.startswith("Optuna")),
    "Sobol, halving",
    "auto, Hyperband",
    "auto, no pruning",
    "auto, Budget.auto",
    "auto, Budget.auto, sweep",
]


def figures(search, variant, trainings, table, seed):
    """One search's figure after each whole training's worth of steps."""
    task = load(table, variant)
    found, spent, lowest = np.full(trainings, 2.0), 0, np.inf
    for point, made in SEARCHES[search](task, seed, trainings * task.reports):
        spent += made
        if made == task.reports and task.curves[point][-1] < lowest:
            lowest = task.curves[point][-1]
            found[-(-spent // task.reports) - 1 :] = np.log10(min(task.regrets[point], 100) + 0.01)
    return found


def rows(
    searches=SHOWN, tables=TUNING + HELD_OUT, variant="plain", seeds=SEEDS, most=100, jobs=None
):
    shown = [count for count in TRAININGS if count <= most]
    yield header("trainings", *map(str, shown), f"to reach {TARGET}", "by table, over the columns")
    runs = [(table, seed) for table in tables for seed in range(seeds)]
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(jobs or os.cpu_count(), context) as pool:
        for search in searches:
            run = functools.partial(figures, search, variant, most)
            found = np.reshape(list(pool.map(run, *zip(*runs, strict=True))), (-1, seeds, most))
            mean, at = found.mean(axis=(0, 1)), np.subtract(shown, 1)
            reached = np.argmax(mean <= TARGET) + 1 if mean.min() <= TARGET else "never"
            by_table = " ".join(f"{each:.2f}" for each in found[..., at].mean(axis=(1, 2)))
            yield line(search, *(f"{each:.2f}" for each in mean[at]), reached, by_table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Steps to a good model.")
    parser.add_argument("searches", nargs="*", default=SHOWN, help="; ".join(SEARCHES))
    parser.add_argument("--tables", nargs="+", choices=TUNING + HELD_OUT, default=TUNING + HELD_OUT)
    parser.add_argument("--variant", choices=VARIANTS, default="plain")
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--most", type=int, default=100, help="how many trainings")
    parser.add_argument("--jobs", type=int, help="how many processes; by default one for each core")
    for row in rows(**vars(parser.parse_args())):
        print(row, flush=True)
