"""Soft policies and occupancies of one model, at a finite horizon or at none.

Arrays have a leading axis of stages, whose length is 1 if there is no horizon. Nothing is asked of the
transitions but their expectation, so every storage will do.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxmdp import bellman
from jaxmdp.distributions import Categorical, masked
from jaxmdp.model import MDP
from jaxmdp.solvers import solve_soft
from jaxmdp.solvers.linear import member_resolvent

Table = Float[Array, "stages s a"]


def soft_log_policy(
    mdp: MDP, horizon: int | None, guess: Float[Array, " s"] | None = None
) -> tuple[Table, Float[Array, " s"]]:
    """The logarithm of the soft-optimal policy at temperature 1, and its first value. NaN if it has none.

    Nothing but differences between Q-values is ever exponentiated, so large rewards do not overflow.
    """

    def respond(later: Float[Array, " s"]) -> tuple[Float[Array, " s"], Float[Array, "s a"]]:
        q = masked(bellman.sign(mdp) * bellman.member_q_values(mdp, later), mdp.mask)
        logs = Categorical(q).log_probabilities
        value = bellman.sign(mdp) * jax.nn.logsumexp(q, -1)
        return jnp.where(mdp.terminal, mdp.terminal_value, value), logs

    if horizon is not None:
        # Recomputing a stage on the way back keeps memory to that of the answer.
        step = jax.checkpoint(lambda later, _: respond(later), prevent_cse=False)
        value, logs = lax.scan(step, mdp.terminal_value, length=horizon, reverse=True)
        return logs, value
    solution = solve_soft(mdp, 1.0, initial_value=guess, throw=False)
    return respond(solution.value)[1][None] + jnp.where(solution.converged, 0, jnp.nan), solution.value


def occupancy(mdp: MDP, policy: Table, horizon: int | None) -> Table:
    """The discounted chance of each pair at each stage, or its total.

    A terminal state is visited once, on arrival, and that visit is split evenly among the actions.
    """
    policy = jnp.where(mdp.terminal[None, :, None], 1 / mdp.num_actions, policy)
    if horizon is None:
        visits = member_resolvent(mdp, mdp.initial, policy[0], transposed=True)
        return jnp.maximum(visits, 0)[None, :, None] * policy

    def advance(visits: Float[Array, " s"], chances: Float[Array, "s a"]) -> tuple[Array, Array]:
        pairs = visits[:, None] * chances
        backwards = jax.vjp(mdp.transitions.expect, jnp.zeros_like(visits))[1]
        return mdp.discount * backwards(jnp.where(mdp.terminal[:, None], 0, pairs))[0], pairs

    last, pairs = lax.scan(advance, mdp.initial, policy)
    # A terminal state that the last action reaches still pays.
    return pairs.at[-1].add(jnp.where(mdp.terminal, last, 0)[:, None] * policy[-1])


def shares(weights: Float[Array, "*stages s a"], otherwise: Array) -> Float[Array, "*stages s a"]:
    """Each row of `weights` as probabilities, or that of `otherwise` where it is empty."""
    totals = weights.sum(-1, keepdims=True)
    # The reciprocal of less than this overflows.
    some: Bool[Array, "*stages s 1"] = totals > 16 * jnp.finfo(totals.dtype).tiny
    return jnp.where(some, weights / jnp.where(some, totals, 1), otherwise)
