"""What a sweep does when it is given no sampler: which points it tries, in waves of what size.

Both follow from the space, the goals, the seed and `n_trials`, and never from a device or a clock.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from concurrent import futures

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, splitmix, x64
from somatize_jax import sampler as samplers
from somatize_jax._sweep.groups import Groups
from somatize_jax._util import checks
from somatize_jax.errors import SweepError
from somatize_jax.goal import Goals
from somatize_jax.sampler import base
from somatize_jax.sampler._model.batches import RUNNING_SEEN
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.sampler._model.guided import Context
from somatize_jax.sampler._model.local import Local
from somatize_jax.sampler.grid import count_points, whole_grid
from somatize_jax.sampler.history import HASH, VALUES, History, hash_points
from somatize_jax.space import Space, allowed
from somatize_jax.space.knob import Knob

_GP_TRIALS = 256  # in a longer sweep, the local search ends on better points, and costs less
_GP_WAVE = RUNNING_SEEN  # the process's widest wave, to which all are padded, to compile once
_FEW_TRIALS = 64  # for so few, optimising its code takes longer than it saves


class CappedGroups(Groups):
    """Groups that never come to more than `max_groups`, since points are moved into them."""

    def __init__(self, space: Space, static: str | Iterable[str], most: int) -> None:
        super().__init__(space, static, most)
        self._capped = False

    def most_possible(self, trials: int) -> int:
        """How many groups some trials that are not yet known could make."""
        try:
            return super().most_possible(trials)
        except SweepError:
            self._capped = True
            return self._most

    def confined(self, numbers: np.ndarray, chosen: np.ndarray, progress: float) -> np.ndarray:
        """`numbers[points, knobs]`, with those that open a group too many moved to the nearest.

        Half of the groups may be opened at once, and the others as `progress` goes from 0 to 1,
        so that some are left for what the sweep learns. `chosen` are the wave's points so far.
        """
        if not self._capped:
            return numbers
        room = max(math.ceil(self._most * (1 + progress) / 2), len(self.examples))
        every = np.vstack([*self.examples, chosen, numbers])
        firsts = np.unique(_keys(every[:, self.static]), return_index=True)[1]
        examples = every[np.sort(firsts)[:room]]
        knobs = self._space.knobs
        gaps = sum(_gaps(knobs[at], numbers[:, at], examples[:, at]) for at in self.static)
        nearest = examples[np.argmin(gaps, axis=1)]
        is_static = np.isin(np.arange(len(knobs)), self.static)
        return np.where(is_static | np.isnan(numbers) | np.isnan(nearest), nearest, numbers)


class DefaultSampler(samplers.Base):
    """Sobol points for the first wave, and then a sampler that suits the length of the sweep.

    It serves one run of one sweep, and is no pytree. No point comes twice.

    Attributes:
        n_trials: How many trials there are to be, which is no more than the space has points.
    """

    guided = True

    def __init__(
        self,
        space: Space,
        goal: Goals,
        seed: splitmix.Seed,
        n_trials: int | None,
        groups: CappedGroups,
    ) -> None:
        if n_trials is not None:
            n_trials = checks.whole(n_trials, "n_trials", SweepError, 1, limits.TRIALS)
        self._space, self._groups, self._local = space, groups, Local(goal, seed)
        most = n_trials or limits.TRIALS
        self._grid, self._points = whole_grid(space, most, seed), count_points(space, most)
        if n_trials is None and self._points > limits.TRIALS:
            raise SweepError("the space has too many points to try them all, so give n_trials.")
        self.n_trials = int(min(n_trials or math.inf, self._points))
        self._tried: set[bytes] = set()
        self._compiling: futures.Future[object] | None = None

    def __str__(self) -> str:
        return f"default:{self._local.seed}"

    def wave_size(self, n_trials: int, usual: int, judged: bool) -> int:
        """The size of a wave in a sweep of so many trials, given the `usual` one of any sampler.

        If the trials are `judged` against earlier ones, there must be some.
        """
        if n_trials >= self._points and not judged:
            return n_trials
        return _wide_wave(n_trials) if n_trials > _GP_TRIALS else min(usual, _GP_WAVE)

    def _history_capacity(self, n_trials: int) -> int:
        return limits.capacity(n_trials, 64)

    def _ask_numbers_after(
        self, first: np.ndarray, space: Space, trials: range, history: History | None
    ) -> np.ndarray:
        assert history is not None
        if len(self._tried) < trials.start:  # the sweep has been resumed
            columns = history._table[:, : len(history)]
            words = columns[VALUES : VALUES + 2 * len(space)].T.copy()
            tried = words[hash_points(words) == columns[HASH]]  # and not only hints
            self._tried.update(_keys(tried.view(np.float64)).tolist())
        chosen = np.full((len(trials), len(space)), np.nan)
        missing = np.ones(len(trials), bool)
        progress = trials.stop / self.n_trials
        offers = itertools.chain(
            [(first, progress)] if len(first) else [],
            ((ranked[missing], progress) for ranked in self._preferred(trials, history)),
            ((some, 1.0) for some in self._any_points(trials, missing)),
        )
        for offered, share in offers:
            numbers = self._groups.confined(offered, chosen[~missing], share)
            new = self._take(numbers)
            places = np.flatnonzero(missing)[: len(numbers)][new]
            chosen[places], missing[places] = numbers[new], False
            if not missing.any():
                break
        return chosen[~missing]

    def _preferred(self, trials: range, history: History) -> np.ndarray:
        """As `_guided`, for any wave. There is nothing to choose if every point is to be tried."""
        if self.n_trials >= self._points:
            return np.empty((0, len(trials), len(self._space)))
        if not trials.start:
            return self._first_wave(trials, history)[None]
        if self._compiling:
            self._compiling.result()
        return self._guided(trials, history)

    def _any_points(self, trials: range, missing: np.ndarray) -> Iterator[np.ndarray]:
        """The last resort: points in a random order, as many at a time as are `missing`."""
        endless = self._points == math.inf and self._space.layout.rules
        source = samplers.Random(self._local.seed) if endless else self._grid
        total = min(source.total(self._space) or limits.LAST_TRIAL, 4 * self.n_trials)
        walked = 0
        while walked < total:
            start = (trials.start + walked) % total
            block = range(start, min(start + max(len(trials), 1024), total))
            numbers = source._ask_numbers(self._space, block, None)
            walked += len(block)
            while len(numbers):
                some, numbers = np.split(numbers, [missing.sum()])
                yield some

    def _first_wave(self, trials: range, history: History) -> np.ndarray:
        if len(trials) < self.n_trials:  # the next wave's kernel compiles while this one trains
            compiler = futures.ThreadPoolExecutor(1)
            self._compiling = compiler.submit(self._guided, trials[:1], history._emptied())
            compiler.shutdown(wait=False)
        index = np.arange(len(trials), dtype=np.uint32)
        run = _first_points.on_host_unoptimized
        return x64.from_pairs(run(samplers.Sobol(self._local.seed), self._space, index))

    def _guided(self, trials: range, history: History) -> np.ndarray:
        """`[choices, trials, knobs]`: for each trial some numbers, the first choice first."""
        if self.n_trials <= _GP_TRIALS:
            gp = samplers.Gp(self._local.goal, self._local.seed)
            kernel = _draw_unoptimized if self.n_trials <= _FEW_TRIALS else base.draw_numbers
            size = limits.capacity(len(trials), _GP_WAVE)
            index = np.minimum(trials.start + np.arange(size), trials[-1])  # a repeat is free
            pairs = gp._on_host(kernel, self._space, index.astype(np.uint32), history)
            return x64.from_pairs(pairs)[None, : len(trials)]
        size = _wide_wave(self.n_trials)  # one shape, whatever `wave=` is
        ask = functools.partial(self._local._ranked_candidates, self._space)
        blocks = [
            ask(np.arange(start, start + size, dtype=np.uint32), history)
            for start in trials[::size]
        ]
        return np.concatenate(blocks, axis=1)[:, : len(trials)]

    def _take(self, numbers: np.ndarray) -> np.ndarray:
        """Which of some points are new and meet the rules. From now on they count as tried."""
        new = allowed.holds(self._space.layout, numbers)
        for row, key in enumerate(_keys(numbers).tolist()):
            new[row] &= key not in self._tried
            if new[row]:
                self._tried.add(key)
        return new


@x64.kernel(effort="least")
def _draw_unoptimized(sampler: samplers.Gp, space: Space, index: Array, context: Context) -> Array:
    return base.draw_numbers(sampler, space, index, context)


@x64.kernel()
def _first_points(sobol: samplers.Sobol, space: Space, index: Array | np.ndarray) -> Array:
    """The declared defaults, and then Sobol points. A few keep away from the bounds."""
    cube = Cube(space)
    units = sobol._unit_points(cube.knobs, jnp.asarray(index))
    if len(index) <= 8:
        units = jnp.where(cube.choice, units, 0.1875 + 0.625 * units)
    declared = (index == 0)[:, None] & ~jnp.isnan(cube.row.default)
    numbers = jnp.where(declared, cube.row.default, cube.numbers(units))
    streams = allowed.streams(sobol.seed, jnp.asarray(index))
    return x64.pack(cube.masked(allowed.redrawn(space.layout, space.table, numbers, streams)))


def _wide_wave(n_trials: int) -> int:
    """A power of two by which a longer sweep has both wider waves and more of them."""
    return 2 ** round(math.log2(n_trials**0.75 / 3))


def _keys(numbers: np.ndarray) -> np.ndarray:
    """Each row of `numbers[points, knobs]` as one value, which is equal only for equal rows."""
    rows = np.ascontiguousarray(np.where(np.isnan(numbers), np.inf, numbers + 0.0))
    return rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]


def _gaps(knob: Knob, numbers: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`[numbers, others]`: how far apart values of a knob are, from 0 to 1."""
    a, b = numbers[:, None], others
    if knob.slot.kind == "choice" or knob.low == knob.high:
        gaps = np.abs(np.sign(a - b))
    elif knob.slot.scale == "log":
        gaps = np.abs(np.log(a / b)) / math.log(knob.high / knob.low)
    else:
        gaps = np.abs(a - b) / (knob.high - knob.low)
    return np.where(np.isnan(gaps), np.isnan(a) != np.isnan(b), gaps)
