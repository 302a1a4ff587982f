"""Apply a function of one problem to every member of a batch.

On the CPU, `vmap` is the slow way to run a batch of loops: every member waits for the slowest, and the
whole batch passes through the cache on each pass. So each core takes members one at a time. On an
accelerator the batch is vectorised. With several hosts or devices, each first gets a block of the batch.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmdp import precision
from jaxmdp.parallel import devices, hosts
from jaxmdp.parallel.layout import Layout
from jaxmdp.parallel.loops import read
from jaxmdp.pytrees import leading_shape, member_ranks

T = TypeVar("T")


# More pieces than cores, so that a core whose members were easy takes over some of the rest.
# Each piece costs about a millisecond to hand over, so long members get more.
_PIECES_PER_CORE = {False: 2, True: 8}

# The default schedule hands small operations to other threads, which costs more than it saves.
_LONG_OPTIONS: dict[str, Any] = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,
}

# Below this many numbers in a batch, a function with no loop is not worth sharing out.
_LEAST_SHARED = 2**21


class _Job(NamedTuple):
    """A function and the layout of its arguments; the key under which its compiled forms are cached."""

    function: Callable[..., Any]
    structure: Any
    ranks: tuple[int, ...]
    # Whether a member takes long, in many small operations.
    long: bool = False

    def __call__(self, *leaves: Any) -> Any:
        return self.function(*jax.tree.unflatten(self.structure, leaves))

    def batch_shape(self, leaves: Sequence[Any]) -> tuple[int, ...]:
        shapes = set(map(leading_shape, leaves, self.ranks))
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _flatten(
    function: Callable[..., Any], arguments: tuple[Any, ...], ranks: Sequence[int]
) -> tuple[_Job, list[Any]]:
    leaves, structure = jax.tree.flatten(arguments)
    ranks = ranks or [0] * len(arguments)
    found = [rank for pair in zip(arguments, ranks, strict=True) for rank in member_ranks(*pair)]
    return _Job(function, structure, tuple(found)), leaves


def vectorize_members(function: Callable[..., T], *arguments: Any, ranks: Sequence[int] = ()) -> T:
    """Apply a loop-free, differentiable `function` to each member, at the precision of the arguments.

    Batch axes lead and broadcast. `ranks` gives the rank of one member of each plain array among the
    arguments; dataclasses declare their own. `function` must be the same object on every call.
    """
    job, leaves = _flatten(function, arguments, ranks)
    return _call(_loop_free, job, leaves)


def map_members(function: Callable[..., T], *arguments: Any, ranks: Sequence[int] = ()) -> T:
    """Like `vectorize_members` for a function that loops, and is not differentiated.

    An enclosing `jax.vmap` adds one more batch axis to the same schedule.
    """
    job, leaves = _flatten(function, arguments, ranks)
    return _call(_schedule, job, leaves)


def vectorize(function: Callable[..., T], arguments: tuple[Any, ...], ranks: Sequence[int]) -> T:
    """`vectorize_members` at the caller's precision, given the rank of each leaf."""
    leaves, structure = jax.tree.flatten(arguments)
    return _loop_free(_Job(function, structure, tuple(ranks)), *leaves)


def spread(
    function: Callable[..., T], arguments: tuple[Any, ...], ranks: Sequence[int], *, in_turn: bool = False
) -> T:
    """`map_members` at the caller's precision, given the rank of each leaf, for members that take long.

    With `in_turn`, they run one after another on any device.
    """
    leaves, structure = jax.tree.flatten(arguments)
    job = _Job(function, structure, tuple(ranks), long=True)
    return _in_turn(job, *leaves) if in_turn else _schedule(job, *leaves)


def whole_batch(function: Callable[..., T], *arguments: Any) -> T:
    """Call a `function` that takes batches itself, and is not differentiated.

    An enclosing `jax.vmap` adds one more batch axis, so that `if_any` can still skip work.
    """
    job, leaves = _flatten(function, arguments, ())
    return _call(_together, job, leaves)


def if_any(flags: Any, compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` if any flag is set. Called eagerly, it compiles nothing that is not needed."""
    if precision.is_eager():
        return compute() if np.asarray(flags).any() else otherwise
    return lax.cond(flags.any(), compute, lambda: otherwise)


def _call(schedule: Callable[..., Any], job: _Job, leaves: list[Any]) -> Any:
    # A batch must not go whole to the first of several devices.
    divided = devices.are_several() and precision.is_eager() and math.prod(job.batch_shape(leaves)) > 1
    divided = divided and (hosts.are_sharing() or len(devices.devices_for(leaves)) > 1)
    return precision.call(functools.partial(schedule, job), *leaves, upload=not divided)


def _together(job: _Job, *leaves: Any) -> Any:
    if not precision.is_eager():
        return _batchable(job, _compiled, _together)(*leaves)
    return job(*map(devices.untyped, leaves)) if devices.are_several() else job(*leaves)


@functools.partial(jax.jit, static_argnums=0)
def _compiled(job: _Job, *leaves: Any) -> Any:
    return job(*leaves)


def _loop_free(job: _Job, *leaves: Any) -> Any:
    if not devices.are_several() or not precision.is_eager():
        return _vectorized(job, *leaves)
    leaves = tuple(map(devices.untyped, leaves))
    batched = [x for x, rank in zip(leaves, job.ranks, strict=True) if math.prod(leading_shape(x, rank)) > 1]
    worth = any(map(devices.is_spread, batched)) or sum(x.size for x in batched) >= _LEAST_SHARED
    if worth and not devices.by_state(leaves) and len(chosen := devices.devices_for(leaves)) > 1:
        return _on_all_devices(job, _vectorized, chosen, leaves)
    return _vectorized(job, *leaves)


def _schedule(job: _Job, *leaves: Any) -> Any:
    if not precision.is_eager():
        return (
            _batchable(job, _as_placed, _schedule)(*leaves)
            if precision.on_cpu()
            else _vectorized(job, *leaves)
        )
    shape, each = job.batch_shape(leaves), _in_turn if precision.on_cpu() else _vectorized
    divisible = math.prod(shape) > 1
    if devices.are_several():
        leaves = tuple(map(devices.untyped, leaves))
        divisible = divisible and not devices.by_state(leaves)
        if divisible and hosts.are_sharing():
            layout = Layout.best(shape, jax.process_count(), leaves, job.ranks)
            return hosts.on_all_hosts(functools.partial(_schedule, job), layout, leaves, job.ranks)
        if divisible and len(chosen := devices.devices_for(leaves)) > 1:
            return _on_all_devices(job, each, chosen, leaves)
    if not precision.on_cpu():
        return _vectorized(job, *leaves)
    if divisible:
        return _on_all_cores(job, shape, leaves)
    return (_tuned(_in_turn, 1) if job.long else _in_turn)(job, *leaves)


def _on_all_devices(job: _Job, each: Callable[..., Any], chosen: list[Any], leaves: Sequence[Any]) -> Any:
    layout = Layout.best(job.batch_shape(leaves), len(chosen), leaves, job.ranks)
    mesh = devices.mesh_of(layout, chosen)
    run = _tuned(_in_blocks, 4) if job.long and precision.on_cpu() else _in_blocks
    with jax.set_mesh(mesh):
        shares = map(functools.partial(devices.placed, layout, mesh), leaves, job.ranks)
        result = run(job, each, mesh, layout, *shares)
    # A result on only some of the devices could not be combined with one on all of them.
    in_place = layout.is_even and mesh.size == len(chosen) and not mesh.is_multi_process
    return result if in_place else devices.gathered(layout, result)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _in_blocks(job: _Job, each: Callable[..., Any], mesh: Any, layout: Layout, *leaves: Any) -> Any:
    return devices.in_blocks(functools.partial(each, job), mesh, mesh.axis_names, layout, leaves, job.ranks)


def _as_placed(job: _Job, *leaves: Any) -> Any:
    return devices.as_placed(functools.partial(_in_turn, job), job.batch_shape(leaves), leaves, job.ranks)


@functools.cache
def _tuned(compiled: Any, statics: int) -> Any:
    """A jitted function, with `_LONG_OPTIONS` if this version of XLA still has them."""
    try:
        jax.jit(lambda: None).lower().compile(_LONG_OPTIONS)
    except jax.errors.JaxRuntimeError:
        return compiled
    return jax.jit(compiled.__wrapped__, static_argnums=range(statics), compiler_options=_LONG_OPTIONS)


@functools.partial(jax.jit, static_argnums=0)
def _vectorized(job: _Job, *leaves: Any) -> Any:
    shape = job.batch_shape(leaves)
    if not shape:
        return job(*leaves)
    full = [len(leading_shape(x, rank)) == len(shape) for x, rank in zip(leaves, job.ranks, strict=True)]
    axes = [0 if is_full and len(x) == shape[0] else None for x, is_full in zip(leaves, full, strict=True)]
    leaves = tuple(
        x[0] if is_full and axis is None else x for x, is_full, axis in zip(leaves, full, axes, strict=True)
    )
    return jax.vmap(functools.partial(_vectorized, job), in_axes=tuple(axes))(*leaves)


@functools.lru_cache(maxsize=256)
def _batchable(job: _Job, compiled: Callable[..., Any], schedule: Callable[..., Any]) -> Callable[..., Any]:
    """`compiled`, with a rule for `vmap` that hands the larger batch back to `schedule`."""
    run = jax.custom_batching.custom_vmap(functools.partial(compiled, job))

    @run.def_vmap
    def add_axis(_: int, mapped: list[bool], *leaves: Any) -> tuple[Any, Any]:
        depths = [jnp.ndim(x) - rank - flag for x, rank, flag in zip(leaves, job.ranks, mapped, strict=True)]
        result = schedule(
            job,
            *(
                x.reshape(x.shape[:1] + (1,) * (max(depths) - depth) + x.shape[1:])
                if flag and depth < max(depths)
                else x
                for x, flag, depth in zip(leaves, mapped, depths, strict=True)
            ),
        )
        return result, jax.tree.map(lambda _: True, result)

    return run


@functools.partial(jax.jit, static_argnums=0)
def _in_turn(job: _Job, *leaves: Any) -> Any:
    shape = job.batch_shape(leaves)
    if not shape:
        return job(*leaves)
    members = _piece(job, math.prod(shape), np.int32(0), *leaves)
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), members)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _piece(job: _Job, size: int, start: Any, *leaves: Any) -> Any:
    """Run `size` consecutive members, reading each from the whole batch so that nothing is split up."""
    shape = job.batch_shape(leaves)

    def member(number: Any) -> Any:
        position = [number // math.prod(shape[axis + 1 :]) % max(n, 1) for axis, n in enumerate(shape)]

        def pick(array: Any, rank: int) -> Any:
            # An axis of length 1 broadcasts, because `read` clamps its index.
            return functools.reduce(read, position[len(shape) + rank - jnp.ndim(array) :], array)

        return job(*map(pick, leaves, job.ranks))

    return lax.map(member, start + jnp.arange(size, dtype=jnp.int32))


def core_count() -> int:
    """The number of cores on which this process may run."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), "jaxmdp")


def _on_all_cores(job: _Job, shape: tuple[int, ...], leaves: Sequence[Any]) -> Any:
    total = math.prod(shape)
    size = -(-total // (_PIECES_PER_CORE[job.long] * core_count()))
    leaves = jax.device_put(list(leaves))
    # Compiled here, once: JAX's settings belong to this thread, and each worker would compile again.
    run = (_tuned(_piece, 2) if job.long else _piece).lower(job, size, np.int32(0), *leaves).compile()
    x64 = jax.enable_x64.value
    shapes, structure = jax.tree.flatten(run.out_info)
    # NumPy cannot hold random keys, so they travel as their data.
    plain = [jax.eval_shape(precision.key_data, x) if precision.is_key(x) else x for x in shapes]
    results = [precision.aligned_zeros((total, *part.shape[1:]), part.dtype) for part in plain]

    def piece(first: int) -> None:
        # The last piece steps back to keep its size, and drops the members that it repeats.
        start = min(first, total - size)
        with jax.enable_x64(x64):
            parts = jax.tree.leaves(run(np.int32(start), *leaves))
        for result, part in zip(results, parts, strict=True):
            result[first : start + size] = np.asarray(precision.key_data(part))[first - start :]

    list(_workers().map(piece, range(0, total, size)))
    whole = jax.device_put([x.reshape(shape + x.shape[1:]) for x in results])
    return jax.tree.unflatten(structure, map(precision.keys_like, shapes, whole))
