"""Maximum causal entropy inverse RL (Ziebart 2010).

The expert is taken to be soft-optimal, and the reward maximises the likelihood of its actions given its
states. The gradient is the expert's feature counts less the policy's, with both continued by the model after
each step. So it does not matter where an episode starts or is cut off.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from jaxmdp.envs.env import where
from jaxmdp.imitation.model_based import Evidence, ModelBased, Progress
from jaxmdp.imitation.one_call import Job, checked_job, run_to_the_end
from jaxmdp.imitation.quasi_newton import Descent
from jaxmdp.imitation.rewards import Recovered
from jaxmdp.imitation.stages import Table, soft_log_policy
from jaxmdp.learners.networks import Flat
from jaxmdp.model import MDP
from jaxmdp.parallel import vectorize_members
from jaxmdp.pytrees import AnyArray, leaf, pytree
from jaxmdp.settings import require_count, require_numbers
from jaxmdp.solvers.method import bare

_TOL = 1e-5
# The precision of the prior. A network's parameters multiply each other, so each needs less room.
_LINEAR_PRIOR, _NETWORK_PRIOR = 1e-3, 1e-1


class _Search(NamedTuple):
    """`descent` moves in the parameters over `stretch`, in which the loss is rounder."""

    descent: Descent
    stretch: Flat
    value: Float[Array, " s"]


@pytree
class MaxEntropyIRL(ModelBased):
    """`max_entropy_irl` as a learner.

    Attributes:
        tol: The search ends once ten moves gain less than this in the mean log-likelihood.
        regularization: The precision of a Gaussian prior on the parameters, which keeps them finite if the
            expert never errs. It fades as the demonstrations grow. By default 0.001, or 0.1 for a network.
    """

    tol: AnyArray = leaf(0, default=_TOL)
    regularization: AnyArray = leaf(0, default=None)

    loss_is_likelihood: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_numbers(self, "regularization", low=0)

    def begin(self, mdp: MDP, evidence: Evidence) -> _Search:
        origin, visits = evidence.origin, evidence.counts.sum((0, 2))
        # A parameter's curvature grows with the visits to the states that it bears on.
        if evidence.function is None:
            curvature = jnp.repeat(visits, len(origin) // len(visits))
        elif self.reward_network is None:
            scaled = self.rows.astype(mdp.dtype) / evidence.function.unit[None]
            columns = scaled if evidence.basis is None else evidence.basis.rewards
            curvature = visits @ jnp.square(columns).reshape(len(visits), -1, len(origin)).mean(1)
        else:
            curvature = jnp.ones_like(origin)
        stretch = jax.lax.rsqrt(1 + curvature / jnp.maximum(curvature.mean(), 1))
        return _Search(Descent.at(jnp.zeros_like(origin)), stretch, jnp.zeros(mdp.num_states, mdp.dtype))

    def advance(self, mdp: MDP, evidence: Evidence, progress: Progress) -> Progress:
        (descent, stretch, guess), counts, origin = progress.search, evidence.counts, evidence.origin
        prior = self.regularization
        if prior is None:
            prior = _LINEAR_PRIOR if self.reward_network is None else _NETWORK_PRIOR

        def objective(point: Flat) -> tuple[Array, tuple[Array, ...]]:
            change = stretch * point
            logs, value = soft_log_policy(self.rewarded(mdp, origin + change, evidence), self.horizon, guess)
            loss = -_mean_of(logs, counts)
            return loss + prior * (change @ change) / (2 * counts.sum()), (loss, logs, value)

        (total, (loss, logs, value)), gradient = jax.value_and_grad(objective, has_aux=True)(descent.trial)
        descent, moved, done = descent.told(total.astype(mdp.dtype), gradient, self.tol)
        policy = jnp.exp(logs)
        new = (policy[0], None if self.horizon is None else policy, loss, value)
        old = (progress.policy, progress.staged_policy, jnp.where(descent.moves > 0, progress.loss, jnp.nan))
        first, staged, loss, value = where(moved, new, (*old, guess))
        search = _Search(descent, stretch, value)
        return Progress(
            origin + stretch * descent.point, first, staged, loss, progress.iterations, done, search
        )


def _mean_of(logs: Table, counts: Table) -> Float[Array, ""]:
    return jnp.where(counts > 0, counts * logs, 0).sum() / counts.sum()


def max_entropy_irl(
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
    """The reward under which a soft-optimal expert is likeliest to have taken `actions` in `states`.

    Args:
        mdp: Gives the dynamics and the discount. Its rewards are ignored.
        features: [s, f] or [s, a, f], or None for a free reward at each pair. A terminal state is worth
            the reward of its features, or 0 if the reward is linear and that explains the actions far better.
        states: [..., episodes, steps], or a list of episodes. Leading axes are a batch.
        actions: Likewise.
        lengths: [..., episodes], the steps of each that are not padding.
        horizon: The number of decisions that the expert planned for, if that was finite. It is not where the
            recording stopped. `policy` is then that of the first stage, and `staged_policy` has them all.
        hidden: The widths of dense layers, for a reward that is a network of the features.
        key: Draws a network's first parameters.
        throw: Whether a search that fails or runs out of iterations raises `SolveError`.
        **settings: Those of `MaxEntropyIRL`, such as `tol`, `regularization`, `network` and `state_only`.
    """
    learner = MaxEntropyIRL(features=features, horizon=horizon, hidden=hidden, **settings)  # type: ignore[arg-type]
    return run_to_the_end(learner, mdp, (states, actions, lengths), key, max_iterations, throw)


def log_likelihood(
    mdp: MDP, states: Any, actions: Any, *, lengths: Any = None, horizon: int | None = None
) -> Float[Array, "*batch"]:
    """The mean log-probability of the actions under the soft-optimal policy of `mdp`, at temperature 1.

    This is what `max_entropy_irl` maximises. It can be differentiated in the rewards and the dynamics.
    """
    horizon = None if horizon is None else require_count(horizon, "horizon")
    job = checked_job(mdp, states, actions, lengths, horizon)
    return vectorize_members(_log_likelihood, bare(mdp), job)


def _log_likelihood(mdp: MDP, job: Job) -> Float[Array, ""]:
    found = _mean_of(soft_log_policy(mdp, job.horizon)[0], job.episodes.counts(mdp, job.horizon))
    return found * jnp.where(job.sound & mdp.audit.valid, 1, jnp.nan)
