"""Visit every state in bounded memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxmdp import precision

T = TypeVar("T")


def states_in_chunk(work: int) -> int:
    """How many states to take at once, if each makes arrays of `work` numbers."""
    return max((2**18 if precision.on_cpu() else 2**25) // work, 1)


def each_state(function: Callable[[Int[Array, ""]], T], count: int, work: int) -> T:
    """`function` of each number below `count`, stacked. A derivative recomputes each chunk's arrays."""
    chunks = -(-count // states_in_chunk(work))
    if chunks == 1:
        return jax.vmap(function)(jnp.arange(count, dtype=jnp.int32))
    size = -(-count // chunks)
    offsets = jnp.arange(size, dtype=jnp.int32)

    def fill(chunk: Array, whole: Any) -> Any:
        # The last chunk steps back to keep its size.
        start = jnp.minimum(chunk * size, count - size)
        return jax.tree.map(
            lambda x, part: lax.dynamic_update_slice_in_dim(x, part, start, 0, allow_negative_indices=False),
            whole,
            jax.checkpoint(jax.vmap(function))(start + offsets),
        )

    shapes = jax.eval_shape(function, offsets[0])
    empty = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), shapes)
    return lax.scan(lambda whole, i: (fill(i, whole), None), empty, jnp.arange(chunks, dtype=jnp.int32))[0]
