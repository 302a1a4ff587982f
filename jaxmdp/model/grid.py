"""A set of states, actions or events that is too large to list: a count, or a grid of integer vectors."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
import operator
from typing import Any

import numpy as np

from jaxmdp import precision
from jaxmdp.model.checks import ModelError


@dataclasses.dataclass(frozen=True)
class Grid:
    """Its points are numbered row-major. A point is [..., len(sizes)], or a bare index if `is_count`."""

    sizes: tuple[int, ...]
    is_count: bool

    @staticmethod
    def of(given: Any, name: str) -> Grid:
        is_count = not isinstance(given, tuple | list | np.ndarray)
        sizes = [given] if is_count else list(given)
        if not sizes or not all(isinstance(x, numbers.Integral) and 1 <= int(x) < 2**31 for x in sizes):
            raise ModelError(
                f"{name} is {given!r}, but it must be a count or a tuple of counts, each 1 or more"
            )
        if math.prod(map(int, sizes)) >= 2**63:
            raise ModelError(f"{name} is {given!r}, which is past the limit of 2**63 points")
        return Grid(tuple(map(int, sizes)), is_count)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one point."""
        return () if self.is_count else (len(self.sizes),)

    def point(self, index: Any) -> Any:
        """The points with these numbers."""
        if self.is_count:
            return index.astype(np.int32)
        parts = [index // stride % size for size, stride in zip(self.sizes, self._strides, strict=True)]
        return precision.namespace(index).stack(parts, -1).astype(np.int32)

    def index(self, point: Any) -> Any:
        """The numbers of these points. With 2**31 points or more, that needs NumPy or 64-bit types."""
        dtype = np.int32 if len(self) < 2**31 else np.int64
        terms = (
            x.astype(dtype) * stride for x, stride in zip(self._parts(point), self._strides, strict=True)
        )
        return functools.reduce(operator.add, terms)

    def contains(self, point: Any) -> Any:
        inside = ((x >= 0) & (x < size) for x, size in zip(self._parts(point), self.sizes, strict=True))
        return functools.reduce(operator.and_, inside)

    def label(self, point: Any) -> int | tuple[int, ...]:
        """One concrete point, as a message or a label shows it."""
        return int(point) if self.is_count else tuple(np.asarray(point).tolist())

    def __len__(self) -> int:
        return math.prod(self.sizes)

    def __getitem__(self, index: Any) -> int | tuple[int, ...]:
        return self.label(self.point(np.int64(range(len(self))[index])))

    def __str__(self) -> str:
        return f"0 to {len(self) - 1}" if self.is_count else f"the grid {self.sizes}"

    @property
    def _strides(self) -> list[int]:
        return [math.prod(self.sizes[axis + 1 :]) for axis in range(len(self.sizes))]

    def _parts(self, point: Any) -> list[Any]:
        # Taken apart, since XLA then never builds the vector that the user's function joined.
        return [point] if self.is_count else [point[..., axis] for axis in range(len(self.sizes))]
