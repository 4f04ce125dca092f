"""The winners of the README's sweep and of `make example`, beside an unpruned search's."""

import pathlib
import re
import statistics

from sklearn.datasets import load_digits

from benchmarks.timing import header, line
from examples import digits_sweep
from somatize_jax import Partition, Samples, Training, sweep

SEEDS = 3


def of_the_readme():
    """The arguments that the README passes to `sweep`."""
    text = (pathlib.Path(__file__).parent.parent / "README.md").read_text()
    block = next(x for x in re.findall(r"```python\n(.*?)```", text, re.DOTALL) if "sweep(" in x)
    block = block.replace("= sweep(", "= arguments(").partition("\nprint(")[0]
    names = {"arguments": lambda *given, **settings: (*given, settings)}
    exec(block, names)
    return names["results"]


def of_the_example():
    x, y = load_digits(return_X_y=True)
    folds = Partition.stratified(3, shuffle=0).masks(Samples(len(y), classes=y))
    settings = of_the_readme()[-1] | {"n_trials": digits_sweep.TRIALS, "folds": folds}
    training = Training(digits_sweep.init, digits_sweep.step, 27)
    return training, digits_sweep.space, settings | {"data": (x / 16, y)}


def rows():
    yield header("sweep", "trials", "steps", "its winner", "unpruned trials", "their winner")
    for name, (training, space, settings) in {
        "README": of_the_readme(),
        "`make example`": of_the_example(),
    }.items():
        runs = []
        for seed in range(SEEDS):
            own = settings | {"seed": seed, "progress": False}
            pruned = sweep(training, space, **own)
            steps = sum(len(trial.metrics["score"]) for trial in pruned.trials)
            trials = -(-steps // training.steps)
            whole = sweep(training, space, **own | {"budget": None, "n_trials": trials})
            ours, theirs = (each.confirm(1, 4).trials[0].score for each in (pruned, whole))
            runs.append((steps, ours, trials, theirs))
        steps, ours, trials, theirs = map(statistics.median, zip(*runs, strict=True))
        yield line(name, settings["n_trials"], steps, f"{ours:.5g}", trials, f"{theirs:.5g}")
