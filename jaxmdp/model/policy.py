"""A policy given as an array, and the one-action model that following it leaves."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxmdp import precision
from jaxmdp.model.checks import ROW_SUM_TOLERANCE, Checks, Labels, ModelError, as_array, with_shape
from jaxmdp.model.dense import Dense, chosen
from jaxmdp.model.fields import PAIR, Audit
from jaxmdp.model.mdp import MDP

PolicyArray = Int[Array, " s"] | Float[Array, "s a"]


def checked_policy(mdp: MDP, policy: Any, *, staged: bool = False) -> tuple[Any, int, Bool[Array, "*batch"]]:
    """Read actions [..., s] or probabilities [..., s, a]. What they say at a terminal state is ignored.

    Returns the array, the rank of one member, and whether the checks on a traced policy held. If it is
    `staged`, the last batch axis of both is the stage.
    """
    labels = (mdp.state_labels, mdp.action_labels)
    return checked_table(policy, mdp.mask, mdp.terminal, mdp.dtype, mdp.batch_shape, labels, staged)


def checked_table(
    policy: Any,
    mask: Bool[Array | np.ndarray, "*batch s a"],
    terminal: Bool[Array | np.ndarray, "*batch s"],
    dtype: np.dtype,
    batch: tuple[int, ...] = (),
    labels: tuple[Labels, Labels] = (None, None),
    staged: bool = False,
) -> tuple[Any, int, Bool[Array, "*batch"]]:
    """`checked_policy`, from just what it needs of a model."""
    policy, (states, actions), checks = as_array(policy, "policy"), mask.shape[-2:], Checks(*labels)
    mask, terminal = precision.on_host((mask, terminal))
    xp = precision.namespace(policy, mask, terminal)
    state, pair = (("stage", "state"), ("stage", *PAIR)) if staged else (("state",), PAIR)
    if policy.dtype.kind in "iu" and policy.shape[-1:] == (states,):
        if not batch and xp is np:
            require_unambiguous(policy, (states, actions), "policy")
        with_shape(policy, (states,), batch, "policy")
        inside = (policy >= 0) & (policy < actions)
        cause = f"the policy takes action {{}}, outside 0 to {actions - 1}"
        checks.require(inside | terminal, state, cause, policy)
        policy, rank = xp.where(inside, policy, 0).astype(np.int32), 1
        taken = policy[..., None] == xp.expand_dims(
            xp.arange(actions, dtype=np.int32), tuple(range(policy.ndim))
        )
    elif policy.shape[-2:] == (states, actions):
        with_shape(policy, (states, actions), batch, "policy")
        policy, rank = precision.cast(xp, policy, dtype), 2
        policy = xp.where(terminal[..., None], 1 / actions, policy)
        checks.require(policy >= 0, pair, "the policy has probability {}, which is negative or NaN", policy)
        total = policy.sum(-1)
        checks.require(abs(total - 1) <= ROW_SUM_TOLERANCE, state, "the policy sums to {}, not 1", total)
        taken = policy > 0
    else:
        raise ModelError(
            f"policy is {policy.dtype} of shape {policy.shape}, but it must be integer actions of shape "
            f"({states},) or probabilities of shape ({states}, {actions})"
        )
    checks.require(mask | ~taken | terminal[..., None], pair, "the policy takes a forbidden action")
    return policy, rank, checks.valid


def require_unambiguous(policy: Any, pairs: tuple[int, int], name: str) -> None:
    """Refuse integers that read both ways, which takes as many states as actions."""
    square = policy.shape == pairs and pairs[0] > 1 and not precision.is_traced(policy)
    if square and (abs(policy).sum(-1) == 1).all():
        raise ModelError(
            f"{name} could be one-hot probabilities or a batch of {pairs[0]} policies; "
            "give probabilities as floats, or such a batch one more axis"
        )


def follow(mdp: MDP, policy: PolicyArray, valid: Bool[Array, ""] | None = None) -> MDP:
    """One model, left with a single action in each state: whatever `policy` does there.

    `valid`, from `checked_policy`, goes into its audit.
    """
    audit = mdp.audit if valid is None else dataclasses.replace(mdp.audit, valid=mdp.audit.valid & valid)
    if policy.ndim == 1:
        transitions, reward = mdp.transitions.restrict(policy), chosen(mdp.reward, policy)
    else:
        weights = policy / policy.sum(-1, keepdims=True)
        transitions, reward = mdp.transitions.mix(weights), (weights * mdp.reward).sum(-1)
        cancellation = jnp.max((weights * abs(mdp.reward)).sum(-1) - abs(reward))
        # A mixed entry is a sum over actions, and the row that holds it can be as many times longer.
        # With options the length also stands for their error, so it may be huge, and must not shrink.
        length = jnp.minimum(audit.row_length, 2**30 // mdp.num_actions) * mdp.num_actions
        if isinstance(transitions, Dense):
            length = jnp.maximum(jnp.minimum(length, mdp.num_states), audit.row_length)
        audit = Audit(
            audit.valid, length + 2 * mdp.num_actions, audit.cancellation + lax.stop_gradient(cancellation)
        )
    return dataclasses.replace(
        mdp,
        transitions=transitions,
        reward=reward[:, None],
        mask=jnp.ones((mdp.num_states, 1), bool),
        audit=audit,
        action_labels=None,
    )


def whole_chain(mdp: MDP, policy: PolicyArray, valid: Bool[Array, ""]) -> MDP:
    """`follow` with its rows copied out, so that it does not keep those of the other actions alive."""
    chain = follow(mdp, policy, valid)
    if isinstance(chain.transitions, Dense):
        return dataclasses.replace(chain, transitions=Dense(chain.transitions.to_dense()))
    return chain
