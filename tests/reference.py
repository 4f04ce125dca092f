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


def repeat_seed(seed, repeat):
    return word(seed ^ G, repeat) if repeat else seed


def rotated(k, seed, held_out):
    start = 0 if seed is None else word(seed ^ 2 * G % M, 0) % k
    return [(fold + start) % k for fold in held_out]


def binned(bins, values):
    below = {value: sum(other < value for other in values) for value in values}
    return [bins * (2 * below[x] + values.count(x)) // (2 * len(values)) for x in values]


def multi_label(k, seed, rows):
    sets, totals = sorted(set(rows)), [sum(column) for column in zip(*rows, strict=True)]
    held, held_out = [collections.Counter() for _ in range(k)], {}
    weight = {label: 2**32 // max(total, 1) for label, total in enumerate(totals)}
    weight["size"] = 2**32 // len(rows)

    def priority(number):
        rarest = min((t for t, has in zip(totals, sets[number], strict=True) if has), default=2**31)
        return rarest, 0 if seed is None else word(seed ^ 3 * G % M, number) >> 32, number

    joined = collections.defaultdict(list)
    for number in 2 * sorted(range(len(sets)), key=priority):
        members = [sample for sample in shuffled(seed, len(rows)) if rows[sample] == sets[number]]
        own = ["size", *(label for label, has in enumerate(sets[number]) if has)]
        size, spare = divmod(len(members), k)
        for fold in joined[number]:
            held[fold].subtract(own)
        costs = [sum(fold[label] * weight[label] for label in own) for fold in held]
        joined[number] = cheapest = sorted(range(k), key=costs.__getitem__)[:spare]
        for fold in cheapest:
            held[fold].update(own)
        blocks = [fold for fold in range(k) for _ in range(size)]
        held_out |= zip(members, blocks + cheapest, strict=True)
    return rotated(k, seed, [held_out[sample] for sample in range(len(rows))])


def grouped(k, groups, classes=None, seed=None):
    """Before `rotated`."""

    def priority(group):
        factor = 1 if seed is None else 2**30 + 3 * (word(seed, sorted(sizes).index(group)) >> 34)
        return -sizes[group] * factor, group

    everyone, sizes = collections.Counter(classes), collections.Counter(groups)
    held, totals, fold_of = [collections.Counter() for _ in range(k)], [0] * k, {}
    for group in sorted(sizes, key=priority):
        own = collections.Counter(
            c for c, g in zip(classes or (), groups, strict=False) if g == group
        )
        costs = [sum(fold[c] * own[c] * (2**32 // everyone[c]) for c in own) for fold in held]
        fold_of[group] = fold = min(zip(costs, totals, range(k), strict=True))[2]
        held[fold] += own
        totals[fold] += sizes[group]
    return [fold_of[group] for group in groups]


def stratified_grouped(k, classes, groups, seed=None):
    """Each sample's fold after the greedy pass and the repair, or None if the repair gives up."""
    fold_of = dict(zip(groups, grouped(k, groups, classes, seed), strict=True))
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
