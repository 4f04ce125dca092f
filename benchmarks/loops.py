"""The same ask-and-tell loop for our samplers and for Optuna's and Rustuna's."""

import collections
import functools
import math

from somatize_jax import History, Sampler

# Each is one of our samplers, and the name of its like in Optuna.
RANDOM, TPE = (Sampler.random(), "RandomSampler"), (Sampler.tpe("min"), "TPESampler")


def ours(sampler, space, score, trials, running=1):
    """Call `score(numbers)` on `trials` points, with `running` of them in flight at a time."""
    history, flying = History.empty(space), collections.deque()
    for trial in range(trials + running - 1):
        if trial < trials:
            known = functools.reduce(lambda so_far, point: so_far.add(point, None), flying, history)
            flying.append(sampler.ask(space, trial, known))
        if trial >= running - 1:
            point = flying.popleft()
            history = history.add(point, score(point.numbers))


def theirs(study, space, score, trials, running=1):
    flying = collections.deque()
    for number in range(trials + running - 1):
        if number < trials:
            trial = study.ask()
            flying.append((trial, suggested(trial, space)))
        if number >= running - 1:
            trial, numbers = flying.popleft()
            study.tell(trial.number, score(numbers))


def suggested(trial, space):
    numbers = []
    for knob in space.knobs:
        slot, log = knob.slot, knob.slot.scale == "log"
        if slot.when and not all(numbers[parent] in allowed for parent, allowed in slot.when):
            numbers.append(math.nan)
        elif slot.kind == "real":
            numbers.append(trial.suggest_float(slot.name, knob.low, knob.high, log=log))
        elif slot.kind == "int":
            numbers.append(trial.suggest_int(slot.name, int(knob.low), int(knob.high), log=log))
        else:
            numbers.append(trial.suggest_categorical(slot.name, list(range(len(slot.options)))))
    return numbers


def optuna_study(sampler, seed, objectives=1):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = getattr(optuna.samplers, sampler)(seed=seed)
    return optuna.create_study(sampler=sampler, directions=["minimize"] * objectives)


def rustuna_study(seed):
    import rustuna

    return rustuna.create_study(sampler=rustuna.samplers.TPESampler(seed=seed))


def rustuna_random():
    import rustuna

    return rustuna.create_study(sampler=rustuna.samplers.RandomSampler(seed=0))
