"""How a batch is cut into equal blocks, one for each device or host."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmdp.pytrees import leading_shape


class Layout(NamedTuple):
    """A batch of `shape`, cut into `counts` blocks along its axes. A short block repeats its last member."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]

    @staticmethod
    def best(shape: tuple[int, ...], workers: int, leaves: Sequence[Any], ranks: Sequence[int]) -> Layout:
        """The cut that leaves each worker the fewest members, and then the least data."""
        sizes = (
            (leading_shape(x, rank), getattr(x, "size", 1)) for x, rank in zip(leaves, ranks, strict=True)
        )
        return _best(shape, workers, frozenset(sizes))

    @property
    def block(self) -> tuple[int, ...]:
        return tuple(-(-n // count) for n, count in zip(self.shape, self.counts, strict=True))

    @property
    def is_even(self) -> bool:
        return not any(n % count for n, count in zip(self.shape, self.counts, strict=True))

    def cuts(self, leading: tuple[int, ...]) -> list[int | None]:
        """For each of a leaf's batch axes, the axis of the batch that cuts it; None where it broadcasts."""
        return [axis if n > 1 else None for axis, n in enumerate(leading, len(self.shape) - len(leading))]

    def padded(self, leading: tuple[int, ...]) -> tuple[int, ...]:
        """A leaf's batch axes once its short blocks are filled."""
        return tuple(
            1 if axis is None else self.block[axis] * self.counts[axis] for axis in self.cuts(leading)
        )

    def place(self, number: int, leading: tuple[int, ...]) -> tuple[slice, ...]:
        """Where a block lies in a leaf. Numbers beyond the last block start again from the first."""
        position = np.unravel_index(number % math.prod(self.counts), self.counts)
        starts = [int(place) * length for place, length in zip(position, self.block, strict=True)]
        return tuple(
            slice(None) if axis is None else slice(starts[axis], starts[axis] + self.block[axis])
            for axis in self.cuts(leading)
        )


def block_of(array: np.ndarray, index: tuple[slice, ...], fill: Any = "edge") -> np.ndarray:
    """`array[index]`, as if `np.pad` had gone on past the end in the mode `fill`."""
    for axis, part in enumerate(index):
        before, length = [slice(None)] * axis, array.shape[axis]
        if (stop := part.stop or length) <= length:
            array = array[(*before, part)]
            continue
        widths = [(0, stop - length if i == axis else 0) for i in range(array.ndim)]
        # The last entry comes along even if the block lies wholly past it.
        padded = np.pad(array[(*before, slice(min(part.start, length - 1), None))], widths, fill)
        array = padded[(*before, slice(part.start - stop, None))]
    return array


@functools.lru_cache(maxsize=256)
def _best(shape: tuple[int, ...], workers: int, sizes: frozenset[tuple[tuple[int, ...], int]]) -> Layout:
    def cost(layout: Layout) -> tuple[float, ...]:
        kept = [part / n for part, n in zip(layout.block, shape, strict=True)]
        held = sum(
            size * math.prod(kept[x] for x in layout.cuts(own) if x is not None) for own, size in sizes
        )
        return math.prod(layout.block), round(held), math.prod(layout.counts), -layout.counts[0]

    return min((Layout(shape, counts) for counts in _ways(shape, workers)), key=cost)


def _ways(shape: tuple[int, ...], workers: int) -> Iterator[tuple[int, ...]]:
    if not shape:
        yield ()
        return
    for count in range(1, min(shape[0], workers) + 1):
        yield from ((count, *rest) for rest in _ways(shape[1:], workers // count))
