"""Sweeps of awkward shapes: few trials, many groups, many waves, pruners and a store."""

import functools
import tempfile

import jax
import jax.numpy as jnp
import optuna
from sklearn import datasets

from benchmarks import loops, records, spaces
from benchmarks.loops import RANDOM, TPE
from benchmarks.timing import HEADER, Row, once
from somatize_jax import Budget, Pruner, Space, Training, sweep

STEPS = 27
X, Y = datasets.load_diabetes(return_X_y=True)
DATA = (X / X.std(axis=0)).astype("float32"), ((Y - Y.mean()) / Y.std()).astype("float32")
PLAIN = Space().real("lr", 1e-3, 1, log=True).real("l2", 1e-6, 0.1, log=True)
HALVING = (
    {"budget": Budget.halving("min", min_steps=1)},
    lambda: optuna.pruners.SuccessiveHalvingPruner(1, 3),
)
MEDIAN = {"pruner": Pruner.median("min")}, optuna.pruners.MedianPruner
PATIENCE = (
    {"stop": Pruner.patience(3, "min", 1e-3)},
    lambda: optuna.pruners.PatientPruner(None, 3, 1e-3),
)
NEVER = {}, optuna.pruners.NopPruner


def init(width):
    return jnp.sin(jnp.arange(10.0 * width)).reshape(10, width) / 3, jnp.zeros(width)


def step(weights, lr, l2, data):
    """A gradient step of a network with one hidden layer, scored on the rows past the first 300."""

    def loss(weights, rows):
        return jnp.mean((jnp.tanh(data[0][rows] @ weights[0]) @ weights[1] - data[1][rows]) ** 2)

    gradient = jax.grad(loss)(weights, slice(300))
    weights = jax.tree.map(lambda w, g: w - lr * (g + l2 * w), weights, gradient)
    return weights, loss(weights, slice(300, None))


def ours(space, trials, sampler, **settings):
    training = Training(
        lambda trial: init(trial.params.get("width", 8)),
        lambda state, trial: step(state, trial.params["lr"], trial.params["l2"], trial.data),
        STEPS,
    )
    static = {"width"} & set(space.names())
    settings |= {"goal": "min", "data": DATA, "static": static}
    return sweep(training, space, sampler, trials, **settings).best_trial


def theirs(space, trials, study, jitted):
    data = jax.device_put(DATA)

    def objective(trial):
        params = dict(zip(space.names(), loops.suggested(trial, space), strict=True))
        state = jitted[0](params.get("width", 8))
        for number in range(1, STEPS + 1):
            state, score = jitted[1](state, params["lr"], params["l2"], data)
            trial.report(score := float(score), number)
            if score != score or trial.should_prune():
                raise optuna.TrialPruned
        return score

    study.optimize(objective, trials)


def row(work, trials, ending, space=PLAIN, samplers=RANDOM, stored=False, **settings):
    """Both sides run twice, and the first time with nothing compiled."""
    jax.clear_caches()
    jitted = jax.jit(init, static_argnums=0), jax.jit(step)

    def run(mine):
        with tempfile.TemporaryDirectory() as folder:
            store = folder if stored else None
            if mine:
                given = settings | ending[0] | {"store": store, "progress": False}
                ours(space, trials, samplers[0], **given)
            else:
                theirs(space, trials, records.optuna_study(store, samplers[1], ending[1]()), jitted)

    first, warm, cold, again = (once(functools.partial(run, mine)) for mine in (1, 1, 0, 0))
    note = f"first call {cold / first:.2g}x"
    return Row(f"{trials} trials, {work}", warm, "Optuna", again, first=first, note=note)


def rows():
    yield HEADER
    yield row("halving", 32, HALVING)
    yield row("halving", 1024, HALVING)
    yield row("halving, 32 static groups", 1024, HALVING, PLAIN.int("width", 1, 32))
    yield row("halving, 200 knobs", 256, HALVING, PLAIN.merge(records.box(198)))
    yield row("halving, conditional", 1024, HALVING, PLAIN.merge(spaces.conditional(8)))
    yield row("halving, `tpe`", 1024, HALVING, samplers=TPE)
    yield row("halving in 128 waves", 1024, HALVING, wave=8)
    yield row("halving in a folder", 1024, HALVING, stored=True)
    yield row("median", 1024, MEDIAN)
    yield row("median in waves of 1", 256, MEDIAN, wave=1)
    yield row("patience", 1024, PATIENCE)
    yield row("nothing pruned", 1024, NEVER)
