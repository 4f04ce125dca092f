"""Whole searches, each in a new process, so that compilation counts."""

import statistics

from benchmarks import long_runs
from benchmarks.timing import HEADER, Row, fresh

PEERS = {
    "optuna": "Optuna's halving, same jitted step",
    "torch": "Optuna's halving, torch",
    "vmap": "one plain `vmap`",
    "hyperoptax": "hyperoptax",
}
TARGETS = {
    "logistic": {"optuna": 10, "vmap": 7, "hyperoptax": None},
    "mlp": {"optuna": 2, "torch": 15, "hyperoptax": None},
    "transformer": {"optuna": None, "vmap": None},
    "cnn": {"optuna": None},  # a plain `vmap` of its convolutions takes a CPU ten minutes
}
ON_ACCELERATORS = {task: {"optuna": None, "vmap": None} for task in (*TARGETS, "wide")}
SEEDS = 3


def run(library, task, seeds, *trials):
    runs = [fresh("benchmarks.searches", library, task, seed, *trials) for seed in range(seeds)]
    medians = {key: statistics.median(one[key] for one in runs) for key in runs[0]}
    scores = sorted(one["best"] for one in runs)
    spread = f" ({scores[0]:.4f} to {scores[-1]:.4f})" * (seeds > 1)
    return medians | {"scores": f"{medians['best']:.4f}{spread}"}


def rows():
    yield HEADER
    accelerated = run("ours", "logistic", 1, 1)["accelerated"]
    for task, targets in (ON_ACCELERATORS if accelerated else TARGETS).items():
        ours = run("ours", task, SEEDS)
        for peer, target in targets.items():
            theirs = run(peer, task, SEEDS if target and peer == "optuna" else 1)
            note = f"best loss {ours['scores']} against {theirs['scores']}"
            yield Row(
                f"{task} sweep", ours["seconds"], PEERS[peer], theirs["seconds"], target, note=note
            )
        yield Row(f"{task} sweep, run again", ours["warm"], "our first run", ours["seconds"])
    by_hand = fresh("benchmarks.long_runs", "vmap")["seconds"]
    for way in list(long_runs.WAYS)[1:]:
        taken, target = (
            fresh("benchmarks.long_runs", way)["seconds"],
            0.5 if way == "nothing pruned" else None,
        )
        yield Row(
            f"64 trials of 30,000 steps, {way}", taken, "a `vmap` of a `scan`", by_hand, target
        )
    small, large = (run("ours", "logistic", 1, trials) for trials in (10_000, 100_000))
    note = f"peak memory {large['bytes'] / 2**30:.2f} GiB"
    yield Row(
        "100,000 logistic trials",
        large["seconds"],
        "10 times our 10,000",
        10 * small["seconds"],
        1,
        note=note,
    )
