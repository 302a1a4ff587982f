"""Trials: walk many paths from the start belief at once, then back the bounds up along them."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxmdp.pomdp.policy import ANY_ACTION
from jaxmdp.pomdp.search.delayed import Delayed
from jaxmdp.pomdp.search.lower import Lower
from jaxmdp.pomdp.search.upper import Upper
from jaxmdp.pomdp.tables import Beliefs, Children, Tables


class Stage(NamedTuple):
    lower: Lower
    upper: Upper


@dataclasses.dataclass
class Trials:
    """
    Attributes:
        stages: One for each step and one for the horizon, or else one for all.
        negligible: A path drops weights below this, which would keep its beliefs from serving any other.
    """

    tables: Tables
    stages: list[Stage]
    negligible: float
    delayed: Delayed | None = None
    rng: np.random.Generator = dataclasses.field(default_factory=lambda: np.random.default_rng(0))

    def at(self, depth: int) -> Stage:
        return self.stages[min(depth, len(self.stages) - 1)]

    def optimistic(self, paths: int, deepest: int, target: float, least: float) -> float:
        """Follow the upper bound to where the gap matters most, as HSVI does. Returns the start's bound.

        A path ends where the discounted gap is below `target`. A new plan must gain `least`.
        """
        tables, levels = self.tables, []
        beliefs, counts, known = tables.start[None], np.array([paths]), np.array([np.inf])
        while len(beliefs) and len(levels) < deepest:
            lower, upper = self.at(len(levels) + 1)
            children = tables.expand(beliefs)
            values = self.upper_values(beliefs, children, upper)
            levels.append((beliefs, known, values, upper.count))
            q = tables.q_values(beliefs, children, values)
            taken = np.flatnonzero(children.actions == q.argmax(1)[children.parents])
            reached, chances = children.beliefs[taken], children.beliefs[taken].sum(1)
            floors, positions = lower.best(reached)
            lower.use(positions)
            excess = np.zeros((len(beliefs), tables.observations + 1))
            slots = (children.parents[taken], children.observations[taken])
            excess[slots] = (values[taken] - floors) * tables.discount ** len(levels) - target * chances
            excess = np.maximum(excess, 0)
            excess[:, -1] = ~excess.any(1)
            excess = (excess / excess.max(1, keepdims=True)) ** SHARP
            counts = self.rng.multinomial(counts, excess / excess.sum(1, keepdims=True))[slots]
            beliefs, known = self._cleaned(reached[counts > 0]), (values[taken] / chances)[counts > 0]
            _, first, merged = np.unique(tables.fingerprints(beliefs), return_index=True, return_inverse=True)
            beliefs, known, counts = beliefs[first], known[first], np.bincount(merged, counts[counts > 0]).astype(int)

        for depth, (beliefs, known, values, since) in reversed(list(enumerate(levels))):
            now, later = self.at(depth), self.at(depth + 1)
            children = tables.expand(beliefs)
            now.lower.back_up(beliefs, children, later.lower, least)
            values = np.minimum(values, self.upper_values(beliefs, children, later.upper, since))
            q = tables.q_values(beliefs, children, values) + later.upper.slack()
            if depth:
                gains = q.max(1) < known
                now.upper.add(beliefs[gains], q[gains])
        return q.max()

    def exploring(self, paths: int, deepest: int, target: float, least: float) -> None:
        """Play episodes with several kinds of policy, and improve only the lower bound, which is cheap."""
        tables, rng, levels = self.tables, self.rng, []
        beliefs = np.tile(tables.start, (paths, 1))
        states, kinds = self._draw(beliefs), rng.choice(3, paths, p=KINDS)
        while len(beliefs) and len(levels) < deepest:
            lower, upper = self.at(len(levels))
            floors, positions = lower.best(beliefs)
            lower.use(positions)
            q = beliefs @ upper.q.T
            matters = (q.max(1) - floors) * tables.discount ** len(levels) > target
            levels.append(beliefs[np.unique(tables.fingerprints(beliefs), return_index=True)[1]])
            # The best plan so far; the informed bound's choice; and that of one who knows the state.
            choices = (lower.plans.actions[lower.active[positions]], q.argmax(1), upper.q[:, states].argmax(0))
            actions = np.choose(kinds, choices)
            allowed = ~((beliefs > 0) @ ~tables.allowed.T) if tables.masks_differ else tables.safe[None]
            allowed = np.broadcast_to(allowed, q.shape)
            strays = (rng.random(len(q)) < EPS) | (actions == ANY_ACTION) | ~allowed[np.arange(len(q)), actions]
            actions = np.where(strays, self._draw(allowed), actions)

            certain = np.zeros_like(beliefs)
            certain[np.arange(len(states)), states] = 1
            prior, outcomes = np.split(tables.predict(np.concatenate([beliefs, certain]), np.tile(actions, 2)), 2)
            states = self._draw(outcomes)
            beliefs = prior * tables.emissions[actions, self._draw(tables.emissions[actions, :, states])]
            goes_on = matters & outcomes.any(1) & beliefs.any(1)
            beliefs, states, kinds = self._cleaned(beliefs[goes_on]), states[goes_on], kinds[goes_on]
            tables.spend(3e5 + 30 * beliefs.size)
        for depth, beliefs in reversed(list(enumerate(levels))):
            self.at(depth).lower.back_up(beliefs, tables.expand(beliefs), self.at(depth + 1).lower, least)

    def upper_values(
        self, beliefs: Beliefs, children: Children, upper: Upper, since: int = 0
    ) -> Float[np.ndarray, " n"]:
        values = np.minimum(upper.value(children.beliefs, since), upper.recall(children.beliefs))
        return values if self.delayed is None else np.minimum(values, self.delayed.value(beliefs, children))

    def _cleaned(self, beliefs: Beliefs) -> Beliefs:
        beliefs = np.where(beliefs < self.negligible * beliefs.max(1, keepdims=True), 0, beliefs)
        return beliefs / beliefs.sum(1, keepdims=True)

    def _draw(self, weights: np.ndarray) -> Int[np.ndarray, " n"]:
        sums = np.cumsum(weights, 1)
        return (sums > self.rng.random((len(sums), 1)) * sums[:, -1:]).argmax(1)


SHARP, EPS, KINDS = 1, 0.1, (0.5, 0.25, 0.25)
