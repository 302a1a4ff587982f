"""Controllers for a `System`: a gain, a plan, and a plan that is made again at every step."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, PRNGKeyArray

from jaxmdp import precision, randomness
from jaxmdp.control.backward import expansion
from jaxmdp.control.controllers import Feedback, Scheduled, vectors
from jaxmdp.control.direct_collocation import Collocation
from jaxmdp.control.iterative_lqr import ILQR
from jaxmdp.control.linear_quadratic import lqr
from jaxmdp.control.optimizer import Optimizer, improve_all, seed_words
from jaxmdp.control.problem import Controls, Gains, Problem, States, Trajectory, checked_problem
from jaxmdp.control.shooting import GradientShooting, SamplingShooting
from jaxmdp.control.systems import System
from jaxmdp.distributions import Mask
from jaxmdp.envs.env import where
from jaxmdp.envs.wrapper import TimeLimit
from jaxmdp.model.checks import Checks, as_array, with_shape
from jaxmdp.parallel.batch import vectorize
from jaxmdp.policies import Interface, Policy
from jaxmdp.pytrees import declared_ranks, pytree, static
from jaxmdp.settings import require_count, require_known

METHODS: dict[str, type[Optimizer]] = {
    "ilqr": ILQR,
    "gradient_shooting": GradientShooting,
    "sampling_shooting": SamplingShooting,
    "collocation": Collocation,
}


def _checked_system(system: Any) -> System:
    if isinstance(system, TimeLimit):
        return _checked_system(system.env)
    if not isinstance(system, System):
        ways = "LinearSystem, PendulumSwingUp, CartPoleSwingUp or system(dynamics, cost, start)"
        raise ValueError(f"system is a {type(system).__name__}, but it must be one of jm.control's: {ways}")
    return system


def _checked_method(method: Any) -> Optimizer:
    if isinstance(method, Optimizer):
        return method
    require_known([str(method)], METHODS, "there is no method")
    return METHODS[method]()


def _problem(system: System, horizon: int | None, controls: Any = None) -> Problem:
    steps = system.horizon if horizon is None else require_count(horizon, "horizon")
    if controls is None:
        controls = np.broadcast_to(np.zeros((), system.start.dtype), (steps, system.num_controls))
    controls = with_shape(as_array(controls, "controls"), (steps, system.num_controls), (), "controls")
    return checked_problem(system, system.start, controls, system.limits)


def regulator(system: System, *, horizon: int | None = None, discount: float = 1.0) -> Feedback | Scheduled:
    """The LQR policy of `system`, linearised at its goal, within its limits.

    The goal must be a state of least cost in which the system rests with no control.
    """
    system = _checked_system(system)
    ranks = declared_ranks(system)
    A, B, Q, R, N, last, miss = precision.call(lambda x: vectorize(_linearized, (x,), ranks), system)
    cause = "the goal is not a state of least cost that rests with no control, but off by {}; use optimize"
    Checks().require(miss <= 1e-5, (), cause, miss)
    ending: Any = {} if horizon is None else {"terminal_cost": last, "time_varying": False}
    gain = lqr(A, B, Q, R, N=N, horizon=horizon, discount=discount, **ending).gain
    rest: Any = np.zeros(system.num_controls, gain.dtype)
    if horizon is None:
        return Feedback(gain, system.goal, rest, system.low, system.high)
    stages = np.zeros((gain.shape[-3], 1), gain.dtype)
    return Scheduled(gain, system.goal[..., None, :] + stages, rest + stages, system.low, system.high)


def _linearized(system: System) -> tuple[Array, ...]:
    goal, size = system.goal, len(system.goal)
    rest = jnp.zeros((1, system.num_controls), goal.dtype)
    problem = Problem(system, goal, rest, None, None, jnp.bool(True))
    model = expansion(problem, jnp.stack([goal, goal]), rest)
    jacobian, half = model.jacobians[0], model.hessians[0] / 2
    miss = jnp.maximum(abs(problem.step(goal, rest[0]) - goal).max(), abs(model.gradients).max())
    costs = half[:size, :size], half[size:, size:], half[:size, size:], model.last_hessian / 2
    return jacobian[:, :size], jacobian[:, size:], *costs, miss


def optimize(
    system: System,
    method: Optimizer | str = "ilqr",
    *,
    horizon: int | None = None,
    controls: Any = None,
    restarts: int = 0,
    seed: int = 0,
    throw: bool = True,
) -> Trajectory:
    """A locally best trajectory from the system's start, as if there were no noise.

    Args:
        method: `ILQR`, `GradientShooting`, `SamplingShooting` or `Collocation`, or a name in `METHODS`.
        horizon: By default the system's.
        controls: The first guess. By default 0.
        restarts: How many more guesses to try, each the first plus a fixed irregular pattern. The best wins.
        seed: For sampling.
        throw: Whether a failure raises `SolveError`. Under a transformation, only `status` reports it.
    """
    problem = _problem(_checked_system(system), horizon, controls)
    return _checked_method(method).solve(problem, seed_words(seed), restarts, throw)


class Plan(NamedTuple):
    """What a receding-horizon policy remembers: its last trajectory, moved on by a step."""

    states: States
    controls: Controls
    gains: Gains | None
    warm: Bool[Array, ""]


@pytree
class RecedingHorizon(Policy):
    """Plans from each observation, and takes the first control. Its memory is a `Plan`."""

    method: Optimizer
    problem: Problem
    iterations: int = static()

    @property
    def interface(self) -> Interface:
        return vectors(self.problem.start.shape[-1], self.problem.controls.shape[-1])

    def init(self, key: PRNGKeyArray) -> Plan:
        controls, size = jnp.asarray(self.problem.controls, float), self.problem.start.shape[-1]
        states = jnp.zeros((controls.shape[-2] + 1, size))
        gains = jnp.zeros((*controls.shape, size)) if self.method.has_gains else None
        return Plan(states, controls, gains, jnp.bool(False))

    def act(self, memory: Plan, key: PRNGKeyArray, observation: Any, mask: Mask = None) -> tuple[Array, Plan]:
        start = with_shape(
            as_array(observation, "observation"), self.problem.start.shape[-1:], (), "observation"
        )
        return _act(self, memory, randomness.as_seed(key), start)


@jax.jit
def _act(policy: RecedingHorizon, plan: Plan, seed: Array, start: Array) -> tuple[Array, Plan]:
    dtype, problem = plan.controls.dtype, policy.problem
    low, high = (None if x is None else x.astype(dtype) for x in (problem.low, problem.high))
    known: Any = {"states": plan.states, "controls": plan.controls, "gains": plan.gains, "warm": plan.warm}
    problem = dataclasses.replace(problem, start=start.astype(dtype), low=low, high=high, **known)
    budget = jnp.where(plan.warm, policy.iterations, policy.method.max_iterations).astype(jnp.int32)  # type: ignore[attr-defined]
    found = improve_all(policy.method, problem, seed, budget)
    # If even the old plan runs away from here, act on it once more and then start afresh.
    sound = jnp.isfinite(found.cost)
    control = jnp.where(sound[..., None], found.controls[..., 0, :], plan.controls[..., 0, :])

    def shifted(array: Array, axis: int) -> Array:
        last = array.shape[axis] - 1
        return jnp.take(array, np.minimum(np.arange(last + 1) + 1, last), axis)

    gains = None if found.gains is None else shifted(found.gains, -3)
    moved = Plan(shifted(found.states, -2), shifted(found.controls, -2), gains, sound)
    return jnp.clip(control, low, high), where(sound, moved, jax.tree.map(jnp.zeros_like, moved))


def receding_horizon(
    system: System, method: Optimizer | str = "ilqr", *, horizon: int = 60, iterations: int | None = None
) -> RecedingHorizon:
    """A policy that plans `horizon` steps ahead on `system`, again at every step.

    An episode's first plan gets the method's `max_iterations`. Each later one starts from the last, and gets
    `iterations`: by default 10 of iLQR, 30 of gradients, 10 of sampling or 100 of collocation.
    """
    method, problem = _checked_method(method), _problem(_checked_system(system), horizon)
    method.check(problem)
    budget = method.warm_iterations if iterations is None else require_count(iterations, "iterations")
    return RecedingHorizon(method, problem, budget)
