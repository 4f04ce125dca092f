"""PPO on CartPole with several seeds for each setting: fixed settings against a population."""

import argparse

import jax
import jax.numpy as jnp
import optax

from somatize_jax import Budget, Sampler, Space, Training, sweep

ENVIRONMENTS, HORIZON, EPOCHS, LONGEST = 8, 32, 4, 500

space = (
    Space()
    .real("lr", 1e-4, 0.3, log=True)
    .real("clip", 0.02, 0.6, log=True)
    .real("entropy", 1e-4, 0.3, log=True)
    .real("discount", 0.8, 0.999)
)


def reset(key, count):
    return jax.random.uniform(key, (count, 4), minval=-0.05, maxval=0.05)


def move(carts, pushes):
    """The next states of some carts, and whether each pole has fallen or left the track."""
    _, speed, angle, spin = carts.T
    force = (jnp.where(pushes, 10, -10) + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
    turning = (9.8 * jnp.sin(angle) - jnp.cos(angle) * force) / (2 / 3 - jnp.cos(angle) ** 2 / 22)
    speeding = force - 0.05 * turning * jnp.cos(angle) / 1.1
    carts += 0.02 * jnp.stack([speed, speeding, spin, turning], axis=1)
    return carts, (abs(carts[:, 0]) > 2.4) | (abs(carts[:, 2]) > 0.2094)


def network(weights, carts):
    return jnp.tanh(carts @ weights[0] + weights[1]) @ weights[2]


def log_chance(logits, pushes):
    return jax.nn.log_sigmoid(jnp.where(pushes, logits, -logits))


def init(trial):
    actor, critic, carts = jax.random.split(trial.key, 3)
    weights = {
        name: (jax.random.normal(key, (4, 16)), jnp.zeros(16), jnp.zeros(16))
        for name, key in {"actor": actor, "critic": critic}.items()
    }
    return weights, optax.scale_by_adam().init(weights), reset(carts, ENVIRONMENTS)


def collect(weights, carts, key, discount):
    """A rollout, with generalised advantage estimates. Each move earns 1 - discount."""

    def act(carts, key):
        choice, restart = jax.random.split(key)
        pushes = jax.random.bernoulli(choice, jax.nn.sigmoid(network(weights["actor"], carts)))
        after, fell = move(carts, pushes)
        return jnp.where(fell[:, None], reset(restart, len(carts)), after), (carts, pushes, fell)

    def look_back(later, now):
        error, fell = now
        advantage = error + 0.95 * discount * ~fell * later
        return advantage, advantage

    carts, (seen, pushes, fell) = jax.lax.scan(act, carts, jax.random.split(key, HORIZON))
    values = network(weights["critic"], jnp.vstack([seen, carts[None]]))
    errors = 1 - discount + discount * ~fell * values[1:] - values[:-1]
    _, advantages = jax.lax.scan(look_back, jnp.zeros(len(carts)), (errors, fell), reverse=True)
    return carts, seen, pushes, advantages, advantages + values[:-1]


def step(state, trial):
    """One rollout and its updates. Knobs are read here, so a population can change them."""
    (weights, moments, carts), knobs = state, trial.params
    carts, seen, pushes, advantages, targets = collect(weights, carts, trial.key, knobs["discount"])
    advantages = jax.nn.standardize(advantages, axis=None, epsilon=1e-12)
    before = log_chance(network(weights["actor"], seen), pushes)

    def loss(weights):
        logits = network(weights["actor"], seen)
        ratio = jnp.exp(log_chance(logits, pushes) - before)
        clipped = jnp.clip(ratio, 1 - knobs["clip"], 1 + knobs["clip"])
        gain = jnp.minimum(ratio * advantages, clipped * advantages)
        entropy = jax.nn.softplus(logits) - logits * jax.nn.sigmoid(logits)
        error = network(weights["critic"], seen) - targets
        return jnp.mean(error**2 - gain - knobs["entropy"] * entropy)

    def update(_, state):
        weights, moments = state
        change, moments = optax.scale_by_adam().update(jax.grad(loss)(weights), moments)
        return jax.tree.map(lambda w, c: w - knobs["lr"] * c, weights, change), moments

    return *jax.lax.fori_loop(0, EPOCHS, update, (weights, moments)), carts


def mean_return(weights, key, episodes):
    def act(carry, key):
        carts, up = carry
        chance = jax.nn.sigmoid(network(weights["actor"], carts))
        after, fell = move(carts, jax.random.bernoulli(key, chance))
        return (jnp.where(fell[:, None], carts, after), up & ~fell), up.mean()

    start, key = jax.random.split(key)
    first = reset(start, episodes), jnp.ones(episodes, bool)
    return jax.lax.scan(act, first, jax.random.split(key, LONGEST))[1].sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=4, help="runs of each setting")
    parser.add_argument("--updates", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    size = parser.parse_args()

    def evaluate(state, trial):
        return mean_return(state[0], trial.key, episodes=4)

    # The winners are judged on episodes that played no part in choosing them.
    judge = jax.jit(jax.vmap(lambda weights: mean_return(weights, jax.random.key(0), 256)))
    for name, budget in {"fixed settings": None, "population": Budget.pbt("max", every=1)}.items():
        results = sweep(
            Training(init, step, size.updates, evaluate, every=2),
            space,
            Sampler.sobol(size.seed),
            size.trials,
            goal="max",
            budget=budget,
            repeats=size.seeds,
            aggregate="iqm",
            seed=size.seed,
        )
        print(f"{name}: mean return {judge(results.best_state[0]).mean():.0f}")
        for report, point in results.best_trial.schedule:
            knobs = ", ".join(f"{knob} {value:.3g}" for knob, value in point.items())
            print(f"  from update {2 * report}: {knobs}")


if __name__ == "__main__":
    main()
