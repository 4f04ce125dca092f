"""Cross-validating a study's trials for `SearchCV`, and reading `cv_results_` back from them.

Each fold is a step of its trial, and reports an estimate of the mean over all the folds. What
scikit-learn measures in each is kept in the trial's notes, so the results are the same whether a
trial ran here, in another worker, or before a restart.
"""

import contextlib
import itertools
import math
import statistics
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from somatize_jax import limits
from somatize_jax._util.extras import need
from somatize_jax.errors import Pruned, SamplerError
from somatize_jax.interop import provenance
from somatize_jax.interop.callbacks import Task
from somatize_jax.state import State
from somatize_jax.study import LiveTrial, Study
from somatize_jax.study.reporter import Outcome
from somatize_jax.trials import rivals
from somatize_jax.trials.feed import trial_count
from somatize_jax.trials.table import TrialTable
from somatize_jax.trials.trial import Trial

_clone = need("sklearn.base", "sklearn").clone
_fitting = need("sklearn.model_selection._validation", "sklearn")
_parallel = need("sklearn.utils.parallel", "sklearn")
_effective_n_jobs = need("joblib", "sklearn").effective_n_jobs

Fit = dict[str, Any]
"""What scikit-learn's `_fit_and_score` gives for one candidate in one fold."""

_NOTED = "test_scores", "train_scores", "fit_time", "score_time", "fit_error"
_WAVE_PER_JOB = 4  # candidates, where the size of a wave changes no result


class _Candidate(NamedTuple):
    trial: LiveTrial
    fits: list[Fit]


class Candidates:
    """Fits the trials of one call of `SearchCV.fit`.

    Attributes:
        source: With a store, what each trial notes of the data and the estimator.
    """

    def __init__(
        self, search: Any, X: Any, y: Any, splits: list[Any], scorer: Any, routed: Any
    ) -> None:
        self.source: dict[str, str] | None = None
        self._search, self._data, self._splits = search, (X, y), splits
        self._jobs, self._fit_numbers = _effective_n_jobs(search.n_jobs), itertools.count()
        self._leader: list[float] = []
        self._ends_early = bool(search.budget or search.pruner)
        self._settings = {
            "scorer": scorer,
            "fit_params": routed.estimator.fit,
            "score_params": routed.scorer.score,
            "return_train_score": search.return_train_score,
            "return_times": True,
            "error_score": search.error_score,
            "verbose": search.verbose,
        }

    def run(self, study: Study, root: Task) -> None:
        """Run the study to its end. Whatever is raised, the trials in hand are handed back."""
        search, size = self._search, int(self._search.wave)
        if self._jobs > 1 and not (study._coordinator.feed.learns or self._ends_early):
            size = max(size, _WAVE_PER_JOB * self._jobs)
        most = len(self._splits) * trial_count(
            study.sampler, study.space, study.n_trials, limits.TRIALS
        )
        if search.verbose:
            print(f"Fitting {len(self._splits)} folds for each candidate, at most {most} fits")
        task = root.child("search", max_subtasks=most, sequential_subtasks=False)
        parallel = _parallel.Parallel(n_jobs=search.n_jobs, pre_dispatch=search.pre_dispatch)
        with task.running(), parallel:
            while True:
                wave: list[_Candidate] = []
                try:
                    # Two workers that waited while they held trials would wait for each other.
                    while len(wave) < size and (trial := study.ask(0 if wave else None)):
                        wave.append(_Candidate(trial, []))
                    if not wave:
                        return
                    self._run_wave(study, wave, parallel, task)
                except BaseException:
                    study._coordinator.held.hand_back([each.trial for each in wave])
                    study._coordinator.held.rest()
                    raise

    def _run_wave(self, study: Study, wave: list[_Candidate], parallel: Any, task: Task) -> None:
        """Folds are reported in the same order, however many are fitted at once."""
        done, count = 0, len(self._splits)
        self._leader = study._read(self._leading_folds)
        while wave:
            at_once = max(self._jobs // len(wave), 1) if self._ends_early else count
            folds = range(done, min(done + at_once, count))
            pairs = list(itertools.product(folds, wave))
            fits = parallel([self._fit(each.trial, fold, task) for fold, each in pairs])
            for (_, candidate), fit in zip(pairs, fits, strict=True):
                if not candidate.trial._ended:
                    candidate.fits.append(fit)
                    self._report(study, candidate)
            wave, done = [each for each in wave if not each.trial._ended], folds.stop

    def _leading_folds(self, table: TrialTable) -> list[float]:
        """The best trial's score in each fold, on the first objective, or none if there is none."""
        rows = rivals.best_of(table, table.committed[-rivals.LATEST :])
        scores = table.fold_scores.values(rows.item()).tolist() if len(rows) else []
        return scores if len(scores) == len(self._splits) else []

    def _fit(self, trial: LiveTrial, fold: int, task: Task) -> Any:
        train, test = self._splits[fold]
        own = task.child("candidate-split-evaluation", task_id=next(self._fit_numbers))
        return _parallel.delayed(_fitting._fit_and_score)(
            _clone(self._search.estimator),
            *self._data,
            train=train,
            test=test,
            parameters=dict(trial.params),
            split_progress=(fold, len(self._splits)),
            **self._settings,
            **own.for_a_fit(),
        )

    def _report(self, study: Study, candidate: _Candidate) -> None:
        """Report a candidate's latest fold, and end it if that was its last."""
        (trial, fits), names = candidate, study.objectives.names
        if isinstance(fits[-1]["test_scores"], dict):
            self._search._check_refit_for_multimetric(fits[-1]["test_scores"])
        whole = len(fits) == len(self._splits)
        if error := next((fit["fit_error"] for fit in fits if fit["fit_error"]), None):
            if whole or self._ends_early:
                last_line = error.strip().rpartition("\n")[2]
                self._end(study, candidate, Outcome(State.FAILED, error=last_line))
            return
        scores = [_score(fit, names[0]) for fit in fits]
        with contextlib.suppress(Pruned):
            if self._leader:
                trial.report_metric(names[0], _estimate(scores, self._leader), len(fits) - 1)
            elif whole:  # it is its own leader
                for fold in range(len(fits)):
                    trial.report_metric(names[0], np.mean(scores), fold)
        if whole:
            means = {name: np.mean([_score(fit, name) for fit in fits]) for name in names}
            self._end(study, candidate, trial._outcome(means, None)._replace(fold_scores=scores))
        elif trial._verdict:
            self._end(study, candidate, trial._verdict)

    def _end(self, study: Study, candidate: _Candidate, outcome: Outcome) -> None:
        trial, fits = candidate
        for key in _NOTED:
            if any(fit.get(key) is not None for fit in fits):
                trial.note(**{key: [fit[key] for fit in fits]})
        if self.source:
            trial.note(**provenance.notes(self.source, trial.params))
        study._coordinator.finish(trial, outcome)


def _estimate(scores: list[float], leader: list[float]) -> float:
    """The mean over all the folds, if the first few `scores` keep their gap to the leader's.

    Some folds are harder than others for every candidate, which a plain mean would take for news.
    """
    gap = (sum(scores) - sum(leader[: len(scores)])) / len(scores)
    return sum(leader) / len(leader) + gap


def _score(fit: Fit, name: str) -> float:
    """One scorer's score. Of a function's dict of them, the first stands for `"score"`."""
    scores = fit["test_scores"]
    return scores.get(name, next(iter(scores.values()))) if isinstance(scores, dict) else scores


def cv_results(search: Any, study: Study) -> tuple[dict[str, Any], list[str] | None]:
    """A search's `cv_results_`, and the names of its scorers if there are several."""
    trials = [trial for trial in study.trials if _counts(trial, study)]
    if not trials:
        raise SamplerError(f"no candidate was fitted: the study has {study.counts()}.")
    noted = [_noted_fits(trial) for trial in trials]
    fitted = list(itertools.chain(*noted))
    _fitting._warn_or_raise_about_fit_failures(fitted, search.error_score)
    example = next(fit["test_scores"] for fit in fitted if not fit["fit_error"])
    scorers = list(example) if isinstance(example, dict) else None

    def scores(given: Any) -> Any:
        if scorers is None:
            return float(given)
        return {
            name: float(given[name] if isinstance(given, Mapping) else given) for name in scorers
        }

    table = []
    for fits in noted:
        times = {
            key: statistics.mean(fit[key] for fit in fits) for key in ("fit_time", "score_time")
        }
        for fit in fits + [times] * (search.n_splits_ - len(fits)):
            sides = {key: scores(fit.get(key, math.nan)) for key in ("test_scores", "train_scores")}
            table.append({key: fit[key] for key in times} | sides)
    with warnings.catch_warnings():  # a failure has had its warning, and pruning deserves none
        warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")
        results = search._format_results(
            [dict(trial.params) for trial in trials], search.n_splits_, table
        )
    return results | {"state": np.array([str(trial.state) for trial in trials])}, scorers


def _counts(trial: Trial, study: Study) -> bool:
    """Whether a trial was fitted, has not been discarded, and could be fitted again."""
    ended = trial.state in (State.COMPLETED, State.PRUNED, State.FAILED)
    layout, values = study.space.layout, trial.params.named
    lost = any(
        slot.name not in layout.positions
        or values[slot.name] not in layout[layout.position(slot.name)].options
        for slot in trial.params.layout
        if slot.named and slot.name in values
    )
    return ended and "test_scores" in trial.notes and not lost


def _noted_fits(trial: Trial) -> list[Fit]:
    keys = [key for key in _NOTED if key in trial.notes]
    each = zip(*(trial.notes[key] for key in keys), strict=True)
    return [{"fit_error": None} | dict(zip(keys, values, strict=True)) for values in each]
