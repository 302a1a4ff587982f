"""Seeded models, and answers that share no code with the planners."""

import jax.numpy as jnp
import numpy as np

import jaxmdp as jm

STATES, ACTIONS = 12, 3


def arrays(seed, *, acyclic=False):
    """Successors, chances, rewards, a mask and terminal states."""
    random, shape = np.random.default_rng(seed), (STATES, ACTIONS, 3)
    to = random.integers(0, STATES, shape)
    if acyclic:
        to = np.minimum(np.arange(STATES)[:, None, None] + random.integers([0, 1, 1], 4, shape), STATES - 1)
    mask = random.random(shape[:2]) < 0.7
    mask[:, 0] = True
    terminal = np.arange(STATES) >= STATES - 2
    return to, random.dirichlet(np.ones(3), shape[:2]), random.normal(size=shape[:2]), mask, terminal


def model(seed, discount=0.9, sense="max", *, acyclic=False):
    to, chances, reward, mask, terminal = arrays(seed, acyclic=acyclic)
    mdp = jm.MDP.from_successors(to, chances, reward, discount, mask=mask, terminal=terminal, sense=sense)
    return mdp.replace(terminal_value=np.linspace(-3, 2, STATES), initial=0)


def sweeps(mdp, count=600):
    """The values after `count` sweeps from 0, in extended precision."""
    P, sign = np.asarray(mdp.to_dense(), np.longdouble), 1 if mdp.sense == "max" else -1
    reward, mask, terminal, final = map(np.asarray, (mdp.reward, mdp.mask, mdp.terminal, mdp.terminal_value))
    value = final.astype(np.longdouble)
    for _ in range(count):
        q = np.where(mask, sign * (reward + float(mdp.discount) * (P @ value)), -np.inf)
        value = np.where(terminal, final, sign * q.max(1))
    return value


def windy(size):
    """The arguments of a rule: reach (6, 6), though a move may be blown sideways."""
    moves = jnp.array([[1, 0], [0, 1], [-1, 0], [0, -1]])

    def step(cell, action, gust):
        return jnp.clip(cell + moves[(action + jnp.array([0, 1, 3])[gust]) % 4], 0, size - 1), 1.0

    def probability(cell, action, gust):
        return jnp.where(gust == 0, 0.9, 0.05)

    spaces = {"states": (size, size), "actions": 4, "events": 3}
    return (step, probability), spaces | {"terminal": lambda cell: (cell == 6).all(), "sense": "min"}
