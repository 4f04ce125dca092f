"""A sweep in a folder: its finished waves in the journal, and the rest in `checkpoint.npz`."""

import functools
import hashlib
import io
import json
import math
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from somatize_jax import reason, splitmix, x64
from somatize_jax._sweep import fingerprint
from somatize_jax._sweep.device import Device
from somatize_jax._sweep.engine import Resident
from somatize_jax._sweep.plan import Aggregate, Plan
from somatize_jax._sweep.trees import Leaves
from somatize_jax.errors import StoreError
from somatize_jax.state import STATES
from somatize_jax.store import files
from somatize_jax.store import header as headers
from somatize_jax.store import journal as journals
from somatize_jax.store.state import Entry, end_entry, for_json
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.table import TrialTable

T = TypeVar("T")
Arrays = dict[str, np.ndarray]
_DAMAGE = zipfile.BadZipFile, ValueError, EOFError, LookupError, TypeError, OSError


class Checkpoint:
    """Reads and writes a sweep's folder. Of several processes, only the leading one touches it.

    Attributes:
        saved: The arrays that were last saved, with the earlier waves' under `earlier/`.
        notes: What was saved beside them, as JSON.
    """

    def __init__(self, store: files.Location, plan: Plan, device: Device) -> None:
        self.folder = files.locate(store)
        self._path, self._plan, self._device = self.folder / "checkpoint.npz", plan, device
        migrate = functools.partial(headers.migrate, self.folder)
        self._journal = journals.FileJournal(self.folder, plan.rules.new_table(plan.space), migrate)
        self.saved: Arrays = {}
        self.notes: dict[str, Any] = {}

    def hold(self, action: Callable[[], T]) -> T:
        """Open the folder and call `action`, while no other sweep may use it."""
        opened = False

        def held() -> T:
            nonlocal opened
            opened = True
            self._load(self._read)
            return action()

        if not self._device.leads:
            return held()
        try:
            with files.explained(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
            return files.FileLock(self.folder, "sweep").hold(held, None)
        except StoreError as error:
            if opened:
                raise
            if isinstance(error, files.LockBusy):
                error = StoreError(f"another process is running the sweep in {self.folder}.")
            self._device.share(str(error).encode())
            raise error from None

    @property
    def wave(self) -> range:
        """The trials of the last wave that was saved."""
        return range(*self.saved.get("wave", np.zeros(2, int)).tolist())

    def save(self, arrays: Arrays, notes: Mapping[str, Any]) -> None:
        """Replace what is saved."""
        arrays = arrays | {"notes": np.array(json.dumps(notes))}
        if self._device.leads:
            files.replace(self._path, lambda file: np.savez(file, allow_pickle=False, **arrays))

    def publish(self, table: TrialTable, rows: Rows) -> None:
        """Put a finished wave in the journal, less any of it that is there already."""

        def append() -> None:
            known, entries = self._journal.table, list[Entry]()
            for row in rows[rows >= known.n_committed].tolist():
                if row >= known.size:
                    entries.append(
                        {"do": "start", "trial": row, "point": table.point(row), "worker": None}
                    )
                entries.append(_end(table, row))
            if entries:
                self._journal.append(*entries)

        if self._device.leads:
            self._journal.write(append)

    def states(self, prefix: str, shapes: Leaves, *axes: int) -> Leaves:
        """Some saved states, whose arrays lead with `axes`."""
        states = []
        for at, like in enumerate(shapes):
            raw = self.saved.get(f"{prefix}/{at}")
            if raw is None or raw.nbytes != math.prod(axes + like.shape) * like.dtype.itemsize:
                raise self.other_code()
            states.append(raw.view(like.dtype).reshape(axes + like.shape))
        return states

    def residents(self, group: int, shapes: Leaves, lengths: np.ndarray) -> Resident | None:
        """The saved states of a group's trials, if any were saved."""
        trials = self.saved.get(f"trials/{group}")
        if trials is None or (shapes and f"state/{group}/0" not in self.saved):
            return None
        states = self.states(f"state/{group}", shapes, len(trials), self._plan.inputs.runs)
        return Resident(trials, self.saved.get(f"steps/{group}", lengths[trials]), states)

    def other_code(
        self, what: str = "init, step or evaluate, or a value that they read"
    ) -> StoreError:
        """The error for a folder whose scores were computed by something else."""
        return StoreError(
            f"{self.folder} was made with other code: {what} has changed, so the scores could not "
            "be compared. Undo the change, or use another folder."
        )

    def _load(self, read: Callable[[], Arrays]) -> None:
        if not self._device.spans_processes:
            self.saved = read()
        else:
            packed = io.BytesIO()
            try:
                np.savez(packed, allow_pickle=False, **(read() if self._device.leads else {}))
            except StoreError as error:
                packed.write(str(error).encode())
            data = self._device.share(packed.getvalue())
            if not zipfile.is_zipfile(io.BytesIO(data)):
                raise StoreError(data.decode())
            self.saved = dict(np.load(io.BytesIO(data), allow_pickle=False))
        self.notes = json.loads(self.saved.get("notes", np.array("{}")).item())

    def _read(self) -> Arrays:
        header, journal = self.folder / headers.FILE, self.folder / journals.FILE
        ours, counts = _header(self._plan), []
        if header.exists() and (stored := headers.read(self.folder))["kind"] == "sweep":
            with files.explained(journal):
                unused = not self._path.exists() and not journal.stat().st_size
                if unused:
                    header.unlink()  # it failed before it saved a score, so it binds nobody
            if not unused and stored["n_trials"] <= ours["n_trials"]:
                counts = [stored["n_trials"]]
                ours |= {
                    "n_trials": counts[0],
                    "wave": ours["wave"] and min(ours["wave"], counts[0]),
                }
                ours = dict.fromkeys(stored) | ours
        headers.establish(self.folder, ours)
        table = self._journal.read(lambda: self._journal.table)
        if not table.size and not self._path.exists():
            return {}
        with files.explained(self._path), self._path.open("rb") as file:
            try:
                saved = dict(np.load(file, allow_pickle=False))
                start = saved["wave"][0]
            except _DAMAGE as error:
                raise StoreError(
                    f"{self._path} is damaged: {error!r}. Study.load still reads the waves "
                    "that had finished. To go on, put the file back, or use another folder."
                ) from None
        if table.n_committed < start:
            raise StoreError(
                f"{journal} lacks trials before {start}, which {self._path.name} follows."
            )
        notes = {"counts": counts} | json.loads(saved.get("notes", np.array("{}")).item())
        if max(notes["counts"], default=0) > self._plan.n_trials:
            raise StoreError(
                f"{self.folder} was made with n_trials {max(notes['counts'])}, not "
                f"{self._plan.n_trials}. A sweep can only grow."
            )
        earlier = {f"earlier/{name}": x for name, x in columns(table, np.arange(start)).items()}
        return saved | earlier | {"notes": np.array(json.dumps(notes))}


def columns(table: TrialTable, rows: Rows) -> Arrays:
    """All that a table knows of some trials, by name."""
    failed = sorted(table.errors.keys() & set(rows.tolist()))
    arrays = {
        "numbers": table.numbers(rows),
        "states": table.states[rows],
        "lengths": table.report_counts(rows),
        "all_scores": table.scores[rows],
        "fold_scores": table.fold_scores.matrix(rows),
        "durations": table.durations[rows],
        "started": table.started[rows],
        "reasons": table.reasons[rows, reason.CODE].astype(np.int32),
        "evidence": x64.to_pairs(table.reasons[rows, reason.VALUE :]),
        "kinds": np.array(table.kinds),
        "errors": np.array(json.dumps([[row, table.errors[row]] for row in failed])),
    }
    for (metric, _), column in table.curves.items():
        arrays |= {f"metric/{metric}": column.matrix(rows), f"reported/{metric}": column.has(rows)}
    return arrays


def fill(table: TrialTable, rows: Rows, saved: Arrays, prefix: str = "") -> None:
    """Put back what `columns` gave, in rows that have their points and room for their reports."""
    saved = {name.removeprefix(prefix): x for name, x in saved.items() if name.startswith(prefix)}
    lengths, kinds = saved["lengths"], saved.get("kinds", np.array(reason.KINDS)).tolist()
    table.states[rows], table.scores[rows] = saved["states"], saved["all_scores"]
    table.scored[rows], table.durations[rows] = lengths > 0, saved["durations"]
    table.started[rows] = saved.get("started", 0)
    codes = np.array(list(map(table.kind_code, kinds)))[saved["reasons"]]
    table.reasons[rows] = np.column_stack([codes, lengths, x64.from_pairs(saved["evidence"])])
    table.errors.update(json.loads(saved.get("errors", np.array("[]")).item()))
    table.fold_scores.put(rows[lengths > 0], 0, saved["fold_scores"][lengths > 0])
    for (metric, _), column in table.curves.items():
        for length in set(lengths.tolist()) - {0}:
            same = (lengths == length) & column.has(rows)
            if same.any():
                column.put(rows[same], 0, saved[f"metric/{metric}"][same, :length])


def raw(prefix: str, states: Leaves) -> Arrays:
    """States as `.npz` can hold them, which for bfloat16 and its kind is as unsigned ints."""
    each = map(np.ascontiguousarray, states)
    return {
        f"{prefix}/{at}": x if x.dtype.kind in "biufc" else x.view(f"u{x.itemsize}")
        for at, x in enumerate(each)
    }


def _end(table: TrialTable, row: int) -> Entry:
    scores = table.scores[row].tolist() if table.scored[row] else None
    entry = end_entry(
        table, row, STATES[table.states[row]], table.durations.item(row), scores, table.reasons[row]
    )
    reported = {metric: column for (metric, _), column in table.curves.items() if column.has(row)}
    entry["metrics"] = {
        metric: for_json(column.values(row).tolist()) for metric, column in reported.items()
    }
    entry["fold_scores"] = for_json(table.fold_scores.values(row).tolist())
    if row in table.errors:
        entry["error"] = table.errors[row]
    if row in table.schedules:
        entry["schedule"] = [[report, str(point)] for report, point in table.schedules[row]]
    return entry


def _header(plan: Plan) -> headers.Header:
    inputs, rules = plan.inputs, plan.rules
    fixed = {
        "sampler": plan.source_name,
        "seed": splitmix.seed(inputs.shared.key),
        "data": fingerprint.of_arrays(inputs.shared.data, inputs.data.leaves),
        "folds": fingerprint.of_arrays(inputs.shared.folds, inputs.fold.leaves),
        "repeats": inputs.repeats,
        "n_trials": plan.n_trials,
        "wave": plan.wave and min(plan.wave, plan.n_trials),
        "pruner": list(map(str, rules.pruners)),
        "stop": list(map(str, rules.stops)),
        "static": plan.groups.static,
    }
    if plan.training.every > 1:
        fixed["every"] = [plan.training.every, plan.training.steps]
    if plan.aggregate is not Aggregate.MEAN:
        fixed["aggregate"] = plan.aggregate
    if plan.warm_start:
        text = json.dumps(plan.warm_start.for_json(plan.space))
        fixed["warm_start"] = hashlib.sha256(text.encode()).hexdigest()[:32]
    if inputs.batches:
        fixed["batches"] = fingerprint.of_arrays(inputs.first_batch, inputs.batch.leaves)
    return headers.describe(plan.space, rules, fixed)
