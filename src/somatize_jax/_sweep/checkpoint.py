"""A sweep in a folder: finished waves in the journal, and the wave in hand in `checkpoint.npz`."""

import hashlib
import math
import os
from typing import Any

import filelock
import jax
import numpy as np

from somatize_jax import splitmix
from somatize_jax._sweep.cohort import Cohort
from somatize_jax._sweep.job import Best
from somatize_jax._sweep.ledger import Ledger
from somatize_jax._sweep.plan import Plan
from somatize_jax._sweep.program import Program
from somatize_jax._sweep.trees import Skeleton
from somatize_jax.errors import StoreError
from somatize_jax.store import folder as folders
from somatize_jax.store import header as headers
from somatize_jax.store.book import Entry, ending, number


class Checkpoint:
    """Saves a sweep after each rung and wave, and holds what was last saved."""

    def __init__(self, store: str | os.PathLike[str], plan: Plan) -> None:
        self._folder = folder = folders.located(store)
        self._path, self._lock = folder / "checkpoint.npz", folders.lock(folder, "sweep")
        with folders.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(timeout=0)
            except filelock.Timeout:
                raise StoreError(f"another process is running the sweep in {folder}.") from None
        try:
            self._open(plan)
        except BaseException:
            self.close()
            raise

    def _open(self, plan: Plan) -> None:
        header, journal = self._folder / headers.FILE, self._folder / folders.JOURNAL
        if header.exists() and headers.read(self._folder).get("kind") == "sweep":
            with folders.writing(self._folder):
                if not self._path.exists() and not journal.stat().st_size:
                    header.unlink()  # it failed before it saved a score, so it binds nobody
        self._journal = folders.Folder.open(self._folder, plan.source.space, _header(plan))
        self._saved: dict[str, np.ndarray] = {}
        if self._path.exists():
            with np.load(self._path, allow_pickle=False) as saved:
                self._saved = dict(saved)

    def close(self) -> None:
        """Let another process run the sweep."""
        self._lock.release()

    @property
    def wave(self) -> range:
        """The trials of the last wave that was saved."""
        return range(*self._saved.get("wave", np.zeros(2, int)).tolist())

    def save(
        self, ledger: Ledger, wave: range, cohorts: dict[int, Cohort], best: Best | None
    ) -> None:
        """Keep a wave's rows, its survivors' states, and the best trial's."""
        arrays = {"wave": np.array([wave.start, wave.stop])} | ledger.columns(wave)
        for group, cohort in cohorts.items():
            arrays[f"trials/{group}"] = cohort.trials
            arrays |= _raw(f"state/{group}", cohort.arrays or [])
        if best:
            arrays |= {"best": np.array(best.trial)} | _raw("best", best.state)
        with folders.writing(self._folder):
            folders.replace(self._path, lambda file: np.savez(file, allow_pickle=False, **arrays))

    def publish(self, ledger: Ledger, wave: range) -> None:
        """Put a finished wave in the journal, less any of it that is there already."""
        with self._journal as book:
            entries: list[Entry] = []
            for trial in map(ledger.trial, range(max(wave.start, len(book.ended)), wave.stop)):
                if trial.index not in book.rows:
                    entries.append(
                        {"do": "start", "trial": trial.index, "point": trial.params, "worker": None}
                    )
                scores = np.ravel(trial.score).tolist()
                entry = ending(trial.index, trial.state, trial.duration, scores, trial.reason)
                entry["metrics"] = {name: list(map(number, x)) for name, x in trial.metrics.items()}
                entries.append(entry | {"fold_scores": list(map(number, trial.fold_scores))})
            if entries:
                self._journal.append(*entries)

    def restore(self, ledger: Ledger) -> None:
        """Fill in the rows of every saved trial."""
        with self._journal as book:
            if len(book.ended) < self.wave.start:
                raise StoreError(
                    f"the journal in {self._folder} lacks trials before {self.wave.start}."
                )
            for index in range(self.wave.start):
                ledger.enter(book.trial(index))
        ledger.fill(self.wave, self._saved)

    def cohort(self, group: int, program: Program, trials: np.ndarray) -> Cohort:
        """A group's running trials with their saved states, or with none if those were not kept."""
        if not np.array_equal(self._saved.get(f"trials/{group}", ()), trials) or not len(trials):
            return Cohort.of(trials)
        return Cohort.of(trials, self._state(f"state/{group}", program, len(trials)) or None)

    def best(self, programs: list[Program], members: np.ndarray) -> Best | None:
        """The best trial that was saved."""
        if "best" not in self._saved:
            return None
        program = programs[members[index := int(self._saved["best"])]]
        return Best(index, program, self._state("best", program))

    def _state(self, prefix: str, program: Program, *axes: int) -> list[Any]:
        like, axes = program.model.state, (*axes, program.model.common.runs)
        state: list[Any] = []
        while (raw := self._saved.get(f"{prefix}/{len(state)}")) is not None:
            array = like[len(state) % len(like)] if like else None
            if array is None or raw.nbytes != math.prod(axes + array.shape) * array.dtype.itemsize:
                raise StoreError(
                    f"the states in {self._folder} are of another model. Use another folder."
                )
            state.append(raw.view(array.dtype).reshape(axes + array.shape))
        return state


def _header(plan: Plan) -> headers.Header:
    training, rules, source, common, groups, schedule = plan
    key, data, folds = common.arrays
    fixed = {
        "sampler": str(source),
        "seed": splitmix.seed(key),
        "data": _digest(data, common.data),
        "folds": _digest(folds, common.fold),
        "repeats": common.repeats,
        "n_trials": source.count,
        "wave": schedule.wave,
        "pruner": list(map(str, rules.pruners)),
        "stop": list(map(str, rules.stops)),
        "static": groups.static,
    }
    return headers.describe(source.space, rules, training.steps, fixed)


def _digest(arrays: list[Any], skeleton: Skeleton) -> str:
    """A hash of a pytree's arrays and of its plain values."""
    found = hashlib.sha256(
        repr([x for x in skeleton.leaves if isinstance(x, str | int | float)]).encode()
    )
    for array in map(np.asarray, arrays):
        found.update(f"{array.dtype}{array.shape}".encode())
        found.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return found.hexdigest()[:32]


def _raw(prefix: str, arrays: list[Any]) -> dict[str, np.ndarray]:
    """Arrays as `.npz` can hold them, which for bfloat16 and its kind is as unsigned ints."""
    each = map(np.ascontiguousarray, jax.device_get(arrays))
    return {
        f"{prefix}/{at}": x if x.dtype.kind in "biufc" else x.view(f"u{x.itemsize}")
        for at, x in enumerate(each)
    }
