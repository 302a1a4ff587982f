"""What the trajectory optimisers share: batches, derivatives and failures."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, UInt32

from jaxmdp import precision
from jaxmdp.control.problem import Problem, Trajectory
from jaxmdp.control.sensitivity import trajectory_tangent
from jaxmdp.control.status import Status, delivered
from jaxmdp.parallel.batch import spread, vectorize
from jaxmdp.pytrees import declared_ranks, pytree
from jaxmdp.settings import require_count, require_counts
from jaxmdp.solvers.derivatives import differentiable
from jaxmdp.solvers.solution import first_that_holds

Seed = UInt32[Array, " 2"]


@pytree
class Optimizer:
    """A way to improve a guess at the controls. A subclass gives `improve` and `max_iterations`."""

    # Whether a result has gains, and how many iterations a warm start gets by default.
    has_gains: ClassVar[bool] = True
    warm_iterations: ClassVar[int] = 10

    def __post_init__(self) -> None:
        require_counts(self, "max_iterations")

    def check(self, problem: Problem) -> None:
        """Raise `ValueError` if these settings do not suit `problem`."""

    def improve(self, problem: Problem, seed: Seed, budget: Int[Array, ""]) -> Trajectory:
        """The best trajectory of one problem that `budget` iterations find."""
        raise NotImplementedError(f"{type(self).__name__} must define improve")

    def solve(self, problem: Problem, seed: Any = None, restarts: int = 0, throw: bool = True) -> Trajectory:
        """`improve` each member of a batch with the whole budget, from its guess and `restarts` others."""
        self.check(problem)
        problem = dataclasses.replace(problem, restarts=require_count(restarts, "restarts", 0))
        seed = np.zeros(2, np.uint32) if seed is None else seed
        budget = np.int32(min(self.max_iterations, 2**31 - 1))  # type: ignore[attr-defined]
        found = differentiable(lambda *x: (improve_all(*x), None), self.tangent, self, problem, seed, budget)
        return delivered(found, throw)

    def tangent(self, found: Trajectory, _: None, primals: Any, changes: Any) -> dict[str, Array]:
        problem, change = primals[1], changes[1]
        ranks = declared_ranks(problem)
        moving = jax.tree.structure(problem).flatten_up_to(change)  # type: ignore[attr-defined]
        moving_ranks = [rank for rank, x in zip(ranks, moving, strict=True) if x is not None]
        return vectorize(
            trajectory_tangent, (found, problem, change), declared_ranks(found) + ranks + moving_ranks
        )


def improve_all(optimizer: Optimizer, problem: Problem, seed: Any, budget: Any) -> Trajectory:
    """`optimizer.improve` for each member, at the precision of the problem."""
    arguments = (optimizer, problem, seed, budget)
    ranks = declared_ranks(arguments)
    return precision.call(lambda *x: spread(improve_member, x, ranks), *arguments)


def improve_member(optimizer: Optimizer, problem: Problem, seed: Seed, budget: Int[Array, ""]) -> Trajectory:
    """The best trajectory from the guess and its restarts. One that converged beats any that did not."""
    if not problem.restarts:
        return _from_guess(optimizer, problem, seed, budget)
    # Pairs of opposite guesses, since a symmetric problem's minima come in pairs.
    patterns = [problem.pattern(k // 2) * (-1) ** k for k in range(problem.restarts)]
    guesses = problem.controls[None] + jnp.stack([jnp.zeros_like(problem.controls), *patterns])
    found = lax.map(
        lambda x: _from_guess(optimizer, dataclasses.replace(problem, controls=x), seed, budget), guesses
    )
    best = jnp.lexsort((found.cost, ~found.converged))[0]
    return jax.tree.map(lambda x: x[best], found)


def _from_guess(optimizer: Optimizer, problem: Problem, seed: Seed, budget: Int[Array, ""]) -> Trajectory:
    found = optimizer.improve(problem, seed, budget)
    finite = jnp.isfinite(found.cost) & jnp.isfinite(found.states).all()
    status = first_that_holds(
        (~problem.valid, Status.INVALID), (~finite, Status.NOT_FINITE), (True, found.status)
    )
    return dataclasses.replace(found, status=status)


def seed_words(seed: int) -> np.ndarray:
    """The seed of a `randomness.Stream`, for a user's number."""
    return np.random.SeedSequence(require_count(seed, "seed", 0)).generate_state(2)


def tolerance(tol: Any, dtype: Any) -> Any:
    """The relative change in cost at which to stop: by default 1e-9, or what the precision can see."""
    return jnp.maximum(jnp.asarray(1e-9 if tol is None else tol, dtype), 4 * jnp.finfo(dtype).eps)
