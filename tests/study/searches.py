"""A small study, and a quiet way to run it."""

from somatize_jax import Sampler, Study
from tests.sampler.searching import PLANE, bowl


def study(n_trials=5, **settings):
    usual = {} if "strategy" in settings else {"sampler": Sampler.sobol()}
    return Study(PLANE, **{"objectives": "min", "n_trials": n_trials} | usual | settings)


def run(search, objective=lambda trial: bowl(trial.params), **settings):
    return search.optimize(objective, progress=False, **settings)


def report(search, curve, fold=None):
    """Run the next trial on a list of scores, or a mapping from label to score, and return it."""
    with search.ask() as trial:
        send(trial, curve, fold)
    return search.trials[trial.index]


def send(trial, curve, fold=None, metric="score"):
    for label, value in curve.items() if isinstance(curve, dict) else ((None, x) for x in curve):
        trial.report_metric(metric, value, label, fold=fold)
