"""Apprenticeship learning by feature matching: the max-margin method of Abbeel and Ng (2004).

Each iteration takes the reward under which the expert leads all the policies so far by the widest margin,
and adds that reward's optimal policy to them. The margin is also the distance from the expert's feature
counts to those of the best mixture, so any linear reward values the two within |weights| * margin.

The expert's feature counts are not sums along the episodes, which would depend on where those were cut off.
They are the model's, under the demonstrated frequencies where there are any, and elsewhere under the very
policy with which they are compared.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray

from jaxmdp.envs.env import where
from jaxmdp.imitation.hull import Hull
from jaxmdp.imitation.model_based import Evidence, ModelBased, Progress
from jaxmdp.imitation.one_call import run_to_the_end
from jaxmdp.imitation.rewards import Recovered, RewardFunction
from jaxmdp.imitation.stages import occupancy, shares
from jaxmdp.learners.networks import Flat
from jaxmdp.model import MDP
from jaxmdp.model.dense import product
from jaxmdp.pytrees import pytree
from jaxmdp.solvers import solve, solve_finite_horizon

_LINEAR_TOL, _NETWORK_TOL = 1e-3, 3e-5
# The policies that are kept apart, if their occupancies fit in this many numbers.
_MOST_POLICIES, _MOST_NUMBERS = 64, 2**23


class _Search(NamedTuple):
    """The policies so far.

    Attributes:
        hull: For each, the expert's feature counts less its own, with its occupancy as the cargo.
        first: The margin over the uniform policy.
        nearest: The least margin over any one policy, which is `actions`.
    """

    hull: Hull
    first: Float[Array, ""]
    nearest: Float[Array, ""]
    actions: Int[Array, "stages s"]
    value: Float[Array, " s"]


@pytree
class MaxMarginIRL(ModelBased):
    """`max_margin_irl` as a learner.

    A network is made linear about its first parameters, so its features are its derivatives.

    Attributes:
        tol: The search ends once the margin is this share of that over the uniform policy. By default
            0.001, or 0.00003 for a network, in whose features fine detail counts for little.
    """

    def function(self, parameters: Flat, evidence: Evidence) -> RewardFunction | None:
        found = super().function(parameters, evidence)
        if found is None or found.network is None:
            return found
        return dataclasses.replace(found, parameters=evidence.origin, direction=parameters)

    def begin(self, mdp: MDP, evidence: Evidence) -> _Search:
        zero, counts, size = jnp.zeros((), mdp.dtype), evidence.counts, len(evidence.origin)
        slots = max(2, min(_MOST_POLICIES, size + 2, _MOST_NUMBERS // (counts.size + size)))
        actions, value = jnp.zeros(counts.shape[:2], jnp.int32), jnp.zeros(mdp.num_states, mdp.dtype)
        return _Search(Hull.empty(slots, size, counts.size, mdp.dtype), zero, zero, actions, value)

    def advance(self, mdp: MDP, evidence: Evidence, progress: Progress) -> Progress:
        search, counts, opening = progress.search, evidence.counts, progress.iterations == 0
        reward, to_features = jax.vjp(lambda x: self.rewarded(mdp, x, evidence).reward, search.hull.nearest)
        size = abs(reward).max()
        weights = search.hull.nearest / jnp.where(size > 0, size, 1)
        model = self.rewarded(mdp, weights, evidence)
        if self.horizon is None:
            best = solve(model, initial_value=search.value)
            actions, value = best.policy[None], best.value
        else:
            best = solve_finite_horizon(model, self.horizon)
            actions, value = best.policy, search.value

        as_chances = functools.partial(jax.nn.one_hot, num_classes=mdp.num_actions, dtype=mdp.dtype)
        policy = jnp.where(opening, progress.policy[None], as_chances(actions))
        both = jnp.stack([shares(counts, policy), policy])
        expert, own = lax.map(lambda chances: occupancy(mdp, chances, self.horizon), both)
        (lead,) = to_features((expert - own).sum(0))
        hull = search.hull.including(lead, own.ravel())
        distance, margin = jnp.linalg.norm(lead), jnp.linalg.norm(hull.nearest)

        # The last reward is only what the mixture still lacks, so the answer is the one that did best alone.
        better = (progress.iterations <= 1) | (distance <= search.nearest)
        kept = (progress.parameters, search.nearest, search.actions)
        weights, nearest, actions = where(better, (weights, distance, actions), kept)
        first = jnp.where(opening, distance, search.first)
        usual = _LINEAR_TOL if self.reward_network is None else _NETWORK_TOL
        tol = usual if self.tol is None else self.tol
        # Only rounding can keep the margin from falling.
        done = ~opening & ((margin <= tol * first) | (margin >= progress.loss))
        visits = product(hull.weights, hull.cargo).reshape(counts.shape)
        taken, elsewhere = jnp.where(mdp.terminal[None, :, None], 0, visits), as_chances(actions)
        return Progress(
            weights,
            shares(taken.sum(0), elsewhere[0]),
            None if self.horizon is None else shares(taken, elsewhere),
            jnp.where(best.converged, margin, jnp.nan),
            progress.iterations,
            done,
            _Search(hull, first, nearest, actions, value),
        )


def max_margin_irl(
    mdp: MDP,
    features: Any,
    states: Any,
    actions: Any,
    *,
    lengths: Any = None,
    horizon: int | None = None,
    hidden: Sequence[int] | None = None,
    key: PRNGKeyArray | None = None,
    max_iterations: int = 20_000,
    throw: bool = True,
    **settings: Any,
) -> Recovered:
    """A policy whose feature counts from the model's start match the expert's.

    The arguments are those of `max_entropy_irl`, with the `settings` of `MaxMarginIRL`. The `reward` is the
    one on trial whose own optimal policy came nearest, scaled to at most 1 in size, apart from any constant
    that changes no choice. At a finite horizon the match holds for `staged_policy`, and `policy` pools its
    stages.
    """
    learner = MaxMarginIRL(features=features, horizon=horizon, hidden=hidden, **settings)  # type: ignore[arg-type]
    return run_to_the_end(learner, mdp, (states, actions, lengths), key, max_iterations, throw)
