"""Solve a `Plan`, and prove the answer."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxmdp.model import MDP
from jaxmdp.parallel.loops import gather
from jaxmdp.parallel.reductions import largest
from jaxmdp.pytrees import AnyArray, leaf, pytree
from jaxmdp.solvers import certificate
from jaxmdp.solvers.certificate import Proof, Scalar, Scales
from jaxmdp.solvers.method import Method
from jaxmdp.solvers.undiscounted.plan import Plan
from jaxmdp.solvers.undiscounted.proximal import Progress, correction
from jaxmdp.solvers.watching import Watch

Vector = Float[Array, " s"]


@pytree
class Answer:
    """A plan's values, with its offset.

    Attributes:
        optimal: Any policy that takes only these pairs, and ends or rests, is within `bound` of `value`.
        resting: The pairs by which it may rest.
        dawdling: Whether the bound is poor, and free moves may be the reason.
    """

    value: Float[AnyArray, "*batch s"] = leaf(1)
    optimal: Bool[AnyArray, "*batch s a"] = leaf(2)
    resting: Bool[AnyArray, "*batch s a"] = leaf(2)
    bound: Float[AnyArray, "*batch"] = leaf(0)
    iterations: Int[AnyArray, "*batch"] = leaf(0)
    overflows: Bool[AnyArray, "*batch"] = leaf(0)
    dawdling: Bool[AnyArray, "*batch"] = leaf(0)


class Look(NamedTuple):
    """A value and its backup. `leader` is the state from which each group leaves, unless it is `stopping`."""

    value: Vector
    advantage: Float[Array, "s a"]
    residual: Scalar
    rounding: Scalar
    leader: Int[Array, " s"]
    stopping: Bool[Array, " s"]


def over_group(group: Int[Array, " s"] | None, x: Array) -> Array:
    """The greatest entry of each state's group."""
    return x if group is None else gather(x.at[group].max(x, mode="promise_in_bounds"), group)


def solve(
    method: Method,
    model: MDP,
    plan: Plan,
    start: Vector | None,
    budget: Int[Array, ""],
    goal: Scalar,
    rewire: Any,
    watch: Watch | None = None,
) -> Answer:
    """Solve one plan to a bound of `goal`, or to rounding.

    `rewire` is None if the plan ends no state that the model does not.
    """
    audit = model.audit
    shaping = 4 * jnp.where(jnp.isfinite(plan.offset), abs(plan.offset), 0).max()
    mdp = dataclasses.replace(
        model,
        reward=plan.reward,
        discount=jnp.ones_like(model.discount),
        mask=plan.mask,
        terminal=plan.terminal,
        terminal_value=plan.terminal_value,
        audit=dataclasses.replace(audit, cancellation=audit.cancellation + shaping),
        sense="max",
    )
    zero, eps = jnp.zeros_like(plan.stop), jnp.finfo(mdp.dtype).eps

    cheapest = -jnp.where(mdp.mask & ~mdp.terminal[:, None], mdp.reward, -jnp.inf).max()

    # Where steps are free, an estimate that is too high is hard to bring down, so it starts far below.
    best = largest(jnp.where(mdp.mask, mdp.reward, -jnp.inf))
    dearest = -jnp.where(mdp.terminal | (best == -jnp.inf), 0, best).min(initial=0)
    ends = jnp.where(plan.stop > -jnp.inf, plan.stop, mdp.terminal_value)
    free = cheapest <= eps**0.5 * jnp.maximum(dearest, abs(ends).max())
    low = jnp.maximum(plan.stop, ends.min() - 10 * mdp.num_states * dearest)
    guess = jnp.where(free, low, 0) if start is None else over_group(plan.group, start - plan.offset)

    def time_by_cost(look: Look) -> tuple[Vector, Scalar]:
        """If every step costs, the values bound the time. Also the residual at which that meets the goal."""
        time = jnp.where(mdp.terminal, 0, 1 + (look.value.max() - look.value) / cheapest)
        return time, jnp.where(cheapest > 0, jnp.minimum(goal / time.max(), cheapest) / 8, 0)

    def phase(problem: tuple[Any, ...], timing: Bool[Array, ""]) -> tuple[Any, Any]:
        """First the values; then the most steps that nearly optimal actions can take, for the proof."""
        reward, terminal_value, stop, guess, budget = problem
        current = dataclasses.replace(mdp, reward=reward, terminal_value=terminal_value)
        cold = ~timing & (start is None)

        def accuracy(look: Look) -> Scalar:
            return jnp.where(timing, 0.125, time_by_cost(look)[1])

        look, steps = converge(
            method,
            current,
            plan.group,
            stop,
            guess,
            accuracy,
            budget,
            cold,
            rewire,
            ~timing & free,
            watch and watch.correcting(plan.offset, "total", muted=timing),
        )
        unit = 4 * jnp.maximum(look.rounding, look.residual)
        reward, stop = (
            jnp.where(x == -jnp.inf, x, 1 + jnp.maximum(x / unit, -1 / eps))
            for x in (jnp.where(mdp.mask, look.advantage, 0), stop - look.value)
        )
        time, enough = time_by_cost(look)
        known = jnp.maximum(look.rounding, look.residual) <= enough
        budget = jnp.where(~known & (look.residual <= 16 * look.rounding), 2**31 - 1, 0).astype(jnp.int32)
        return (reward, zero, stop, jnp.where(known, time, 0), budget), (look, steps)

    first = (mdp.reward, mdp.terminal_value, plan.stop, guess, budget)
    found: Any = lax.scan(phase, first, jnp.array([False, True]))[1]
    looks, steps = found
    values, times = (jax.tree.map(lambda x, i=i: x[i], looks) for i in range(2))
    tied, bound = _prove(mdp, plan, values, times)
    stops = over_group(plan.group, tied[:, -1].astype(jnp.int32)) > 0
    value = values.value + plan.offset
    return Answer(
        value,
        tied[:, :-1] | plan.free,
        plan.resting & (stops | plan.terminal)[:, None],
        bound + plan.doubt.max() + eps * shaping,
        steps[0],
        ~jnp.isfinite(values.value).all(),
        free & (steps[0] < budget) & (bound > jnp.maximum(goal, eps**0.4 * abs(values.value).max())),
    )


def converge(
    method: Method,
    mdp: MDP,
    group: Int[Array, " s"] | None,
    stop: Vector,
    guess: Vector,
    accuracy: Callable[[Look], Scalar | float],
    budget: Int[Array, ""],
    cold: Bool[Array, ""],
    rewire: Any,
    wary: Bool[Array, ""] | bool = False,
    watch: Watch | None = None,
) -> tuple[Look, Int[Array, ""]]:
    """Correct `guess` until its residual is within `accuracy` or rounding.

    Each correction fixes how every group leaves or stops, so over those choices this is policy iteration.
    """
    scales, states = Scales.of(mdp), jnp.arange(mdp.num_states, dtype=jnp.int32)

    def look_at(value: Vector, must_leave: Bool[Array, ""] | bool) -> Look:
        advantage = certificate.backup(mdp, value) - value[:, None]
        own = largest(method.soften(mdp, advantage))
        best = over_group(group, own)
        residual = jnp.maximum(best, stop - value)
        leader = -over_group(group, jnp.where(own == best, -states, -len(states)))
        stopping = (stop - value > best) & ((best == -jnp.inf) | ~jnp.asarray(must_leave))
        rounding = Proof.of(scales, value, value + residual).rounding
        return Look(value, advantage, largest(abs(residual)), rounding, leader, stopping)

    def going(carry: tuple[Look, Progress]) -> Bool[Array, ""]:
        look, progress = carry
        return (look.residual > jnp.maximum(accuracy(look), look.rounding)) & progress.may_go_on(mdp, budget)

    def step(carry: tuple[Look, Progress]) -> tuple[Look, Progress]:
        look, progress = carry
        ended = mdp.terminal | look.stopping | (look.leader != states)
        leader = None if group is None else look.leader
        shaped = dataclasses.replace(
            mdp,
            transitions=mdp.transitions if rewire is None else mdp.transitions.rewire(~ended, leader),
            reward=jnp.where(mdp.mask, look.advantage, 0),
            mask=mdp.mask | ended[:, None],
            terminal=ended,
            terminal_value=jnp.where(look.stopping, stop - look.value, 0),
        )
        goal = jnp.maximum(accuracy(look), look.rounding / 2)
        inner = watch and watch.correcting(look.value, "total")
        change, _, steps = correction(
            method, shaped, progress, goal, budget, cold & (progress.corrections == 0), wary, inner
        )
        value = look.value + change
        new = look_at(value if leader is None else gather(value, leader), False)
        changed = ((new.leader != look.leader) | (new.stopping != look.stopping)).any()
        changed &= new.residual > 16 * new.rounding
        return new, progress.after(steps, largest(abs(change)) / look.residual, new.residual, changed)

    # From a cold start, stopping would hide a distant reward from all but its neighbours.
    first = look_at(jnp.where(mdp.terminal, mdp.terminal_value, guess), cold)
    look, progress = lax.while_loop(going, step, (first, Progress.first(method, mdp)))
    return look, progress.iterations


def _prove(mdp: MDP, plan: Plan, values: Look, times: Look) -> tuple[Bool[Array, "s a+1"], Scalar]:
    """The tied choices, of which the last is to stop, and the error bound.

    It finds a rate at which value + rate * time is above its own backup, and value - rate * time below it.
    """
    time = times.value
    advantage = jnp.concatenate([values.advantage, (plan.stop - values.value)[:, None]], 1)
    later = certificate.backup(dataclasses.replace(mdp, reward=jnp.zeros_like(mdp.reward)), time)
    drop = time[:, None] - jnp.pad(later, ((0, 0), (0, 1))) - times.rounding
    counts = (advantage > -jnp.inf) & ~mdp.terminal[:, None]
    blur = values.rounding + 2 * Scales.of(mdp).summing * abs(advantage)
    tied = counts & (advantage >= -jnp.maximum(values.rounding, values.residual))

    excess = jnp.where(tied, abs(advantage), advantage) + blur
    rate = jnp.where(counts & (drop > 0), excess / drop, 0).max() * (1 + 4 * jnp.finfo(time.dtype).eps)
    holds = ~counts | (drop > 0) | (~tied & (excess <= 1.001 * rate * drop))
    covered = mdp.terminal | (over_group(plan.group, tied.any(-1).astype(jnp.int32)) > 0)
    bound = rate * time.max() + values.rounding
    return tied, jnp.where(holds.all() & covered.all() & jnp.isfinite(bound), bound, jnp.inf)
