"""The part of a model that a search has met. It grows, so it lives on the host, in NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
import scipy  # Its subpackages load on first use.
from jaxtyping import Float

from jaxmdp import precision, pytrees
from jaxmdp.model import MDP, ModelError
from jaxmdp.model.checks import available_memory
from jaxmdp.planning.reading import ModelReader, Numbers, RuleReader, estimates, ranges
from jaxmdp.planning.tasks import Estimate, grid_of, require_start, space_of
from jaxmdp.problems.task import Task

T = TypeVar("T")

# At the peak of a search, with its arrays just doubled.
_BYTES_FOR_A_MOVE, _BYTES_FOR_A_PAIR, _BYTES_FOR_A_STATE = 100, 80, 200


class Envelope:
    """States are held in slots, in the order met. Rewards and values are ones to maximise.

    A state is met when a move to it is seen, and `expanded` once its own actions have been fetched.

    Attributes:
        numbers: The state in each slot.
        values: For each estimate by name, a value for each slot. It starts as the estimate, and is exact
            once the state is known to end.
        rows: The row of an expanded state in `reward`, `size` and `starts`, or -1.
        reward: -inf for a forbidden action. Every action of a state that `ends` pays its value.
        starts: Where the moves of each pair begin in `targets` and `chances`.
        first, weights: The slots of the start, and their chances.
    """

    def __init__(self, task: Task, given: dict[str, Estimate], max_states: int) -> None:
        model = self.model = task.model
        self.reader = ModelReader(model) if isinstance(model, MDP) else RuleReader(model)
        self.grid, self.actions = grid_of(model), self.reader.actions
        self.sign, self.discount = 1 if model.sense == "max" else -1, float(task.discount)
        # The relative rounding error of one backup, the model's own included.
        self.rounding = (self.reader.terms + 4) * float(np.finfo(model.dtype).eps)
        self.met = self.expanded = self.moves = 0
        self._given, self._slots, self._most, self._room = (
            given,
            dict[int, int](),
            max_states,
            available_memory() // 2,
        )
        self.numbers, self.rows, self.slots, self.targets = (np.zeros(0, np.int64) for _ in range(4))
        self.reward, self.size = np.zeros((0, self.actions)), np.zeros((0, self.actions))
        self.starts, self.chances, self.ends = np.zeros(1, np.int64), np.zeros(0), np.zeros(0, bool)
        self.values = {name: np.zeros(0) for name in given}
        if isinstance(model, MDP):
            (states,) = np.nonzero(initial := np.asarray(model.initial))
            weights = initial[states].astype(float)
        else:
            states, weights = np.unique(self.grid.index(task.start), return_counts=True)
        self.first, self.weights = self._meet(states), weights / weights.sum()

    @property
    def room(self) -> int:
        """How many more states may be expanded."""
        used = self.moves * _BYTES_FOR_A_MOVE + self.expanded * self.actions * _BYTES_FOR_A_PAIR
        each = self.actions * (
            _BYTES_FOR_A_PAIR + self.reader.terms * (_BYTES_FOR_A_MOVE + _BYTES_FOR_A_STATE)
        )
        fitting = (self._room - used - self.met * _BYTES_FOR_A_STATE) // each
        return max(min(self._most - self.expanded, fitting), int(not self.expanded))

    def expand(self, slots: Numbers) -> bool:
        """Fetch the actions of those of some distinct `slots` that lack them. False if not all had room."""
        slots = slots[self.rows[slots] < 0]
        while len(slots) and (room := self.room):
            self._fetch(slots[:room])
            slots = slots[room:]
        return not len(slots)

    def moves_of(self, pairs: Numbers) -> tuple[Numbers, Numbers, Float[np.ndarray, " n"]]:
        """For each move of `pairs`, numbered row * actions + action: its place in them, target and chance."""
        owners, moves = ranges(self.starts[pairs], self.starts[pairs + 1])
        return owners, self.targets[moves], self.chances[moves]

    def pairs_of(self, slots: Numbers) -> Numbers:
        return (self.rows[slots][:, None] * self.actions + np.arange(self.actions)).ravel()

    def matrix(self) -> Any:
        """The chance of each slot after each pair, as a sparse matrix."""
        pairs = self.expanded * self.actions
        parts = (self.chances[: self.moves], self.targets[: self.moves], self.starts[: pairs + 1])
        return scipy.sparse.csr_array(parts, (pairs, self.met))

    def _fetch(self, slots: Numbers) -> None:
        found, row, count = self.reader.offers(self.numbers[slots]), self.expanded, len(slots)
        targets = self._meet(found.next_states)
        self.rows[slots], self.ends[slots] = np.arange(row, row + count), found.ends
        for values in self.values.values():
            values[slots[found.ends]] = self.sign * found.final[found.ends]
        ends, final = found.ends[:, None], found.final[:, None]
        allowed = found.allowed | ~found.allowed.any(-1, keepdims=True)
        reward = np.where(allowed, self.sign * np.where(ends, final, found.reward), -np.inf)
        stops = self.moves + np.bincount(found.pairs, minlength=reward.size).cumsum()
        self.slots, self.reward = _put(self.slots, row, slots), _put(self.reward, row, reward)
        self.size = _put(self.size, row, np.where(ends, abs(final), found.size))
        self.starts = _put(self.starts, row * self.actions + 1, stops)
        self.targets = _put(self.targets, self.moves, targets)
        self.chances = _put(self.chances, self.moves, found.chances)
        self.expanded, self.moves = row + count, self.moves + len(targets)

    def _meet(self, states: Numbers) -> Numbers:
        """The slots of `states`, which are made for those that are new."""
        known, before = self._slots, self.met
        distinct, places = np.unique(states, return_inverse=True)
        slots = np.array([known.setdefault(state, len(known)) for state in distinct.tolist()], np.int64)
        if len(new := distinct[slots >= before]):
            self.met, self.numbers = len(known), _put(self.numbers, before, new)
            self.rows = _put(self.rows, before, np.full(len(new), -1))
            self.ends = _put(self.ends, before, np.zeros(len(new), bool))
            for name, estimate in self._given.items():
                values = self.sign * estimates(estimate, name, self.grid, new)
                self.values[name] = _put(self.values[name], before, values)
        return slots[places]


def _put(array: np.ndarray, start: int, rows: np.ndarray) -> np.ndarray:
    """`array` with `rows` from `start` on, doubled in length if they do not fit."""
    if (stop := start + len(rows)) > len(array):
        array = np.concatenate([array[:start], np.zeros((2 * stop - start, *array.shape[1:]), array.dtype)])
    array[start:stop] = rows
    return array


def each_member(search: Callable[[Task], T], task: Task, name: str) -> T:
    """`search` of each member of a batch in turn. The estimates of `task` are `Estimate`s or None."""
    if not precision.is_eager() or precision.is_traced(task):
        raise TypeError(
            f"{name} grows a table of the states that it meets, so it cannot be called under jit, vmap or "
            "grad; pass it a batch, and transform the policy that it returns"
        )
    require_start(task)
    ranks = [0, len(np.shape(task.start)), 0, 0, 0]
    ranks = [x for part, rank in zip(task, ranks, strict=True) for x in pytrees.member_ranks(part, rank)]
    leaves, structure = jax.tree.flatten(jax.tree.map(_on_host, task))
    batch = np.broadcast_shapes(*map(pytrees.leading_shape, leaves, ranks))

    if isinstance(task.model, MDP) and not np.all(np.asarray(task.model.audit.valid)):
        raise ModelError("the model is not valid; build it outside jit to see the cause")
    if not batch:
        return jax.tree.map(_on_host, search(jax.tree.unflatten(structure, leaves)))

    def member(index: Any, array: Any, rank: int) -> Any:
        if array.ndim == rank:
            return array
        return np.broadcast_to(array, batch + array.shape[array.ndim - rank :])[(*index, ...)]

    members = ([member(i, x, n) for x, n in zip(leaves, ranks, strict=True)] for i in np.ndindex(batch))
    found = [search(jax.tree.unflatten(structure, own)) for own in members]
    return jax.tree.map(lambda *parts: _stacked(parts, batch), *found)


def _on_host(array: Any) -> Any:
    return array if precision.is_key(array) else np.asarray(array)


def _stacked(parts: Any, batch: tuple[int, ...]) -> Any:
    """Tables of different lengths repeat their last row."""
    if precision.is_key(parts[0]):
        return parts[0]
    parts = [np.asarray(x) for x in parts]
    if parts[0].ndim:
        rows = np.arange(max(map(len, parts)))
        parts = [x[np.minimum(rows, len(x) - 1)] for x in parts]
    return np.stack(parts).reshape(batch + parts[0].shape)


def with_estimates(task: Task, **names: str) -> Task:
    """`task` with each field in `names` as an `Estimate`, unless it is None. Errors use the name."""
    space = space_of(grid_of(task.model))
    given = {field: getattr(task, field) for field in names if getattr(task, field) is not None}
    found: dict[str, Any] = {field: Estimate.of(x, names[field], space) for field, x in given.items()}
    return task._replace(heuristic=None, guarantee=None)._replace(**found)
