"""The loop of the search: what to try next, when to tidy up, and when to stop."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable

import numpy as np

from jaxmdp.pomdp import state_bounds
from jaxmdp.pomdp.members import Found, Task
from jaxmdp.pomdp.search.delayed import Delayed
from jaxmdp.pomdp.search.lower import Full, Lower, Plans
from jaxmdp.pomdp.search.trials import Stage, Trials
from jaxmdp.pomdp.search.upper import Upper
from jaxmdp.pomdp.tables import OutOfTime, Tables, Vectors, is_forbidden, magnitude
from jaxmdp.solvers import Status

P = dict(LP=16, UP=32, LT=0.1, UT=0.5, LEAST=0.01, FLOOR=0.15)

_PATIENCE = 40


class Search:
    """Narrows the bounds at the start belief, `low` and `high`, which are valid at every moment."""

    def __init__(self, tables: Tables, task: Task, blind: list[Vectors], informed: list[Vectors]) -> None:
        self.tables, self.task, self.rounds, self.trace = tables, task, 0, list[tuple[float, float, float]]()
        self.plans = Plans(tables, task.capacity)
        steps = 1 / (1 - tables.discount) if tables.discount < 1 else math.inf
        self.steps = min(steps, task.horizon or steps) if task.horizon or steps < math.inf else 100
        self.size = float(magnitude(informed[0]) + tables.largest_reward) or 1.0
        negligible = 0.0 if tables.masks_differ else min(0.01 * task.tol / (self.steps * self.size), 1e-5)
        stages, plans = [], None
        for vectors, q in zip(blind[::-1], informed[::-1], strict=True):
            plans = self.plans.add_blind(vectors, plans)
            stages.append(Stage(Lower(tables, self.plans, plans), Upper(tables, q, negligible)))
        self.trials = Trials(tables, stages[::-1], negligible)
        self.first = self.trials.at(0)
        self.low, self.high, self.best_plan = -math.inf, math.inf, 0
        self._collected = self.plans.count
        self._record()

    @property
    def gap(self) -> float:
        return self.high - self.low

    @property
    def tol(self) -> float:
        return self.task.tol_given(self.steps * self.first.upper.slack())

    def run(self) -> Found:
        try:
            status = self._narrow()
        except OutOfTime:
            status = Status.TIME_LIMIT
        except Full:
            status = Status.MEMORY
        self._record()
        self._collect()
        plans, count = self.plans, self.plans.count
        stages = self.trials.stages[: self.task.horizon]
        candidates = [x.lower.active[np.argsort(-x.lower.last_used, kind="stable")] for x in stages]
        candidates[0] = np.append(self.best_plan, candidates[0][candidates[0] != self.best_plan])
        policy = (plans.vectors[:count], plans.actions[:count], candidates, plans.successors[:count])
        status = Status.CONVERGED if self.gap <= self.tol else status
        return Found(self.low, self.high, self.tol, status, self.rounds, *policy, self.trace)

    def _narrow(self) -> Status:
        """Share the work among the ways to narrow the gap, by what each has lately gained."""
        ways: list[Callable[[], None]] = [self._explore, self._follow_upper]
        if self.gap > self.tol and self.task.horizon is None and Delayed.is_affordable(self.tables):
            delayed = Delayed(self.tables, self.first.upper)
            if delayed.is_tighter:
                self.trials.delayed = delayed
                ways.append(self._sweep)
        debts, gains, costs = np.zeros((3, len(ways)))
        self.spent = np.zeros((3, len(ways)))
        self._settled, mark, marked_at = False, self.gap, 0
        while self.gap > self.tol:
            if self.rounds > 2 * marked_at + _PATIENCE:
                return Status.PRECISION if self.tables.discount < 1 or self.task.horizon else Status.UNDISCOUNTED
            way, gap, work = int(debts[: 2 if self._settled else None].argmin()), self.gap, self.tables.work
            t0 = time.monotonic()
            ways[way]()
            self._record()
            self._tidy()
            self.rounds += 1
            work = self.tables.work - work + 1
            self.spent[:, way] += (time.monotonic() - t0, work / 1e9, 1)
            gains[way] = 0.7 * gains[way] + (1 - self.gap / gap if gap < math.inf else 0)
            costs[way] = 0.7 * costs[way] + work
            rates = gains / np.maximum(costs, 1)
            debts[way] += work / (P["FLOOR"] + rates[way] / (rates[: 2 if self._settled else None].max() or 1))
            if self.gap < mark - 1e-3 * self.tol:
                mark, marked_at = self.gap, self.rounds
        return Status.CONVERGED

    def _trial(self, most_paths: int, share: float) -> tuple[int, int, float, float]:
        tables, gap = self.tables, min(self.gap, 100 * self.size)
        paths = int(np.clip(min(2**22 // (tables.states * tables.actions), 4 + self.rounds), 1, most_paths))
        endless = 10**6 if tables.discount < 1 else 50 + 10 * self.rounds
        least = max(P["LEAST"] * gap / self.steps, 0)
        return paths, self.task.horizon or endless, max(share * gap, 0.5 * self.tol), least

    def _explore(self) -> None:
        self.trials.exploring(*self._trial(P["LP"], P["LT"]))

    def _follow_upper(self) -> None:
        self.high = min(self.high, self.trials.optimistic(*self._trial(P["UP"], P["UT"])))

    def _sweep(self) -> None:
        trials, start = self.trials, self.tables.start[None]
        assert trials.delayed is not None
        change = min(trials.delayed.sweep() for _ in range(4))
        self._settled = change * self.steps <= max(0.1 * self.tol, 1e-3 * min(self.gap, self.size))
        children = self.tables.expand(start)
        q = self.tables.q_values(start, children, trials.upper_values(start, children, self.first.upper))
        self.high = min(self.high, q.max() + self.first.upper.slack())

    def _record(self) -> None:
        tables, (lower, upper) = self.tables, self.first
        support = np.flatnonzero(tables.start)
        values = self.plans.vectors[lower.active[:, None], support] @ tables.start[support]
        values -= tables.slack(self.plans.sizes[lower.active])
        lower.use(best := values.argmax())
        if values[best] > self.low and not is_forbidden(values[best]):
            self.low, self.best_plan = float(values[best]), lower.active[best]
        self.high = min(self.high, upper.informed(tables.start[None])[0] + upper.slack())
        self.trace.append((time.monotonic(), self.low, self.high))

    def _tidy(self) -> None:
        coarse = 1e-5 * self.size * self.steps < self.gap and 1e-20 < self.size < 1e20
        for lower, upper in self.trials.stages:
            lower.prune(np.float32 if coarse else np.float64)
            upper.prune()
        if self.plans.count > min(2 * self._collected + 1000, (self._collected + self.plans.capacity) / 2):
            self._collect()
        if sum(stage.upper.nbytes for stage in self.trials.stages) > self.task.memory:
            raise Full

    def _collect(self) -> None:
        lowers = [stage.lower for stage in self.trials.stages]
        numbers = self.plans.keep(np.concatenate([[self.best_plan], *(x.active for x in lowers)]))
        for lower in lowers:
            lower.active = numbers[lower.active]
        self.best_plan, self._collected = numbers[self.best_plan], self.plans.count


def search(tables: Tables, task: Task, seeds: tuple[Vectors, Vectors] | None) -> Found:
    """Solve one model. At discount 1, `seeds` bound the blind policies' values and the MDP's."""
    now = time.monotonic()
    early, late = (now + share * (tables.deadline - now) for share in (0.1, 0.3))
    if task.horizon is not None:
        blind = state_bounds.blind_stages(tables, task.horizon)
        informed = state_bounds.informed_stages(tables, task.horizon, late)
    else:
        blind = [state_bounds.blind_values(tables, task.tol / 10, early)]
        informed = [state_bounds.informed_values(tables, task.tol / 10, late)[1]]
    global LAST
    LAST = Search(tables, task, blind, informed)
    return LAST.run()
