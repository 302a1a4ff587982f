"""The part of a rule's space that can be reached from its start, as a stored model."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from jaxmdp import precision
from jaxmdp.model.assemble import Options, assemble
from jaxmdp.model.checks import Checks, ModelError, as_array, available_memory, with_shape
from jaxmdp.model.chunks import states_in_chunk
from jaxmdp.model.layouts import Entries
from jaxmdp.model.rule import Prospect, Rule
from jaxmdp.parallel import vectorize_members

# At the peak of building the model; a state also has a label, and a place in a set.
_BYTES_FOR_A_TRANSITION, _BYTES_FOR_A_STATE = 160, 300

# A small frontier is padded to this, and a large one cut into full chunks, so two shapes are compiled.
_FEW_STATES = 32


def read_reachable(rule: Rule, discount: Any, options: Options) -> dict[str, Any]:
    """The fields of `MDP.from_function` with `reachable=True`. The states keep their order."""
    if not precision.is_eager():
        raise ModelError(
            "reachable=True finds the number of states, so it cannot run under jit, vmap or grad"
        )
    if options.get("state_labels") is not None:
        raise ModelError("with reachable=True, each state is labelled by its place in the grid")
    grid, actions = rule.states, len(rule.actions)
    starts, weights = _starts(options.get("initial"), len(grid))
    chunk, room = states_in_chunk(actions * len(rule.events)), available_memory() // 2
    waiting, seen, parts = starts.tolist(), set(starts.tolist()), []
    while waiting:
        numbers = np.array(waiting[-chunk:])
        del waiting[-chunk:]
        found = prospects(rule, points := grid.point(numbers), chunk)
        rule.require_sound(points, found)
        outcomes: Any = found.outcomes
        next_state, reward, chance = outcomes
        happens = (chance > 0) & (found.allowed & ~found.ends[:, None])[..., None]
        state, action, _ = np.nonzero(happens)
        reached = grid.index(next_state[happens])
        parts.append((numbers, *found[1:], numbers[state], action, reached, chance[happens], reward[happens]))
        waiting.extend(new := [x for x in np.unique(reached).tolist() if x not in seen])
        seen.update(new)
        room -= len(reached) * _BYTES_FOR_A_TRANSITION + len(numbers) * (_BYTES_FOR_A_STATE + 32 * actions)
        if room < 0:
            raise ModelError(
                f"over {len(seen):,} states can be reached, which is too many for this memory; leave "
                "reachable out, or give a jm.Rule to a planner in jm.planning"
            )

    numbers, allowed, ends, state, action, reached, chance, reward = map(
        np.concatenate, zip(*parts, strict=True)
    )
    order = np.argsort(numbers)
    numbers, initial = numbers[order], np.zeros(len(numbers))
    initial[np.searchsorted(numbers, starts)] = weights
    pairs = np.searchsorted(numbers, state) * actions + action
    layout = Entries((len(numbers), actions), pairs, np.searchsorted(numbers, reached), chance, reward)
    labels = grid.point(numbers).tolist()
    own: Options = {"mask": allowed[order], "terminal": ends[order], "initial": initial}
    own["state_labels"] = labels if grid.is_count else map(tuple, labels)
    return assemble(layout, None, discount, options | own)


def prospects(rule: Rule, states: Int[np.ndarray, "n *point"], chunk: int = 1) -> Prospect:
    """The prospects of at most `chunk` concrete states, as NumPy arrays."""
    size = min(_FEW_STATES, chunk) if len(states) <= _FEW_STATES else chunk
    padded = states[np.minimum(np.arange(size), len(states) - 1)]
    found = vectorize_members(Rule.prospect, rule, padded, ranks=(0, len(rule.states.shape)))
    return jax.tree.map(lambda x: np.asarray(x)[: len(states)], found)


def _starts(initial: Any, count: int) -> tuple[Int[np.ndarray, " n"], np.ndarray]:
    if initial is None:
        raise ModelError("reachable=True needs `initial`: a state, or a distribution over the states")
    given = as_array(initial, "initial")
    if given.ndim == 0 and given.dtype.kind in "iu":
        Checks().require(0 <= given < count, (), f"initial is state {{}}, outside 0 to {count - 1}", given)
        return given[None], np.ones(1)
    if with_shape(given, (count,), (), "initial").ndim > 1:
        raise ModelError("with reachable=True, initial cannot be a batch")
    weights = Checks().distribution(np, given, ("state",), "initial")
    return np.flatnonzero(weights), weights[weights > 0]
