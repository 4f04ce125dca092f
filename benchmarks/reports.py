"""Each plot and the dataframe, on 100,000 trials of a sweep and of a study that was just loaded."""

import tempfile

from benchmarks.problems import box
from benchmarks.timing import header, line, once, seconds
from somatize_jax import Sampler, Study, Training, sweep

CALLS = ["trials_dataframe", *(name for name in dir(Study) if name.startswith("plot_"))]


def step(state, trial):
    size = sum(x * x for x in trial.params.values())
    return state, (size / (1 + trial.step), trial.params["x0"])


def rows():
    yield header("100,000 trials, first call", "a sweep", "a loaded study")
    with tempfile.TemporaryDirectory() as folder:
        settings = {"goal": ["min", "min"], "store": folder, "progress": False}
        results = sweep(
            Training(lambda _: 0, step, 3), box(4), Sampler.sobol(), 100_000, **settings
        )
        for call in CALLS:
            yield line(
                f"`{call}`",
                *(seconds(once(getattr(x, call))) for x in (results, Study.load(folder))),
            )
