"""A sampler that works as an agent would: it reads the search as text, and answers in text."""

import math

from somatize_jax import ReadError, Sampler, Space, Study


class AgentSampler:
    """Asks `agent(prompt)` for each point, and tells it what was wrong with an answer."""

    def __init__(self, agent):
        self.agent = agent

    def ask(self, space, trial, finished=()):
        tried = "\n".join(f"{point} -> {'running' if s is None else s}" for point, s in finished)
        prompt = f"Minimise the score.\n{space}\nTried:\n{tried}\nAnswer with one new point."
        for _ in range(3):
            try:
                return space.read(self.agent(prompt))
            except ReadError as error:
                prompt += f"\nThat was no point: {error}"
        return Sampler.sobol().ask(space, trial)


def rule_of_thumb(prompt):
    """Put a call to a language model here. This one tries rates ever closer to the best so far."""
    rows = [
        line.removeprefix("lr=").split(" -> ") for line in prompt.splitlines() if " -> " in line
    ]
    scored = [(float(score), float(lr)) for lr, score in rows if score != "running"]
    if not scored:
        return "lr = 1e-1"
    factor = 10 ** (2 * 0.7 ** (len(rows) // 2) * (-1) ** len(rows))
    return f"lr = {min(scored)[1] * factor:.3g}"


def main():
    space = Space().real("lr", 1e-6, 1, log=True)
    study = Study(space, objectives="min", n_trials=20, sampler=AgentSampler(rule_of_thumb))
    print(study.optimize(lambda trial: math.log10(trial.params["lr"] / 3e-4) ** 2))


if __name__ == "__main__":
    main()
