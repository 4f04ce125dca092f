"""The MLP sweep on a small allowance of steps, which is the same for every search of a seed."""

import functools

import numpy as np

from benchmarks import searches
from benchmarks.tasks import STEPS, TASKS
from benchmarks.timing import header, line
from somatize_jax import Budget, Sampler

SEEDS, TASK = 10, TASKS["mlp"]._replace(trials=147)  # three cycles of Hyperband's brackets


def best_and_steps(results):
    return results.best_trial.score, sum(len(trial.metrics["score"]) for trial in results.trials)


def optuna_within(scores, seed, allowed):
    import optuna

    def stop(study, _):
        if sum(len(trial.intermediate_values) for trial in study.get_trials(False)) >= allowed:
            study.stop()

    sampler, pruner = (
        optuna.samplers.TPESampler(seed=seed),
        optuna.pruners.HyperbandPruner(1, STEPS, 3),
    )
    endless = TASK._replace(trials=10_000)
    return searches.with_optuna(endless, seed, scores, sampler, pruner, callbacks=[stop]).best_value


def rows():
    prepared, found, allowances = searches.prepare(TASK), {}, []
    scores = searches.jitted_scores(TASK, *prepared)
    for seed in range(SEEDS):
        spent = []
        for name in ("auto", "tpe"):
            sampler = functools.partial(getattr(Sampler, name), "min")
            best, steps = searches.ours(
                TASK, *prepared, seed, sampler, Budget.hyperband, best_and_steps
            )
            found.setdefault(f"`{name}` with Hyperband", []).append(best)
            spent.append(steps)
        allowances.append(allowed := max(spent))
        plain = TASK._replace(trials=-(-allowed // STEPS))
        found.setdefault("random search", []).append(
            searches.ours(plain, *prepared, seed, Sampler.random, None)
        )
        found.setdefault("Optuna's TPE with Hyperband", []).append(
            optuna_within(scores, seed, allowed)
        )
    yield header(
        f"MLP, about {np.mean(allowances):.0f} steps in all", "mean best loss", "standard error"
    )
    for name, losses in found.items():
        yield line(name, f"{np.mean(losses):.4f}", f"{np.std(losses, ddof=1) / SEEDS**0.5:.4f}")
