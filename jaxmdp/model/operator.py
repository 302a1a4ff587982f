"""Transitions given by the user's own expectation operator."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from jaxmdp import precision, randomness
from jaxmdp.model.dense import chosen
from jaxmdp.model.implicit import Draw, Implicit
from jaxmdp.model.program import Program
from jaxmdp.model.sparse import Sparse
from jaxmdp.pytrees import AnyArray, leaf, pytree, static


@pytree
class Operator(Implicit):
    """Implements `Transitions`. `MDP.from_operator` describes the first three functions.

    Attributes:
        rows: See `Structure`.
        scale: What makes each row sum to 1, or 0 for a row that is never used. It is boolean if the rows
            sum to 1 already, and None if all of them are also used.
        one: The number, whose type is the model's. A leaf follows the model through a change of precision.
    """

    expectation: Program
    under_policy: Program | None
    draw: Program | None
    rows: Program | None
    scale: Float[Array, "*batch s a"] | Bool[Array, "*batch s a"] | None = leaf(2)
    one: Float[AnyArray, "*batch"] = leaf(0)
    terms: int = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.expectation.results.shape

    @property
    def dtype(self) -> np.dtype:
        return self.one.dtype

    @property
    def width(self) -> int:
        return self.terms

    def expect(self, value: Float[Array, " s"]) -> Float[Array, "s a"]:
        return _scaled(self.expectation(value).astype(self.dtype), self.scale)

    def expect_chosen(self, actions: Int[Array, " s"], value: Float[Array, " s"]) -> Float[Array, " s"]:
        if self.under_policy is None:
            return super().expect_chosen(actions, value)
        scale = None if self.scale is None else chosen(self.scale, actions)
        return _scaled(self.under_policy(value, actions).astype(self.dtype), scale)

    @property
    def successors(self) -> int | None:
        return None if self.rows is None else self.rows.results[0].shape[-1]

    def rows_of(self, actions: Int[Array, "s n"]) -> Sparse:
        assert self.rows is not None
        to, chances = jax.vmap(self.rows, 1, 1)(actions)
        scale = None if self.scale is None else jnp.take_along_axis(self.scale, actions, 1)[..., None]
        return Sparse(to.astype(jnp.int32), _scaled(chances.astype(self.dtype), scale), None)

    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], action: Int[Array, ""]) -> Draw:
        if self.draw is None:
            return super().sample(key, state, action)
        key = randomness.standard_key(randomness.as_seed(key))
        return self.draw(key, state, action).astype(jnp.int32), None

    @property
    def can_sample(self) -> bool:
        return self.draw is not None

    def general(self) -> Operator:
        one = precision.on_host(self.one)[..., None, None]
        scale = one if self.scale is None else one * precision.on_host(self.scale)
        return dataclasses.replace(
            self, scale=precision.namespace(scale).broadcast_to(scale, scale.shape[:-2] + self.shape)
        )


def _scaled(expected: Array, scale: Array | None) -> Array:
    if scale is None:
        return expected
    # A row that is never used may hold NaN.
    return (
        jnp.where(scale, expected, 0) if scale.dtype == bool else jnp.where(scale != 0, expected, 0) * scale
    )
