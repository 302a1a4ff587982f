"""A finite model as an environment."""

from __future__ import annotations

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt32

from jaxmdp import precision, randomness
from jaxmdp.envs.env import Env, Step
from jaxmdp.envs.wrapper import TimeLimit
from jaxmdp.model import MDP, Implicit, Sparse
from jaxmdp.model.implicit import is_listable
from jaxmdp.model.mdp import member_sample
from jaxmdp.parallel import vectorize_members
from jaxmdp.parallel.loops import read, read_once
from jaxmdp.pytrees import leaf, pytree, static
from jaxmdp.spaces import Discrete

# Chances are whole numbers up to this, which resolves them 100 times more finely than float32.
_CERTAIN = 2.0**31

_LONGEST_SCANNED = 8


@pytree
class Outcomes:
    """All that can follow each pair: rows of equal width, then the entries that overflow them.

    Attributes:
        moves: Each entry's cumulative chance within its pair, beside its next state, so that one fetch from
            memory brings both. A terminal state has all its bits flipped.
        overflow: Where each pair's further entries start.
    """

    moves: Int[Array, "*batch n 2"] = leaf(2)
    rewards: Float[Array, "*batch n"] = leaf(1)
    overflow: Int[Array, "*batch pairs+1"] | None = leaf(1)


@pytree
class Finite(Env):
    """The state and the observation are the index of the model's state. Build one with `from_mdp`.

    Attributes:
        starts: The cumulative chance of each first state.
    """

    model: MDP
    starts: Int[Array, "*batch s 1"] = leaf(2)
    has_forbidden: bool = static()

    @property
    def observation_space(self) -> Discrete:
        return Discrete(self.model.num_states)

    @property
    def action_space(self) -> Discrete:
        return Discrete(self.model.num_actions)

    @property
    def discount(self) -> Float[Array, ""]:
        return self.model.discount

    @property
    def sense(self) -> Literal["max", "min"]:
        return self.model.sense

    @property
    def mdp(self) -> MDP:
        return self.model

    def keys(self, bits: randomness.Bits) -> Any:
        return randomness.fast_key(bits)

    def reset(self, key: Any) -> Int[Array, ""]:
        count = self.model.num_states
        return _search(self.starts, _draw(key), jnp.int32(0), count - 1, count)

    def step(self, key: Any, state: Int[Array, ""], action: Int[Array, ""]) -> Step:
        mdp = jax.tree.map(jnp.asarray, self.model)
        state, action = jnp.asarray(state, jnp.int32), jnp.asarray(action, jnp.int32)
        reached, reward = member_sample(mdp, precision.typed_key(key), state, action)
        reached, reward = _arrival(mdp, state, mdp.mask[state, action], reached, reward)
        reward = jnp.where((action >= 0) & (action < mdp.num_actions), reward, jnp.nan)
        return Step(reached, reward, mdp.terminal[reached], jnp.bool(False))

    def mask(self, state: Int[Array, ""]) -> Bool[Array, " a"] | None:
        return read(self.model.mask, state) if self.has_forbidden else None

    def replace(self, **parameters: Any) -> Any:
        """The environment of `mdp.replace(**parameters)`."""
        return from_mdp(self.model.replace(**parameters))


@pytree
class _Stored(Finite):
    """A model with rows, which a step searches with one random word."""

    outcomes: Outcomes

    def keys(self, bits: randomness.Bits) -> UInt32[Array, "*shape"]:
        return bits[..., 0]

    def step(self, key: Any, state: Int[Array, ""], action: Int[Array, ""]) -> Step:
        outcomes, actions, width = self.outcomes, self.model.num_actions, self.model.transitions.width
        draw, pair = _draw(key), jnp.asarray(state * actions + action, jnp.int32)
        first, last, longest = pair * width, pair * width + width - 1, width
        if outcomes.overflow is not None:
            beyond = draw > read_once(outcomes.moves, last)[0]
            first = jnp.where(beyond, read_once(outcomes.overflow, pair), first)
            last = jnp.where(beyond, read_once(outcomes.overflow, pair + 1) - 1, last)
            longest = len(outcomes.moves)
        entry = _search(outcomes.moves, draw, first, last, longest)
        reached = read_once(outcomes.moves, entry)[1]
        reward = jnp.where((action >= 0) & (action < actions), read_once(outcomes.rewards, entry), jnp.nan)
        return Step(jnp.where(reached < 0, ~reached, reached), reward, reached < 0, jnp.bool(False))


def from_mdp(mdp: MDP, time_limit: int | None = None) -> Env:
    """`mdp`, or a batch, as an environment whose observation is the index of the state.

    A step pays the reward of the transition that happened. Arriving at a terminal state also pays its value,
    discounted, so returns agree with solved values. A forbidden action pays NaN.

    >>> from jaxmdp.problems import four_by_three
    >>> from_mdp(four_by_three(), time_limit=100).action_space
    Discrete(n=4)
    """
    if not isinstance(mdp, MDP):
        raise TypeError(f"from_mdp takes an MDP, not {type(mdp).__name__}")
    mdp.require_single_steps("sampling it")
    env = Finite(
        mdp,
        jnp.asarray(vectorize_members(_starts, mdp.initial, ranks=(1,))),
        precision.is_traced(mdp.mask) or not np.all(np.asarray(mdp.mask)),
    )
    if isinstance(source := mdp.transitions, Implicit) and not source.can_sample:
        mdp = mdp.tabulated() if is_listable(source) else source.refuse_to_sample()
    if not isinstance(mdp.transitions, Implicit):
        outcomes = jax.tree.map(jnp.asarray, vectorize_members(_outcomes, mdp))
        env = _Stored(mdp, env.starts, env.has_forbidden, outcomes)
    return env if time_limit is None else TimeLimit(env, time_limit)


def random_word(key: Any) -> UInt32[Array, ""]:
    """32 random bits from a key, or the word that `keys` made in its place."""
    return key if key.dtype == jnp.uint32 and key.shape == () else jax.random.bits(key, (), jnp.uint32)


def _draw(key: Any) -> Int[Array, ""]:
    return (random_word(key) >> 1).astype(jnp.int32)


def _search(
    table: Int[Array, "n columns"], draw: Int[Array, ""], first: Int[Array, ""], last: Any, longest: int
) -> Int[Array, ""]:
    """The first index from `first` to `last` whose first column reaches `draw`."""
    if longest <= _LONGEST_SCANNED:
        ahead = (first + k for k in range(longest - 1))
        return sum((((read_once(table, i)[0] < draw) & (i < last)).astype(jnp.int32) for i in ahead), first)
    rounds = (longest - 1).bit_length()

    def advance(done: Array, found: Array) -> Array:
        further = found + (jnp.int32(1 << (rounds - 1)) >> done)
        return jnp.where((further <= last) & (read_once(table, further - 1)[0] < draw), further, found)

    return lax.fori_loop(jnp.int32(0), jnp.int32(rounds), advance, first)


def _cumulative(chances: Float[Array, "*rows k"]) -> Float[Array, "*rows k"]:
    """A running sum that does not move at a chance of 0, in whatever order it was added up."""
    return lax.cummax(jnp.where(chances > 0, jnp.cumsum(chances, -1), 0), chances.ndim - 1)


def _threshold(part: Array, total: Array) -> Int[Array, "..."]:
    """The largest draw within `part` of `total`. An empty row always takes its first entry."""
    count = jnp.round(jnp.where(part < total, part / total, 1) * _CERTAIN).astype(jnp.uint32)
    return lax.bitcast_convert_type(count - 1, jnp.int32)


def _outcomes(mdp: MDP) -> Outcomes:
    stored, actions = mdp.transitions, mdp.num_actions
    chances = stored.probabilities if isinstance(stored, Sparse) else stored.to_dense()
    pairs = lax.broadcasted_iota(jnp.int32, (mdp.reward.size, stored.width), 0)
    columns = lax.broadcasted_iota(jnp.int32, chances.shape, 2)
    to, extra = (stored.next_states, stored.overflow) if isinstance(stored, Sparse) else (columns, None)
    own = getattr(stored, "rewards", None)
    sums = _cumulative(chances.reshape(pairs.shape))
    entries = [
        pairs,
        to,
        sums,
        jnp.broadcast_to(mdp.reward[..., None] if own is None else own, chances.shape),
    ]
    entries, totals = [x.ravel() for x in entries], sums[:, -1]
    if extra is not None:

        def within_pair(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
            return right[0], right[1] + jnp.where(left[0] == right[0], left[1], 0)

        more = totals[extra.pairs] + lax.associative_scan(within_pair, (extra.pairs, extra.probabilities))[1]
        totals = totals.at[extra.pairs].max(jnp.where(extra.probabilities > 0, more, 0))
        rewards = mdp.reward.ravel()[extra.pairs] if extra.rewards is None else extra.rewards
        further = (extra.pairs, extra.next_states, more, rewards)
        entries = [jnp.concatenate(parts) for parts in zip(entries, further, strict=True)]
    pair, reached, part, reward = entries
    state = pair // actions
    reached, reward = _arrival(mdp, state, mdp.mask.ravel()[pair], reached, reward)
    return Outcomes(
        jnp.stack([_threshold(part, totals[pair]), jnp.where(mdp.terminal[reached], ~reached, reached)], 1),
        reward,
        None if extra is None else (extra.starts + pairs.size).astype(jnp.int32),
    )


def _arrival(mdp: MDP, state: Array, allowed: Array, reached: Array, reward: Array) -> tuple[Array, Array]:
    """Where some transitions lead in the environment, and what they pay there."""
    ended = mdp.terminal[state]
    reached = jnp.where(ended | ~allowed, state, reached).astype(jnp.int32)
    reward = jnp.where(allowed, reward + mdp.discount * mdp.terminal_value[reached], jnp.nan)
    # An episode that starts in a terminal state has no arrival, so its one step pays the value.
    reward = jnp.where(ended, jnp.where(mdp.initial[state] > 0, mdp.terminal_value[state], 0), reward)
    return reached, jnp.where(mdp.audit.valid, reward, jnp.nan)


def _starts(initial: Float[Array, " s"]) -> Int[Array, "s 1"]:
    sums = _cumulative(initial)
    return _threshold(sums, sums[-1])[:, None]
