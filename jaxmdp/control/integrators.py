"""Continuous-time dynamics as a step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax

from jaxmdp.model.checks import Checks, as_array
from jaxmdp.settings import require_count, require_known

Dynamics = Callable[[Array, Array], Array]

# Each stage of these Runge-Kutta rules looks a fraction of the step along the last stage's slope.
_FRACTIONS_AND_WEIGHTS = {
    "euler": ((0, 1),),
    "midpoint": ((0, 0), (1 / 2, 1)),
    "rk4": ((0, 1 / 6), (1 / 2, 1 / 3), (1 / 2, 1 / 3), (1, 1 / 6)),
}


def integrate(
    rates: Dynamics, dt: Any, *, method: Literal["rk4", "midpoint", "euler"] = "rk4", substeps: int = 1
) -> Dynamics:
    """The `dynamics(x, u)` of dx/dt = `rates(x, u)`, with the control held for a time `dt`.

    >>> decay = integrate(lambda x, u: -x, 1.0, substeps=10)
    >>> round(float(decay(jnp.ones(1), jnp.zeros(1))[0]), 5)
    0.36788
    """
    require_known([method], _FRACTIONS_AND_WEIGHTS, "there is no integrator")
    substeps = require_count(substeps, "substeps")
    require_duration(dt)

    def dynamics(state: Array, control: Array) -> Array:
        def advance(_: Any, start: Array) -> Array:
            slope = total = jnp.zeros_like(start)
            for fraction, weight in _FRACTIONS_AND_WEIGHTS[method]:
                point = start + fraction * dt / substeps * slope if fraction else start
                slope = jnp.asarray(rates(point, control))
                total = total + weight * slope
            return (start + dt / substeps * total).astype(start.dtype)

        state = jnp.asarray(state) * 1.0
        return advance(0, state) if substeps == 1 else lax.fori_loop(0, substeps, advance, state)

    return dynamics


def require_duration(dt: Any) -> None:
    given = as_array(dt, "dt")
    if given.ndim:
        raise ValueError(f"dt has shape {given.shape}, but it must be one number")
    Checks().require((given > 0) & (given < float("inf")), (), "dt is {}, but it must be above 0", given)
