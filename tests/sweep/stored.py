"""A sweep that is killed after so many saves: `python -m tests.sweep.stored FOLDER KIND SAVES`."""

import os
import pathlib
import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np

from somatize_jax import Budget, Pruner, Sampler, Training
from tests.sampler.searching import PLANE, bowl
from tests.sweep.toys import sweep

KINDS = {
    "halving": {"sampler": Sampler.sobol(), "budget": Budget.halving("min", min_steps=1)},
    "pbt": {"sampler": Sampler.sobol(), "budget": Budget.pbt("min", every=2)},
    "waves": {
        "sampler": Sampler.tpe("min", startup=4),
        "budget": Budget.hyperband("min"),
        "pruner": Pruner.percentile(80, "min", startup=2),
        "score": "best",
    },
}


def step(state, trial):
    walk = state["walk"] + jax.random.randint(trial.key, (), -4, 4) / 64
    score = jnp.round(bowl(trial.params) * 1024) / 1024 + walk + trial.fold * trial.data
    return {"walk": walk, "half": state["half"] + 1}, {
        "score": score + len(trial.params["c"]) / 8,
        "walk": walk,
    }


def run(kind, **changes):
    training = Training(lambda trial: {"walk": 0.0, "half": jnp.zeros(2, jnp.bfloat16)}, step, 9)
    settings = (
        {"n_trials": 30, "folds": np.arange(2.0), "data": np.float32(0.5)} | KINDS[kind] | changes
    )
    return sweep(training, PLANE.choice("c", ["a", "bb"]), **settings)


if __name__ == "__main__":
    folder, kind, saves = sys.argv[1:]
    left, replace = iter(range(int(saves))), pathlib.Path.replace

    def replace_until_killed(path, target):
        replace(path, target)
        if target.suffix == ".npz" and next(left) == int(saves) - 1:
            os.kill(os.getpid(), signal.SIGKILL)

    pathlib.Path.replace = replace_until_killed
    run(kind, store=folder)
