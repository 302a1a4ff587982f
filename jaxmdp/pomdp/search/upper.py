"""The upper bound: values at some beliefs, interpolated by convexity."""

from __future__ import annotations

import math

import numpy as np
from jaxtyping import Float, Int

from jaxmdp.pomdp.tables import Beliefs, Tables, Vectors, is_forbidden, magnitude, tiles

_SCORES = 2**17


class Upper:
    """The sawtooth bound at one stage.

    A belief b is split into c p, for a point p and the largest c that fits, and a rest that is left to `q`.

    Attributes:
        q: Upper bounds [a, s] on the Q-values at the beliefs that are certain.
        count: The number of points. Each is a row of states and their weights, padded with repeats.
    """

    def __init__(self, tables: Tables, q: Vectors, negligible: float) -> None:
        self.tables, self.q, self.count = tables, q, 0
        self._states, self._weights = np.zeros((0, 1), np.intp), np.zeros((0, 1))
        self._values, self._gains, self._sharp = np.zeros(0), np.zeros(0), np.zeros((0, 1))
        self._known: dict[int, int] = {}
        self._scale, self._size, self._pruned_at = magnitude(q) or 1.0, magnitude(q), 64
        # The highest power at which the weights that matter stay within float64.
        self._least = max(negligible, 1e-16) / 100
        self._power = -290 / math.log10(self._least)

    @property
    def nbytes(self) -> int:
        return 3 * self._weights.nbytes

    def slack(self) -> float:
        return self.tables.slack(self._size)

    def informed(self, beliefs: Beliefs) -> Float[np.ndarray, " n"]:
        """The bound without the points."""
        return (self.q @ beliefs.T).max(0)

    def value(self, beliefs: Beliefs, since: int = 0) -> Float[np.ndarray, " n"]:
        """The bound from the points numbered `since` and up."""
        values = np.empty(len(beliefs))
        for rows, columns, weights in tiles(beliefs):
            q = self.q[:, columns]
            values[rows] = (q @ weights.T).max(0)
            position = np.full(self.tables.states, -1)
            position[columns] = np.arange(weights.shape[1])
            inside = position[self._states[since : self.count, 0]] >= 0
            points = since + np.flatnonzero(inside & (self._gains[since : self.count] > 0))
            places = position[self._states[points]]
            fits = (places >= 0).all(1)
            self.tables.spend(5e4 + 3 * len(inside) + 8 * places.size)
            if fits.any():
                found = self._interpolate(weights, q, points[fits], places[fits])
                values[rows] = np.minimum(values[rows], found)
        return values

    def _interpolate(self, weights: Beliefs, q: Vectors, points: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The best point for b has the least max over s of p(s) / (b(s) gain).

        A high norm in place of that maximum is a matrix product, and leaves a few points to try exactly.
        """
        sharp = np.zeros((len(points), weights.shape[1]))
        sharp[np.arange(len(points))[:, None], places] = self._sharp[points]
        blunt = np.maximum(weights / weights.max(1, keepdims=True), self._least) ** -self._power
        chosen, step = np.empty(len(weights), int), max(_SCORES // len(points), 32)
        shares = np.empty(len(weights))
        for first in range(0, len(weights), step):
            part = slice(first, first + step)
            norms = blunt[part] @ sharp.T
            rows = np.arange(len(norms))
            best = np.full(len(norms), -1.0)
            for _ in range(min(TRIES, len(points))):
                tried = norms.argmin(1)
                norms[rows, tried] = np.inf
                share = (weights[part][rows[:, None], places[tried]] / self._weights[points[tried]]).min(1)
                gain = share * self._gains[points[tried]]
                better = gain > best
                best = np.maximum(best, gain)
                chosen[part], shares[part] = np.where(better, tried, chosen[part]), np.where(better, share, shares[part])
            self.tables.spend(1e5 + norms.size * (1 + 0.04 * sharp.shape[1]) + 20 * places.shape[1] * len(norms))
        rest, used = weights.copy(), (np.arange(len(weights))[:, None], places[chosen])
        rest[used] = np.maximum(rest[used] - shares[:, None] * self._weights[points[chosen]], 0)
        return shares * self._values[points[chosen]] + (q @ rest.T).max(0)

    def recall(self, beliefs: Beliefs) -> Float[np.ndarray, " n"]:
        """The bound from the point that each belief repeats, which a norm may rank below its neighbours."""
        totals = beliefs.sum(1, keepdims=True)
        keys = self.tables.fingerprints(beliefs / totals).tolist()
        points = np.array([self._known.get(key, -1) for key in keys], int)
        rows = np.flatnonzero(points >= 0)
        values = np.full(len(beliefs), np.inf)
        points, rest = points[rows], beliefs[rows]
        used = (np.arange(len(rows))[:, None], self._states[points])
        shares = (rest[used] / self._weights[points]).min(1)
        rest[used] = np.maximum(rest[used] - shares[:, None] * self._weights[points], 0)
        values[rows] = shares * self._values[points] + self.informed(rest)
        return values

    def add(self, beliefs: Beliefs, q: Float[np.ndarray, "n a"]) -> None:
        """Learn upper bounds on the Q-values at normalised beliefs."""
        lengths, values = (beliefs > 0).sum(1), q.max(1)
        self._size = max(self._size, magnitude(values))
        certain = beliefs[lengths == 1].argmax(1)
        self.q[:, certain] = np.minimum(self.q[:, certain], q[lengths == 1].T)
        gains = beliefs @ self.q.max(0) - values
        new = np.flatnonzero((lengths > 1) & (gains > 0) & ~is_forbidden(values))
        if not len(new):
            return
        beliefs, lengths = beliefs[new], lengths[new]
        self._make_room(self.count + len(new), lengths.max())
        entries = np.minimum(np.arange(self._states.shape[1]), lengths[:, None] - 1)
        states = np.nonzero(beliefs)[1][(np.cumsum(lengths) - lengths)[:, None] + entries]
        points = slice(self.count, self.count + len(new))
        self._states[points], self._weights[points] = states, np.take_along_axis(beliefs, states, 1)
        self._values[points] = values[new]
        self._set_gains(points, gains[new])
        for key in self.tables.fingerprints(beliefs).tolist():
            if key in self._known:
                self._gains[self._known[key]] = 0
            self._known[key] = self.count
            self.count += 1

    def prune(self) -> None:
        """Drop the points that others have overtaken, whenever their number has grown by half."""
        if self.count < 1.5 * self._pruned_at:
            return
        live = np.flatnonzero(self._gains[: self.count] > 0)
        for points in np.array_split(live, 1 + len(live) * self.tables.states // 2**20):
            self._set_gains(points, self._dense(points) @ self.q.max(0) - self._values[points])
        live = live[np.argsort(self._states[live, 0], kind="stable")]
        for points in np.array_split(live, 1 + len(live) * self.tables.states // 2**20):
            self._gains[points[self.value(self._dense(points)) < self._values[points] - self.slack()]] = 0
        kept = self._gains[: self.count] > 0
        numbers = np.cumsum(kept) - 1
        self._known = {key: numbers[point] for key, point in self._known.items() if kept[point]}
        for array in (self._states, self._weights, self._sharp, self._values, self._gains):
            array[: kept.sum()] = array[: self.count][kept]
        self.count = int(kept.sum())
        self._pruned_at = max(self.count, 64)

    def _dense(self, points: Int[np.ndarray, " n"]) -> Beliefs:
        beliefs = np.zeros((len(points), self.tables.states))
        np.put_along_axis(beliefs, self._states[points], self._weights[points], 1)
        return beliefs

    def _set_gains(self, points: slice | np.ndarray, gains: np.ndarray) -> None:
        self._gains[points] = gains
        relative = np.clip(gains / self._scale, self._least, 1)[:, None]
        self._sharp[points] = np.maximum(self._weights[points] / relative, self._least) ** self._power

    def _make_room(self, count: int, width: int) -> None:
        more, wider = count * (count > len(self._values)), max(width - self._states.shape[1], 0)
        if more or wider:
            self._values, self._gains = (np.pad(x, (0, more)) for x in (self._values, self._gains))
            self._states, self._weights, self._sharp = (
                np.pad(np.pad(x, [(0, more), (0, 0)]), [(0, 0), (0, wider)], "edge")
                for x in (self._states, self._weights, self._sharp)
            )


TRIES = 3
