"""`custom_partitioning`, whose `partition` function has to be told the shardings that propagation chooses.

Compiling never calls Python, so a program with such a function is lowered twice. The first time, each call is a
stand-in along which shardings travel as its rule says, and the compiler tells what they come to. The second time, each
is a `shard_map` of what `partition` has returned. So the program that is compiled, cached or stored needs no callback.
The factorisations that run on the host are cut along their batch in the same way.
"""

import contextvars
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.extend.mlir.dialects import sdy
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, Sharding

from pjrt_rocm import _jax_private, _library

# Those of `shard_alike` count from zero.
_FIRST_GROUP = 1 << 40

Mapping = Sequence[Sequence[int]]
"""The factors of each dimension of an array."""


@dataclass
class _Pass:
    """One lowering of a program. Each operand and result of each call has a sharding group, numbered in order."""

    shardings: dict[int, bytes] | None = None
    next_group: int = _FIRST_GROUP
    partitions: int = 1

    def take_groups(self, ctx: Any) -> range:
        groups = range(self.next_group, self.next_group + len(ctx.avals_in) + len(ctx.avals_out))
        self.next_group = groups.stop
        self.partitions = _jax_private.device_count(ctx)
        return groups


_current: contextvars.ContextVar[_Pass | None] = contextvars.ContextVar("pass", default=None)


def lower_program(lower: Callable[[], Any]) -> Any:
    def run(own: _Pass) -> Any:
        token = _current.set(own)
        try:
            return lower()
        finally:
            _current.reset(token)

    first = _Pass()
    lowered = run(first)
    if first.next_group == _FIRST_GROUP:
        return lowered
    return run(_Pass(_library.group_shardings(_jax_private.serialize(lowered.module), first.partitions)))


def lower(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    own = _current.get()
    mesh = _jax_private.partitioning_mesh(ctx)
    if own is None or mesh is None:
        return mlir.lower_fun(jaxpr_as_fun(params["call"]), multiple_results=True)(ctx, *operands)
    groups = own.take_groups(ctx)
    if own.shardings is None:
        return _jax_private.unsharded(_lower_stand_in)(primitive, ctx, operands, mesh, groups, params)
    shardings = [own.shardings.get(group, b"") for group in groups]
    return _jax_private.unsharded(_lower_partitioned)(primitive, ctx, operands, mesh, shardings, params)


def along_batch(rule: _jax_private.Rule) -> _jax_private.Rule:
    """Has a rule for batches of matrices, into which the compiler cannot see, run on each device's part of one."""

    def lower_parts(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
        own = _current.get()
        first = ctx.avals_in[0]
        mesh = first.sharding.mesh
        if own is None or first.ndim < 3 or not _jax_private.is_partitioned_over(ctx, mesh):
            return rule(primitive, ctx, *operands, **params)
        groups = own.take_groups(ctx)
        batch = first.shape[:-2]

        def stand_in(*arrays: jax.Array) -> list[jax.Array]:
            mappings = [[[min(dim, len(batch))] for dim in range(it.ndim)] for it in (*arrays, *ctx.avals_out)]
            inputs, outputs = mappings[: len(arrays)], mappings[len(arrays) :]
            return _stand_in([*batch, 1], {len(batch)}, inputs, outputs, ctx.avals_out, *arrays)

        def on_parts(*arrays: jax.Array) -> Any:
            automatic = mesh.update_axis_types(dict.fromkeys(mesh.axis_names, jax.sharding.AxisType.Auto))
            sharding = (own.shardings or {}).get(groups[0], b"")
            spec = jax.P(*_jax_private.partition_spec(sharding, automatic, first.ndim)[:-2])
            function = functools.partial(primitive.bind, **params)
            return jax.shard_map(function, mesh=automatic, in_specs=spec, out_specs=spec, check_vma=False)(*arrays)

        def lower_unsharded(_: Primitive, ctx: Any) -> Any:
            return mlir.lower_fun(stand_in if own.shardings is None else on_parts, multiple_results=True)(
                ctx, *operands
            )

        if own.shardings is None:
            _group(operands, groups)
        return _jax_private.unsharded(lower_unsharded)(primitive, ctx)

    return lower_parts


def _as_in_memory(ctx: Any) -> Any:
    """Rules and `partition` see an array of keys as its integers."""
    physical = _jax_private.physical
    return ctx.replace(avals_in=list(map(physical, ctx.avals_in)), avals_out=list(map(physical, ctx.avals_out)))


def _lower_stand_in(_: Primitive, ctx: Any, operands: Any, mesh: Mesh, groups: range, params: dict[str, Any]) -> Any:
    _group(operands, groups)
    function = jaxpr_as_fun(params["call"])
    if params["sharding_rule"] is not None:
        ctx = _as_in_memory(ctx)
        rule = _jax_private.resolve_sharding_rule(ctx, params["sharding_rule"], (*params["static_args"], mesh))
        inputs = list(map(_mapping, rule.operand_mappings))
        outputs = list(map(_mapping, rule.result_mappings))
        closed = {*rule.need_replication_factors, *rule.blocked_propagation_factors}
        function = functools.partial(_stand_in, list(rule.factor_sizes), closed, inputs, outputs, ctx.avals_out)
    results = mlir.lower_fun(function, multiple_results=True)(ctx, *operands)
    _group(results, groups[len(operands) :])
    return results


def _group(arrays: Sequence[Any], groups: Sequence[int]) -> None:
    for array, group in zip(arrays, groups, strict=False):
        sdy.sharding_group(array, group)


def _mapping(attribute: Any) -> Mapping:
    dialect: Any = sdy
    return [
        list(dialect.DimMappingAttr(dim).factor_indices) for dim in dialect.TensorMappingAttr(attribute).dim_mappings
    ]


def _stand_in(
    sizes: list[int],
    closed: set[int],
    inputs: Sequence[Mapping],
    outputs: Sequence[Mapping],
    results: Sequence[Any],
    *operands: jax.Array,
) -> list[jax.Array]:
    """Never runs. Each factor is a vector, which the operands are reduced to and the results are broadcast from."""

    def split(shape: Sequence[int], mapping: Mapping) -> tuple[list[int], list[int]]:
        extents = [
            [size] if len(dim) == 1 else [sizes[f] for f in dim] for size, dim in zip(shape, mapping, strict=True)
        ]
        return list(itertools.chain(*mapping)), list(itertools.chain(*extents))

    def resize(vector: jax.Array, size: int) -> jax.Array:
        return jax.lax.pad(vector, np.False_, [(0, size - len(vector), 0)])

    vectors: dict[int, jax.Array] = {}
    for operand, mapping in zip(operands, inputs, strict=True):
        factors, extents = split(operand.shape, mapping)
        flags = (operand == operand).reshape(extents)
        for axis, factor in enumerate(factors):
            if factor not in closed:
                own = resize(flags.any([other for other in range(flags.ndim) if other != axis]), sizes[factor])
                vectors[factor] = vectors.get(factor, own) | own
    arrays = []
    for result, mapping in zip(results, outputs, strict=True):
        factors, extents = split(result.shape, mapping)
        flags = jnp.zeros(extents, bool)
        for axis, factor in enumerate(factors):
            if factor in vectors:
                flags |= jax.lax.broadcast_in_dim(resize(vectors[factor], extents[axis]), extents, [axis])
        arrays.append(flags.reshape(result.shape).astype(result.dtype))
    return arrays


def _lower_partitioned(
    _: Primitive, ctx: Any, operands: Any, mesh: Mesh, shardings: list[bytes], params: dict[str, Any]
) -> Any:
    ctx = _as_in_memory(ctx)
    in_tree, out_tree = params["in_tree"], params["out_tree"]

    def describe(array: Any, proto: bytes) -> jax.ShapeDtypeStruct:
        sharding = _jax_private.parse_sharding(proto)
        if params["decode_shardings"] and not mesh.empty:
            sharding = NamedSharding(mesh, _jax_private.partition_spec(proto, mesh, array.ndim))
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    arrays = list(itertools.starmap(describe, zip((*ctx.avals_in, *ctx.avals_out), shardings, strict=True)))
    context = (*params["static_args"], mesh, in_tree.unflatten(arrays[: len(operands)]))
    results = arrays[len(operands) :]
    if infer := params.get("infer_sharding_from_operands"):
        plain = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
        inferred = _shardings(out_tree, infer(*context, out_tree.unflatten(plain)))
        results = [result.update(sharding=sharding) for result, sharding in zip(plain, inferred, strict=True)]
    own_mesh, function, outputs, inputs = params["partition"](*context, out_tree.unflatten(results))
    own_mesh = _prime_mesh() if own_mesh.empty else Mesh(own_mesh.devices, own_mesh.axis_names)

    def specs(tree: Any, returned: Any, arrays: Sequence[Any]) -> tuple[jax.P, ...]:
        pairs = zip(_shardings(tree, returned), arrays, strict=True)
        return tuple(_jax_private.partition_spec(sharding, own_mesh, array.ndim) for sharding, array in pairs)

    def partitioned(*arguments: jax.Array) -> Sequence[jax.Array]:
        found = jax.shard_map(
            lambda *tiles: tuple(jax.tree.leaves(function(*in_tree.unflatten(tiles)))),
            mesh=own_mesh.abstract_mesh,
            in_specs=specs(in_tree, inputs, ctx.avals_in),
            out_specs=specs(out_tree, outputs, ctx.avals_out),
            check_vma=False,
        )(*arguments)
        actual, wanted = ([(array.shape, array.dtype) for array in arrays] for arrays in (found, results))
        if actual != wanted:
            raise ValueError(f"Mismatch in result shapes. The tiles make {actual}, and the function gives {wanted}.")
        return found

    return mlir.lower_fun(partitioned, multiple_results=True)(ctx, *operands)


def _shardings(tree: Any, returned: Any) -> list[Sharding]:
    shardings: list[Sharding] = tree.flatten_up_to(returned)
    if not all(isinstance(sharding, Sharding) for sharding in shardings):
        raise ValueError(f"Custom Partitioning rules must return Sharding, and one has returned {returned!r}")
    return shardings


def _prime_mesh() -> Mesh:
    """For a program that names no mesh: one with as many axes as its devices can have."""
    devices = _jax_private.program_devices()
    sizes: list[int] = []
    for factor in range(2, len(devices) + 1):
        while len(devices) // int(np.prod(sizes)) % factor == 0:
            sizes.append(factor)
    return Mesh(np.reshape(devices, sizes), [f"axis{number}" for number in range(len(sizes))])
