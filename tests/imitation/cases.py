"""A small model, and answers about it that use nothing but NumPy."""

import numpy as np
from scipy.special import logsumexp

import jaxmdp as jm

STATES, ACTIONS, DISCOUNT = 12, 3, 0.9

_generator = np.random.default_rng(0)
NEXT = _generator.integers(STATES, size=(STATES, ACTIONS, 2))
ODDS = np.array([0.75, 0.25])
MOVES = (np.eye(STATES)[NEXT] * ODDS[:, None]).sum(2)
FEATURES, WEIGHTS = _generator.normal(size=(STATES, 3)), np.array([1.0, -2.0, 0.5])
REWARD = FEATURES @ WEIGHTS
TERMINAL = np.arange(STATES) == STATES - 1
MASK = np.ones((STATES, ACTIONS), bool)
MASK[[0, 4], [1, 2]] = False


def model(scale=1.0, dtype=float, discount=DISCOUNT, **options):
    arrays = (MOVES.astype(dtype), (scale * REWARD).astype(dtype))
    return jm.MDP.from_dense(*arrays, discount, mask=MASK, terminal=TERMINAL, **options)


def soft_policies(reward=REWARD, horizon=400, discount=DISCOUNT):
    """[horizon, s, a]. The first of 400 stages is the stationary policy."""
    value, found = np.where(TERMINAL, reward, 0), []
    for _ in range(horizon):
        q = np.where(MASK, reward[:, None] + discount * MOVES @ value, -np.inf)
        found.append(np.exp(q - logsumexp(q, 1, keepdims=True)))
        value = np.where(TERMINAL, reward, logsumexp(q, 1))
    return np.array(found[::-1])


def episodes(policy, count, steps, seed=0):
    """States, actions and lengths, from probabilities [s, a] or [steps, s, a]."""
    generator, policy = np.random.default_rng(seed), np.broadcast_to(policy, (steps, STATES, ACTIONS))

    def draw(chances):
        return (generator.random((count, 1)) > chances.cumsum(1)[:, :-1]).sum(1)

    state, alive, rows = generator.integers(STATES - 1, size=count), np.ones(count, bool), []
    for stage in policy:
        rows.append((state, action := draw(stage[state]), alive))
        state = draw(MOVES[state, action])
        alive = alive & ~TERMINAL[state]
    states, actions, alive = np.transpose(rows, (1, 2, 0))
    return states, actions, alive.sum(1)


def feature_counts(policy, horizon=400):
    """Discounted, from a uniform start. A terminal state counts once."""
    visits, total = ~TERMINAL / (STATES - 1), 0
    for stage in np.broadcast_to(policy, (horizon, STATES, ACTIONS)):
        total = total + visits
        visits = DISCOUNT * np.einsum("s,sa,san->n", visits * ~TERMINAL, stage, MOVES)
    return (total + visits * TERMINAL) @ FEATURES


def closed(policy, expert, horizon=400):
    """The share of the gap from the uniform policy to `expert` that `policy` closes."""
    uniform = MASK / MASK.sum(1, keepdims=True)
    own, best, worst = (feature_counts(np.asarray(x), horizon) @ WEIGHTS for x in (policy, expert, uniform))
    return (own - worst) / (best - worst)


SOFT = soft_policies()[0]
BEST = np.eye(ACTIONS)[soft_policies(1e6 * REWARD)[0].argmax(1)]
