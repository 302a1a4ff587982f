"""Apprenticeship learning by feature matching: the projection method of Abbeel and Ng (2004).

Each iteration takes the reward under which the expert leads the mixture so far by the widest margin, solves
for it, and mixes that policy in. Any reward that is linear in the features then values the mixture within
|weights| * margin of the expert.

The expert's feature counts are not sums along the episodes, which would depend on where those were cut off.
They are the model's, under the demonstrated frequencies where there are any, and elsewhere under the very
policy with which they are compared.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray

from jaxmdp.envs.env import where
from jaxmdp.imitation.model_based import Evidence, ModelBased, Progress
from jaxmdp.imitation.one_call import run_to_the_end
from jaxmdp.imitation.rewards import Recovered, RewardFunction
from jaxmdp.imitation.stages import Table, occupancy, shares
from jaxmdp.learners.networks import Flat
from jaxmdp.model import MDP
from jaxmdp.pytrees import AnyArray, leaf, pytree
from jaxmdp.solvers import solve, solve_finite_horizon


class _Search(NamedTuple):
    """
    Attributes:
        lead: The expert's feature counts less the mixture's. It is also the next reward's weights.
        visits: The mixture's occupancy.
        first: The margin over the uniform policy.
        nearest: The least margin over any one policy, which is `actions`.
    """

    lead: Flat
    visits: Table
    first: Float[Array, ""]
    nearest: Float[Array, ""]
    actions: Int[Array, "stages s"]
    value: Float[Array, " s"]


@pytree
class MaxMarginIRL(ModelBased):
    """`max_margin_irl` as a learner.

    A network is made linear about its first parameters, so its features are its derivatives.

    Attributes:
        tol: The search ends once the margin is this share of that over the uniform policy.
    """

    tol: AnyArray = leaf(0, default=1e-3)

    def function(self, parameters: Flat, origin: Flat) -> RewardFunction | None:
        found = super().function(parameters, origin)
        if found is None or found.network is None:
            return found
        return dataclasses.replace(found, parameters=origin, direction=parameters)

    def begin(self, mdp: MDP, evidence: Evidence) -> _Search:
        zero, counts = jnp.zeros((), mdp.dtype), evidence.counts
        actions, value = jnp.zeros(counts.shape[:2], jnp.int32), jnp.zeros(mdp.num_states, mdp.dtype)
        return _Search(jnp.zeros_like(evidence.origin), jnp.zeros_like(counts), zero, zero, actions, value)

    def advance(self, mdp: MDP, evidence: Evidence, progress: Progress) -> Progress:
        search, (counts, origin, _), opening = progress.search, evidence, progress.iterations == 0
        reward, pull_back = jax.vjp(lambda x: self.rewarded(mdp, x, origin).reward, search.lead)
        size = abs(reward).max()
        weights = search.lead / jnp.where(size > 0, size, 1)
        model = self.rewarded(mdp, weights, origin)
        if self.horizon is None:
            best = solve(model, initial_value=search.value)
            actions, value = best.policy[None], best.value
        else:
            best = solve_finite_horizon(model, self.horizon)
            actions, value = best.policy, search.value

        policy = jnp.where(
            opening, progress.policy[None], jax.nn.one_hot(actions, mdp.num_actions, dtype=mdp.dtype)
        )
        both = jnp.stack([shares(counts, policy), policy])
        expert, own = lax.map(lambda chances: occupancy(mdp, chances, self.horizon), both)
        (lead,) = pull_back((expert - own).sum(0))
        distance, towards = jnp.linalg.norm(lead), search.lead - lead
        step = jnp.clip(
            search.lead @ towards / jnp.maximum(towards @ towards, jnp.finfo(mdp.dtype).tiny), 0, 1
        )
        step = jnp.where(opening, 1, step)
        mixed, visits = search.lead - step * towards, search.visits + step * (own - search.visits)

        # The last reward is only what the mixture still lacks, so the answer is the one that did best alone.
        better = (progress.iterations <= 1) | (distance <= search.nearest)
        kept = (progress.parameters, search.nearest, search.actions)
        weights, nearest, actions = where(better, (weights, distance, actions), kept)
        first = jnp.where(opening, distance, search.first)
        margin = jnp.where(best.converged, jnp.linalg.norm(mixed), jnp.nan)
        # The exact step is never 0, so here rounding has taken over.
        done = ~opening & ((margin <= self.tol * first) | (step == 0))
        elsewhere = jax.nn.one_hot(actions, mdp.num_actions, dtype=mdp.dtype)
        taken = jnp.where((mdp.mask & ~mdp.terminal[:, None])[None], visits, 0)
        staged = None if self.horizon is None else shares(taken, elsewhere)
        search = _Search(mixed, visits, first, nearest, actions, value)
        policy = shares(taken.sum(0), elsewhere[0])
        return Progress(weights, policy, staged, margin, progress.iterations, done, search)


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
    one on trial whose own optimal policy came nearest, scaled to at most 1 in size. At a finite horizon the
    match holds for `staged_policy`, and `policy` pools its stages.
    """
    learner = MaxMarginIRL(features=features, horizon=horizon, hidden=hidden, **settings)  # type: ignore[arg-type]
    return run_to_the_end(learner, mdp, (states, actions, lengths), key, max_iterations, throw)
