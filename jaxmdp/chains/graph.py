"""Ask about a chain's graph, on the host.

A search costs one pass over the entries there. In JAX it would cost one for each step of the longest path.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
import scipy.sparse
from jax import Array, lax
from jaxtyping import Bool, Float, Int
from numpy.typing import DTypeLike
from scipy.sparse import csgraph

from jaxmdp.model import MDP, Transitions
from jaxmdp.model.implicit import with_rows
from jaxmdp.parallel.host import callback
from jaxmdp.solvers.undiscounted.graph import Graph

# A square matrix of chances or rates, which need not be any model's.
Weights: TypeAlias = scipy.sparse.csr_array

# Takes a whole batch as one graph, and a number for each state [members, s]; gives arrays [members * s].
Question = Callable[[Graph, Float[np.ndarray, "members s"]], tuple[np.ndarray, ...]]


def weights_of(graph: Graph) -> Weights:
    """The chances of a chain's moves. The members of a batch are blocks on the diagonal."""
    moves = graph.moves
    # An invalid chain's answer is thrown away, but it must not stop the search.
    chances = np.where(moves.data > 0, np.minimum(moves.data, 1), 1)
    return Weights((chances, moves.indices, moves.indptr), moves.shape)


def classes(graph: Weights) -> tuple[Int[np.ndarray, " s"], Bool[np.ndarray, " s"]]:
    """The number of each state's communicating class, and whether that class is closed."""
    count, labels = csgraph.connected_components(graph, connection="strong")
    sources, targets = np.repeat(labels, np.diff(graph.indptr)), labels[graph.indices]
    return labels, (np.bincount(sources[sources != targets], minlength=count) == 0)[labels]


def scaled(graph: Weights, factors: Float[np.ndarray, " s"] | Bool[np.ndarray, " s"]) -> Weights:
    """`graph` with each row multiplied by its factor, and without the entries that this makes 0."""
    return scipy.sparse.diags_array(factors.astype(float), format="csr") @ graph


def ask(question: Question, chain: MDP, given: Array, *dtypes: DTypeLike) -> list[Array]:
    """Put `question` to one chain, under any transformation. The answers are constants of these `dtypes`."""

    def answer(transitions: Transitions, numbers: np.ndarray) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            graph = Graph(transitions, numbers.shape[:-1])
            found = question(graph, numbers.reshape(-1, graph.states).astype(float))
            return [x.reshape(numbers.shape).astype(dtype) for x, dtype in zip(found, dtypes, strict=True)]

    arguments = lax.stop_gradient((with_rows(chain.transitions.without_rewards()), given.astype(chain.dtype)))
    like: list[Any] = [jax.ShapeDtypeStruct(given.shape, dtype) for dtype in dtypes]
    return callback(answer, like, *arguments, vmap_method="broadcast_all")
