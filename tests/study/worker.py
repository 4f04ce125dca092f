"""A worker that misbehaves to order: `python -m tests.study.worker FOLDER HOW`."""

import ctypes
import json
import os
import resource
import signal
import sys
import time

from somatize_jax import Sampler, Space, StoreError, Study

SPACE = Space().int("x", 0, 5).choice("c", ["a", None, (1, 2)])


def study(store=None, **changes):
    settings = {"objectives": [("loss", "min")], "sampler": Sampler.grid(6), "store": store}
    return Study(SPACE, **settings | changes)


def score(trial):
    return float(trial.params["x"] + len(str(trial.params["c"])))


def finish(folder, **changes):
    """Run what is left, and return the attempt and last step of each trial that was run."""
    seen = {}

    def objective(trial):
        seen[trial.index] = trial.attempt, trial.last_step
        return score(trial)

    study(folder, **{"lease": 1e5} | changes).optimize(objective, progress=False)
    return seen


def notes_its_seed(trial):
    trial.note(seed=trial.seed, formula="=1+1")
    return 0.0


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def dies_once_at_3(trial):
    trial.report_metric("loss", 9.0, 0)
    if (trial.index, trial.attempt) == (3, 1):
        die()
    return score(trial)


def main(folder, how):
    def objective(trial):
        if how == "broken":
            raise RuntimeError("the GPU fell off the bus")
        if trial.index == 3 and how != "fine":
            if how == "poisoned":
                die()
            trial.report_metric("loss", 9.0, 0)
            if how == "torn":
                with open(f"{folder}/journal.jsonl", "a") as journal:
                    journal.write(json.dumps({"do": "end", "trial": 3, "state": "failed"})[:-9])
            if how == "forks" and not os.fork():
                time.sleep(600)
            if how == "full":
                signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
                room = os.path.getsize(f"{folder}/journal.jsonl") + 20
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
                return score(trial)
            (trial.dir / "reached").touch()
            if how == "stalls":
                os.kill(os.getpid(), signal.SIGSTOP)
                return -1.0
            if how == "holds the GIL":
                ctypes.PyDLL(None).sleep(600)
            time.sleep(600) if how.endswith("waits") else die()
        time.sleep(0.02 * (how == "fine"))
        return score(trial)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    if how == "asks and waits":
        search = study(folder)
        while trial := search.ask():
            search.tell(trial, objective(trial))
    try:
        study(folder, lease=0.6).optimize(objective, progress=False)
    except StoreError as error:
        os._exit(28 if "recorded before is safe" in str(error) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
