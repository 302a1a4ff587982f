"""Give each device its share of a batch, under `jax.shard_map`."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmdp import precision, randomness
from jaxmdp.parallel.hosts import fetched
from jaxmdp.parallel.layout import Layout, block_of
from jaxmdp.pytrees import leading_shape

# The mesh axis of a model that is sharded by state. Its devices work together on one member at a time.
STATES = "jaxmdp_states"

_uploads: dict[tuple[Any, ...], jax.Array] = {}


def are_several() -> bool:
    return jax.device_count() > 1


def is_spread(array: Any) -> bool:
    """Whether a concrete array lies on several devices."""
    return isinstance(array, jax.Array) and len(array.sharding.device_set) > 1


def by_state(leaves: Sequence[Any]) -> bool:
    """Whether any leaf belongs to a model that is sharded by state."""
    return any(STATES in jax.typeof(x).sharding.mesh.axis_names for x in leaves if isinstance(x, jax.Array))


def devices_for(leaves: Sequence[Any]) -> list[Any]:
    """The devices on which the caller has put the leaves, or that it has chosen; else all of this host's."""
    placed = [x.sharding for x in leaves if isinstance(x, jax.Array) and x.committed]
    if placed:
        widest = max(placed, key=lambda sharding: len(sharding.device_set))
        return list(widest.mesh.devices.flat if isinstance(widest, NamedSharding) else widest.device_set)
    chosen = jax.default_device.value
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def untyped(array: Any) -> Any:
    """A concrete array where it lies, with no explicit sharding in its type, since solvers track none."""
    if not is_spread(array) or not getattr(
        mesh := getattr(array.sharding, "mesh", None), "explicit_axes", ()
    ):
        return array
    return jax.device_put(array, NamedSharding(Mesh(mesh.devices, mesh.axis_names), array.sharding.spec))  # type: ignore[union-attr]


def mesh_of(layout: Layout, devices: Sequence[Any]) -> Mesh:
    """One axis for each of the batch's."""
    grid = np.array(devices[: math.prod(layout.counts)]).reshape(layout.counts)
    return Mesh(grid, tuple(f"jaxmdp_batch{axis}" for axis in range(grid.ndim)))


def spec_of(layout: Layout, names: Sequence[Any], leading: tuple[int, ...]) -> PartitionSpec:
    return PartitionSpec(*(None if axis is None else names[axis] for axis in layout.cuts(leading)))


def placed(layout: Layout, mesh: Mesh, array: Any, rank: int) -> Any:
    """One leaf with each block on its device. A model's host array is uploaded only once."""
    if not isinstance(array, np.ndarray | jax.Array):
        return array
    leading = leading_shape(array, rank)
    sharding = NamedSharding(mesh, spec_of(layout, mesh.axis_names, leading))
    fits = isinstance(array, jax.Array) and layout.padded(leading) == leading
    if fits and (sharding.is_fully_addressable or array.sharding.device_set == sharding.device_set):  # type: ignore[union-attr]
        return jax.device_put(array, sharding)

    def upload() -> jax.Array:
        numbers = fetched(array)
        shape = layout.padded(leading) + numbers.shape[len(leading) :]
        blocks = jax.make_array_from_callback(shape, sharding, functools.partial(block_of, numbers))
        return precision.keys_like(array, blocks)

    if precision.on_cpu() or not isinstance(array, np.ndarray) or array.flags.writeable:
        return upload()
    if (key := (id(array), layout, sharding)) not in _uploads:
        _uploads[key] = upload()
        weakref.finalize(array, _uploads.pop, key, None)
    return _uploads[key]


def in_blocks(
    run: Callable[..., Any],
    mesh: Any,
    names: Sequence[Any],
    layout: Layout,
    leaves: Sequence[Any],
    ranks: Sequence[int],
) -> Any:
    """`run` of each block on its own device. The leaves are padded, and so is the result."""
    specs = tuple(
        spec_of(layout, names, leading_shape(x, rank)) for x, rank in zip(leaves, ranks, strict=True)
    )
    whole = spec_of(layout, names, layout.shape)
    randomness.allow_several_devices()
    return jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=whole, check_vma=False)(*leaves)


def gathered(layout: Layout, result: Any) -> Any:
    """A padded result without its padding, on the default device: JAX has no array with unequal shares."""
    members = tuple(map(slice, layout.shape))
    return jax.tree.map(lambda x: precision.keys_like(x, jax.device_put(fetched(x)[members])), result)


def as_placed(
    run: Callable[..., Any], shape: tuple[int, ...], leaves: Sequence[Any], ranks: Sequence[int]
) -> Any:
    """`run` of a traced batch, with its longest axis shared out if it already lies on several devices."""
    mesh = max((jax.typeof(x).sharding.mesh for x in leaves), key=lambda mesh: mesh.size)
    if math.prod(shape) <= 1 or mesh.size <= 1 or mesh.manual_axes or by_state(leaves):
        return run(*leaves)
    longest = int(np.argmax(shape))
    layout = Layout(shape, tuple(mesh.size if axis == longest else 1 for axis in range(len(shape))))
    names = [mesh.axis_names if axis == longest else None for axis in range(len(shape))]

    def pad(array: Any, rank: int) -> Any:
        leading, numbers = leading_shape(array, rank), precision.key_data(array)
        widths = [(0, full - n) for full, n in zip(layout.padded(leading), leading, strict=True)]
        if not any(after for _, after in widths):
            return array
        widths += [(0, 0)] * (numbers.ndim - len(widths))
        return precision.keys_like(array, jnp.pad(numbers, widths, "edge"))

    result = in_blocks(run, mesh, names, layout, list(map(pad, leaves, ranks)), ranks)
    return jax.tree.map(lambda x: x[tuple(map(slice, shape))], result)
