"""A model's transitions one by one, as the text formats write them."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxmdp.model import MDP
from jaxmdp.model.layouts import Entries, entries_of


def listed(mdp: MDP, loops: Any, loop_rewards: Any) -> Entries:
    """The transitions in use with their rewards, in order of pair.

    Each pair in `loops` [s, a], which must not be in use, also gets a move to its own state.
    """
    own = entries_of(mdp.transitions)
    used = own.spread(mdp.mask & ~mdp.terminal[:, None])
    pairs = np.flatnonzero(loops)
    rewards = own.spread(mdp.reward) if own.rewards is None else own.rewards
    moves = (own.pairs, own.next_states, own.probabilities, rewards)
    added = (
        pairs,
        pairs // mdp.num_actions,
        np.ones(len(pairs)),
        np.broadcast_to(loop_rewards, own.shape)[loops],
    )
    joined: list[Any] = [np.concatenate([x[used], more]) for x, more in zip(moves, added, strict=True)]
    order = np.argsort(joined[0], kind="stable")
    return Entries(own.shape, *(column[order] for column in joined))
