"""A user's function as a pytree: its operations are the structure, and the numbers that it holds are leaves.

So whatever the function closes over can be batched and differentiated, later changes to those objects cannot
reach the model, and two functions that differ only in their numbers share their compiled code.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal, Var
from jaxtyping import Shaped

from jaxmdp import precision
from jaxmdp.model.checks import ModelError
from jaxmdp.pytrees import leaf, pytree, static


class _Code:
    """Traced operations, which equal any others that compute the same. `slots` locate their constants."""

    def __init__(self, jaxpr: Any, slots: list[int], inputs: list[Any], results: Any) -> None:
        self.jaxpr, self.slots, self.inputs, self.results = jaxpr, slots, inputs, results
        self.is_wide = jax.enable_x64.value
        self._identity = (_outline(jaxpr), self.is_wide, slots, jax.tree.structure(results))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self._identity == other._identity

    def __hash__(self) -> int:
        return len(self.jaxpr.eqns)


@pytree
class Program:
    """Build one with `Program.of`, and call it like the function, on one member of a batch.

    Attributes:
        constants: Each is flattened, so that its batch axes can be told from its own.
        codes: The function as traced with 64-bit types, as traced without, or both in that order.
    """

    constants: tuple[Shaped[Array, "*batch n"], ...] = leaf(1)
    codes: tuple[_Code, ...] = static()

    @staticmethod
    def of(function: Callable[..., Any], name: str, *examples: Any) -> Program:
        """Trace `function` on arguments with the shapes and types of `examples`.

        Outside a transformation it is traced at both precisions, since the caller's own `jit` may use either.
        It has to work only at the caller's. With 64-bit types, one that needs 32-bit integers is given those.
        """
        if not callable(function):
            raise TypeError(f"{name} must be a function, not {type(function).__name__}")
        constants: list[Any] = []
        own = jax.enable_x64.value
        short = tuple(x.update(dtype=np.int32) if x.dtype == np.int64 else x for x in examples)

        def attempt(wide: bool, arguments: tuple[Any, ...]) -> _Code | None:
            # Types that do not match show as errors of many kinds, and in `x.at[i].set` as a warning. The
            # narrow trace also warns of each float64 that the function asks for.
            with jax.enable_x64(wide), warnings.catch_warnings(), contextlib.suppress(Exception):
                warnings.simplefilter("error" if wide else "ignore", FutureWarning if wide else Warning)
                return _trace(function, name, arguments, constants)
            return None

        wide = (attempt(True, examples) or attempt(True, short)) if own or precision.is_eager() else None
        narrow = attempt(False, short) if wide and precision.is_eager() else None
        if own:
            wide = wide or _trace(function, name, examples, constants)
        else:
            narrow = narrow or _trace(function, name, short, constants)
        return Program(tuple(constants), tuple(filter(None, (wide, narrow))))

    @property
    def results(self) -> Any:
        """The shapes and types that the function returns, at the widest precision."""
        return self.codes[0].results

    def __call__(self, *arguments: Any) -> Any:
        code = self.codes[0 if jax.enable_x64.value else -1]
        if code.is_wide and not jax.enable_x64.value:
            raise ModelError("this model's functions need 64-bit types; set jax_enable_x64 to transform it")
        *arrays, numbers = (self.constants[slot] for slot in code.slots)
        scalars = (numbers[i] for i in range(len(numbers) - 1))
        given = zip((*arrays, *scalars, *arguments), code.inputs, strict=True)
        values = [_like(x, wanted) for x, wanted in given]
        split = len(values) - len(arguments)
        found = jax.core.eval_jaxpr(code.jaxpr, values[:split], *values[split:])
        return jax.tree.unflatten(jax.tree.structure(code.results), map(jnp.asarray, found))


def _like(array: Any, wanted: Any) -> Array:
    return (array if precision.is_key(array) else jnp.asarray(array, wanted.dtype)).reshape(wanted.shape)


def _trace(function: Callable[..., Any], name: str, examples: tuple[Any, ...], constants: list[Any]) -> _Code:
    """The code of `function`. Its constants are added to `constants`, unless they are there already."""
    shapes = (
        x if precision.is_key(x) else jax.ShapeDtypeStruct(x.shape, precision.allowed(x.dtype))
        for x in examples
    )
    try:
        # JAX remembers the trace of a function that it has seen, though its surroundings may have changed.
        traced, results = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*shapes)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ModelError(
            f"{name} must be written in JAX, since it runs on many inputs at once: use jnp.where for `if`, "
            f"and jnp.asarray(table)[i] to index a NumPy array ({str(error).splitlines()[0]})"
        ) from error

    numbers: list[Literal] = []
    variables: list[Var] = []

    def lifted(atom: Any) -> Any:
        kind: Any = atom.aval
        if not isinstance(atom, Literal) or kind.shape or not jnp.issubdtype(kind.dtype, jnp.floating):
            return atom
        numbers.append(atom)
        variables.append(Var(atom.aval))
        return variables[-1]

    jaxpr, arrays = traced.jaxpr, list(traced.consts)
    equations = [x.replace(invars=list(map(lifted, x.invars))) for x in jaxpr.eqns]
    outputs = list(map(lifted, jaxpr.outvars))
    held = [*jaxpr.constvars, *variables]
    inputs = [x.aval for x in (*held, *jaxpr.invars)]
    # One more number than is needed, so that the array is never empty.
    arrays.append(np.array([*(np.asarray(x.val) for x in numbers), 0], precision.allowed(np.float64)))
    slots = [_slot(x, place, constants) for place, x in enumerate(arrays)]
    return _Code(jaxpr.replace(constvars=held, eqns=equations, outvars=outputs), slots, inputs, results)


def _slot(array: Any, place: int, constants: list[Any]) -> int:
    """Where `array` is in `constants`: at `place` if it only rounds what is there, else at the end."""
    if precision.is_traced(array) or precision.is_key(array):
        flat = array.ravel()
    else:
        flat = np.asarray(array).ravel()
        if place < len(constants) and isinstance(wide := constants[place], np.ndarray):
            with np.errstate(all="ignore"):
                if np.array_equal(wide.astype(flat.dtype), flat, equal_nan=True):
                    return place
        flat = precision.aligned_copy(flat)
    constants.append(flat)
    return len(constants) - 1


def _outline(node: Any) -> Any:
    """A jaxpr, or one of its parameters, as plain data that does not depend on the names of its variables."""
    if isinstance(node, tuple | list):
        return [_outline(x) for x in node]
    if isinstance(node, np.ndarray | np.generic):
        return node.dtype, node.shape, node.tobytes()
    if not hasattr(node, "eqns"):
        return node
    jaxpr = getattr(node, "jaxpr", node)
    numbers: dict[Var, int] = {}

    def name(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, numbers.setdefault(atom, len(numbers))

    return (
        list(map(id, getattr(node, "consts", ()))),
        list(map(name, (*jaxpr.constvars, *jaxpr.invars))),
        [
            (
                x.primitive,
                {key: _outline(y) for key, y in _settings(x).items()},
                list(map(name, x.invars + x.outvars)),
            )
            for x in jaxpr.eqns
        ],
        list(map(name, jaxpr.outvars)),
    )


def _settings(equation: Any) -> dict[str, Any]:
    """Its parameters. Each trace wraps the derivative of a function such as `jax.nn.relu` anew, in vain."""
    if equation.primitive.name == "custom_jvp_call":
        call = equation.params["call_jaxpr"]
        if (
            (source := call.jaxpr.debug_info.func_src_info or "")
            .partition(" at ")[2]
            .startswith(jax.__path__[0])
        ):
            return {"call_jaxpr": call, "source": source}
    return equation.params
