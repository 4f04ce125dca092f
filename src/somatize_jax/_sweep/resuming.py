"""Saving a sweep's work in its checkpoint, and taking it up again if the code is still the same."""

import contextlib
from typing import Any

import numpy as np

from somatize_jax._sweep import checkpoint, fingerprint
from somatize_jax._sweep.checkpoint import Checkpoint
from somatize_jax._sweep.engine import Engine
from somatize_jax._sweep.job import Context
from somatize_jax._sweep.lineage import Lineage
from somatize_jax._sweep.replay import replay

_PROBES, _TOLERANCE = 4, 0.01


class Saver:
    """Moves a sweep's table, states and lineage to and from a `Checkpoint`."""

    def __init__(
        self, store: Checkpoint, context: Context, engine: Engine, lineage: Lineage
    ) -> None:
        self.store, self._engine, self._lineage = store, engine, lineage
        self._plan, self._recorder = context.plan, context.recorder
        self._table = context.recorder.table
        self._code: dict[str, Any] = fingerprint.environment(context.device) | {"programs": []}
        self._code["schemes"] = fingerprint.of_schemes(self._plan)
        with contextlib.suppress(Exception):  # it meets any object at all, and is only a fallback
            self._code["source"] = fingerprint.of_source(self._plan)

    def save(self, wave: range) -> None:
        """Keep the rows of the wave in hand, its running trials' states, and the best states."""
        engine, rows = self._engine, np.arange(wave.start, wave.stop)
        arrays = {"wave": np.array([wave.start, wave.stop])} | checkpoint.columns(self._table, rows)
        for group in range(len(engine.programs)):
            if resident := engine.residents(group):
                arrays |= {f"trials/{group}": resident.trials, f"steps/{group}": resident.steps}
                arrays |= checkpoint.raw(f"state/{group}", resident.states)
        for place, (trial, state) in enumerate(engine.kept.items()):
            arrays |= {_best(place): np.array(trial)} | checkpoint.raw(_best(place), state)
        notes = {
            "counts": sorted({*self.store.notes.get("counts", ()), self._plan.n_trials}),
            "code": self._traced_code(),
            "lineage": self._lineage.for_json(),
            "batch": self.store.notes.get("batch"),
        }
        if latest := engine.loader.latest:
            notes["batch"] = latest[0], fingerprint.of_arrays(latest[1], ())
        self.store.save(arrays, notes)

    def restore(self) -> None:
        """Take up what was saved. The table must have the saved trials' points and groups."""
        store, engine, table, wave = self.store, self._engine, self._table, self.store.wave
        same = self._same_code()
        if same is False:
            raise store.other_code()
        try:
            if wave.start:
                checkpoint.fill(table, np.arange(wave.start), store.saved, "earlier/")
            checkpoint.fill(table, np.arange(wave.start, wave.stop), store.saved)
        except KeyError:  # a metric
            raise store.other_code() from None
        table.commit(np.arange(wave.start))
        if "lineage" in store.notes:
            self._lineage.restore(store.notes["lineage"])
        if same is None and not self._first_reports_recur():
            raise store.other_code()
        for group, program in enumerate(engine.programs):
            if resident := store.residents(group, program.leaves, self._recorder.lengths):
                engine.restore(group, resident)
        while (name := _best(len(engine.kept))) in store.saved:
            trial = store.saved[name].item()
            shapes = engine.programs[engine.members[trial]].model.state
            engine.kept[trial] = store.states(name, shapes, self._plan.inputs.runs)
        store.saved = {"wave": store.saved["wave"]}

    def _traced_code(self) -> dict[str, Any]:
        known = self._code["programs"]
        known += [
            fingerprint.of_program(each.model) for each in self._engine.programs[len(known) :]
        ]
        return self._code

    def _same_code(self) -> bool | None:
        """Whether the code is that which made the folder, or None if no digest can tell."""
        saved, ours = self.store.notes.get("code"), self._traced_code()
        if saved is None:
            return None
        batch = self.store.notes["batch"]
        if batch and fingerprint.of_arrays(self._plan.inputs.batch_at(batch[0]), ()) != batch[1]:
            raise self.store.other_code(f"batches({batch[0]})")
        same_python = saved["python"] == ours["python"]
        if same_python and saved["schemes"] != ours["schemes"]:
            raise self.store.other_code("a sampler or pruner of your own")
        if all(a == b for a, b in zip(saved["programs"], ours["programs"], strict=False)):
            return True
        if same_python and saved["tracer"] == ours["tracer"]:
            return False
        if same_python and "source" in saved and "source" in ours:
            return bool(saved["source"] == ours["source"])
        return None

    def _first_reports_recur(self) -> bool:
        """Whether a few trials, run again, report about what they did. Devices differ a little."""
        trials = np.flatnonzero(self._recorder.lengths)[:_PROBES].tolist()
        curves = self._table.curve(self._plan.rules.objectives.watched_name)
        recorded = [curves.values(trial)[0] for trial in trials]
        agree = np.isclose(
            list(map(self._first_report, trials)), recorded, _TOLERANCE, equal_nan=True
        )
        return bool(2 * agree.sum() >= len(trials))

    def _first_report(self, trial: int) -> float:
        plan, model = self._plan, self._engine.programs[self._engine.members[trial]].model
        steps, runs = plan.training._steps_at(1), []
        for fold, repeat in np.ndindex(plan.inputs.folds, plan.inputs.repeats):
            _, metrics = replay(model, self._lineage, trial, fold, repeat, steps, jit=True)
            runs.append([reports[0] for reports in metrics.values()])
        return self._recorder.aggregated(np.array([[runs]]))[plan.rules.objectives.watched].item()


def _best(place: int) -> str:
    return f"best{place}" if place else "best"
