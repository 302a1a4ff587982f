"""Bayes' rule over the states of one model."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxmdp import precision
from jaxmdp.model import MDP, Dense
from jaxmdp.model.checks import Checks, ModelError, as_array, with_shape
from jaxmdp.pomdp.model import POMDP

Belief = Float[Array, " s"]


def moved(mdp: MDP, belief: Belief, action: Int[Array, ""]) -> Belief:
    """Where `action` takes the weight that is on states which allow it and are not terminal."""
    weights = jnp.where(mdp.mask[:, action], belief, 0)[:, None]
    if isinstance(mdp.transitions, Dense):
        # Under `vmap` this is one product, where restricting would copy a matrix for each belief.
        rows, weights = (
            mdp.transitions,
            weights * jax.nn.one_hot(action, mdp.num_actions, dtype=belief.dtype)[None],
        )
    else:
        rows = mdp.transitions.restrict(jnp.full(mdp.num_states, action, jnp.int32))  # type: ignore[assignment]
    return jax.vjp(rows.expect, belief)[1](weights)[0]


def predicted(mdp: MDP, belief: Belief, action: Int[Array, ""]) -> Belief:
    """The belief after `action`, before anything is seen. A terminal state stays."""
    return moved(mdp, belief, action) + jnp.where(mdp.terminal, belief, 0)


def conditioned(belief: Belief, likelihood: Array) -> tuple[Belief, Float[Array, ""]]:
    """The posterior, and the chance of the evidence. Impossible evidence leaves the belief as it was."""
    joint = belief * likelihood
    chance = joint.sum()
    return jnp.where(chance == 0, belief, joint / jnp.where(chance == 0, 1, chance)), chance


def allowed_actions(mdp: MDP, belief: Belief) -> Bool[Array, " a"]:
    """The actions that no possible state forbids."""
    return (mdp.mask | (mdp.terminal | (belief == 0))[:, None]).all(0)


def checked_belief(pomdp: POMDP, belief: Any) -> Any:
    """`belief` as distributions [..., s]."""
    belief = with_shape(as_array(belief, "belief"), (pomdp.num_states,), pomdp.batch_shape, "belief")
    xp = precision.namespace(belief)
    return Checks(pomdp.mdp.state_labels).distribution(xp, belief, ("state",), "the belief")


def checked_index(given: Any, name: str, count: int, least: int = 0) -> Any:
    """`given` as integers from `least` to `count` - 1."""
    index = as_array(given, name)
    if index.dtype.kind not in "iu" and index.size:
        raise ModelError(f"{name} must be an integer, not {index.dtype}")
    if not precision.is_traced(index) and (outside := (index < least) | (index >= count)).any():
        place = f" at index {np.argwhere(outside)[0].tolist()}" if index.ndim else ""
        raise ModelError(f"{name} {index[outside][0]}{place} is outside 0 to {count - 1}")
    return index.astype(np.int32)
