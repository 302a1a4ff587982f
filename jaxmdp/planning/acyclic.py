"""Backward induction for a model in which no state is ever returned to."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Its subpackages load on first use.
from jax import Array
from jaxtyping import Bool, Float

from jaxmdp import bellman, precision
from jaxmdp.model import MDP, Sparse
from jaxmdp.model.checks import Checks
from jaxmdp.model.closing import audited_by_decision, has_options
from jaxmdp.model.dense import chosen
from jaxmdp.model.implicit import with_rows
from jaxmdp.parallel import map_members, scalar_loop, whole_batch
from jaxmdp.parallel.loops import read, write
from jaxmdp.parallel.reductions import first_within, largest
from jaxmdp.pytrees import AnyArray, leaf, pytree
from jaxmdp.solvers.certificate import DEFAULT_TOL, Scales
from jaxmdp.solvers.derivatives import differentiable, value_tangent
from jaxmdp.solvers.method import bare, maximising
from jaxmdp.solvers.options import through_closed
from jaxmdp.solvers.request import Request, checked_request
from jaxmdp.solvers.solution import Solution, Status, delivered, first_that_holds
from jaxmdp.solvers.undiscounted.graph import Graph, on_graph


@pytree
class _Order:
    """The states, each after all that it leads to; and whether each state is on a cycle."""

    states: AnyArray = leaf(1)
    on_cycle: AnyArray = leaf(1)


def solve_acyclic(mdp: MDP, *, tol: float | None = None, throw: bool = True) -> Solution:
    """Solve a model with no cycles, such as a decision tree, by backing each state up once.

    A state may lead to itself. A longer cycle raises `ModelError`, or under a transformation gives
    `Status.INVALID`. The answer is exact but for rounding, which `error_bound` covers. See `jm.solve`.

    >>> from jaxmdp import problems
    >>> float(solve_acyclic(problems.investment()).value[0])
    102.0
    """
    if has_options(mdp):
        return through_closed(solve_acyclic, audited_by_decision(mdp), throw, tol=tol)
    request = checked_request(mdp, None, tol, None, None)
    model = with_stored_rows(bare(mdp))
    if not precision.is_eager():
        return differentiable(lambda *given: whole_batch(_solve, *given), _tangent, model, request)
    order = _ordered(model)
    cause = "it is on a cycle, so no backward pass can solve the model; use jm.solve"
    Checks(mdp.state_labels).require(~np.asarray(order.on_cycle), ("state",), cause)
    return delivered(map_members(_member, model, request, order)[0], throw, mdp)


def with_stored_rows(mdp: MDP) -> MDP:
    """The model with its transitions written out, for methods that go state by state."""
    return dataclasses.replace(mdp, transitions=with_rows(mdp.transitions.without_rewards()))


def row_width(mdp: MDP) -> int:
    """The `width` of one state's backup, for `scalar_loop`."""
    return mdp.num_actions * mdp.transitions.width if isinstance(mdp.transitions, Sparse) else 2**30


def _solve(mdp: MDP, request: Request) -> tuple[Solution, Bool[Array, "*batch s"]]:
    return map_members(_member, mdp, request, _ordered(mdp))


def _tangent(solution: Solution, resting: Any, arguments: tuple[Any, ...], changes: tuple[Any, ...]) -> Any:
    return {"value": value_tangent(solution, resting, arguments[0], solution.policy, (changes[0], None))}


def _ordered(mdp: MDP) -> _Order:
    shape, (mask, terminal) = (*mdp.batch_shape, mdp.num_states), precision.on_host((mdp.mask, mdp.terminal))
    used = precision.namespace(mask, terminal).broadcast_to(
        mask & ~terminal[..., None], (*shape, mdp.num_actions)
    )
    return on_graph(_sorted, mdp.transitions, _Order(np.zeros(shape, np.int32), np.zeros(shape, bool)), used)


def _sorted(graph: Graph, _: _Order, used: Any) -> _Order:
    # SciPy numbers the strong components as it finishes them, so each comes after those that it leads to.
    labels = scipy.sparse.csgraph.connected_components(graph.between_states(used), connection="strong")[1]
    backwards = used & graph.can_move(lambda at, to: (labels[to] >= labels[at]) & (at != to))
    return _Order(labels.reshape(-1, graph.states).argsort(-1), backwards.any(-1))


def _member(model: MDP, request: Request, order: _Order) -> tuple[Solution, Bool[Array, " s"]]:
    mdp = maximising(model)
    rows, discount, scales = mdp.transitions, mdp.discount, Scales.of(mdp)
    # The discounted chance of not coming straight back. If it is 0, the action is free or is never finished.
    leaving = (1 - discount) + discount * rows.expect_of(lambda at, to: (at != to).astype(mdp.dtype))
    leaving = jnp.where(mdp.terminal[:, None], 1, leaving)
    reward = bellman.q_from_expected(mdp, jnp.zeros((), mdp.dtype))
    stuck = leaving == 0
    reward = jnp.where(stuck & (reward != 0), reward * jnp.inf, reward)
    stay = 1 / jnp.where(stuck, 1, leaving)

    @jax.jit
    def backward(reward: Float[Array, "s a"]) -> Float[Array, " s"]:
        def update(place: Array, value: Float[Array, " s"]) -> Float[Array, " s"]:
            # The state's own value is still 0, which leaves its self-loop out of the sum.
            state = read(order.states, place)
            q = (read(reward, state) + discount * rows.expect_in_state(state, value)) * read(stay, state)
            return write(value, state, largest(q))

        return scalar_loop(mdp.num_states, update, jnp.zeros(mdp.num_states, mdp.dtype), width=row_width(mdp))

    endless = largest(reward)
    unbounded = jnp.isinf(endless)
    reward = jnp.where(unbounded[:, None], jnp.where(mdp.mask, 0, -jnp.inf), reward)
    value = backward(reward)

    # The error solves the same problem, with each residual and its rounding as the reward.
    def elsewhere(x: Float[Array, " s"]) -> Float[Array, "s a"]:
        return discount * rows.expect_of(lambda at, to: jnp.where(at != to, x[to], 0))

    own, ahead, size = value[:, None], elsewhere(value), elsewhere(abs(value))
    residual = jnp.where(stuck, reward - own, reward + ahead - leaving * own)
    finite = jnp.where(jnp.isfinite(reward), abs(reward), 0)
    doubt = jnp.where(discount < 1, abs(own), leaving * abs(own))
    rounding = 2 * scales.summing * (finite + size + doubt + scales.cancellation)
    policy = first_within(residual + rounding, jnp.minimum(largest(residual), 0))
    taken = jnp.arange(mdp.num_actions)[None] == policy[:, None]
    errors = backward(jnp.where(taken, abs(residual), residual) + rounding)
    bound = largest(errors) * (1 + 4 * mdp.num_states * scales.summing)

    valid = request.is_valid_for(mdp, scales) & ~order.on_cycle.any()
    bound = jnp.where(valid & ~unbounded.any() & jnp.isfinite(bound), bound, jnp.inf)
    least = jnp.where(jnp.isfinite(bound), jnp.maximum(DEFAULT_TOL, bound), DEFAULT_TOL)
    tol = jnp.asarray(least if request.tol is None else request.tol, mdp.dtype)
    status = first_that_holds(
        (~valid, Status.INVALID),
        (unbounded.any(), Status.UNBOUNDED),
        (~jnp.isfinite(value).all(), Status.OVERFLOW),
        (jnp.isfinite(bound) & (bound <= tol), Status.CONVERGED),
        (True, Status.PRECISION),
    )
    value = jnp.where(valid, bellman.sign(model) * jnp.where(unbounded, endless, value) + 0, jnp.nan)
    return Solution(value, policy, bound, tol, status, jnp.int32(1)), chosen(stuck, policy)
