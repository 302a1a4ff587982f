"""Iterative LQR (Li and Todorov 2004), with damping, a line search and limits on the controls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxmdp.control.backward import (
    Expansion,
    Proposal,
    backward,
    bending,
    curvature_scale,
    expansion,
    first_guess,
    zero_gains,
)
from jaxmdp.control.optimizer import Optimizer, Seed, tolerance
from jaxmdp.control.problem import (
    Controls,
    Gains,
    Problem,
    States,
    Trajectory,
    checked_problem,
    from_functions,
)
from jaxmdp.control.status import Status
from jaxmdp.envs.env import where
from jaxmdp.parallel import when
from jaxmdp.pytrees import leaf, pytree, static
from jaxmdp.settings import require_numbers
from jaxmdp.solvers.solution import RUNNING, first_that_holds

# In units of `curvature_scale`. Below the least, the damping is 0.
_LEAST_DAMPING, _MOST_DAMPING = 1e-6, 1e12
_SHORTEST_STEP = 2.0**-7
# The share of the expected fall in cost that a step must deliver.
_SUFFICIENT = 0.1
# After this many iterations, the model includes the curvature of the dynamics.
_FIRST_ORDER = 150


class _Path(NamedTuple):
    """A trajectory, its cost, and the sum of the sizes of that cost's terms."""

    states: States
    controls: Controls
    cost: Float[Array, ""]
    size: Float[Array, ""]


class _Search(NamedTuple):
    path: _Path
    gains: Gains
    costates: Float[Array, "t n"]
    damping: Float[Array, ""]
    moved: Bool[Array, ""]
    iterations: Int[Array, ""]
    status: Int[Array, ""]


@pytree
class ILQR(Optimizer):
    """Solve the linear-quadratic problem around the trajectory, follow its feedback, and repeat.

    Attributes:
        tol: It stops when the fall in cost that it still expects is this fraction of the cost. By default
            1e-9, or the least that the precision can see.
    """

    max_iterations: int = static(default=2000)
    tol: float | None = leaf(0, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_numbers(self, "tol", low=0)

    def improve(self, problem: Problem, seed: Seed, budget: Int[Array, ""]) -> Trajectory:
        first = _path(problem, *first_guess(problem))
        tol, rounding = tolerance(self.tol, first.cost.dtype), float(jnp.finfo(first.cost.dtype).eps) ** 0.5

        def iterate(search: _Search) -> _Search:
            path, damping = search.path, search.damping
            model = _model(problem, search)
            scale = curvature_scale(model)
            proposal = backward(problem, model, path.controls, damping * scale)
            usable = proposal.convex & jnp.isfinite(proposal.expected)
            # Damping shrinks what is expected, which must not pass for convergence.
            promise = abs(proposal.expected) * (1 + damping)
            flat = usable & (promise <= tol * path.size)
            # A guess with no slope may be a saddle, as a pendulum at rest often is.
            nudged = flat & ~search.moved
            steps = jnp.where(nudged, problem.nudge, proposal.steps)
            wanted = jnp.where(nudged, -jnp.inf, jnp.where(flat, 0, proposal.expected))
            tried, length = _line_search(
                problem, path, proposal._replace(steps=steps, expected=wanted), usable
            )
            accepted = length > 0
            finite = jnp.isfinite(scale + path.cost + sum(x.sum() for x in model))
            status = first_that_holds(
                (~finite, Status.NOT_FINITE),
                (flat & ~nudged | usable & ~accepted & (promise <= rounding * path.size), Status.CONVERGED),
                (damping > _MOST_DAMPING, Status.STALLED),
                (search.iterations + 1 >= budget, Status.MAX_ITERATIONS),
            )
            damping = _next_damping(damping, length)
            gains, costates = where(
                usable, (proposal.gains, proposal.costates), (search.gains, search.costates)
            )
            path = where(accepted, tried, path)
            return _Search(
                path, gains, costates, damping, search.moved | accepted, search.iterations + 1, status
            )

        zeros = (zero_gains(problem), jnp.zeros_like(first.states[1:]), jnp.zeros_like(first.cost))
        start = _Search(first, *zeros, problem.warm, jnp.int32(0), jnp.int32(RUNNING))
        found = lax.while_loop(lambda search: search.status == RUNNING, iterate, start)
        # Only a nudge can have raised the cost, and then the guess was a minimum.
        path = where(first.cost < found.path.cost, first, found.path)
        return problem.result(path.states, path.controls, found.gains, found.iterations, found.status)


def _model(problem: Problem, search: _Search) -> Expansion:
    """Linear dynamics are usually the faster model, but can crawl, as under saturation."""
    states, controls = search.path[:2]
    model = expansion(problem, states, controls)

    def bent(hessians: Array) -> Array:
        added = bending(problem, states, controls, search.costates)
        return hessians + jnp.where(jnp.isfinite(added), added, 0)

    return model._replace(hessians=when(search.iterations >= _FIRST_ORDER, bent, model.hessians))


def _path(problem: Problem, states: States, controls: Controls) -> _Path:
    costs = problem.costs(states, controls)
    return _Path(states, controls, costs.sum(), abs(costs).sum())


def _line_search(
    problem: Problem, path: _Path, proposal: Proposal, usable: Bool[Array, ""]
) -> tuple[_Path, Float[Array, ""]]:
    """The longest of the halved steps that lowers the cost enough, and its length; 0 if none does."""

    def attempt(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        length = carry[1] / 2
        planned = path.controls + length * proposal.steps
        tried = _path(problem, *problem.rollout(planned, path.states, proposal.gains))
        enough = path.cost - tried.cost > _SUFFICIENT * length * proposal.expected
        return tried, length, enough & jnp.isfinite(tried.cost)

    shortest = jnp.where(proposal.expected == 0, 1, _SHORTEST_STEP)
    start = (path, jnp.full_like(path.cost, 2), jnp.bool(False))
    tried, length, enough = lax.while_loop(lambda x: usable & ~x[2] & (x[1] > shortest), attempt, start)
    return tried, jnp.where(enough, length, 0)


def _next_damping(damping: Float[Array, ""], length: Float[Array, ""]) -> Float[Array, ""]:
    lower = jnp.where(damping > _LEAST_DAMPING, damping / 4, 0)
    higher = jnp.maximum(10 * damping, _LEAST_DAMPING)
    return jnp.where(length >= 0.5, lower, jnp.where(length == 0, higher, damping))


def ilqr(
    dynamics: Callable[[Array, Array], Array],
    cost: Callable[[Array, Array], Array],
    x0: Any,
    controls: Any,
    *,
    terminal_cost: Callable[[Array], Array] | None = None,
    limits: tuple[Any, Any] | None = None,
    max_iterations: int = 2000,
    tol: float | None = None,
    restarts: int = 0,
    throw: bool = True,
) -> Trajectory:
    """Locally minimise the sum of `cost(x, u)` over the steps of `controls`, where x' = `dynamics(x, u)`.

    Args:
        x0: The start [..., n]. Its leading axes broadcast with those of `controls` into a batch.
        controls: The first guess [..., steps, m].
        terminal_cost: The cost of the last state. By default 0.
        limits: The least and greatest controls, each a number, a vector or None.
        tol: See `ILQR`.
        restarts: How many more guesses to try, each the first plus a fixed irregular pattern. The best wins.
        throw: Whether a failure raises `SolveError`. Under a transformation, only `status` reports it.

    >>> ilqr(lambda x, u: x + u, lambda x, u: x @ x + u @ u, [1.0], [[0.0], [0.0]]).cost.round(9)
    np.float64(1.5)
    """
    problem = checked_problem(from_functions(dynamics, cost, terminal_cost), x0, controls, limits)
    return ILQR(max_iterations, tol).solve(problem, None, restarts, throw)
