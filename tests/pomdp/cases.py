"""Random models, and their values by trying every policy tree."""

import itertools

import jax
import numpy as np

import jaxmdp as jm


def arrays(seed, states=3, actions=2, observations=2):
    """P [s, a, next], O [a, next, o], R [s, a, next] and a start, with no symmetry to hide a swapped axis."""
    rng = np.random.default_rng(seed)
    P = rng.dirichlet(np.full(states, 0.4), (states, actions))
    emissions = rng.dirichlet(np.full(observations, 0.4), (actions, states))
    return P, emissions, rng.normal(size=P.shape), rng.dirichlet(np.ones(states))


def random_pomdp(seed, discount=0.9, kind="plain", **sizes):
    P, emissions, R, start = arrays(seed, **sizes)
    states, actions, _ = P.shape
    options = {"initial": start, "sense": "min" if kind in ("costs", "all") else "max"}
    if kind in ("terminal", "all"):
        options["terminal"] = np.arange(states) == states - 1
    if kind in ("masked", "all"):
        # The last action pays well, but not from state 0, which the first observation rules out.
        options["mask"] = np.arange(states * actions).reshape(states, actions) != actions - 1
        R[:, -1] += 3 if kind == "masked" else -3
        emissions[:, 0] = np.eye(emissions.shape[-1])[-1]
    pomdp = jm.POMDP.from_dense(P, emissions, R, discount, **options)
    return pomdp.replace(terminal_value=np.full(states, 2.0))


def tree_values(pomdp, horizon):
    """The value [trees, s] of every policy tree, as a reward; NaN where it may take a forbidden action."""
    mdp, sign = pomdp.mdp, 1 if pomdp.sense == "max" else -1
    P, ends = np.asarray(mdp.to_dense(), float), sign * mdp.terminal_value
    values = [ends]
    for _ in range(horizon):
        trees = []
        for action in range(pomdp.num_actions):
            chances = P[:, action, :, None] * pomdp.emissions[action]
            for subtrees in itertools.product(values, repeat=pomdp.num_observations):
                ahead = np.where(chances > 0, chances * np.transpose(subtrees), 0).sum((1, 2))
                q = np.where(mdp.mask[:, action], sign * mdp.reward[:, action] + mdp.discount * ahead, np.nan)
                trees.append(np.where(mdp.terminal, ends, q))
        values = trees
    return np.array(values)


def brute_force(pomdp, horizon, belief=None):
    belief = pomdp.initial if belief is None else belief
    best = np.nanmax(np.where(belief > 0, tree_values(pomdp, horizon) * belief, 0).sum(1))
    return best if pomdp.sense == "max" else -best


def one_shot_tiger(listen=-1.0):
    """Opening a door ends the episode, so the total is finite at discount 1."""
    P = np.zeros((3, 3, 3))
    P[:, 0], P[:, 1:, 2] = np.eye(3), 1
    emissions = np.full((3, 3, 2), 0.5)
    emissions[0, :2] = [[0.85, 0.15], [0.15, 0.85]]
    R = [[listen, -100, 10], [listen, 10, -100], [0, 0, 0]]
    return jm.POMDP.from_dense(P, emissions, R, 1.0, terminal=np.arange(3) == 2)


def simulated(policy, pomdp, episodes=4000, steps=120):
    """The mean discounted return, and four standard errors."""
    env = jm.pomdp.observation_env(pomdp)
    returns = np.asarray(jm.episode_returns(policy, env, jax.random.key(0), episodes, pomdp.discount, steps))
    return float(returns.mean()), 4 * float(returns.std()) / episodes**0.5
