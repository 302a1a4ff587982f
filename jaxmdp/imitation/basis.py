"""The coordinates in which a linear reward is searched for.

A reward may be a small difference between features that are nearly alike. In the features' own coordinates
a prior would rule it out, and a search would stop before it noticed.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxmdp.model import MDP
from jaxmdp.model.dense import product

# Finding a basis costs about as much as one iteration for each feature.
MOST_FEATURES = 256


class Basis(NamedTuple):
    """Orthogonal rewards, each at most 1 in size, that span those of the features.

    Attributes:
        rewards: One in each column, and as near to that feature as they can be. One that repeats others is
            not orthogonal to them.
        weights: The features' weights that give each. With no terminal state, that is up to a constant.
    """

    rewards: Float[Array, "rows f"]
    weights: Float[Array, "f f"]

    @staticmethod
    def of(features: Float[Array, "rows f"], mdp: MDP) -> Basis:
        given = features.dtype if jnp.issubdtype(features.dtype, jnp.floating) else mdp.dtype
        # A smaller difference between features may be nothing but their rounding.
        least = float(max(jnp.finfo(given).eps, jnp.finfo(mdp.dtype).eps)) ** (2 / 3)
        features = features.astype(mdp.dtype)
        # In two steps, since a square could overflow.
        unit = _or_1(abs(features).max(0))
        unit *= _or_1(jnp.linalg.norm(features / unit[None], axis=0))
        # A constant changes no choice, unless an episode can end.
        centre = jnp.where(mdp.terminal.any(), 0, features.mean(0))
        columns = (features - centre[None]) / unit[None]
        _, sizes, directions = jnp.linalg.svd(columns, full_matrices=False)
        directions = jnp.where(sizes[:, None] > least, directions, 0)
        weights = product(directions.T / jnp.maximum(sizes, least)[None], directions)
        rewards = product(columns, weights)
        # The squares sum to the rank, so leaving out those below this cannot lower it.
        adds = jnp.square(rewards).sum(0) > 0.5 / len(unit)
        scale = jnp.where(adds, 1 / _or_1(abs(rewards).max(0)), 0)[None]
        return Basis(scale * rewards, scale * weights / unit[:, None])


def _or_1(sizes: Float[Array, " f"]) -> Float[Array, " f"]:
    return jnp.where(sizes > 0, sizes, 1)
