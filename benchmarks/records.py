"""What a study's record costs, and a soak in which workers are killed at random."""

import collections
import json
import pathlib
import random
import subprocess
import sys
import tempfile
import time

from benchmarks.problems import box
from benchmarks.timing import HEADER, Row, fresh, header, line, once, peak_memory
from somatize_jax import Sampler, Study

SPACE, LARGE = box(4), 100_000
WORKERS, TRIALS, KILLS = 8, 5000, 100


def sphere(values):
    return sum(x * x for x in values)


def ours(folder, trials, pause=0.0):
    def objective(trial):
        if pause:
            trial.report_metric("score", 0.0, 0)
            time.sleep(pause)
        return sphere(trial.params.values())

    study = Study(SPACE, objectives="min", n_trials=trials, sampler=Sampler.random(), store=folder)
    study.optimize(objective, progress=False)


def optuna_study(folder, sampler="RandomSampler", pruner=None):
    import optuna
    from optuna.storages import journal

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = folder and journal.JournalStorage(journal.JournalFileBackend(f"{folder}/journal.log"))
    sampler = getattr(optuna.samplers, sampler)(seed=0)
    return optuna.create_study(
        storage=storage, sampler=sampler, pruner=pruner, study_name="s", load_if_exists=True
    )


def theirs(folder, trials):
    names = SPACE.names()
    optuna_study(folder).optimize(
        lambda t: sphere(t.suggest_float(n, -5, 5) for n in names), trials
    )


def enlarge(folder, trials, size=LARGE):
    """Repeat the trials in Optuna's journal, which would take minutes to write one by one."""
    journal = pathlib.Path(folder, "journal.log")
    _, *entries = map(json.loads, journal.read_text().splitlines())
    with journal.open("a") as file:
        for offset in range(trials, size, trials):
            for entry in entries:
                moved = {"trial_id": entry["trial_id"] + offset} if "trial_id" in entry else {}
                print(json.dumps(entry | moved), file=file)


def opened(library, folder):
    if library == "optuna":
        import optuna  # noqa: F401 - before the clock starts
    began = time.perf_counter()
    study = Study.load(folder) if library == "ours" else optuna_study(folder)
    study.best_trial.params  # noqa: B018
    return {"seconds": time.perf_counter() - began, "bytes": peak_memory()}


def soak(folder):
    def start():
        return subprocess.Popen([sys.executable, "-m", "benchmarks.records", "work", folder])

    rng, workers, kills = random.Random(0), [start() for _ in range(WORKERS)], 0
    study = Study(SPACE, objectives="min", store=folder)
    while kills < KILLS and len(study.trials) < TRIALS:
        time.sleep(rng.uniform(0, 0.1))
        beating = {path.name.split("-")[1] for path in pathlib.Path(folder).glob("workers/*")}
        working = [at for at, worker in enumerate(workers) if str(worker.pid) in beating]
        if working and len(study.trials) > kills * 0.9 * TRIALS / KILLS:
            workers[at := rng.choice(working)].kill()
            workers[at].wait()
            workers[at], kills = start(), kills + 1
    failures = sum(worker.wait() != 0 for worker in workers)
    entries = list(map(json.loads, pathlib.Path(folder, "journal.jsonl").read_text().splitlines()))
    ends = collections.Counter(entry["trial"] for entry in entries if entry["do"] == "end")
    right = sum(
        (t.state, ends[t.index], t.score)
        == ("completed", 1, sphere(Sampler.random().ask(SPACE, t.index).values()))
        for t in study.trials
    )
    if (right, failures) != (TRIALS, 0):
        raise SystemExit(
            f"the soak failed: {right} trials are right, and {failures} workers raised"
        )
    return WORKERS, kills, sum(entry["do"] == "back" for entry in entries), f"{right} of {TRIALS}"


def rows():
    yield HEADER
    with tempfile.TemporaryDirectory() as root:
        ours(None, 10), theirs(None, 10)
        for stored, peer in ((False, "Optuna in memory"), (True, "Optuna's journal file")):
            folders = [tempfile.mkdtemp(dir=root) if stored else None for _ in range(3)]
            small, other, large = (
                once(lambda run=run, folder=folder, trials=trials: run(folder, trials)) / trials
                for run, folder, trials in zip(
                    (ours, theirs, ours), folders, (1000, 1000, LARGE), strict=True
                )
            )
            where = "a folder" if stored else "memory"
            yield Row(f"`Study` in {where}, each of 1000 trials", small, peer, other, 2)
            yield Row(f"`Study` in {where}, each of 100,000", large, "our own at 1000", small)
        enlarge(folders[1], 1000)
        own, other = (
            fresh("benchmarks.records", "ours", folders[2]),
            fresh("benchmarks.records", "optuna", folders[1]),
        )
        note = f"peak {own['bytes'] / 2**30:.2f} GiB against {other['bytes'] / 2**30:.2f}"
        yield Row(
            "opening 100,000 trials",
            own["seconds"],
            "Optuna's journal file",
            other["seconds"],
            2,
            note=note,
        )
        yield header("workers", "kills", "trials run again", "completed once, with the right score")
        yield line(*soak(tempfile.mkdtemp(dir=root)))


if __name__ == "__main__":
    job, folder = sys.argv[1:]
    ours(folder, TRIALS, pause=0.05) if job == "work" else print(json.dumps(opened(job, folder)))
