"""`solve_average`."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxmdp import bellman
from jaxmdp.model import MDP
from jaxmdp.model.implicit import is_listable
from jaxmdp.model.policy import chosen
from jaxmdp.parallel import if_any, map_members, vectorize_members, when, whole_batch
from jaxmdp.parallel.reductions import largest
from jaxmdp.pytrees import leaf, pytree
from jaxmdp.solvers.certificate import DEFAULT_TOL, Scalar, Scales
from jaxmdp.solvers.derivatives import differentiable
from jaxmdp.solvers.method import Method, bare, maximising
from jaxmdp.solvers.request import Request, checked_request
from jaxmdp.solvers.solution import Certified, Status, delivered, first_that_holds, without_graph
from jaxmdp.solvers.undiscounted import relative
from jaxmdp.solvers.undiscounted.gain import Gains, gains
from jaxmdp.solvers.undiscounted.plan import Plan, restate
from jaxmdp.solvers.watching import Listener, watched

_MOST_ROUNDS = 5


@pytree
class AverageSolution(Certified):
    """The best long-run reward per step, with its certificate.

    Attributes:
        gain: From each state, in the model's own sign.
        bias: The policy's total reward in excess of the gain. Its long-run mean is 0.
        policy: Its gain is within twice `error_bound` of the best.
        error_bound: At least max |gain - best gain|. It does not cover the bias.
    """

    gain: Float[Array, "*batch s"] = leaf(1)
    bias: Float[Array, "*batch s"] = leaf(1)
    policy: Int[Array, "*batch s"] = leaf(1)
    error_bound: Float[Array, "*batch"] = leaf(0)
    tol: Float[Array, "*batch"] = leaf(0)
    status: Int[Array, "*batch"] = leaf(0)
    iterations: Int[Array, "*batch"] = leaf(0)


def solve_average(
    mdp: MDP,
    method: Method | str | None = None,
    *,
    tol: Any = None,
    max_iterations: Any = None,
    initial_value: Any = None,
    throw: bool = True,
    progress: bool | Listener = False,
) -> AverageSolution:
    """The best long-run average reward from each state, with a proven bound on its error.

    The model may be periodic, and may have parts with different gains. Its discount is not used. A terminal
    state earns nothing more, so its gain is 0. The arguments are those of `solve`; `initial_value` is a bias.

    >>> solution = solve_average(MDP.from_dense([[[0, 1]], [[1, 0]]], [1, 0], 1))
    >>> solution.gain.round(6).tolist(), solution.bias.round(6).tolist()
    ([0.5, 0.5], [0.25, -0.25])
    """
    request = checked_request(mdp, method, tol, max_iterations, initial_value)
    run = watched(lambda request: differentiable(_run, _no_tangent, bare(mdp), request), mdp, progress)
    return delivered(run(request), throw)


def _run(mdp: MDP, request: Request) -> tuple[AverageSolution, None]:
    return whole_batch(_solve, mdp, request), None


def _no_tangent(*_: Any) -> NoReturn:
    raise TypeError(
        "solve_average cannot be differentiated; stop the gradient of its model, "
        "and differentiate jm.chains.stationary of the chain that its policy induces"
    )


def _solve(mdp: MDP, request: Request) -> AverageSolution:
    """Most models have one gain, and then their graph is not needed."""
    first, unsettled = map_members(_with_one_gain, mdp, request)
    if not is_listable(mdp.transitions.without_rewards()):
        return without_graph(first)

    def by_graph() -> AverageSolution:
        plan, scales, budget = vectorize_members(_restate, mdp, request, first, unsettled)
        found = gains(request.method, mdp, plan, scales, budget)
        return map_members(_with_known_gains, mdp, request, found, first, unsettled)

    return if_any(unsettled, by_graph, first)


def _undiscounted(model: MDP) -> MDP:
    return dataclasses.replace(maximising(model), discount=jnp.ones_like(model.discount))


def _with_one_gain(model: MDP, request: Request) -> tuple[AverageSolution, Bool[Array, ""]]:
    mdp = _undiscounted(model)
    solution = _optimise(model, mdp, request, None, jnp.where(request.is_valid_for(mdp), request.budget, 0))
    return solution, solution.status == Status.PRECISION.value


def _restate(
    mdp: MDP, request: Request, first: AverageSolution, unsettled: Bool[Array, ""]
) -> tuple[Plan, Scales, Int[Array, ""]]:
    return *restate(maximising(mdp), unsettled), request.budget - first.iterations


def _with_known_gains(
    model: MDP, request: Request, found: Gains, first: AverageSolution, unsettled: Bool[Array, ""]
) -> AverageSolution:
    """Among the pairs that keep the gain, and with the gain taken from their rewards, all gains are 0."""
    mdp, spent = _undiscounted(model), first.iterations + found.iterations
    keeping = mdp.mask & (found.keeping | ~(found.keeping & mdp.mask).any(-1, keepdims=True))
    mdp = dataclasses.replace(mdp, reward=mdp.reward - found.best[:, None], mask=keeping)
    second = _optimise(model, mdp, request, found, jnp.where(unsettled, request.budget - spent, 0))
    second = dataclasses.replace(second, iterations=second.iterations + spent)
    better = unsettled & (second.error_bound <= first.error_bound)
    return jax.tree.map(lambda new, old: jnp.where(better, new, old), second, first)


class _Round(NamedTuple):
    """A bias and its policy, whose gain is within `bound` of `gain`."""

    bias: Float[Array, " s"]
    policy: Int[Array, " s"]
    gain: Scalar
    bound: Scalar
    rounding: Scalar
    iterations: Int[Array, ""]
    number: Int[Array, ""]
    again: Bool[Array, ""]


def _best_bias(
    request: Request,
    mdp: MDP,
    guess: Float[Array, " s"],
    accuracy: Scalar,
    budget: Int[Array, ""],
    sure: bool,
) -> _Round:
    """Find relative values and shift them to the greedy policy's bias, until that changes no choice."""

    def improve(last: _Round) -> _Round:
        look, progress = relative.converge(
            request.method, mdp, None, last.bias, accuracy, budget - last.iterations, sure, request.watch
        )
        settled, best = look.width[0] <= jnp.maximum(accuracy, 4 * look.rounding), largest(look.advantage)

        def choose(_: Any) -> tuple[Array, Array]:
            """Of the greedy policies, the one that keeps to the lowest relative values has the best bias."""
            slack = 2 * look.rounding + jnp.where(settled, 2 * look.width[0], 0)
            tied = dataclasses.replace(mdp, mask=look.advantage >= (best - slack)[:, None])
            return relative.least_mean(tied, jnp.where(settled, look.value, 0), accuracy / 4)

        moved = (last.number == 0) | (progress.corrections > 0)
        shift, policy = when(moved, choose, (jnp.zeros_like(guess), last.policy))
        bound = look.doubt[0] + largest(best - chosen(look.advantage, policy)) / 2
        # Classes that were shifted by different amounts may now be chosen between differently.
        uneven = shift.max() - shift.min() > accuracy + 100 * look.rounding
        again, steps = settled & uneven & (last.number < _MOST_ROUNDS), last.iterations + progress.iterations
        return _Round(
            look.value - shift, policy, look.gain[0], bound, look.rounding, steps, last.number + 1, again
        )

    zero, policy = jnp.int32(0), jnp.zeros(len(guess), jnp.int32)
    first = _Round(guess, policy, accuracy, accuracy, accuracy, zero, zero, jnp.bool(True))
    return lax.while_loop(lambda last: last.again, improve, first)


def _optimise(
    model: MDP, mdp: MDP, request: Request, known: Gains | None, budget: Int[Array, ""]
) -> AverageSolution:
    """The solution of `model`, from an `mdp` that has one gain: its own, or 0 if the gains are `known`."""
    sign, start = bellman.sign(model), request.start(model)
    guess = jnp.zeros(mdp.num_states, mdp.dtype) if start is None else start
    asked = jnp.asarray(DEFAULT_TOL if request.tol is None else request.tol, mdp.dtype)
    doubt = jnp.zeros_like(asked) if known is None else known.best_doubt.max()
    accuracy = jnp.maximum(asked / 2, 4 * doubt)
    found = _best_bias(request, mdp, guess, accuracy, budget, sure=known is not None)
    bias, policy, middle, bound, rounding, steps, *_ = found
    if known is None:
        level = jnp.where(mdp.terminal.any(), 0, middle)
        gain, bound = jnp.full_like(bias, level), bound + abs(middle - level)
    else:
        gain, bound = (
            known.best,
            bound + abs(middle) + doubt + jnp.finfo(mdp.dtype).eps * abs(known.best).max(),
        )
    valid, spent = request.is_valid_for(mdp if known is None else _undiscounted(model)), steps >= budget
    bound = jnp.where(valid & jnp.isfinite(bound), bound, jnp.inf)
    floor = 8 * rounding + jnp.where(spent | jnp.isinf(doubt), 0, 10 * doubt)
    tol = jnp.fmax(asked, floor) if request.tol is None else asked
    status = first_that_holds(
        (~valid, Status.INVALID),
        (~jnp.isfinite(rounding), Status.OVERFLOW),
        (jnp.isfinite(bound) & (bound <= tol), Status.CONVERGED),
        (spent, Status.MAX_ITERATIONS),
        (True, Status.PRECISION),
    )
    gain, bias = (jnp.where(valid, sign * x + 0, jnp.nan) for x in (gain, bias))
    return AverageSolution(gain, bias, policy, bound, tol, status, steps)
