"""Episodes of observations and actions, and the checks on them."""

from __future__ import annotations

import math
from collections.abc import Sized
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxmdp import precision
from jaxmdp.model import MDP, ModelError
from jaxmdp.model.checks import Checks, as_array, require_memory
from jaxmdp.policies import Interface
from jaxmdp.pytrees import AnyArray, pytree
from jaxmdp.randomness import Stream
from jaxmdp.spaces import Box, Discrete, Space

_STEP = ("episode", "step")
# How far past its bounds, as a share of their size, rounding may take a continuous action.
_SLACK = 1e-4


@pytree
class Demonstrations(Sized):
    """Episodes of an expert, which may be of unequal length and may have been cut off at any step.

    Give padded arrays with `lengths`, or lists with one array for each episode. An episode may have one more
    observation than actions, which is dropped.

    Attributes:
        observations: [episodes, steps, ...], with zeros past the end of each episode.
        actions: [episodes, steps, ...], likewise.
        lengths: [episodes], the number of actions in each. Axes before that one make a batch.

    >>> Demonstrations([[0, 1, 2], [1]], [[1, 1, 0], [1]])
    Demonstrations(2 episodes, 4 steps)
    """

    observations: AnyArray
    actions: AnyArray
    lengths: AnyArray = None

    def __post_init__(self) -> None:
        (observations, seen), (actions, taken) = (
            _padded(getattr(self, name), name) for name in ("observations", "actions")
        )
        xp = precision.namespace(observations, actions, self.lengths)
        lengths = taken if self.lengths is None else as_array(self.lengths, "lengths")
        axis = lengths.ndim
        if not axis or actions.ndim <= axis or actions.shape[:axis] != lengths.shape:
            raise ModelError(f"lengths has shape {lengths.shape}, but actions has shape {actions.shape}")
        steps = actions.shape[axis]
        if observations.shape[: axis + 1] not in ((*lengths.shape, steps), (*lengths.shape, steps + 1)):
            raise ModelError(
                f"the observations have shape {observations.shape} and the actions {actions.shape}, but both "
                "must start with [episodes, steps]"
            )
        checks, available = Checks(), taken if axis == 1 else steps
        cause = "its length is {}, but it must be a whole number from 0 to the steps that are given"
        checks.require(
            (lengths >= 0) & (lengths <= available) & (lengths % 1 == 0), _STEP[:1], cause, lengths
        )
        if axis == 1:
            cause = "it has {} observations, but it needs one for each action, and at most one more"
            fits = (seen >= lengths) & ((seen <= taken + 1) | (self.lengths is not None))
            checks.require(fits, _STEP[:1], cause, seen)
        checks.require(lengths.sum(-1) > 0, (), "the demonstrations have no steps")
        object.__setattr__(self, "lengths", xp.asarray(lengths).astype(np.int32))
        for name, array in (("observation", observations), ("action", actions)):
            array = array[(slice(None),) * axis + (slice(steps),)]
            inner = tuple(range(axis + 1, array.ndim))
            array = xp.where(xp.expand_dims(_within(self.lengths, steps), inner), array, array.dtype.type(0))
            checks.require(xp.isfinite(array).all(inner), _STEP, f"the {name} is not finite")
            object.__setattr__(self, f"{name}s", array)

    def __len__(self) -> int:
        return self.lengths.shape[-1]

    def __repr__(self) -> str:
        if not isinstance(self.lengths, np.ndarray | Array) or precision.is_traced(self.lengths):
            return "Demonstrations(...)"
        batch = f", batch {self.lengths.shape[:-1]}" if self.lengths.ndim > 1 else ""
        return f"Demonstrations({len(self)} episodes, {np.sum(self.lengths)} steps{batch})"

    @property
    def valid(self) -> Bool[Array, "*batch episodes steps"]:
        """Which steps are not padding."""
        return _within(self.lengths, self.actions.shape[self.lengths.ndim])

    def check(
        self, observations: Space, actions: Space, mdp: MDP | None = None, horizon: int | None = None
    ) -> Any:
        """Refuse what does not fit these spaces, or `mdp`, and name the episode and the step.

        What is done in a terminal state is ignored. Returns whether the checks on traced arrays held.
        """
        seen, taken, lengths = precision.on_host((self.observations, self.actions, self.lengths))
        checks, valid = Checks(), precision.on_host(self.valid)
        for name, space, array in (("observation", observations, seen), ("action", actions, taken)):
            _require_shape(space, array.shape[valid.ndim :], name)
        if mdp is not None:
            checks.require(seen >= 0, _STEP, "the state is {}; if that is padding, give lengths", seen)
        _require_in(checks, observations, seen, valid, "observation" if mdp is None else "state")
        if mdp is None:
            _require_in(checks, actions, taken, valid, "action")
            return checks.valid
        xp = precision.namespace(self, mdp.mask, mdp.terminal)
        states = xp.asarray(seen).astype(np.int32)
        ended = _looked_up(xp, precision.on_host(mdp.terminal), states) & valid
        acting = valid & ~ended
        cause = "the episode goes on after a terminal state; if the rest is padding, give lengths"
        checks.require(~acting | (xp.cumsum(ended, -1) == 0), _STEP, cause)
        _require_in(checks, actions, taken, acting, "action")
        mask = precision.on_host(mdp.mask)
        pairs = states * mdp.num_actions + xp.where(acting, taken, 0).astype(np.int32)
        allowed = _looked_up(xp, mask.reshape(*mask.shape[:-2], -1), pairs) | ~acting
        if xp is np and not allowed.all():
            index = np.unravel_index(np.argmin(allowed), allowed.shape)
            pair = divmod(np.broadcast_to(pairs, allowed.shape)[index], mdp.num_actions)
            place = Checks(mdp.state_labels, mdp.action_labels).place(pair, ("state", "action"))
            raise checks.error(index, _STEP, f"{place} is forbidden")
        checks.require(allowed, _STEP, "the action is forbidden")
        checks.require(acting.any((-1, -2)), (), "the demonstrations take no action outside a terminal state")
        if horizon is not None:
            cause = f"it takes {{}} actions, but the horizon is {horizon}"
            checks.require(acting.sum(-1) <= horizon, _STEP[:1], cause, acting.sum(-1))
        return checks.valid & xp.all((lengths >= 0) & (lengths <= valid.shape[-1]), -1)

    def counts(self, mdp: MDP, horizon: int | None) -> Float[Array, "stages s a"]:
        """How often each action is taken in each state, at each stage or in all. For one member."""
        states, actions = (jnp.asarray(x).astype(jnp.int32) for x in (self.observations, self.actions))
        stages = jnp.zeros_like(states) if horizon is None else jnp.indices(states.shape, jnp.int32)[1]
        weights = (self.valid & ~mdp.terminal[states]).astype(mdp.dtype)
        empty = jnp.zeros((horizon or 1, *mdp.reward.shape), mdp.dtype)
        return empty.at[stages, states, actions].add(weights, mode="drop")

    def sample(self, random: Stream, *shape: int) -> tuple[Int[Array, "*shape"], Int[Array, "*shape"]]:
        """The episodes and the times of steps that are drawn uniformly. For one member."""
        ends = jnp.cumsum(self.lengths)
        places = random.below(ends[-1], *shape)
        episodes = jnp.searchsorted(ends, places, side="right")
        return episodes, places - (ends - self.lengths)[episodes]

    def at(self, places: tuple[Array, Array], interface: Interface) -> tuple[Array, Array]:
        """The observations and the actions at `places` [n] from `sample`, as members of their spaces."""

        def read(array: Any, space: Space) -> Array:
            return jnp.asarray(array)[places].reshape(-1, *space.shape).astype(precision.allowed(space.dtype))

        return read(self.observations, interface.observations), read(self.actions, interface.actions)


def _within(lengths: Any, steps: int) -> Any:
    times = np.arange(steps, dtype=np.int32).reshape((1,) * lengths.ndim + (steps,))
    return lengths[..., None] > times


def _looked_up(xp: Any, table: Any, indices: Any) -> Any:
    """`table[indices]`, for [*batch, n] and [*batch, episodes, steps] whose batch axes broadcast."""
    batch = np.broadcast_shapes(table.shape[:-1], indices.shape[:-2])
    table = xp.broadcast_to(table, batch + table.shape[-1:])[..., None, :]
    return xp.take_along_axis(table, xp.broadcast_to(indices, batch + indices.shape[-2:]), -1)


def _padded(given: Any, name: str) -> tuple[Any, Int[np.ndarray, " episodes"]]:
    """One array for all the episodes, and the steps that each was given with."""
    if isinstance(given, np.ndarray) and given.dtype == object:
        given = given.tolist()
    if not isinstance(given, list | tuple):
        array = as_array(given, name)
        if array.ndim < 2 or not len(array):
            raise ModelError(f"{name} has shape {array.shape}, but it must be [episodes, steps, ...]")
        return array, np.full(len(array), array.shape[1])
    episodes = [as_array(x, f"episode {i} of {name}") for i, x in enumerate(given)]
    if not all(x.ndim for x in episodes):
        raise ModelError(f"{name} must be a list of episodes; put a lone episode in a list of its own")
    if not (filled := [x for x in episodes if len(x)]):
        raise ModelError("the demonstrations have no steps")
    counts, inner = np.array([len(x) for x in episodes]), filled[0].shape[1:]
    shape, dtype = (len(episodes), int(counts.max()), *inner), np.result_type(*{x.dtype for x in filled})
    require_memory(shape, dtype.itemsize, "Split the longest episodes.", f"the padded {name}")
    for number, episode in enumerate(episodes):
        if len(episode) and episode.shape[1:] != inner:
            raise ModelError(f"episode {number}: its {name} have shape {episode.shape[1:]}, not {inner}")
    steps, places = precision.namespace(filled).concatenate(filled), np.nonzero(_within(counts, shape[1]))
    if precision.is_traced(steps):
        return jnp.zeros(shape, steps.dtype).at[places].set(steps), counts
    array = np.zeros(shape, dtype)
    array[places] = steps
    return array, counts


def _require_shape(space: Space, shape: tuple[int, ...], name: str) -> None:
    # A table has no way to tell a number from a vector of one, nor a vector from a matrix.
    flat = isinstance(space, Box) and len(shape) <= 1 and math.prod(shape) == space.size
    if shape != space.shape and not flat:
        raise ModelError(f"each {name} has shape {shape}, but it must fit {space}")


def _require_in(checks: Checks, space: Space, array: Any, used: Any, name: str) -> None:
    if isinstance(space, Discrete):
        inside = (array >= 0) & (array < space.n) & (array % 1 == 0)
        cause = f"the {name} is {{}}, not a whole number from 0 to {space.n - 1}"
        checks.require(inside | ~used, _STEP, cause, array)
    elif name == "action":
        flat = array.reshape(*used.shape, space.size)
        low, high = (x.reshape((1,) * used.ndim + (-1,)).astype(float) for x in (space.low, space.high))
        inside = (flat >= low - _SLACK * (1 + abs(low))) & (flat <= high + _SLACK * (1 + abs(high)))
        cause = "the action is {}, outside the bounds of its space"
        checks.require(inside | ~used[..., None], (*_STEP, "coordinate"), cause, flat)
