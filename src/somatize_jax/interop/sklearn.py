"""A scikit-learn search that is a `Study` underneath. `candidates` does the fitting."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from somatize_jax import budget as budgets
from somatize_jax import limits
from somatize_jax import sampler as samplers
from somatize_jax._util import checks
from somatize_jax._util.extras import need
from somatize_jax.errors import SamplerError
from somatize_jax.interop import provenance
from somatize_jax.interop.callbacks import Task
from somatize_jax.interop.candidates import Candidates, cv_results
from somatize_jax.report.results import Snapshot
from somatize_jax.sampler import Sampler
from somatize_jax.sampler._model.guided import Guided
from somatize_jax.sampler.base import searchable
from somatize_jax.space import Space
from somatize_jax.state import State
from somatize_jax.store.files import Location
from somatize_jax.study import Study
from somatize_jax.trials.feed import AnySampler, trial_count
from somatize_jax.trials.rules import Pruners

_base = need("sklearn.base", "sklearn")
_BaseSearchCV: Any = need("sklearn.model_selection._search", "sklearn").BaseSearchCV
_check_cv = need("sklearn.model_selection", "sklearn").check_cv
_validation = need("sklearn.utils.validation", "sklearn")


class SearchCV(_BaseSearchCV):  # type: ignore[misc]
    """Like `RandomizedSearchCV`, with a `Space` whose knobs are the estimator's parameters.

    No point is fitted twice, so the search ends early if the space runs out.

    Args:
        estimator: Any estimator or pipeline. Name a step's parameter `step__name`.
        space: The knobs. To choose between estimators or dicts, give `Space.choice` a mapping.
        n_trials: How many points to try, over all the runs in a `store`. None walks a whole grid.
        sampler: The default is `auto`. Scores are maximised, as in all of scikit-learn.
        wave: How many points a guided sampler proposes at once. With `n_jobs`, the folds of a
            wave are fitted side by side.
        budget: Gives up on a candidate after a few folds, as `Budget.auto("max")` does. Each fold
            is a step, and reports an estimate of the mean score, by the gap to the best candidate
            in the same folds.
        pruner: One pruner or several, which do the same.
        store: A folder to keep the trials in, so that a search which is cut off can be resumed.
        random_state: An int or a numpy generator, which replaces the sampler's seed.
        scoring: As in `GridSearchCV`. Of several scorers, the search follows the one that `refit`
            names. If it names none, the default sampler looks for the best trade-offs between
            them all, unless there is a budget or a pruner. Otherwise the first is followed.
        n_jobs: How many fits to run at once.
        refit: Whether to fit the best point on all the data; or by which scorer it is the best;
            or a function from `cv_results_` to its position.
        cv: A `Partition`, or whatever else `GridSearchCV` takes. All points get the same folds.
        verbose: How much to print.
        pre_dispatch: How many fits to prepare ahead.
        error_score: The score of a fit that fails, or `"raise"`.
        return_train_score: Whether `cv_results_` has the scores on the training sets too.

    Attributes:
        study_: The `Study`, for its plots and tables. A pickled copy can be read, but not run.
        cv_results_: As in `GridSearchCV`, whose other attributes it has too, with each candidate's
            `state`. One that was pruned has NaN for the folds that it missed, and for its mean.

    Examples:
        >>> from sklearn.linear_model import Ridge
        >>> from somatize_jax import Partition
        >>> space, x = Space().choice("alpha", [0.01, 100]), np.arange(9.0)
        >>> search = SearchCV(Ridge(), space, cv=Partition.kfold(3)).fit(x[:, None], x)
        >>> search.best_params_, search.study_.counts()
        ({'alpha': 0.01}, {'completed': 2})
    """

    def __init__(
        self,
        estimator: Any,
        space: Space,
        *,
        n_trials: int | None = 30,
        sampler: AnySampler | None = None,
        wave: int = 1,
        budget: budgets.Base | None = None,
        pruner: Pruners = None,
        store: Location | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[..., int] = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.space, self.n_trials, self.sampler, self.wave = space, n_trials, sampler, wave
        self.budget, self.pruner, self.store, self.random_state = (
            budget,
            pruner,
            store,
            random_state,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.estimator.__sklearn_tags__().target_tags.multi_output
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"study_": Snapshot(self.study_)} if "study_" in state else state

    @_base._fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any = None, **params: Any) -> "SearchCV":
        """Search, and then fit the best point on all the data.

        Args:
            X: The samples.
            y: Their targets, if the estimator takes any.
            **params: For the estimator's `fit`, the scorer and the splitter, as in `GridSearchCV`.

        Returns:
            This search.

        Raises:
            StoreError: If `store` holds trials of other data, folds, scorers or settings.
            ValueError: If every fit fails.
        """
        scorers, _ = self._get_scorers()
        X, y = _validation.indexable(X, y)
        params = _validation._check_method_params(X, params=params)
        routed = self._get_routed_params_for_fit(params)
        splitter = _check_cv(self.cv, y, classifier=_base.is_classifier(self.estimator))
        splits = list(splitter.split(X, y, **routed.splitter.split))
        if not splits:
            raise SamplerError(f"cv= gave no folds. An iterator can be used once: {self.cv!r}.")
        self.n_splits_, self.scorer_ = len(splits), getattr(scorers, "_scorers", scorers)

        weights = params.get("sample_weight")
        data = {"X": X, "y": y, "metadata": None if weights is None else {"sample_weight": weights}}
        with Task.root(self, subtasks=1 + (self.refit is not False)).running(**data) as root:
            study = self.study_ = self._new_study()
            candidates = Candidates(self, X, y, splits, scorers, routed)
            if self.store is not None:
                candidates.source = provenance.of(self, X, y, splits, routed)
                provenance.refuse_another(study, candidates.source, self.store)
            candidates.run(study, root)
            self._choose(*cv_results(self, study))
            if self.refit:
                self._refit(X, y, routed.estimator.fit, root, data)
        return self

    def _new_study(self) -> Study:
        names = self._followed()
        sampler = self._seeded(self.sampler or Sampler.auto(["max"] * len(names)))
        count = trial_count(sampler, searchable(self.space), self.n_trials, limits.TRIALS)
        checks.whole(self.wave, "wave", SamplerError, 1, limits.TRIALS)
        study = Study(
            self.space,
            type(self.estimator).__name__,
            dict.fromkeys(names, "max"),
            self.n_trials,
            sampler=sampler,
            pruner=self.pruner,
            budget=self.budget,
            steps=self.n_splits_,
            store=self.store,
            max_failures=2**61,
        )
        study._coordinator.feed.never_repeat(count)
        return study

    def _followed(self) -> list[str]:
        """The scorers that are the study's objectives."""
        several = isinstance(self.scorer_, dict)
        if isinstance(self.refit, str) and (several or callable(self.scoring)):
            return [self.refit]
        if not several:
            return ["score"]
        names, sampler = list(self.scorer_), self.sampler
        takes_all = sampler is None or (isinstance(sampler, Guided) and sampler._objectives > 1)
        ends_early = self.budget or self.pruner
        return names[: limits.OBJECTIVES] if takes_all and not ends_early else names[:1]

    def _seeded(self, sampler: Any) -> AnySampler:
        seed = self.random_state
        if seed is None or not isinstance(sampler, samplers.Base):
            return sampler
        if isinstance(seed, np.random.RandomState | np.random.Generator):
            seed = int.from_bytes(seed.bytes(8))
        seeds = [name for name in ("seed", "shuffle") if getattr(sampler, name, None) is not None]
        return dataclasses.replace(sampler, **dict.fromkeys(seeds, seed))  # type: ignore[type-var]

    def _choose(self, results: dict[str, Any], scorers: list[str] | None) -> None:
        """Set the attributes that follow from the results. `scorers` is None if there is one."""
        self.cv_results_, self.multimetric_ = results, scorers is not None
        if scorers is not None:
            self._check_refit_for_multimetric(scorers)
        if callable(self.refit):
            self.best_index_ = self._select_best_index(self.refit, None, results)
        elif self.refit or scorers is None:
            metric = "score" if scorers is None else self.refit
            # An `error_score` of 0 would otherwise beat every negated loss.
            unfinished = results["state"] != State.COMPLETED
            self.best_index_ = np.lexsort((results[f"rank_test_{metric}"], unfinished))[0]
            self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]
        else:
            return
        self.best_params_ = results["params"][self.best_index_]

    def _refit(
        self, X: Any, y: Any, fit_params: dict[str, Any], root: Task, data: dict[str, Any]
    ) -> None:
        best = _base.clone(self.estimator).set_params(**_base.clone(self.best_params_, safe=False))
        with root.child("refit-with-best-params").running(best, **data):
            began = time.perf_counter()
            best.fit(*((X,) if y is None else (X, y)), **fit_params)
            self.best_estimator_, self.refit_time_ = best, time.perf_counter() - began
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_
