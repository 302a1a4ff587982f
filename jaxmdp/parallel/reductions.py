"""Reductions over the last axis, written so that XLA's CPU backend runs them in one pass.

It writes the operand of an ordinary reduction out to memory first, which for a gathered row costs five
times the arithmetic. It does fuse a short unrolled chain, and a reduction with several results.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxmdp import precision

_UNROLLED = 4
_UNROLLED_ACTIONS = 8
# On a GPU, a reduction with several results is the faster one for rows up to about this long.
_SHORT_ROW = 16

Combine = Callable[[Array, Array], Array]


def reduce_together(
    arrays: Sequence[Array], starts: Sequence[Any], combines: Sequence[Combine]
) -> list[Array]:
    """Reduce several arrays of one shape in a single pass. Not differentiable."""
    if len(arrays) == 1:
        found, zero = reduce_together(
            [*arrays, jnp.zeros(arrays[0].shape, jnp.int8)], [*starts, 0], [*combines, lax.add]
        )
        # Using the second result keeps XLA from dropping it.
        return [found + zero.astype(found.dtype)]
    starts = [np.asarray(start, array.dtype) for start, array in zip(starts, arrays, strict=True)]
    return lax.reduce(
        list(arrays),
        starts,
        lambda xs, ys: [combine(x, y) for combine, x, y in zip(combines, xs, ys, strict=True)],
        (arrays[0].ndim - 1,),
    )


@jax.custom_jvp
def fused_totals(*arrays: Float[Array, "*rest n"]) -> list[Float[Array, "*rest"]]:
    """`totals` that can be differentiated."""
    return totals(*arrays)


fused_totals.defjvp(lambda arrays, tangents: (fused_totals(*arrays), [x.sum(-1) for x in tangents]))


def total(term: Callable[..., Array], *rows: Array) -> Array:
    """The sum over the last axis of `term(*rows)`, an elementwise function."""
    width = rows[0].shape[-1]
    if not precision.on_cpu() and not _UNROLLED < width <= _SHORT_ROW:
        return term(*rows).sum(-1)
    if width > _UNROLLED:
        return fused_totals(term(*rows))[0]
    return functools.reduce(lax.add, (term(*(row[..., k] for row in rows)) for k in range(width)))


def totals(*arrays: Array) -> list[Array]:
    """The sum of each array over its last axis."""
    return reduce_together(arrays, [0] * len(arrays), [lax.add] * len(arrays))


def extremes(x: Float[Array, " n"]) -> list[Float[Array, ""]]:
    """The least and greatest entries."""
    return reduce_together([x, x], [np.inf, -np.inf], [lax.min, lax.max])


def largest(x: Float[Array, "*rest n"]) -> Float[Array, "*rest"]:
    """The greatest entry of each row. Not differentiable."""
    if x.shape[-1] > _UNROLLED_ACTIONS:
        return reduce_together([x], [-np.inf], [lax.max])[0]
    return functools.reduce(lax.max, [x[..., k] for k in range(x.shape[-1])])


def first_within(x: Float[Array, "s a"], threshold: Float[Array, " s"]) -> Int[Array, " s"]:
    """The first column in which each row reaches `threshold`, or the last if none does."""
    last = x.shape[1] - 1
    if x.shape[1] > _UNROLLED_ACTIONS:
        columns = jnp.where(x >= threshold[:, None], lax.broadcasted_iota(jnp.int32, x.shape, 1), last)
        return reduce_together([columns], [last], [lax.min])[0]
    first = jnp.full(len(x), last, jnp.int32)
    for column in reversed(range(last)):
        first = jnp.where(x[:, column] >= threshold, column, first)
    return first
