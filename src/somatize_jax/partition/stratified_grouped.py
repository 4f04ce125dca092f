"""The scheme behind `Partition.stratified_grouped`: whole groups, with even classes.

A greedy pass balances the classes. It can leave a fold without some class, which `_repair` then
mends by moving groups. docs/portable-seeds.md fixes the arithmetic of both.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import limits, scheme
from somatize_jax._jax import arrays
from somatize_jax.errors import PartitionError
from somatize_jax.partition import placing
from somatize_jax.partition.base import Cut
from somatize_jax.partition.fault import Fault, Requirement
from somatize_jax.partition.multi_label import MAX_TABLE
from somatize_jax.partition.samples import PaddedSamples
from somatize_jax.partition.shuffled import FOLDS, Shuffled

_CANDIDATES = 64  # groups that one move of the repair chooses between
_PATIENCE = 2000  # moves without progress, after which the repair gives up


@scheme.scheme("stratified-grouped:{k}[:shuffled:{shuffle}]" + FOLDS)
class StratifiedGrouped(Shuffled):
    """Never splits a group, and has every class in every fold.

    Each group goes to the fold that has least of its classes. The best balance is a bin packing,
    so this is greedy and approximate. `Partition.stratified_grouped` makes one, and explains its
    fields.
    """

    _labels_needed = _labels_read = ("classes", "groups")

    def _cut(self, samples: PaddedSamples, shuffle: Array | None) -> Cut:
        contents = _contents(samples)
        rarity = 2**32 // jnp.maximum(contents.sum(axis=0, dtype=jnp.int64), 1)

        def choose(held: Array, content: Array) -> Array:
            overlap = (held * (content * rarity)).sum(axis=1)
            sizes = held.sum(axis=1, dtype=jnp.int32)
            return arrays.first_lowest(jnp.where(overlap == overlap.min(), sizes, limits.SAMPLES))

        greedy, held = placing.place_groups(contents, self.k, choose, shuffle)
        spread = (contents > 0).sum(axis=0)  # over how many groups
        requirements = [Requirement(Fault.TOO_FEW_GROUPS, samples.n_groups, self.k)]
        if samples.label_sets is not None:  # where rare labels are usual, and no fault
            folds, held = _repair(contents, greedy, held, spread >= self.k)
            folds = jnp.where(((held > 0) | (spread < self.k)).all(), folds, greedy)
        else:
            rarest, its_groups = samples.fewest(spread)
            # A class in fewer than k groups is beyond repair, so then none is asked for.
            folds, held = _repair(contents, greedy, held, samples.is_class & (its_groups >= self.k))
            lacking, its_folds = samples.fewest((held > 0).sum(axis=0))
            requirements += [
                Requirement(Fault.CLASS_IN_FEW_GROUPS, its_groups, self.k, rarest),
                Requirement(Fault.FOLD_LACKS_CLASS, its_folds, self.k, lacking),
            ]
        return arrays.look_up(placing.rotated(folds, self.k, shuffle), samples.groups), requirements


def _contents(samples: PaddedSamples) -> Array:
    """`[groups, classes]`: each group's counts. Of a multi-label matrix, having none is a class."""
    (_, classes, groups), sets = samples.capacity, samples.label_sets
    if sets is not None:
        sets = jnp.column_stack([sets, ~sets.any(axis=1)])
        classes = sets.shape[1]
    if groups * classes > MAX_TABLE:
        raise PartitionError(
            f"a table for {groups:,} groups by {classes:,} classes has more than "
            f"{MAX_TABLE:,} entries. Merge classes, or use Partition.grouped."
        )
    if sets is None:
        cells = samples.groups * classes + samples.classes
        return samples.bincount(cells, groups * classes).reshape(groups, classes)
    has = sets[samples.classes] & (samples.position < samples.n)[:, None]
    return jnp.zeros((groups, classes), jnp.int32).at[samples.groups].add(has.astype(jnp.int32))


class _Search(NamedTuple):
    """The state of `_repair`. A hole is a fold and a class that it lacks."""

    folds: Array  # [groups]
    held: Array  # [k, classes]: the samples of each class in each fold
    weights: Array  # [k, classes]: 1, and 1 more for each move at which it was a hole
    moves: Array
    moved_at: Array  # [groups]: the last move that moved each, or -2
    fewest_holes: Array
    deadline: Array  # the move at which to give up


def _repair(contents: Array, folds: Array, held: Array, wanted: Array) -> tuple[Array, Array]:
    """Move groups until every fold has every `wanted` class, or until that seems hopeless.

    Whether it can be done is NP-complete. This is a local search in which a hole weighs more the
    longer it stays open: Morris, "The breakout method for escaping from local minima" (1993).
    """
    group = jnp.arange(len(contents), dtype=jnp.int32)
    fold = jnp.arange(len(held), dtype=jnp.int32)

    def holes_of(held: Array) -> Array:
        return (held == 0) & wanted

    def move(search: _Search) -> _Search:
        holes = holes_of(search.held)
        weights = search.weights + holes
        hole_weights = jnp.where(holes, weights, 0)
        heaviest = arrays.first_lowest(-hole_weights.ravel())
        target = lax.div(heaviest, jnp.int32(len(wanted)))
        label = lax.rem(heaviest, jnp.int32(len(wanted)))

        # The candidates are the next few of the groups that have the class, round and round.
        has_class = arrays.look_up(contents.T, label) > 0  # [groups]
        rank = jnp.cumsum(has_class, dtype=jnp.int32)
        members = group.at[jnp.where(has_class, rank - 1, len(group))].set(group, mode="drop")
        turn = search.moves * _CANDIDATES + jnp.arange(_CANDIDATES, dtype=jnp.int32)
        candidates = arrays.look_up(members, lax.rem(turn, rank[-1]))
        content = arrays.look_up(contents, candidates)  # [candidates, classes]
        source = arrays.look_up(search.folds, candidates)

        is_last = content == arrays.look_up(search.held, source)
        opened = jnp.where(is_last, arrays.look_up(weights, source), 0)
        closed = arrays.look_up(hole_weights, target)
        cost = jnp.where(content > 0, opened - closed, 0).sum(axis=1, dtype=jnp.int64)
        moved_at = arrays.look_up(search.moved_at, candidates)
        cost = jnp.where(moved_at == search.moves - 1, arrays.LAST, cost)  # never twice in a row
        oldest_then_smallest = moved_at.astype(jnp.int64) * 2**32 + content.sum(axis=1)
        best = arrays.first_lowest(jnp.where(cost == cost.min(), oldest_then_smallest, arrays.LAST))

        moved = arrays.look_up(candidates, best)
        sign = (fold == target).astype(jnp.int32) - (fold == arrays.look_up(source, best))
        held = search.held + sign[:, None] * arrays.look_up(content, best)
        count = holes_of(held).sum(dtype=jnp.int32)
        moves = search.moves + 1
        return _Search(
            folds=arrays.put(search.folds, moved, target),
            held=held,
            weights=weights,
            moves=moves,
            moved_at=arrays.put(search.moved_at, moved, search.moves),
            fewest_holes=jnp.minimum(count, search.fewest_holes),
            deadline=jnp.where(count < search.fewest_holes, moves + _PATIENCE, search.deadline),
        )

    def unfinished(search: _Search) -> Array:
        return (search.fewest_holes > 0) & (search.moves < search.deadline)

    count = holes_of(held).sum(dtype=jnp.int32)
    never = jnp.full_like(folds, -2)
    start = _Search(
        folds, held, jnp.ones_like(held), jnp.int32(0), never, count, jnp.int32(_PATIENCE)
    )
    end = lax.while_loop(unfinished, move, start)
    return end.folds, end.held
