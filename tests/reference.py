"""The arithmetic of docs/portable-seeds.md in plain Python, as a judge for the kernels."""

import collections
import math
from fractions import Fraction

G, M = 0x9E3779B97F4A7C15, 2**64


def word(seed, index):
    z = (seed + (index + 1) * G) % M
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % M
    z = (z ^ z >> 27) * 0x94D049BB133111EB % M
    return z ^ z >> 31


def shuffled(seed, n):
    order = list(range(n))
    for i in range(n - 1, 0, -1) if seed is not None else ():
        j = word(seed, n - 1 - i) % (i + 1)
        order[i], order[j] = order[j], order[i]
    return order


def stratified(k, seed, classes):
    held_out, earlier = [None] * len(classes), 0
    order = shuffled(seed, len(classes))
    for label in sorted(set(classes)):
        members = [sample for sample in order if classes[sample] == label]
        size, extra = divmod(len(members), k)
        folds = [f for f in range(k) for _ in range(size + ((f - earlier) % k < extra))]
        for sample, fold in zip(members, folds, strict=True):
            held_out[sample] = fold
        earlier += len(members)
    return held_out


def grouped(k, groups, classes=None):
    everyone, sizes = collections.Counter(classes), collections.Counter(groups)
    held, totals, fold_of = [collections.Counter() for _ in range(k)], [0] * k, {}
    for group in sorted(sizes, key=lambda group: (-sizes[group], group)):
        own = collections.Counter(
            c for c, g in zip(classes or (), groups, strict=False) if g == group
        )
        costs = [sum(fold[c] * own[c] * (2**32 // everyone[c]) for c in own) for fold in held]
        fold_of[group] = fold = min(zip(costs, totals, range(k), strict=True))[2]
        held[fold] += own
        totals[fold] += sizes[group]
    return [fold_of[group] for group in groups]


def stratified_grouped(k, classes, groups):
    """Each sample's fold after the greedy pass and the repair, or None if the repair gives up."""
    fold_of = dict(zip(groups, grouped(k, groups, classes), strict=True))
    sizes = collections.Counter(groups)
    has = {g: {c for c, its in zip(classes, groups, strict=True) if its == g} for g in sizes}
    weight = {(f, c): 1 for f in range(k) for c in sorted(set(classes))}
    move, fewest, moved_at = 0, math.inf, dict.fromkeys(sizes, -2)
    while True:
        holders = collections.Counter((fold_of[g], c) for g in has for c in has[g])
        holes = [pair for pair in weight if not holders[pair]]
        if not holes:
            return [fold_of[group] for group in groups]
        if len(holes) < fewest:
            fewest, deadline = len(holes), move + 2000
        if move == deadline:
            return None
        for hole in holes:
            weight[hole] += 1
        target, label = max(holes, key=weight.get)
        members = sorted(g for g in has if label in has[g])
        offers = []
        for i in range(64):
            g = members[(64 * move + i) % len(members)]
            opened = sum(weight[fold_of[g], c] for c in has[g] if holders[fold_of[g], c] == 1)
            closed = sum(weight[target, c] for c in has[g] if not holders[target, c])
            if moved_at[g] != move - 1:
                offers.append((opened - closed, moved_at[g], sizes[g], i, g))
        chosen = min(offers)[-1]
        fold_of[chosen], moved_at[chosen] = target, move
        move += 1


def random_unit(seed, trial, knob):
    return (word(word(word(seed, 0), trial), knob) >> 11) / 2**53


def halton_unit(seed, trial, knob):
    primes = (n for n in range(2, 10**5) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    base = next(prime for position, prime in enumerate(primes) if position == knob)
    stream = seed ^ knob * G % M
    factor, unit, digit = 1 + word(stream, 0) % (base - 1), Fraction(), 1
    while base**digit <= 2**53:
        trial, lowest = divmod(trial, base)
        unit += Fraction((factor * lowest + word(stream, digit) % base) % base, base**digit)
        digit += 1
    return float(unit)
