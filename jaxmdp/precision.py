"""Float64 without JAX's global flag, and arrays that reach a compiled function without a copy.

Outside any transformation, work runs under `jax.enable_x64`. A float64 `jax.Array` would be truncated
by the caller's next operation while the flag is off, so such models and results hold NumPy arrays.
Inside a transformation the caller's setting rules.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

T = TypeVar("T")

# XLA's CPU client borrows a host buffer only at this alignment, and copies any other on each call.
_ALIGNMENT = 64

with jax.core.eval_context():
    _NO_TRANSFORMATION = jax.extend.core.get_opaque_trace_state()

_uploads: dict[int, jax.Array] = {}


def is_eager() -> bool:
    """Whether no JAX transformation is in progress."""
    return jax.extend.core.get_opaque_trace_state() == _NO_TRANSFORMATION


def on_cpu() -> bool:
    """Whether new computations run on the CPU."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, whose value cannot be read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> ModuleType:
    """`jax.numpy` if any leaf is traced, else NumPy, which has float64 whatever JAX's setting."""
    return jnp if is_traced(*trees) else np


def model_dtype(*arrays: Any) -> np.dtype:
    """The widest floating type among `arrays`, at least float32; float64 if they hold only integers."""
    widths = [np.dtype(array.dtype).itemsize for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    return np.dtype(np.float32 if widths and max(widths) <= 4 else np.float64)


def allowed(dtype: DTypeLike) -> np.dtype:
    """The nearest type to `dtype` that JAX's current setting allows."""
    return jax.dtypes.canonicalize_dtype(dtype)


def on_host(tree: T) -> T:
    """`tree` with NumPy arrays in place of all but its tracers."""
    return jax.tree.map(lambda x: x if isinstance(x, jax.core.Tracer) else np.asarray(x), tree)


def is_key(array: Any) -> bool:
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def key_data(array: Any) -> Any:
    """The numbers in random keys, which NumPy can hold; or any other array as it is."""
    return jax.random.key_data(array) if is_key(array) else array


def keys_like(like: Any, data: Any) -> Any:
    """The reverse of `key_data`: `data` as random keys if `like` holds some, else as it is."""
    return jax.random.wrap_key_data(data, dtype=like.dtype) if is_key(like) else data


def typed_key(key: Any) -> jax.Array:
    """A random key as one array element, whether it came from `jax.random.key` or `PRNGKey`."""
    if not hasattr(key, "dtype"):
        raise TypeError(f"key must be a JAX random key, such as jax.random.key(0), not {key!r}")
    return key if is_key(key) else jax.random.wrap_key_data(key)


def cast(xp: ModuleType, array: Any, dtype: DTypeLike) -> Any:
    """`array` in `dtype`, or in the nearest type that JAX's setting allows when `xp` is `jax.numpy`."""
    return xp.asarray(array, dtype if xp is np else allowed(dtype))


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that XLA can read in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """A contiguous copy that XLA can read in place."""
    copy = aligned_zeros(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy


def keep(tree: T, dtype: DTypeLike) -> T:
    """Give `tree`, whose arrays nobody else may write to, the form in which a model of `dtype` is held."""
    stays_numpy = allowed(dtype) != dtype

    def place(array: Any) -> Any:
        if isinstance(array, jax.Array):
            return array
        array = np.asarray(array)
        if array.ctypes.data % _ALIGNMENT or not array.flags.c_contiguous:
            array = aligned_copy(array)
        array.flags.writeable = False
        return array if stays_numpy else jax.device_put(array)

    with jax.core.eval_context():
        return jax.tree.map(place, tree)


def _upload_once(array: Any) -> Any:
    if not isinstance(array, np.ndarray) or array.flags.writeable:
        return array
    if id(array) not in _uploads:
        _uploads[id(array)] = jax.device_put(array, may_alias=False)
        weakref.finalize(array, _uploads.pop, id(array), None)
    return _uploads[id(array)]


def _as_allowed(array: Any) -> jax.Array:
    """JAX rounds NumPy's float64 to its setting, but not its own, which a sharded model holds."""
    array = jnp.asarray(array)
    return array.astype(np.float32) if array.dtype == np.float64 != allowed(np.float64) else array


def _new_view(array: Any) -> Any:
    """JAX remembers by identity the float32 copy of an array that a user's `jit` has closed over."""
    return array.view() if isinstance(array, np.ndarray) else array


def call(function: Callable[..., T], *arguments: Any, upload: bool = True) -> T:
    """Call a JAX function at the precision of its arguments. Without `upload`, it places them itself."""
    if not is_eager():
        return function(*jax.tree.map(_as_allowed, arguments))
    if on_cpu():
        arguments = jax.tree.map(_new_view, arguments)
    with jax.enable_x64(True):
        result = function(*(arguments if on_cpu() or not upload else jax.tree.map(_upload_once, arguments)))
    leaves, structure = jax.tree.flatten(result)
    if allowed(np.float64) != np.float64 and any(leaf.dtype.itemsize == 8 for leaf in leaves):
        return jax.tree.unflatten(structure, map(np.asarray, leaves))
    return result
