"""What every trajectory optimiser takes and returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxmdp import precision
from jaxmdp.control.controllers import Scheduled
from jaxmdp.control.matrices import product
from jaxmdp.control.status import Outcome
from jaxmdp.model.checks import Checks, ModelError, as_array, require_memory, with_shape
from jaxmdp.model.program import Program
from jaxmdp.parallel.fusing import fused_scan
from jaxmdp.pytrees import declared_batch_shape, leaf, pytree, static

States = Float[Array, "*batch t+1 n"]
Controls = Float[Array, "*batch t m"]
Gains = Float[Array, "*batch t m n"]


@pytree
class Trajectory(Outcome):
    """Controls, the states to which they lead, and their total cost.

    Attributes:
        states: One more than the controls; the first is the start.
        gains: The feedback that keeps to the trajectory, where the method has derivatives.
        iterations: The steps that the optimiser took.
        status: A `Status`. Convergence is to a local minimum.
    """

    states: States = leaf(2)
    controls: Controls = leaf(2)
    cost: Float[Array, "*batch"] = leaf(0)
    gains: Gains | None = leaf(3)
    iterations: Int[Array, "*batch"] = leaf(0)
    status: Int[Array, "*batch"] = leaf(0)
    low: Float[Array, "*batch m"] | None = leaf(1, default=None)
    high: Float[Array, "*batch m"] | None = leaf(1, default=None)

    @property
    def policy(self) -> Scheduled:
        """The controls in turn, whatever happens."""
        return Scheduled(None, self.states[..., :-1, :], self.controls)

    @property
    def tracking_policy(self) -> Scheduled:
        """u = controls[t] - gains[t] @ (x - states[t]), within the limits."""
        if self.gains is None:
            raise ValueError("sampling gives no gains to track with; pass its controls to ilqr")
        return Scheduled(self.gains, self.states[..., :-1, :], self.controls, self.low, self.high)


@pytree
class Functions:
    """A model that was given as functions. A `System` has the same three."""

    dynamics: Program
    cost: Program
    terminal_cost: Program


@pytree
class Problem:
    """Minimise the sum of the model's costs from `start`. The methods are for one member of a batch.

    Attributes:
        controls: The first guess.
        states, gains: If the start is `warm`, the rest of the trajectory that the guess came from.
        restarts: How many other guesses to try.
    """

    model: Any
    start: Float[Array, "*batch n"] = leaf(1)
    controls: Controls = leaf(2)
    low: Float[Array, "*batch m"] | None = leaf(1)
    high: Float[Array, "*batch m"] | None = leaf(1)
    valid: Bool[Array, "*batch"] = leaf(0)
    states: States | None = leaf(2, default=None)
    gains: Gains | None = leaf(3, default=None)
    warm: Bool[Array, "*batch"] = leaf(0, default=np.False_)
    restarts: int = static(default=0)

    def step(self, state: Array, control: Array) -> Array:
        return self.model.dynamics(state, control).astype(state.dtype)

    def cost(self, state: Array, control: Array) -> Array:
        return self.model.cost(state, control).astype(state.dtype)

    def terminal_cost(self, state: Array) -> Array:
        return self.model.terminal_cost(state).astype(state.dtype)

    def costs(self, states: States, controls: Controls) -> Float[Array, " t+1"]:
        return jnp.append(jax.vmap(self.cost)(states[:-1], controls), self.terminal_cost(states[-1]))

    def clip(self, controls: Array) -> Array:
        return jnp.clip(controls, self.low, self.high)

    def rollout(
        self, controls: Controls, states: States | None = None, gains: Gains | None = None
    ) -> tuple[States, Controls]:
        """The states reached and the controls applied, with feedback towards `states` if there are gains."""

        def advance(state: Array, planned: tuple[Any, ...]) -> tuple[Array, Any]:
            control, reference, gain = planned
            if gain is not None:
                control = self.clip(control - product(gain, state - reference))
            state = self.step(state, control)
            return state, (state, control)

        planned = (controls, None if gains is None or states is None else states[:-1], gains)
        reached, applied = fused_scan(advance, self.start, planned)[1]
        return jnp.concatenate([self.start[None], reached]), applied

    @property
    def reach(self) -> Float[Array, " m"]:
        """The size of a large control: half its range, or 1 if that is infinite."""
        if self.low is None or self.high is None:
            return jnp.ones_like(self.controls[0])
        return jnp.where(jnp.isfinite(self.high - self.low), (self.high - self.low) / 2, 1)

    def pattern(self, number: int) -> Controls:
        """One of a fixed series of large, smooth and irregular changes to the controls."""
        white = np.random.default_rng(number).standard_normal(self.controls.shape)
        smooth = scipy.ndimage.gaussian_filter1d(white, len(white) / 25, axis=0)
        return (smooth / abs(smooth).max()).astype(self.controls.dtype) * self.reach[None]

    @property
    def nudge(self) -> Controls:
        """A small change to the controls, to leave a guess that is at a saddle."""
        return 0.05 * self.pattern(0)

    def result(
        self, states: States, controls: Controls, gains: Gains | None, iterations: Any, status: Any
    ) -> Trajectory:
        cost, count = self.costs(states, controls).sum(), jnp.asarray(iterations, jnp.int32)
        return Trajectory(states, controls, cost, gains, count, jnp.int32(status), self.low, self.high)


def checked_limits(limits: Any, size: int, name: str, checks: Checks) -> tuple[Any, Any]:
    """A pair (low, high), each a number, a vector or None, as two vectors."""
    if limits is None:
        return None, None
    if not hasattr(limits, "__len__") or np.isscalar(limits) or len(limits) != 2:
        raise ModelError(f"{name} must be a pair (low, high), not {limits!r}")
    ends = []
    for end, missing in zip(limits, (-np.inf, np.inf), strict=True):
        end = as_array(missing if end is None else end, name)
        end = precision.namespace(end).broadcast_to(end, size) if end.ndim == 0 else end
        ends.append(with_shape(end, (size,), (), name))
    low, high = ends
    checks.require(
        (low <= high) & (low < np.inf) & (high > -np.inf),
        ["coordinate"],
        f"{name} has low above high, or NaN",
    )
    return low, high


def checked_problem(model: Any, x0: Any, controls: Any, limits: Any) -> Problem:
    """`model` is a `System`, or a function that builds the model from the dtype and the two sizes."""
    x0, controls, checks = as_array(x0, "x0"), as_array(controls, "controls"), Checks()
    if x0.ndim < 1 or not x0.size:
        raise ModelError(f"x0 has shape {x0.shape}, but it must be a vector")
    if controls.ndim < 2 or not controls.size:
        raise ModelError(
            f"controls has shape {controls.shape}, but it must be [steps, controls], and not empty"
        )
    dtype, n, m = precision.model_dtype(x0, controls), x0.shape[-1], controls.shape[-1]
    checks.require(abs(x0) < np.inf, ["coordinate"], "x0 is {}, which is not finite", x0)
    checks.require(
        abs(controls) < np.inf, ["step", "control"], "the guess is {}, which is not finite", controls
    )
    x0, controls, low, high = (
        None if x is None else precision.cast(precision.namespace(x), x, dtype)
        for x in (x0, controls, *checked_limits(limits, m, "limits", checks))
    )
    problem = Problem(model(dtype, n, m) if callable(model) else model, x0, controls, low, high, checks.valid)
    shape = (*declared_batch_shape(problem), problem.controls.shape[-2], m + 1, n + 1)
    require_memory(shape, 2 * dtype.itemsize, "Try a smaller batch or a shorter horizon.", "trajectories")
    return problem


def shaped(result: Any, shape: tuple[int, ...] | None, name: str) -> Array:
    """What the function `name` returned, which must have `shape`; or with none, as a vector."""
    result = jnp.asarray(result)
    if shape is None:
        return result.ravel()
    if result.shape != shape and not result.size == np.prod(shape) == 1:
        wanted = f"the state's shape, {shape}" if shape else "one number"
        raise ValueError(f"{name} returns shape {result.shape}, but it must return {wanted}")
    return result.reshape(shape)


def traced(
    function: Callable[..., Any], name: str, shape: tuple[int, ...] | None, dtype: np.dtype, *sizes: int
) -> Program:
    """`function` of vectors of these `sizes`, with whatever it closes over as leaves."""
    if not callable(function):
        raise ValueError(f"{name} must be a function, not {type(function).__name__}")
    examples = (np.zeros(size, dtype) for size in sizes)
    return Program.of(lambda *x: shaped(function(*x), shape, name).astype(x[0].dtype), name, *examples)


def from_functions(
    dynamics: Callable[..., Any], cost: Callable[..., Any], terminal_cost: Callable[..., Any] | None
) -> Callable[[np.dtype, int, int], Functions]:
    def build(dtype: np.dtype, n: int, m: int) -> Functions:
        return Functions(
            traced(dynamics, "dynamics", (n,), dtype, n, m),
            traced(cost, "cost", (), dtype, n, m),
            traced(terminal_cost or (lambda _: 0.0), "terminal_cost", (), dtype, n),
        )

    return build
