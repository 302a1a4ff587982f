"""Rewards as functions of features, and what inverse RL returns."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxmdp import precision
from jaxmdp.learners.networks import Flat, Network
from jaxmdp.model import MDP, ModelError
from jaxmdp.model.checks import Checks, as_array
from jaxmdp.model.dense import product
from jaxmdp.parallel import vectorize_members
from jaxmdp.pytrees import leaf, pytree, static


def checked_features(features: Any) -> Any:
    """`features` as an array [s, f] or [s, a, f]."""
    features = as_array(features, "features")
    if features.ndim not in (2, 3) or not features.size:
        raise ModelError(f"features has shape {features.shape}, but it must be [s, f] or [s, a, f]")
    axes = ("state", "feature") if features.ndim == 2 else ("state", "action", "feature")
    Checks().require(precision.namespace(features).isfinite(features), axes, "it is {}, not finite", features)
    # A copy, since JAX remembers the precision at which it last read an array.
    return features if precision.is_traced(features) else precision.aligned_copy(features)


def require_fit(features: Any, mdp: MDP) -> None:
    states, actions = mdp.num_states, mdp.num_actions
    if features is not None and features.shape[:-1] not in ((states,), (states, actions)):
        raise ModelError(
            f"features has shape {features.shape}, but this model needs ({states}, f) "
            f"or ({states}, {actions}, f)"
        )


@pytree
class RewardFunction:
    """A reward as a function of features [..., f], which may be those of another model.

    Attributes:
        centre: What is taken from each feature before a network sees it.
        unit: What each feature is then divided by.
        parameters: The linear weights in those units, or the network's.
        direction: If set, the reward is the network's derivative along it.
    """

    centre: Float[Array, "*batch f"] = leaf(1)
    unit: Float[Array, "*batch f"] = leaf(1)
    parameters: Flat = leaf(1)
    direction: Flat | None = leaf(1, default=None)
    network: Network | None = static(default=None)
    sign: int = static(default=1)

    @staticmethod
    def scaled_to(features: Array, parameters: Flat, network: Network | None) -> RewardFunction:
        """In units in which each feature has a range of about 1, so that its own units do not matter."""
        flat = features.reshape(-1, features.shape[-1])
        size, span = abs(flat).max(0), jnp.ptp(flat, 0)
        unit = jnp.where(span > 1e-6 * size, span, jnp.where(size > 0, size, 1))
        if network is None:
            # A constant is not taken out, since it decides whether to end an episode.
            return RewardFunction(jnp.zeros_like(unit), unit, parameters)
        return RewardFunction(flat.mean(0), unit / 4, parameters, None, network)

    def __call__(self, features: Any) -> Float[Array, "*batch ..."]:
        features, count = as_array(features, "features"), self.unit.shape[-1]
        if features.shape[-1:] != (count,):
            raise ValueError(f"features has shape {features.shape}, but its last axis must be {count}")
        flat = features.reshape(-1, count)
        found = vectorize_members(RewardFunction.of_rows, self, flat, ranks=(0, 2))
        return found.reshape(found.shape[:-1] + features.shape[:-1])

    def of_rows(self, features: Float[Array, "n f"]) -> Float[Array, " n"]:
        """The rewards for one member."""
        features, network = features.astype(self.unit.dtype), self.network
        if network is None:
            return self.sign * product(features, self.parameters / self.unit)
        inputs = (features - self.centre[None]) / self.unit[None]

        def outputs(parameters: Flat) -> Float[Array, " n"]:
            return self.sign * network(network.unflatten(parameters), inputs)[:, 0].astype(inputs.dtype)

        if self.direction is None:
            return outputs(self.parameters)
        return jax.jvp(outputs, (self.parameters,), (self.direction,))[1]


@pytree
class Recovered:
    """The reward and the policy that explain some demonstrations.

    Attributes:
        reward: In the model's own sign. The row of a terminal state holds its value.
        policy: Probabilities. At a finite horizon this is one table for use at any stage.
        staged_policy: At a finite horizon, the probabilities at each stage.
        function: The reward as a function of features, if there were any.
        discount: The one at which it planned. With no horizon, that is a little short of a discount of 1.
        loss: The mean negative log-likelihood of an action, or the margin that is left.
        iterations: How many times the model was solved.
        converged: Whether the search met its tolerance.
    """

    reward: Float[Array, "*batch s a"] = leaf(2)
    policy: Float[Array, "*batch s a"] = leaf(2)
    staged_policy: Float[Array, "*batch horizon s a"] | None = leaf(3)
    function: RewardFunction | None = leaf(0)
    discount: Float[Array, "*batch"] = leaf(0)
    loss: Float[Array, "*batch"] = leaf(0)
    iterations: Int[Array, "*batch"] = leaf(0)
    converged: Bool[Array, "*batch"] = leaf(0)

    @property
    def weights(self) -> Float[Array, "*batch f"]:
        """For a linear reward, the w with reward = features @ w outside the terminal states."""
        if self.function is None or self.function.network is not None:
            raise AttributeError("only a reward that is linear in given features has weights")
        return self.function.sign * self.function.parameters / self.function.unit

    def apply_to(self, mdp: MDP) -> MDP:
        """`mdp`, with the recovered rewards and terminal values in place of its own.

        A discount of 1 gives way to `discount`, since a loop may have been left with a tiny gain.
        """
        own, planned = precision.on_host((mdp.discount, self.discount))
        discount = precision.namespace(own, planned).where(own == 1, planned, own)
        return mdp.replace(reward=self.reward, terminal_value=self.reward[..., 0], discount=discount)

    def __repr__(self) -> str:
        if precision.is_traced(self.loss) or not hasattr(self.loss, "__array__"):
            return "Recovered(...)"
        outcome = "converged" if np.all(self.converged) else "not converged"
        return f"Recovered({outcome}, reward {self.reward.dtype}{list(self.reward.shape)})"


def with_reward(mdp: MDP, reward: Float[Array, " rows"]) -> MDP:
    """One model that maximises `reward`, by state or by pair. A terminal state is worth its row's mean."""
    reward = reward.reshape(mdp.num_states, -1)
    ends = jnp.where(mdp.terminal, reward.mean(-1), 0)
    reward = jnp.where(mdp.terminal[:, None], ends[:, None], jnp.broadcast_to(reward, mdp.reward.shape))
    transitions = mdp.transitions.without_rewards()
    return dataclasses.replace(mdp, transitions=transitions, reward=reward, terminal_value=ends, sense="max")
