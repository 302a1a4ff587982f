"""A user's function as a pytree: its operations are static, and the arrays that it closes over are leaves.

So `vmap` and `grad` reach those arrays, a variable that changed since the last call is seen, and a new
closure with the same operations shares the compiled code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from jaxmdp import precision
from jaxmdp.pytrees import pytree, static


class _Operations:
    """A jaxpr that equals any other that computes the same."""

    def __init__(self, jaxpr: Any, origin: Hashable) -> None:
        self.jaxpr, self._identity = jaxpr, (origin, _described(jaxpr))
        self._hash = hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Operations) and self._identity == other._identity

    def __hash__(self) -> int:
        return self._hash


@pytree
class Program:
    """A function of arrays with one result."""

    constants: list[Array]
    operations: _Operations = static()

    def __call__(self, *arguments: Array) -> Array:
        traced = self.operations.jaxpr
        # It may have been traced at another precision, and then keeps that.
        pairs = zip((*self.constants, *arguments), traced.in_avals, strict=True)
        return jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *(jnp.asarray(x, y.dtype) for x, y in pairs))[
            0
        ]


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
    """`function` of vectors of these `sizes`. It must return an array of `shape`."""
    if not callable(function):
        raise ValueError(f"{name} must be a function, not {type(function).__name__}")

    def checked(*arguments: Array) -> Array:
        return shaped(function(*arguments), shape, name).astype(arguments[0].dtype)

    shapes = [
        jax.ShapeDtypeStruct((n,), dtype if precision.is_eager() else precision.allowed(dtype)) for n in sizes
    ]
    with jax.enable_x64(precision.is_eager() or jax.enable_x64.value):
        found = jax.make_jaxpr(checked)(*shapes)
        # Traced again with the constants as arguments, so that the static part holds none of them.
        bare = jax.make_jaxpr(functools.partial(jax.core.eval_jaxpr, found.jaxpr))(found.consts, *shapes)
    return Program(list(found.consts), _Operations(bare, getattr(function, "__code__", None)))


def _described(node: Any) -> Hashable:
    if type(node) in (tuple, list):
        return tuple(map(_described, node))
    if isinstance(node, np.ndarray | jax.Array):
        return node.shape, node.dtype, np.asarray(precision.key_data(node)).tobytes()
    if not hasattr(node, "eqns"):
        return node
    jaxpr = getattr(node, "jaxpr", node)
    numbers: dict[Any, int] = {}

    def variables(group: Any) -> Hashable:
        return tuple(
            (
                x.aval,
                _described(np.asarray(x.val))
                if isinstance(x, Literal)
                else numbers.setdefault(x, len(numbers)),
            )
            for x in group
        )

    def equation(eqn: Any) -> Hashable:
        # A custom derivative's rule is a new object each time; the code that it came from stands for it.
        custom = eqn.primitive.name.startswith(("custom_jvp", "custom_vjp"))
        params = tuple((k, _described(x)) for k, x in eqn.params.items() if not custom or hasattr(x, "eqns"))
        return eqn.primitive, variables(eqn.invars), variables(eqn.outvars), params

    inputs = variables([*jaxpr.constvars, *jaxpr.invars])
    held = _described(getattr(node, "consts", ()))
    return inputs, tuple(map(equation, jaxpr.eqns)), variables(jaxpr.outvars), held
