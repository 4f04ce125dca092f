"""A bare search loop, for the tests of the guided samplers."""

from somatize_jax import History, Space

PLANE = Space().real("x", 0, 1).real("y", 0, 1)


def bowl(point):
    return (point["x"] - 0.3) ** 2 + (point["y"] - 0.8) ** 2


def search(sampler, space, score, trials, history=None):
    """The points that were tried, and their history."""
    history, points = History.empty(space) if history is None else history, []
    for trial in range(len(history), len(history) + trials):
        points.append(sampler.ask(space, trial, history))
        history = history.add(points[-1], score(points[-1]))
    return points, history
