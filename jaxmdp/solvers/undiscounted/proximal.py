"""Correct an undiscounted value by solving a discounted problem.

If each step's reward is its advantage under the current value, the discounted optimum is a correction to
that value. It leaves a share of about t / (t + horizon) of the error, where t is the time that the model
takes to end or to mix. So every discounted method serves, and periodic chains are no trouble.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxmdp import bellman
from jaxmdp.model import MDP, Dense
from jaxmdp.parallel.loops import one_kernel
from jaxmdp.parallel.reductions import largest
from jaxmdp.solvers import linear
from jaxmdp.solvers.certificate import Scalar
from jaxmdp.solvers.method import Method, State, first_state, next_state
from jaxmdp.solvers.policy_iteration import PolicyIteration
from jaxmdp.solvers.watching import Watch

# A long horizon is hard for iterative linear solves until the policy is good, so they start with this.
_FIRST_SPARSE_HORIZON = 1e4
_GROWTH = 100
_PATIENCE = 3

# A model that mixes within this many steps is easy at any horizon.
_QUICK = 10


class Progress(NamedTuple):
    """How a sequence of corrections is going.

    Attributes:
        lead: By how much the horizon should exceed `time`. A method that only sweeps pays for all of it.
        time: About how long the model takes to end or to mix.
        least: The least residual so far.
        stalls: The corrections since there was last a reason to go on.
        iterations: The steps of the method, in all the corrections.
    """

    horizon: Scalar
    lead: Scalar
    time: Scalar
    least: Scalar
    stalls: Int[Array, ""]
    corrections: Int[Array, ""]
    iterations: Int[Array, ""]

    @staticmethod
    def first(method: Method, mdp: MDP) -> Progress:
        horizon, lead = (balanced_horizon(mdp), 1e7) if isinstance(method, PolicyIteration) else (30, 30)
        if not isinstance(mdp.transitions, Dense) and mdp.num_states > linear.SMALL:
            horizon = min(horizon, _FIRST_SPARSE_HORIZON)
        zero, numbers = jnp.int32(0), jnp.array([horizon, lead, 0, jnp.inf], mdp.dtype)
        return Progress(numbers[0], numbers[1], numbers[2], numbers[3], zero, zero, zero)

    def may_go_on(self, mdp: MDP, budget: Int[Array, ""]) -> Bool[Array, ""]:
        in_time = (self.iterations < budget) & (self.corrections < 1000 + 2 * mdp.num_states)
        return in_time & (self.stalls < _PATIENCE)

    def after(
        self, steps: Int[Array, ""], time: Scalar, residual: Scalar, changed: Bool[Array, ""] | bool = False
    ) -> Progress:
        """After a correction that was `time` times the residual before it, and left `residual`."""
        longest = float(jnp.finfo(time.dtype).eps) ** -0.8
        growth = jnp.where(time < _QUICK, _GROWTH**2, _GROWTH)
        horizon = jnp.clip(self.lead * time, self.horizon, jnp.minimum(growth * self.horizon, longest))
        hopeful = (residual < 0.9 * self.least) | (horizon > 2 * self.horizon) | changed
        least = jnp.where(changed, residual, jnp.minimum(residual, self.least))
        stalls = jnp.where(hopeful, 0, self.stalls + jnp.where(time > longest / 2, _PATIENCE, 1))
        return Progress(
            horizon, self.lead, time, least, stalls, self.corrections + 1, self.iterations + steps
        )


def balanced_horizon(mdp: MDP) -> float:
    """About the horizon at which the errors of discounting and of rounding are equal."""
    return float(jnp.finfo(mdp.dtype).eps) ** -0.5 / 4


def correction(
    method: Method,
    shaped: MDP,
    progress: Progress,
    accuracy: Scalar,
    budget: Int[Array, ""],
    cold: Bool[Array, ""],
    wary: Bool[Array, ""] | bool = False,
    watch: Watch | None = None,
) -> tuple[Float[Array, " s"], Int[Array, " s"], Int[Array, ""]]:
    """The discounted optimum of `shaped`, whose rewards are advantages; its policy; and the steps taken.

    It is found only as exactly as helps to bring the undiscounted residual within `accuracy`. `cold` says
    that the value being corrected holds no information. If `wary`, each step is charged what it may be wrong
    by, so that the answer errs low: a policy that dawdles for free could keep an excess almost forever.
    """
    audit = dataclasses.replace(shaped.audit, cancellation=jnp.zeros_like(accuracy))
    mdp = dataclasses.replace(shaped, discount=1 - 1 / progress.horizon, audit=audit)

    def solve(mdp: MDP) -> Any:
        best = largest(method.soften(mdp, bellman.q_from_expected(mdp, jnp.zeros_like(accuracy))))
        size = largest(abs(best))
        target = jnp.maximum(accuracy / 2, size / progress.horizon)
        mdp = dataclasses.replace(mdp, reward=mdp.reward - jnp.where(wary, target, 0))
        state = first_state(method, mdp, jnp.where(cold, jnp.minimum(method.start(mdp), 0), 0), None)
        # So far out, a linear solve that fails once will go on failing, slowly.
        patience = jnp.where(progress.horizon > balanced_horizon(mdp), 10, state.patience)
        state = dataclasses.replace(state, tol=target * progress.horizon)
        state = method.trusting(state, (progress.iterations > 3) & (100 * progress.time < progress.horizon))
        # A first, short horizon is left as soon as the model proves quick to mix.
        trying = (progress.corrections == 0) & (progress.horizon < balanced_horizon(mdp)) & ~jnp.asarray(wary)

        def going(state: State) -> Bool[Array, ""]:
            proof = state.proof
            quick = trying & (proof.greatest - proof.least < _QUICK * size) & (proof.span < size / 2)
            short = (state.iterations == 0) | (
                (proof.span > jnp.maximum(target, 2 * proof.rounding)) & ~quick
            )
            patient = state.stalls.astype(mdp.dtype) <= patience
            return short & patient & (state.iterations < budget - progress.iterations)

        def step(state: State) -> State:
            state = next_state(method, mdp, state)
            return watch.seen(state, budget - progress.iterations) if watch else state

        state = lax.while_loop(going, step, state)
        return state.backed_up, state.policy, state.iterations

    width = method.widest_operation(mdp)
    return solve(mdp) if width is None else one_kernel(solve, mdp, width=width)
