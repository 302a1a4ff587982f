"""Find the moves that all the actions of a rule share, so that a sweep need not visit each event.

In many models chance acts first: what is left of the stock does not depend on today's order. An event then
leads to one of a few stages, and the action decides only where each stage leads.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Its subpackages load on first use, and most solves need none.
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxmdp import precision
from jaxmdp.model.chunks import each_state
from jaxmdp.model.dense import product
from jaxmdp.model.implicit import MOST_LISTED
from jaxmdp.model.rule import Rule, numbers_of
from jaxmdp.parallel import vectorize_members
from jaxmdp.parallel.loops import gather
from jaxmdp.pytrees import AnyArray, leaf, pytree

_LEAST_SAVING = 4
# Stages are told apart by where this many actions lead, and then checked against all of them.
_TRIED_ACTIONS = 5


@pytree
class SharedMoves:
    """The chance of each stage from each state, and the next state after each stage and action.

    Attributes:
        stages: Those of each state's `chances`, or None if every state lists them all.
    """

    chances: Float[Array, "*batch s k"] = leaf(2)
    stages: Int[Array, "*batch s k"] | None = leaf(2)
    next_states: Int[Array, "*batch stages a"] = leaf(2)

    @property
    def width(self) -> int:
        return self.chances.shape[-1]

    def expect(self, value: Float[Array, " s"]) -> Float[Array, "s a"]:
        after, stages = gather(value, self.next_states), self.stages
        if stages is None:
            return product(self.chances, after)

        def in_state(state: Int[Array, ""]) -> Float[Array, " a"]:
            return (gather(self.chances, state)[:, None] * gather(after, gather(stages, state))).sum(0)

        return each_state(in_state, len(self.chances), self.width * after.shape[1])

    def rows(self, actions: Int[Array, "s n"]) -> tuple[Int[Array, "s n k"], Float[Array, "s 1 k"]]:
        count, stages = self.next_states.shape[1], self.stages
        stages = jnp.arange(self.width, dtype=jnp.int32)[None] if stages is None else stages
        return gather(self.next_states.ravel(), stages[:, None] * count + actions[..., None]), self.chances[
            :, None
        ]


def shared_moves(rule: Rule, used: Bool[AnyArray, "s a"]) -> SharedMoves | None:
    """The short form of a concrete, sound rule, if it has one that is several times shorter."""
    (states, actions), events = used.shape, len(rule.events)
    if (
        min(actions, events) < _LEAST_SAVING
        or states * events > 2 * MOST_LISTED
        or _chance_takes_action(rule)
    ):
        return None
    chances, marks = precision.on_host(vectorize_members(_marked_events, rule))
    entries = np.flatnonzero((chances > 0) & used.any(-1, keepdims=True))
    distinct = np.unique(marks := marks.ravel()[entries])
    if not 0 < len(distinct) * actions <= min(states * actions * events // _LEAST_SAVING, MOST_LISTED):
        return None
    stage, example = np.searchsorted(distinct, marks).astype(np.int32), np.empty(len(distinct), np.int32)
    # The state with the most actions in use knows best where a stage leads.
    order = np.argsort(used.sum(-1).astype(np.min_scalar_type(actions))[entries // events], kind="stable")
    example[stage[order]] = entries[order]
    stages = np.full((states, events), -1, np.int32)
    stages.ravel()[entries] = stage
    next_states, agree = vectorize_members(_followed, rule, example, stages, used, ranks=(0, 1, 2, 2))
    if not agree:
        return None

    merged = scipy.sparse.csr_array(
        (chances.ravel()[entries], (entries // events, stage)), (states, len(distinct))
    )
    lengths = np.diff(merged.indptr)
    if len(distinct) <= 2 * lengths.max():
        return SharedMoves(merged.toarray(), None, next_states)
    filled = np.arange(lengths.max()) < lengths[:, None]
    packed: list[Any] = [np.zeros(filled.shape, dtype) for dtype in (merged.dtype, np.int32)]
    packed[0][filled], packed[1][filled] = merged.data, merged.indices
    return SharedMoves(packed[0], packed[1], next_states)


def _chance_takes_action(rule: Rule) -> bool:
    def each_action(rule: Rule, number: Array) -> Array:
        once = jax.vmap(rule.chance, (None, 0, None), None)
        return once(rule.states.point(number), number[None], number)

    try:
        jax.eval_shape(each_action, rule, np.int32(0))
    except ValueError:
        return True
    return False


def _marked_events(rule: Rule) -> tuple[Float[Array, "s e"], Int[Array, "s e"]]:
    """The chance of each event, and a number that is the same for events that lead to the same stage."""
    tried = np.linspace(0, len(rule.actions) - 1, _TRIED_ACTIONS).round().astype(np.int32)

    def in_state(state: Int[Array, ""]) -> tuple[Array, Array]:
        found = jax.vmap(rule.outcomes, (None, 0))(rule.states.point(state), tried)
        mark = jnp.zeros(len(rule.events), jnp.int64)
        for to in rule.states.index(found.next_state):
            mark = mark * 6364136223846793005 + to
        return found.chance[0], mark

    return each_state(in_state, len(rule.states), len(tried) * len(rule.events))


def _followed(
    rule: Rule, example: Int[Array, " stages"], stages: Int[Array, "s e"], used: Bool[Array, "s a"]
) -> tuple[Int[Array, "stages a"], Bool[Array, ""]]:
    """Where one `example` of each stage leads, and whether every event of that stage leads there too."""
    grid, (states, events), actions = rule.states, stages.shape, numbers_of(rule.actions)

    def after(state: Array, event: Array) -> Int[Array, " a"]:
        found = jax.vmap(rule.outcome, (None, 0, None))(grid.point(state), actions, event)
        return jnp.clip(grid.index(found.next_state), 0, states - 1)

    table = each_state(lambda i: after(*jnp.divmod(gather(example, i), events)), len(example), len(actions))

    def agrees(state: Int[Array, ""]) -> Bool[Array, ""]:
        own = gather(stages, state)
        same = jax.vmap(after, (None, 0))(state, numbers_of(rule.events)) == gather(
            table, jnp.maximum(own, 0)
        )
        return (same | (own < 0)[:, None] | ~gather(used, state)[None]).all()

    return table, each_state(agrees, states, events * len(actions)).all()
