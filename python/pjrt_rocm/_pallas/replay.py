"""Traces a kernel's jaxpr again, with its references as `Reference`s. JAX's own rules lower the arithmetic."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import source_info_util
from jax.extend.core import Literal

from pjrt_rocm import _jax_private
from pjrt_rocm._pallas.references import Memory, Reference, UnsupportedError

_CALLS = ("jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
# Barriers go wherever threads could race, so a kernel's own add nothing.
_NO_WORK = ("debug_barrier", "debug_barrier_p", "delay")
_HINTS = ("max_contiguous", "pvary", "reshard")
# JAX writes its `approx_tanh` as this PTX, for AMD's GPUs too.
_APPROXIMATE_TANH = re.compile(r"tanh\.approx\.b?f\d+ \$0, \$1;")

# Kernels ask for it because it is one instruction. JAX would make an `exp` of it.
_exp2 = lax.composite(lax.exp2, name="chlo.exp2")


@dataclasses.dataclass
class Program:
    """One step of a grid, as the kernel sees it: without the dimensions that `vmap` added."""

    ids: Sequence[Any]
    sizes: Sequence[Any]
    names: Sequence[Any]
    scoped: dict[Any, Memory]
    """The scratch that the kernel declares as it goes, by its variable."""

    def run(self, closed: Any, *arguments: Any) -> list[Any]:
        """The arguments begin with the values of the jaxpr's constants, unless it has those itself."""
        jaxpr = getattr(closed, "jaxpr", closed)
        constants = getattr(closed, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            # Within one of JAX's own functions, the line is that of the call.
            place = source_info_util.summarize(equation.source_info)
            with source_info_util.user_context(equation.source_info.traceback if place else None):
                try:
                    results = self._apply(equation, *map(read, equation.invars))
                except UnsupportedError as error:
                    raise error.at(place) if place else error from None
            values.update(
                zip(equation.outvars, results if equation.primitive.multiple_results else [results], strict=True)
            )
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, *operands: Any) -> Any:
        name, params = equation.primitive.name, equation.params
        match name:
            case "program_id":
                return self.ids[params["axis"]]
            case "num_programs":
                return jnp.int32(self.sizes[params["axis"]])
            case "axis_index" if params["axis_name"] in self.names:
                return self.ids[self.names.index(params["axis_name"])]
            case "get" | "swap" | "addupdate" | "masked_load" | "masked_swap" | "atomic_rmw" | "atomic_cas":
                return _access(
                    name,
                    params,
                    operands,
                    is_used=any(type(result).__name__ != "DropVar" for result in equation.outvars),
                )
            case "run_scoped":
                return self.run(params["jaxpr"], *operands, *map(self._scratch, params["jaxpr"].invars))
            case "new_ref":
                reference = self._scratch(equation.outvars[0])
                reference.store(operands[0])
                return reference
            case "freeze":
                return operands[0].load()
            case "scan":
                return self._scan(params, operands)
            case "while":
                return self._while(params, operands)
            case "cond":
                branches = [functools.partial(self.run, branch, *operands[1:]) for branch in params["branches"]]
                return lax.switch(operands[0], branches)
            case "exp2" if jnp.result_type(operands[0]) == np.float32 and not any(params.values()):
                return _exp2(operands[0])
            case "elementwise_inline_asm_p" if _APPROXIMATE_TANH.fullmatch(params["asm"]):
                return [lax.tanh(operands[0])]
            case "multiple_of":
                return _multiple_of(operands[0], params["values"])
            case _ if name in _CALLS:
                return self.run(params.get("call_jaxpr") or params["jaxpr"], *operands)
            case _ if name in _HINTS:
                return operands if equation.primitive.multiple_results else operands[0]
            case _ if name in _NO_WORK:
                return []
        if name == "dim_as_value" or any(
            jax.export.is_symbolic_dim(size) for result in equation.outvars for size in result.aval.shape
        ):
            raise UnsupportedError("a symbolic size, except for its grid")
        if (
            equation.effects
            or any(isinstance(each, Reference) for each in operands)
            or not _jax_private.has_rule(equation.primitive)
        ):
            raise UnsupportedError(f"`{name}`")
        return equation.primitive.bind(*operands, **params)

    def _scratch(self, variable: Any) -> Reference:
        return Reference.whole(self.scoped.setdefault(variable, plain_memory(variable.aval)))

    def _while(self, params: Mapping[str, Any], operands: Sequence[Any]) -> Any:
        tested, first_carry = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        return lax.while_loop(
            lambda carries: self.run(params["cond_jaxpr"], *operands[:tested], *carries)[0],
            lambda carries: self.run(params["body_jaxpr"], *operands[tested:first_carry], *carries),
            list(operands[first_carry:]),
        )

    def _scan(self, params: Mapping[str, Any], operands: Sequence[Any]) -> list[Any]:
        body, length = params["jaxpr"], params["length"]
        constants, initial, scanned = _jax_private.scan_operands(params, operands)
        counters = _counters(getattr(body, "jaxpr", body), len(constants), len(initial))
        stacks = [jnp.zeros((length, *aval.shape), aval.dtype) for aval in body.out_avals[len(initial) :]]

        def iterate(step: jax.Array, state: Any) -> Any:
            carries = [
                first + step.astype(jnp.result_type(first)) if number in counters else carry
                for number, (first, carry) in enumerate(zip(initial, state[0], strict=True))
            ]
            row = length - 1 - step if params["reverse"] else step
            results = self.run(body, *constants, *carries, *(_row(each, row) for each in scanned))
            rows = zip(state[1], results[len(initial) :], strict=True)
            return results[: len(initial)], [lax.dynamic_update_index_in_dim(stack, new, row, 0) for stack, new in rows]

        carries, stacks = count(length, iterate, (list(initial), stacks))
        return [*carries, *stacks]


def count(length: Any, iterate: Callable[[jax.Array, Any], Any], state: Any = None) -> Any:
    """A loop whose one counter the compiler can find the bounds of."""
    if isinstance(length, int) and length <= 1:
        return iterate(jnp.int32(0), state) if length else state
    return lax.while_loop(
        lambda carry: carry[0] < length, lambda carry: (carry[0] + 1, iterate(*carry)), (jnp.int32(0), state)
    )[1]


def plain_memory(aval: Any) -> Memory:
    if not isinstance(aval.dtype, np.dtype):
        raise UnsupportedError(f"a reference to `{aval.dtype}`")
    return Memory(jax.core.ShapedArray(aval.shape, aval.dtype))


def _counters(body: Any, constants: int, carries: int) -> set[int]:
    """The carries of a scan that go up by one, as that of `fori_loop` does."""
    increments = {
        (equation.invars[0], equation.outvars[0])
        for equation in body.eqns
        if equation.primitive.name == "add"
        and isinstance(equation.invars[1], Literal)
        and not isinstance(equation.invars[0], Literal)
        and not equation.outvars[0].aval.shape
        and jnp.issubdtype(equation.outvars[0].aval.dtype, np.integer)
        and equation.invars[1].val == 1
    }
    pairs = zip(body.invars[constants:][:carries], body.outvars, strict=False)
    return {number for number, pair in enumerate(pairs) if not isinstance(pair[1], Literal) and pair in increments}


def _row(scanned: Any, row: jax.Array) -> Any:
    if isinstance(scanned, Reference):
        return dataclasses.replace(
            scanned.block([row] + [0] * (len(scanned.shape) - 1), [None, *scanned.shape[1:]]), is_fixed=False
        )
    return lax.dynamic_index_in_dim(scanned, row, keepdims=False)


def _multiple_of(value: Any, divisors: Sequence[int]) -> Any:
    """Written so that the compiler sees the promise, which lets it load whole vectors."""
    if np.ndim(value) or not jnp.issubdtype(jnp.result_type(value), np.integer):
        return value
    divisor = jnp.asarray(math.lcm(*divisors), jnp.result_type(value))
    return lax.div(value, divisor) * divisor


def _access(name: str, params: Mapping[str, Any], operands: Sequence[Any], *, is_used: bool) -> Any:
    mask = other = None
    match name:
        case "atomic_cas":
            return operands[0].atomic("cas", operands[1:])
        case "get":
            reference, transforms = operands[0], params["tree"].unflatten(operands[1:])
        case "swap" | "addupdate":
            reference, value, transforms = *operands[:2], params["tree"].unflatten(operands[2:])
        case "masked_load":
            reference, transforms, mask, other = params["args_tree"].unflatten(operands)
        case _:
            reference, transforms, value, mask = params["args_tree"].unflatten(operands)
    reference = reference.transformed(transforms)
    if name == "atomic_rmw":
        return reference.atomic(params["atomic_type"].value, [value], mask)
    if name == "addupdate":
        reference.store(reference.load() + value)
        return []
    old = reference.load(mask) if is_used else None
    if name in ("swap", "masked_swap"):
        reference.store(value, mask)
        other = value
    is_zero = other is None or not (isinstance(other, jax.core.Tracer) or np.any(other))
    return old if old is None or mask is None or is_zero else jnp.where(mask, old, jnp.asarray(other, old.dtype))
