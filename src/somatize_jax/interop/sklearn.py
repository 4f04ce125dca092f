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
from somatize_jax.space import Space
from somatize_jax.state import State
from somatize_jax.trials.feed import AnySampler, SamplerFeed, trial_count
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.policy import plain_endings, unless_diverged
from somatize_jax.trials.rules import StoppingRules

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
        scoring: As in `GridSearchCV`. With several scorers, a guided sampler follows `refit`'s.
        n_jobs: How many fits to run at once.
        refit: Whether to fit the best point on all the data, or by which scorer it is the best.
        cv: A `Partition`, or whatever else `GridSearchCV` takes. All points get the same folds.
        verbose: How much to print.
        pre_dispatch: How many fits to prepare ahead.
        error_score: The score of a fit that fails, or `"raise"`.
        return_train_score: Whether `cv_results_` has the scores on the training sets too.

    The attributes after `fit` are those of `GridSearchCV`.

    Examples:
        >>> from sklearn.linear_model import Ridge
        >>> from somatize_jax import Partition
        >>> space, x = Space().choice("alpha", [0.01, 100]), np.arange(9.0)
        >>> search = SearchCV(Ridge(), space, n_trials=2, cv=Partition.kfold(3))
        >>> search.fit(x[:, None], x).best_params_
        {'alpha': 0.01}
    """

    def __init__(
        self,
        estimator: Any,
        space: Space,
        *,
        n_trials: int | None = 30,
        sampler: AnySampler | None = None,
        wave: int = 1,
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.estimator.__sklearn_tags__().target_tags.multi_output
        return tags

    def _run_search(self, evaluate_candidates: Callable[..., Any], **more: Any) -> None:
        sampler = Sampler.auto("max") if self.sampler is None else self.sampler
        agree(Goal.MAX, sampler)
        count = trial_count(sampler, searchable(self.space), self.n_trials, limits.TRIALS)
        rules = StoppingRules(Objectives.of("max"))
        table = rules.new_table(self.space)
        feed, size = SamplerFeed(sampler, rules, table), count
        if feed.learns:
            size = checks.whole(self.wave, "wave", SamplerError, 1, limits.TRIALS)
        folds, results, failure = _SameFolds(self._checked_cv_orig), None, None
        for start in range(0, count, size):
            rows = table.append(feed.propose_many(range(start, min(start + size, count))))
            points = list(map(table.point, rows.tolist()))
            if not points:
                break
            try:
                results = evaluate_candidates(list(map(dict, points)), folds)
                if feed.learns:
                    table.scores[rows, 0] = results[self._steering(results)][-len(rows) :]
            except ValueError as error:  # scikit-learn gives up when all the fits of one call fail
                if "fits failed" not in str(error) or self.error_score == "raise":
                    raise
                failure = error
                where = ", ".join(map(str, points))
                warnings.warn(f"every fit failed at {where}", _FitFailedWarning, 2)
            table.scored[rows] = True
            table.end(
                unless_diverged(table, plain_endings(rows, State.COMPLETED), table.scores[rows])
            )
            table.commit(rows)
        if results is None and failure:
            raise failure

    def _steering(self, results: dict[str, Any]) -> str:
        key = "mean_test_score" if "mean_test_score" in results else f"mean_test_{self.refit}"
        if key not in results:
            raise SamplerError("a guided sampler follows one of the scorers. Name it in refit=.")
        return key


class _SameFolds:
    """The same folds for every wave, even from a splitter that shuffles with no seed."""

    def __init__(self, splitter: Any) -> None:
        self._splitter, self._folds = splitter, None

    def split(self, *args: Any, **kwargs: Any) -> Any:
        if self._folds is None:
            self._folds = list(self._splitter.split(*args, **kwargs))  # type: ignore[assignment]
        return self._folds
