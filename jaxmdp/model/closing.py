"""A model with options as an ordinary one.

An option's row is discounted for all its steps but the first, so it sums to less than 1. The certificate
needs whole rows, so what they lack goes to one more state, which is terminal and worth 0.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxmdp import precision
from jaxmdp.model.dense import Dense
from jaxmdp.model.fields import Audit
from jaxmdp.model.mdp import MDP, finish
from jaxmdp.model.sharded import Sharded
from jaxmdp.model.sharding import shard, unsharded
from jaxmdp.model.sparse import Sparse
from jaxmdp.parallel import vectorize_members

# The greatest `Audit.row_length` that may stand for the error of options. Twice that still fits in int32.
LONGEST_ROW = 2**29


def has_options(mdp: Any) -> bool:
    return isinstance(mdp, MDP) and mdp.has_options


def closed(mdp: MDP) -> MDP:
    """`mdp` itself if it has no options. Otherwise it gains a last state, and loses its labels."""
    if not has_options(mdp):
        return mdp
    if isinstance(rows := mdp.transitions, Sharded):
        return shard(closed(unsharded(mdp)), list(rows.mesh.devices.flat))
    return vectorize_members(_closed, dataclasses.replace(mdp, state_labels=None, action_labels=None))


def audited_by_decision(mdp: MDP) -> MDP:
    """For a bound that adds up the error of each decision, and is not one error over 1 - discount.

    Below discount 1 the audit of a model with options covers one step, and here all of the longest option.
    """
    mdp = unsharded(mdp)
    small = dataclasses.replace(mdp, state_labels=None, action_labels=None)
    return finish(dataclasses.replace(mdp, audit=vectorize_members(_audit_by_decision, small)))


def with_last_state(array: Any, axis: int = -1, filler: Any = 0) -> Any:
    """`array` with an entry for the state that `closed` adds."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, 1)
    return precision.namespace(array).pad(array, widths, constant_values=filler)


def _audit_by_decision(mdp: MDP) -> Audit:
    # What a row lacks is (1 - discount) times its duration, but for an error that grows with that too.
    kept = lax.stop_gradient(mdp.transitions.expect(jnp.ones(mdp.num_states, mdp.dtype)))
    least = jnp.min(kept, where=mdp.mask & ~mdp.terminal[:, None], initial=1)
    discount, length = lax.stop_gradient(mdp.discount), mdp.audit.row_length.astype(mdp.dtype)
    sure = jnp.maximum((1 - discount) - length * jnp.finfo(mdp.dtype).eps, 0)
    steps = jnp.fmin((1 - discount * least) / sure, 1 / (1 - discount))
    length = jnp.ceil(length * jnp.where(discount < 1, steps, 1))
    valid = mdp.audit.valid & (length <= LONGEST_ROW)
    return Audit(valid, jnp.fmin(length, LONGEST_ROW).astype(jnp.int32), mdp.audit.cancellation)


def _closed(mdp: MDP) -> MDP:
    rows, states = mdp.transitions, mdp.num_states
    kept = lax.stop_gradient(rows.expect(jnp.ones(states, mdp.dtype)))
    # At discount 1 nothing is lost, and a rounding error must not become a way to end.
    leaks = mdp.mask & ~mdp.terminal[:, None] & (mdp.discount < 1)
    lost = jnp.where(leaks, jnp.maximum(1 - kept, 0), 0)[..., None]
    assert isinstance(rows, Dense | Sparse)
    chances = with_last_state(jnp.concatenate([rows.probabilities, lost], -1), 0)
    if isinstance(rows, Sparse):
        extra = rows.overflow and dataclasses.replace(
            rows.overflow, starts=jnp.pad(rows.overflow.starts, (0, mdp.num_actions), "edge")
        )
        rows = Sparse(with_last_state(with_last_state(rows.next_states, -1, states), 0), chances, None, extra)
    return dataclasses.replace(
        mdp,
        transitions=rows if isinstance(rows, Sparse) else Dense(chances),
        reward=with_last_state(mdp.reward, 0),
        mask=with_last_state(mdp.mask, 0, True),
        terminal=with_last_state(mdp.terminal, 0, True),
        terminal_value=with_last_state(mdp.terminal_value),
        initial=with_last_state(mdp.initial),
        has_options=False,
    )
