"""A `pallas_call` as a whole: its arrays, its blocks, and which steps of its grid run in order."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Primitive
from jax.interpreters import mlir

from pjrt_rocm import _jax_private
from pjrt_rocm._pallas.references import ACCESS, Memory, Reference, UnsupportedError, unravel
from pjrt_rocm._pallas.replay import Program, count, plain_memory

CALL = "PallasCall"
CUSTOM_CALLS = (CALL, ACCESS)

# These share the steps of a grid whose size is not known ahead.
_PROGRAMS_OF_DYNAMIC_GRID = 1024


class _Kernel:
    def __init__(self, avals: Sequence[Any], result_avals: Sequence[Any], params: Mapping[str, Any]) -> None:
        self.jaxpr, self.mapping, self.options = params["jaxpr"], params["grid_mapping"], params["compiler_params"]
        self.grid = _sizes(self.mapping)
        self.operands = list(map(plain_memory, avals))
        self.results = list(map(plain_memory, result_avals))
        self.scratch = list(map(plain_memory, self.mapping.scratch_avals))
        self.scoped: dict[Any, Memory] = {}
        self.bounds = sum(not isinstance(size, int) for size in self.grid)
        self.starts = {
            self.results[result]: self.bounds + operand for operand, result in params["input_output_aliases"]
        }
        """The operand that each aliased result starts as."""
        self.ordered = self._declared_order()
        self.private: dict[Memory, Memory] = {}
        """The results whose one block each program has a copy of, of which the last is kept."""
        if not self._is_for_tpus():
            # On a GPU, an input and the result that it is aliased to are one array.
            for result, operand in self.starts.items():
                self.operands[operand] = result

    def _is_for_tpus(self) -> bool:
        if self.options is None:
            return bool(self.scratch or self.mapping.num_index_operands)
        return ".mosaic." in type(self.options).__module__

    def _own_dims(self) -> list[int]:
        return [dim for dim in range(len(self.grid)) if dim not in self.mapping.vmapped_dims]

    def _declared_order(self) -> list[int]:
        if not self._is_for_tpus():
            return []
        dims = self._own_dims()
        semantics = getattr(self.options, "dimension_semantics", None) or ["arbitrary"] * len(dims)
        if len(semantics) != len(dims):
            raise ValueError(
                f"`dimension_semantics` has {len(semantics)} entries, for a grid of {len(dims)} dimensions"
            )
        return [
            dim
            for dim, kind in zip(dims, semantics, strict=True)
            if str(getattr(kind, "value", kind)).lower() != "parallel"
        ]

    def keep_stores_apart(self) -> None:
        """Steps that store to one place run in order, as in the interpreter, unless the kernel is for Triton."""
        if self.options is not None and not self._is_for_tpus():
            return
        blocks = self.mapping.block_mappings[self.mapping.num_inputs :]
        arguments = self.jaxpr.invars[self.mapping.num_index_operands + self.mapping.num_inputs :]
        for result, block, argument in zip(self.results, blocks, arguments[: len(blocks)], strict=True):
            moving = _inputs_used(block.index_map_jaxpr).intersection(self._own_dims())
            racing = [
                dim for dim in self._own_dims() if dim not in moving and dim not in self.ordered and self.grid[dim] != 1
            ]
            if not result.is_overwritten or not racing:
                continue
            if self.options is not None and not moving and result not in self.starts:
                # Such a result serves as scratch: on a TPU, each core has its own copy of a block.
                self.private[result] = plain_memory(argument.aval)
            else:
                self.ordered = sorted([*self.ordered, *racing])

    def _parallel(self) -> list[int]:
        """The one that changes fastest comes last. It is the grid's first, as in Triton."""
        return [dim for dim in reversed(range(len(self.grid))) if dim not in self.ordered]

    def programs(self) -> int:
        sizes = [self.grid[dim] for dim in self._parallel()]
        return math.prod(sizes) if all(isinstance(size, int) for size in sizes) else _PROGRAMS_OF_DYNAMIC_GRID

    def body(self, number: jax.Array, *_: jax.Array) -> list[Any]:
        bounds = iter(self.operands)
        sizes = [
            size if isinstance(size, int) else jnp.maximum(Reference.whole(next(bounds)).load().astype(np.int32), 0)
            for size in self.grid
        ]
        parallel = [sizes[dim] for dim in self._parallel()]

        def program(number: jax.Array) -> None:
            ids = dict(zip(self._parallel(), unravel(number, parallel), strict=True))
            self._steps(ids, sizes)
            if self.private:
                is_last = functools.reduce(
                    operator.and_, (ids[dim] == sizes[dim] - 1 for dim in self._own_dims() if dim in ids), True
                )
                blocks = self._program(dict.fromkeys(self.ordered, jnp.int32(0)) | ids, sizes)[1]
                for block in blocks:
                    if block.memory in self.private:
                        block.store(Reference.whole(self.private[block.memory]).load(), is_last)

        if all(isinstance(size, int) for size in parallel):
            program(number)
        else:
            rounds = (math.prod(parallel) - number + self.programs() - 1) // self.programs()
            count(rounds, lambda turn, _: program(turn * self.programs() + number))
        return []

    def _steps(self, ids: dict[int, jax.Array], sizes: Sequence[Any]) -> None:
        """Goes through the ordered dimensions that have no id yet."""
        if remaining := [dim for dim in self.ordered if dim not in ids]:
            count(sizes[remaining[0]], lambda step, _: self._steps({**ids, remaining[0]: step}, sizes))
            return
        program, references = self._program(ids, sizes)
        references = [
            Reference.whole(self.private[each.memory]) if each.memory in self.private else each for each in references
        ]
        program.run(self.jaxpr, *references)

    def _program(self, ids: dict[int, jax.Array], sizes: Sequence[Any]) -> tuple[Program, list[Reference]]:
        """One step of the grid, and the kernel's arguments in it."""
        own = self._own_dims()
        names = list(self.mapping.grid_names or ())
        names = [names[dim] for dim in own] if len(names) == len(sizes) else names
        program = Program([ids[dim] for dim in own], [sizes[dim] for dim in own], names, self.scoped)
        first_input = self.bounds + self.mapping.num_index_operands
        prefetched = list(map(Reference.whole, self.operands[self.bounds : first_input]))
        arrays = zip([*self.operands[first_input:], *self.results], self.mapping.block_mappings, strict=True)
        step = [ids[dim] for dim in range(len(sizes))]
        blocks = [
            _block(memory, block, program.run(block.index_map_jaxpr, *step, *prefetched)) for memory, block in arrays
        ]
        return program, [*prefetched, *blocks, *map(Reference.whole, self.scratch)]


def _sizes(mapping: Any) -> list[Any]:
    """Those that are known ahead are `int`s."""
    return [int(size) if isinstance(size, np.integer) else size for size in mapping.grid]


def _inputs_used(closed: Any) -> set[int]:
    jaxpr = getattr(closed, "jaxpr", closed)
    needed = {atom for atom in jaxpr.outvars if not isinstance(atom, Literal)}
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(equation.outvars):
            needed.update(atom for atom in equation.invars if not isinstance(atom, Literal))
    return {number for number, variable in enumerate(jaxpr.invars) if variable in needed}


def _block(memory: Memory, block: Any, indices: Sequence[Any]) -> Reference:
    if getattr(block, "transforms", ()):
        raise UnsupportedError("a block with transforms")
    starts, sizes = [], []
    for dim, index in zip(block.block_shape, indices, strict=False):
        match type(dim).__name__:
            case "Squeezed":
                start, size = index, None
            case "Blocked":
                start, size = index * dim.block_size, dim.block_size
            case "Element":
                start, size = index - dim.padding[0], dim.block_size
            case name:
                raise UnsupportedError(f"a block dimension of the kind `{name}`")
        starts.append(start)
        sizes.append(size)
    return Reference.whole(memory).block(starts, sizes)


def lower(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    """Traces the kernel twice. The first time shows which arrays it writes, and where."""
    try:
        return _lower(*_with_symbolic_sizes(ctx, operands, _sizes(params["grid_mapping"])), params)
    except UnsupportedError as error:
        raise error.at(params["jaxpr"].debug_info.func_src_info) from None


def _with_symbolic_sizes(ctx: Any, operands: Sequence[Any], grid: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Makes operands of the sizes of a grid that depend on symbolic shapes, like those that are data."""
    avals, values = list(ctx.avals_in), list(operands)
    for number, size in enumerate(size for size in grid if not isinstance(size, int)):
        if jax.export.is_symbolic_dim(size):
            as_array = mlir.lower_fun(lambda size=size: [jnp.asarray(size, np.int32)], multiple_results=True)
            values.insert(number, as_array(ctx.replace(avals_in=[]))[0])
            avals.insert(number, jax.core.ShapedArray((), np.int32))
    return ctx.replace(avals_in=avals), values


def _lower(ctx: Any, operands: Sequence[Any], params: Mapping[str, Any]) -> Any:
    kernel = _Kernel(ctx.avals_in, ctx.avals_out, params)
    if params["debug"]:
        print(kernel.jaxpr)
    number = jax.core.ShapedArray((), np.int32)
    jax.eval_shape(lambda number: kernel.body(number), number)
    kernel.keep_stores_apart()

    # A kernel may write to its inputs. It then has a copy, which is a result that nothing reads.
    inputs = {memory: number for number, memory in enumerate(kernel.operands) if memory not in kernel.starts}
    updated = kernel.starts | {memory: number for memory, number in inputs.items() if memory.is_written}
    results = [*updated, *(memory for memory in kernel.results if memory not in updated)]
    read = {memory: number for memory, number in inputs.items() if memory.is_read and not memory.is_written}
    scratch = [*kernel.scratch, *kernel.scoped.values(), *kernel.private.values()]
    for position, memory in enumerate([*results, *read, *scratch]):
        memory.number = position

    is_empty = not kernel.programs()
    body = (lambda *_: []) if is_empty else kernel.body
    function = _jax_private.add_function(ctx, "pallas_kernel", body, [number, *(memory.padded for memory in scratch)])
    passed = updated | read
    outer = ctx.replace(avals_in=[memory.padded for memory in passed], avals_out=[memory.padded for memory in results])
    values = jax.ffi.ffi_lowering(CALL, called_computations=[function])(
        outer,
        *(_resized(ctx, operands[each], memory.aval, memory.padded) for memory, each in passed.items()),
        programs=np.int64(kernel.programs() or 1),
        updated=np.int32(len(updated)),
        waves=np.int32(getattr(kernel.options, "num_warps", None) or 0),
        stages=np.int32(getattr(kernel.options, "num_stages", None) or 0),
    )
    return [_resized(ctx, values[memory.number], memory.padded, memory.aval) for memory in kernel.results]


def _resized(ctx: Any, value: Any, old: Any, new: Any) -> Any:
    """Pads or cuts the last dimension, which a scalar is given."""
    if old is new:
        return value

    def resize(array: jax.Array) -> list[jax.Array]:
        array = jnp.atleast_1d(array)
        edges = [(0, wanted - has, 0) for has, wanted in zip(array.shape, new.shape or (1,), strict=True)]
        return [jax.lax.pad(array, jnp.zeros((), array.dtype), edges).reshape(new.shape)]

    return mlir.lower_fun(resize, multiple_results=True)(ctx.replace(avals_in=[old], avals_out=[new]), value)[0]


def refuse_mesh_kernel(primitive: Primitive, ctx: Any, *operands: Any, **params: Any) -> Any:
    """JAX's own rule would go past ours for `pallas_call`."""
    if params["interpret"]:
        return _jax_private.generic_rule(primitive, ctx, *operands, **params)
    raise UnsupportedError("a mesh, as `pl.kernel` has").at(params["jaxprs"][0].debug_info.func_src_info)
