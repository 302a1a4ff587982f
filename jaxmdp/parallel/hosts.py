"""Several processes that run the same program, joined by `jax.distributed`."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxmdp import precision
from jaxmdp.parallel.layout import Layout, block_of
from jaxmdp.pytrees import leading_shape

# A process that has been silent for this long is taken for dead, which stops all the others.
_HEARTBEAT_SECONDS = 30

_sharing = contextvars.ContextVar("sharing", default=False)


def join(
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    *,
    cluster: str | None = None,
) -> None:
    """Call `jax.distributed.initialize`. It asks a `cluster`, such as "slurm", only if one is named."""
    # That service swallows the signal with which a scheduler ends a job.
    jax.config.update("jax_enable_preemption_service", False)
    private = coordinator is not None and coordinator.startswith(("localhost:", "127.", "[::1]:"))
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method=cluster or "deactivate",
        coordinator_bind_address=coordinator if private else None,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
    )


@contextlib.contextmanager
def across_hosts(shared: bool = True) -> Iterator[None]:
    """Within this, the processes share each eager batch, and each of them gets the whole answer.

    Every process must make the same calls with the same arguments. Outside it, each is on its own.
    """
    token = _sharing.set(shared and jax.process_count() > 1)
    try:
        yield
    finally:
        _sharing.reset(token)


def are_sharing() -> bool:
    return _sharing.get()


def is_first() -> bool:
    """Whether this is the process that writes."""
    return not are_sharing() or jax.process_index() == 0


def from_each(number: float) -> list[float]:
    """The `number` of each process that shares the work. It waits until all of them have got here."""
    return _exchanged([np.array(number, float)])[0].tolist() if are_sharing() else [number]


def wait_for_all() -> None:
    from_each(0)


def fetched(array: Any) -> np.ndarray:
    """All the numbers in an array, or in random keys, on this host. Each process that holds any must ask."""
    array = precision.key_data(array)
    if isinstance(array, jax.Array) and not (array.is_fully_addressable or array.is_fully_replicated):
        with jax.enable_x64(True):
            return multihost_utils.process_allgather(array, tiled=True)
    return np.asarray(array)


def on_all_hosts(run: Callable[..., Any], layout: Layout, leaves: Sequence[Any], ranks: Sequence[int]) -> Any:
    """`run(*leaves)` of a batch, of which this process does one block."""

    def share(array: Any, rank: int) -> Any:
        if math.prod(leading := leading_shape(array, rank)) == 1:
            return array
        return precision.keys_like(
            array, block_of(fetched(array), layout.place(jax.process_index(), leading))
        )

    with across_hosts(False):
        own, structure = jax.tree.flatten(run(*map(share, leaves, ranks)))

    def joined(like: Any, blocks: np.ndarray) -> Any:
        member = blocks.shape[1 + len(layout.shape) :]
        whole = np.empty(layout.padded(layout.shape) + member, blocks.dtype)
        for number in range(math.prod(layout.counts)):
            whole[layout.place(number, layout.shape)] = blocks[number]
        return precision.keys_like(like, jax.device_put(whole[tuple(map(slice, layout.shape))]))

    return jax.tree.unflatten(structure, map(joined, own, _exchanged(list(map(fetched, own)))))


def _exchanged(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Each array from every process, along a new first axis. They travel as bytes, in one message."""
    message = np.concatenate([np.ascontiguousarray(x).reshape(-1).view(np.uint8) for x in arrays])
    parts = np.split(multihost_utils.process_allgather(message), np.cumsum([x.nbytes for x in arrays]), 1)
    return [
        np.ascontiguousarray(part).view(x.dtype).reshape(len(part), *x.shape)
        for x, part in zip(arrays, parts, strict=False)
    ]
