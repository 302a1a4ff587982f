"""Exact errors of a learner on a finite model, from the solvers."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxmdp import bellman, precision
from jaxmdp.envs.env import Env
from jaxmdp.learners.learner import Learner, State
from jaxmdp.model import MDP
from jaxmdp.solvers import evaluate, solve

# Costs are in tabular steps. Evaluating a policy takes about this many, and one for each stored transition.
_EVALUATION = 500
# What may be spent whatever the length of the run, and the share of the run that may be spent beyond that.
_ALLOWANCE, _SHARE = 1_000_000, 0.05
# A larger model is solved only if the run has more steps than it has transitions.
_SMALL = 50_000
_STATES_AT_ONCE = 1024


class Snapshot(NamedTuple):
    policy: Float[Array, "*batch s a"]
    value: Float[Array, "*batch s"] | None


def affordable(env: Env, exact: bool | None, records: int, steps: int, members: int) -> int:
    """At how many records to take the exact metrics."""
    if (mdp := env.mdp) is None or exact is not None:
        if exact and mdp is None:
            raise ValueError(
                "exact metrics need an environment from from_mdp, whose observation is the state"
            )
        return records if exact else 0
    size = mdp.num_states * mdp.num_actions * mdp.transitions.width
    if size > max(_SMALL, steps):
        return 0
    return max(1, min(records, int((_ALLOWANCE / members + _SHARE * steps) / (_EVALUATION + size))))


def snapshot(learner: Learner, state: State) -> Snapshot:
    """What one member would do and expect in each state."""
    count, policy = state.interface.observations.n, learner.policy(state)  # type: ignore[union-attr]

    def at(index: Array) -> Snapshot:
        return Snapshot(
            policy.probabilities(index), None if learner.estimates is None else learner.value(state, index)
        )

    # In parts, since a user's network takes each state as a vector as long as there are states.
    return lax.stop_gradient(lax.map(at, jnp.arange(count), batch_size=min(count, _STATES_AT_ONCE)))


def measure(
    learner: Learner, env: Env, snapshots: Snapshot, counts: Int[np.ndarray, "rows width"]
) -> dict[str, Any]:
    """The metrics [*batch, records] from snapshots [*batch, rows], each taken after a row of `counts`."""
    mdp = _as_learned(learner, env.mdp)  # type: ignore[arg-type]
    xp = precision.namespace(mdp, snapshots)
    initial, terminal, snapshots = precision.on_host((mdp.initial, mdp.terminal, snapshots))
    # The rows go first, so that the model's batch axes line up with the last ones.
    policy = xp.moveaxis(snapshots.policy, -3, 0)
    # A row with no updates is only padding, and is not solved.
    budget = np.where(counts.any(1), 2**30, 0).reshape(-1, *(1,) * (policy.ndim - 3))
    best = precision.on_host(solve(mdp, throw=False).value)
    own = precision.on_host(evaluate(mdp, policy, max_iterations=budget, throw=False).value)

    def gap(high: Any, low: Any, counted: Any) -> Any:
        # Where a policy never ends its value may be infinite, and two infinities must not be subtracted.
        differs = counted & (high != low)
        return xp.where(differs, high, 0) - xp.where(differs, low, 0)

    found = {
        "suboptimality": xp.maximum(bellman.sign(mdp) * (initial * gap(best, own, initial > 0)).sum(-1), 0)
    }
    if snapshots.value is not None:
        errors = gap(
            xp.moveaxis(snapshots.value, -2, 0), own if learner.estimates == "policy" else best, ~terminal
        )
        found["value_error"] = xp.sqrt((errors**2).sum(-1) / xp.maximum((~terminal).sum(-1), 1))

    def among_records(rows: Any) -> Any:
        rows = xp.moveaxis(rows, 0, -1)[..., None]
        padded = xp.concatenate([xp.full((*rows.shape[:-1], counts.shape[1] - 1), xp.nan), rows], -1)
        return jnp.asarray(padded.reshape(*rows.shape[:-2], -1), float)

    return jax.tree.map(among_records, found)


def _as_learned(learner: Learner, mdp: MDP) -> MDP:
    """The model at the learner's discount, with the same payment on arrival at a terminal state."""
    mdp, discount = jax.tree.map(
        lambda x: lax.stop_gradient(x) if precision.is_traced(x) else x, (mdp, learner.discount)
    )
    if discount is None:
        return mdp
    with_arrivals = bellman.q_values(mdp, mdp.terminal_value)
    return mdp.replace(discount=discount, reward=with_arrivals, terminal_value=np.zeros(mdp.num_states))
