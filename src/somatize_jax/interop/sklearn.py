"""A scikit-learn search that looks where our samplers say."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from somatize_jax import limits
from somatize_jax._util import checks
from somatize_jax._util.extras import need
from somatize_jax.errors import SamplerError
from somatize_jax.goal import Goal, agree
from somatize_jax.sampler import Sampler
from somatize_jax.sampler.base import searchable
from somatize_jax.space import Point, Space
from somatize_jax.trials.rules import learns, trial_count

_BaseSearchCV: Any = need("sklearn.model_selection._search", "sklearn").BaseSearchCV
_FitFailedWarning = need("sklearn.exceptions", "sklearn").FitFailedWarning


class SearchCV(_BaseSearchCV):  # type: ignore[misc]
    """Like `RandomizedSearchCV`, with a `Space` whose knobs are the estimator's parameters.

    Args:
        estimator: Any estimator or pipeline. Name a step's parameter `step__name`.
        space: The knobs.
        n_trials: How many points to try. None walks the whole of a grid.
        sampler: The default is `auto`. Scores are maximised, as in all of scikit-learn.
        wave: How many points a guided sampler proposes at once. With `n_jobs`, the folds of a
            wave are fitted side by side.

    The other arguments, and the attributes after `fit`, are those of `GridSearchCV`.
    """

    def __init__(
        self,
        estimator: Any,
        space: Space,
        *,
        n_trials: int | None = 30,
        sampler: Any = None,
        wave: int = 1,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        error_score: Any = np.nan,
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.estimator.__sklearn_tags__().target_tags.multi_output
        return tags

    def _run_search(self, evaluate_candidates: Callable[..., Any], **more: Any) -> None:
        sampler = Sampler.auto("max") if self.sampler is None else self.sampler
        agree(Goal.MAX, sampler)
        count = trial_count(sampler, searchable(self.space), self.n_trials, limits.TRIALS)
        guided = learns(sampler)
        size = checks.whole(self.wave, "wave", SamplerError, 1, limits.TRIALS) if guided else count
        folds, results, failure = _Once(self._checked_cv_orig), None, None
        finished: list[tuple[Point, Any]] = []
        for start in range(0, count, size):
            for trial in range(start, min(start + size, count)):
                if (point := sampler.ask(self.space, trial, finished)) is not None:
                    finished.append((self.space.point(point), None))
            if not (points := [point for point, score in finished if score is None]):
                break
            scores = [np.nan] * len(points)
            try:
                results = evaluate_candidates(list(map(dict, points)), folds)
                if guided:
                    scores = results[self._steering(results)][-len(points) :].tolist()
            except ValueError as error:  # scikit-learn gives up when all the fits of one call fail
                if "fits failed" not in str(error) or self.error_score == "raise":
                    raise
                failure = error
                where = ", ".join(map(str, points))
                warnings.warn(f"every fit failed at {where}", _FitFailedWarning, 2)
            finished[-len(points) :] = zip(points, scores, strict=True)
        if results is None and failure:
            raise failure

    def _steering(self, results: dict[str, Any]) -> str:
        key = "mean_test_score" if "mean_test_score" in results else f"mean_test_{self.refit}"
        if key not in results:
            raise SamplerError("a guided sampler follows one of the scorers. Name it in refit=.")
        return key


class _Once:
    """The same folds for every wave, even from a splitter that shuffles with no seed."""

    def __init__(self, splitter: Any) -> None:
        self._splitter, self._folds = splitter, None

    def split(self, *args: Any, **kwargs: Any) -> Any:
        if self._folds is None:
            self._folds = list(self._splitter.split(*args, **kwargs))  # type: ignore[assignment]
        return self._folds
