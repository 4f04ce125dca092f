"""Forecasting where learning curves will end, and the rule for giving up on one.

`Budget.auto` cuts by these forecasts, and a guided sampler is told them in place of the scores of
pruned trials. Each rung has a Gaussian process, from a trial's knobs and the shape of its curve
there to its final score. They are fitted from the last rung to the first, so a trial that was
stopped at one rung teaches the earlier ones, with its forecast for a score and its doubt for noise.

Scores are warped: 0 is the best final score, and the scale is linear near it and logarithmic far
from it. So nothing depends on the scores' offset or units.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import x64
from somatize_jax._jax import arrays
from somatize_jax._jax.arrays import dot
from somatize_jax.goal import Goal, loss, signs
from somatize_jax.pruner.curves import Scoring
from somatize_jax.reason import Kind, Verdicts, unpack
from somatize_jax.sampler._gp.covariance import matern
from somatize_jax.sampler._model import linalg
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.space import Space

RUNGS = 8
"""How many rungs the model has. Where fewer are wanted, some are equal."""

KNOWN = 64
"""The most trials that the model learns from."""

INDEX, LENGTH, FINAL, LATEST, MARKED = range(5)
"""A summary's columns. From `MARKED` on come the marks of each rung, and then the numbers."""

_ASKED = 128  # trials to a call on the host, so that one compilation serves every call
_MARKS = np.linspace(0.5, 1, 8)  # the reports that are read at a rung, as shares of it
_FAR = 30.0  # the bound on a warped score
_STARTUP = 3  # completed trials, before any is cut
_FIRST_AUDIT = 16
_PESSIMISM = 0.5  # in standard deviations, of the score that a sampler is told

# The prior, fitted by likelihood to the tuning tables of benchmarks/curves.py.
_MOMENTUM, _REVERSION, _DRIFT = 0.84, 0.33, 0.12  # of the mean, for each e-fold of steps to come
_TRENDS = np.array([0.16, 0.24, 0.62, 0.57], np.float32)  # the variances of: 1, level, slope, jump
_KNOB_TREND, _SHAPE, _LOCAL, _NOISE = 0.09, 0.19, 0.29, 0.07  # variances too
_SHAPE_STRETCH, _KNOB_STRETCH = np.array([0.7, 1.58], np.float32), 1.57
_UNREST = np.array(
    [0.19, 3.1, 1.9], np.float32
)  # how the variance grows with: level, slope, roughness
_HORIZON, _PRIOR_TRIALS = 1.8, 1.8
_SELECTION = 0.4  # those that were cut early are unlike those that finish, so doubt more for them


class Trials(NamedTuple):
    """Some trials in full, as float64 arrays of numpy's on the host, or of JAX's in a kernel."""

    indices: Any  # [trials]
    numbers: Any  # [trials, knobs]
    reports: Any  # [trials, capacity]
    lengths: Any  # [trials]
    finals: Any  # [trials]: the score of a completed trial, and otherwise NaN

    def take(self, rows: Any) -> "Trials":
        """Some of them."""
        return Trials(*(column[rows] for column in self))


class Setting(NamedTuple):
    """What a forecast needs beside the trials."""

    goal: Any  # its sign, in a kernel
    space: Space | None
    rungs: Any  # int32[RUNGS], ascending
    steps: Any
    spent: Any  # float32: the reports of the other trials, in whole trials


class Forecasts(NamedTuple):
    """For each of some trials."""

    verdicts: Any  # `Verdicts` in a kernel, and rows of `reason.FIELDS` on the host
    scores: Any  # what to tell a sampler, or NaN if there is no forecast
    doubts: Any  # the standard deviation of the warped forecast


class _Belief(NamedTuple):
    mean: Array  # of each trial's warped final score
    variance: Array
    blind_chance: Array  # at its rung


def priorities(losses: Any, completed: Any, lengths: Any, first_rung: Any, xp: Any) -> Any:
    """Which trials to learn from: the `KNOWN` with the lowest keys, less any of infinity.

    Those are the best trial, and the latest of the completed and of the others. One that stopped
    at the first rung teaches no earlier rung, and so comes last.
    """
    usable = xp.isfinite(losses)
    completed, further = completed & usable, usable & ~completed & (lengths > first_rung)

    def age(among: Any) -> Any:
        return xp.cumsum(among[::-1], dtype=np.int32)[::-1]

    keys = xp.where(further, 1.5 * age(further), 2 * KNOWN + age(usable))
    keys = xp.where(completed, age(completed), keys)
    best = completed & (losses == xp.where(completed, losses, np.inf).min(initial=np.inf))
    return xp.where(usable, xp.where(best & (age(best) == 1), 0, keys), np.inf).astype(np.float32)


def summarize(trials: Trials, setting: Setting, scoring: Scoring, xp: Any) -> Any:
    """`[trials, columns]`: all that the model reads, in a shape that no length of run changes."""
    losses = trials.reports * setting.goal
    if scoring is Scoring.MEAN:
        losses = xp.cumsum(losses, axis=1) / np.arange(1, losses.shape[1] + 1)
    elif scoring is Scoring.BEST:
        lowest = lax.cummin if xp is jnp else np.minimum.accumulate
        losses = xp.where(xp.isnan(losses), np.nan, lowest(xp.fmin(losses, np.inf), axis=1))
    marks = xp.round(setting.rungs[:, None] * _MARKS).astype(np.int32).reshape(1, -1)
    lengths = trials.lengths[:, None]
    at = xp.maximum(xp.hstack([lengths, xp.minimum(marks, lengths)]) - 1, 0)
    read = xp.where(lengths > 0, losses[np.arange(len(losses))[:, None], at], np.nan)
    head = xp.stack([trials.indices, trials.lengths, trials.finals * setting.goal], axis=1)
    return xp.hstack([head, read, trials.numbers])


def forecast(setting: Setting, known: Array, asked: Array) -> Forecasts:
    """In a kernel: forecasts for some trials from the `known` ones, both summarized."""
    count, rows = len(known), jnp.vstack([known, asked])
    indices, lengths, finals, latest = rows[:, :MARKED].T
    marks, numbers = jnp.split(rows[:, MARKED:], [RUNGS * len(_MARKS)], axis=1)
    is_known = np.arange(len(rows)) < count
    completed = is_known & jnp.isfinite(finals)

    # A score need not be its curve's end, as with folds. So curves are held against the best one's.
    leader = arrays.first_lowest(jnp.where(completed, finals, jnp.inf))
    best = finals[leader]
    anchor = jnp.where(jnp.isfinite(latest[leader]), latest[leader], best)
    excess = jnp.where(completed, finals - best, latest - anchor)[:count]
    behind = excess > 0
    ordered = jnp.where(behind, arrays.sortable(excess), arrays.LAST)
    knee = arrays.unsortable(arrays.ranked(ordered, behind.sum(keepdims=True) // 4))[0]

    def warp(excess: Array) -> Array:
        ratio = (excess / knee).astype(jnp.float32)
        return jnp.clip(jnp.where(jnp.isnan(ratio), _FAR, jnp.arcsinh(ratio)), -_FAR, _FAR)

    positions = jnp.zeros((len(rows), 1), jnp.float32)
    if setting.space is not None:
        cube = Cube(setting.space)
        positions = cube.embed(jnp.clip(cube.units(numbers), 0, 1))
        positions *= jnp.sqrt(5 / jnp.maximum(cube.varies.sum(dtype=jnp.float32), 5))
    shapes = warp(marks - anchor).reshape(len(rows), RUNGS, -1).swapaxes(0, 1)
    horizons = jnp.maximum(jnp.log(setting.steps / setting.rungs), 0.05).astype(jnp.float32)
    reached = (lengths[:, None] >= setting.rungs).sum(axis=1, dtype=jnp.int32) - 1
    stage = jnp.where(completed | ~jnp.isfinite(latest), -1, reached)  # where each is forecast

    def at_rung(rung: Array, belief: _Belief) -> _Belief:
        teaches = jnp.where(completed, reached >= rung, stage > rung)[:count]
        targets, noise = belief.mean[:count], belief.variance[:count]
        mean, variance = _regress(positions, shapes[rung], horizons[rung], teaches, targets, noise)
        found = _Belief(mean, variance, _blind_chance(teaches, targets, noise))
        return jax.tree.map(lambda new, old: jnp.where(stage == rung, new, old), found, belief)

    def highest_below(rung: Array) -> Array:
        return jnp.where(stage < rung, stage, -1).max()

    lowest = jnp.where(~is_known & (stage >= 0), stage, RUNGS).min()
    zeros = jnp.zeros(len(rows), jnp.float32)
    start = _Belief(jnp.where(completed, warp(finals - best), 0), zeros, zeros)
    _, belief = lax.while_loop(
        lambda carry: carry[0] >= lowest,
        lambda carry: (highest_below(carry[0]), at_rung(*carry)),
        (highest_below(jnp.int32(RUNGS)), start),
    )

    mean, variance, blind, stage, lengths, latest, indices = (
        column[count:] for column in (*belief, stage, lengths, latest, indices)
    )
    doubt, ready = jnp.sqrt(variance), (stage >= 0) & completed.any() & jnp.isfinite(knee)
    # After n trials' worth of steps, another's worth gives a new best about once in n times.
    fresh = jnp.minimum(1 / (setting.spent + 4), blind)
    chance = _chance(mean, doubt * (1 + _SELECTION * horizons[stage]))
    hopeless = chance < fresh * (1 - lengths / setting.steps)
    at_a_rung = (lengths == setting.rungs[stage]) & (lengths < setting.steps)
    audited = (indices >= _FIRST_AUDIT) & (jnp.round(jnp.sqrt(indices)) ** 2 == indices)
    cut = ready & hopeless & at_a_rung & ~audited & (completed.sum() >= _STARTUP)

    def score(warped: Array) -> Array:
        return loss(setting.goal, best + knee * jnp.sinh(jnp.clip(warped, -_FAR, _FAR)))

    bar = loss(setting.goal, best)
    verdicts = Verdicts.of(Kind.FORECAST, cut, lengths, score(mean), bar, completed.sum())
    diverged = (lengths > 0) & ~(latest < jnp.inf)
    # No forecast is told as nearer the best than its doubt, or a sampler that only ranks would
    # chase wild guesses. A loss that has blown up is bad, and how bad would only stretch a scale.
    ceiling = jnp.max(start.mean, initial=3) + 2
    told = score(jnp.clip(mean + _PESSIMISM * doubt, doubt + 0.02, ceiling))
    doubt = (jnp.minimum(mean + doubt, ceiling) - jnp.minimum(mean - doubt, ceiling)) / 2
    return Forecasts(
        verdicts._unless_diverged(diverged, loss(setting.goal, latest)),
        jnp.where(ready, told, jnp.nan),
        doubt,
    )


def _chance(mean: Array, doubt: Array) -> Array:
    """That of a warped score below 0. The error is logistic, for its heavier tails."""
    return jax.nn.sigmoid(-mean / (0.55 * doubt))


def _blind_chance(teaches: Array, targets: Array, noise: Array) -> Array:
    """The chance of a new best for a trial of which nothing is known.

    A curve that says nothing leaves its trial this chance, and so is no reason to stop it.
    """
    weights = teaches / jnp.maximum(teaches.sum(dtype=jnp.float32), 1)
    mean = dot(weights, targets)
    return _chance(mean, jnp.sqrt(dot(weights, (targets - mean) ** 2 + noise)))


def _regress(
    positions: Array, marks: Array, horizon: Array, teaches: Array, targets: Array, noise: Array
) -> tuple[Array, Array]:
    """The mean and variance of each trial's warped final score, from one rung's `marks`.

    The first rows are the known trials. Those that it `teaches` have `targets`, with `noise`.
    `horizon` is the logarithm of how many times longer a whole trial is.
    """
    count, half = len(teaches), len(_MARKS) // 2
    level, recent = marks[:, -1], marks[:, half:].mean(axis=1)
    slope = recent - marks[:, :half].mean(axis=1)
    roughness = jnp.abs(jnp.diff(marks)).sum(axis=1) - jnp.abs(level - marks[:, 0])
    prior = level + horizon * (_MOMENTUM * slope - _REVERSION * level - _DRIFT)

    trends = jnp.stack([jnp.ones_like(level), level, slope, level - recent], axis=1)
    trends = jnp.hstack([trends * _TRENDS**0.5, positions * _KNOB_TREND**0.5])
    unrest = jnp.sqrt(
        1 + dot(jnp.stack([level, slope, roughness], axis=1) ** 2, jnp.asarray(_UNREST))
    )
    by_shape = _squared_distances(jnp.stack([level, slope], axis=1) * _SHAPE_STRETCH, count)
    by_both = by_shape + _KNOB_STRETCH * _squared_distances(positions, count)
    across = (  # [known, trials]
        dot(trends[:count], trends.T)
        + _SHAPE * matern(jnp.sqrt(5 * by_shape))
        + _LOCAL * matern(jnp.sqrt(5 * by_both)) * unrest[:count, None] * unrest
    )
    own = (trends**2).sum(axis=1) + _SHAPE + (_LOCAL + _NOISE) * unrest**2
    size = horizon**_HORIZON

    eye = jnp.eye(count, dtype=bool)
    within = jnp.where(eye, own[:count] + noise / size, across[:, :count])
    whitener = linalg.cholesky(jnp.where(teaches[:, None] & teaches, within, eye))[1] * teaches
    residuals = dot(whitener, targets - prior[:count])
    explained = dot(whitener, across)
    # The errors seen so far set the scale. A target that is itself a forecast hides some of them.
    errors = (residuals**2).sum() + dot((whitener**2).sum(axis=0), noise)
    scale = (_PRIOR_TRIALS * size + errors) / (_PRIOR_TRIALS + teaches.sum(dtype=jnp.float32))
    left = jnp.maximum(own - (explained**2).sum(axis=0), _NOISE)
    return prior + dot(residuals, explained), scale * left


def _squared_distances(points: Array, count: int) -> Array:
    """`[count, points]`: from each of the first points to each of all."""
    norms = (points**2).sum(axis=1)
    return jnp.maximum(norms[:count, None] + norms - 2 * dot(points[:count], points.T), 0)


class Forecaster:
    """Forecasts on the host, with one small kernel however many trials and reports there are."""

    def __init__(
        self, goal: Goal, space: Space | None, rungs: list[int], steps: int, scoring: Scoring
    ) -> None:
        self._setting = Setting(signs(goal), space, padded_rungs(rungs), np.int32(steps), None)
        self._scoring = scoring

    def choose(self, finals: np.ndarray, latest: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The positions of the trials to learn from, given their final scores and last reports."""
        completed = ~np.isnan(finals)
        losses = np.where(completed, finals, latest) * self._setting.goal
        keys = priorities(losses, completed, lengths, self._setting.rungs[0], np)
        chosen = np.argsort(keys, kind="stable")[:KNOWN]
        return chosen[keys[chosen] < np.inf]

    def known(self, pool: Trials) -> Trials:
        """The trials to learn from, of some whose curves are all at hand."""
        latest, some = np.full(len(pool.lengths), np.nan), pool.lengths > 0
        latest[some] = pool.reports[some, pool.lengths[some] - 1]
        return pool.take(self.choose(pool.finals, latest, pool.lengths))

    def __call__(self, known: Trials, asked: Trials, reports: int) -> Forecasts:
        """Forecasts for the `asked` trials, of which there is at least one.

        `reports` is how many the trials that the `known` were chosen from have made.
        """
        setting = self._setting._replace(spent=np.float32(reports / self._setting.steps))
        evidence, found = self._packed(known, KNOWN), []
        for start in range(0, len(asked.lengths), _ASKED):
            some = self._packed(asked.take(slice(start, start + _ASKED)), _ASKED)
            verdicts, scores, doubts = _forecast.on_host(setting, evidence, some)
            found.append((unpack(verdicts)[1], x64.from_pairs(scores), doubts))
        return Forecasts(
            *(np.concatenate(parts)[: len(asked.lengths)] for parts in zip(*found, strict=True))
        )

    def _packed(self, trials: Trials, capacity: int) -> np.ndarray:
        if not trials.reports.shape[1]:
            trials = trials._replace(reports=np.zeros((len(trials.lengths), 1)))
        with np.errstate(invalid="ignore", over="ignore"):
            summary = summarize(trials, self._setting, self._scoring, np)
        rows = np.full((capacity, summary.shape[1]), np.nan)
        rows[:, [INDEX, LENGTH]] = 0
        rows[: len(summary)] = summary
        return x64.to_pairs(rows)


def rungs_for(lengths: np.ndarray) -> list[int]:
    """Rungs that suit trials which were pruned after so many reports, by whatever rule."""
    rungs = np.unique(np.append(lengths[lengths > 0], 1))
    return np.unique(rungs[np.linspace(0, len(rungs) - 1, RUNGS).round().astype(int)]).tolist()


def padded_rungs(rungs: list[int]) -> np.ndarray:
    """Up to `RUNGS` rungs as exactly that many."""
    return np.array([*rungs, *rungs[-1:] * (RUNGS - len(rungs))], np.int32)


@x64.kernel()
def _forecast(setting: Setting, known: x64.Pairs, asked: x64.Pairs) -> Forecasts:
    verdicts, scores, doubts = forecast(setting, x64.unpack(known), x64.unpack(asked))
    return Forecasts(verdicts._packed(), x64.pack(scores), doubts)
