"""Trials: walk many paths from the start belief at once, then back the bounds up along them."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxmdp.pomdp.policy import ANY_ACTION
from jaxmdp.pomdp.search.delayed import Delayed
from jaxmdp.pomdp.search.lower import Lower
from jaxmdp.pomdp.search.upper import Upper
from jaxmdp.pomdp.tables import Beliefs, Children, Tables

# The chances that an exploring path follows the best plan so far, the informed bound, or its hidden state.
_GUIDES = (0.5, 0.25, 0.25)
_RANDOM_ACTIONS = 0.1


class Stage(NamedTuple):
    lower: Lower
    upper: Upper


class Trial(NamedTuple):
    """A path ends at `depth`, or where the discounted gap is below `target`."""

    paths: int
    depth: int
    target: float
    least_gain: float


class Trials:
    """`stages` has one for each step and one for the horizon, or else one for all."""

    def __init__(self, tables: Tables, stages: list[Stage]) -> None:
        self.tables, self.stages, self.rng, self.reached = tables, stages, np.random.default_rng(0), 0
        self.delayed: Delayed | None = None

    def optimistic(self, trial: Trial) -> float:
        """Follow the upper bound to where the gap matters most, as HSVI does. Returns the start's bound."""
        tables, levels = self.tables, []
        beliefs, counts, known = tables.start[None], np.array([trial.paths]), np.array([np.inf])
        for depth in self._depths(trial, 0.4):
            lower, upper = self._at(depth + 1)
            children = tables.expand(beliefs)
            values = self.upper_values(beliefs, children, upper)
            levels.append((beliefs, known, values, upper.count))
            taken = children.actions == tables.q_values(beliefs, children, values).argmax(1)[children.parents]
            reached, values = children.beliefs[taken], values[taken]
            floors, positions = lower.best(reached)
            lower.use(positions)

            # The last column takes the paths that have nowhere worth going.
            excess, chances = np.zeros((len(beliefs), tables.observations + 1)), reached.sum(1)
            slots = (children.parents[taken], children.observations[taken])
            gaps = (values - floors) * tables.discount ** (depth + 1)
            excess[slots] = np.maximum(gaps - trial.target * chances, 0)
            excess[:, -1] = ~excess.any(1)
            excess = (excess / excess.max(1, keepdims=True)) ** 2
            counts = self.rng.multinomial(counts, excess / excess.sum(1, keepdims=True))[slots]
            if not (visited := (counts > 0) & (chances > 0)).any():
                break
            beliefs, known = tables.cleaned(reached[visited]), values[visited] / chances[visited]
            _, first, merged = np.unique(tables.fingerprints(beliefs), return_index=True, return_inverse=True)
            beliefs, known, counts = (
                beliefs[first],
                known[first],
                np.bincount(merged, counts[visited]).astype(int),
            )

        for depth, (beliefs, known, values, since) in reversed(list(enumerate(levels))):
            now, later = self._at(depth), self._at(depth + 1)
            children = tables.expand(beliefs)
            now.lower.back_up(beliefs, children, later.lower, trial.least_gain)
            values = np.minimum(values, self.upper_values(beliefs, children, later.upper, since))
            q = tables.q_values(beliefs, children, values) + later.upper.slack()
            # The start is often much wider than any other belief, and would pad all the points.
            if depth:
                gains = q.max(1) < known
                now.upper.add(beliefs[gains], q[gains])
        return q.max()

    def exploring(self, trial: Trial) -> None:
        """Play episodes with several kinds of policy, and improve only the lower bound, which is cheap."""
        tables, rng, levels = self.tables, self.rng, []
        beliefs = np.tile(tables.start, (trial.paths, 1))
        states, guides = self._draw(beliefs), rng.choice(len(_GUIDES), trial.paths, p=_GUIDES)
        for depth in self._depths(trial, 0.15):
            levels.append(beliefs[np.unique(tables.fingerprints(beliefs), return_index=True)[1]])
            lower, upper = self._at(depth)
            floors, positions = lower.best(beliefs)
            lower.use(positions)
            q, allowed = beliefs @ upper.q.T, tables.allowed_at(beliefs)
            advice = (lower.plans.actions[lower.active[positions]], q.argmax(1), upper.q[:, states].argmax(0))
            actions, rows = np.choose(guides, advice), np.arange(len(q))
            strays = (
                (rng.random(len(q)) < _RANDOM_ACTIONS) | (actions == ANY_ACTION) | ~allowed[rows, actions]
            )
            actions = np.where(strays, self._draw(allowed), actions)

            certain = np.zeros_like(beliefs)
            certain[rows, states] = 1
            prior, outcomes = np.split(
                tables.predict(np.concatenate([beliefs, certain]), np.tile(actions, 2)), 2
            )
            states = self._draw(outcomes)
            beliefs = prior * tables.emissions[actions, self._draw(tables.emissions[actions, :, states])]
            tables.spend(3e5 + 30 * beliefs.size)
            matters = (q.max(1) - floors) * tables.discount**depth > trial.target
            if not (goes_on := matters & outcomes.any(1) & beliefs.any(1)).any():
                break
            beliefs, states, guides = tables.cleaned(beliefs[goes_on]), states[goes_on], guides[goes_on]
        for depth, beliefs in reversed(list(enumerate(levels))):
            later = self._at(depth + 1).lower
            self._at(depth).lower.back_up(beliefs, tables.expand(beliefs), later, trial.least_gain)

    def upper_values(
        self, beliefs: Beliefs, children: Children, upper: Upper, since: int = 0
    ) -> Float[np.ndarray, " n"]:
        """Upper bounds at the `children` of `beliefs`."""
        values = upper.value(children.beliefs, since)
        return values if self.delayed is None else np.minimum(values, self.delayed.value(beliefs, children))

    def _depths(self, trial: Trial, share: float) -> Iterator[int]:
        """Count the steps out. A trial gains only on its way back, so it turns round in time."""
        began = time.monotonic()
        for depth in range(trial.depth):
            self.reached = depth
            yield depth
            if time.monotonic() - began > share * (self.tables.deadline - began):
                return

    def _at(self, depth: int) -> Stage:
        return self.stages[min(depth, len(self.stages) - 1)]

    def _draw(self, weights: np.ndarray) -> Int[np.ndarray, " n"]:
        sums = np.cumsum(weights, 1)
        return (sums > self.rng.random((len(sums), 1)) * sums[:, -1:]).argmax(1)
