"""A kernel's references, as functions from their own coordinates to those of a whole array."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

ACCESS = "PallasAccess"
_WORD_BYTES = 4

Shape = tuple[int, ...]
Coordinates = list[jax.Array]


class UnsupportedError(Exception):
    """Its text names what a kernel does that we cannot."""

    def at(self, place: str) -> NotImplementedError:
        return NotImplementedError(f"a Pallas kernel on rocm cannot use {self} (from {place})")


@dataclasses.dataclass(eq=False)
class Memory:
    """An array that a kernel reads or writes. Tracing the kernel finds out which."""

    aval: Any
    number: int = 0
    """Among the compiler's memories."""
    is_read: bool = False
    is_written: bool = False
    is_overwritten: bool = False
    """Whether some store goes to the same place in its block, whatever the program."""
    has_atomics: bool = False

    @property
    def padded(self) -> Any:
        """Its type for the compiler. An atomic rewrites a whole word, so the array must not end within one."""
        per_word = max(_WORD_BYTES // self.aval.dtype.itemsize, 1)
        if not self.has_atomics or jax.export.is_symbolic_dim(self.aval.size) or self.aval.size % per_word == 0:
            return self.aval
        *rows, columns = self.aval.shape or (1,)
        return self.aval.update(shape=(*rows, columns + -columns % per_word))


@dataclasses.dataclass(frozen=True)
class Reference:
    memory: Memory
    shape: Shape
    dtype: Any
    locate: Callable[[Coordinates, Shape], Coordinates]
    """Its coordinates are arrays of the given shape, which is that of the access."""
    is_fixed: bool = True
    """Whether its place in the block is known ahead."""

    @staticmethod
    def whole(memory: Memory) -> "Reference":
        return Reference(memory, memory.aval.shape, memory.aval.dtype, lambda coordinates, _: coordinates)

    def _derive(
        self, shape: Sequence[int], step: Callable[[Coordinates, Shape], Coordinates], **changes: Any
    ) -> "Reference":
        return dataclasses.replace(
            self, shape=tuple(shape), locate=lambda at, whole: self.locate(step(at, whole), whole), **changes
        )

    def block(self, starts: Sequence[Any], sizes: Sequence[int | None]) -> "Reference":
        """A size of `None` drops its dimension."""

        def step(at: Coordinates, whole: Shape) -> Coordinates:
            own = iter(at)
            return [
                _spread(start, whole) if size is None else next(own) + start
                for start, size in zip(starts, sizes, strict=True)
            ]

        return self._derive([size for size in sizes if size is not None], step)

    def transformed(self, transforms: Sequence[Any]) -> "Reference":
        reference = self
        for number, transform in enumerate(transforms, 1):
            reference = reference._transformed(transform, is_last=number == len(transforms))
        return reference

    def _transformed(self, transform: Any, *, is_last: bool) -> "Reference":
        match type(transform).__name__:
            case "NDIndexer":
                return self._indexed(transform, is_last=is_last)
            case "ReshapeTransform":
                return self._derive(
                    transform.shape, lambda at, whole: unravel(_ravel(at, transform.shape, whole), self.shape)
                )
            case "TransposeTransform":
                order = np.argsort(transform.permutation)
                return self._derive(
                    [self.shape[dim] for dim in transform.permutation], lambda at, _: [at[dim] for dim in order]
                )
            case "BitcastTransform" if jnp.dtype(transform.dtype).itemsize == jnp.dtype(self.dtype).itemsize:
                return dataclasses.replace(self, dtype=transform.dtype)
            case name:
                raise UnsupportedError(f"a reference under `{name}`")

    def _indexed(self, indexer: Any, *, is_last: bool) -> "Reference":
        """As in NumPy, index arrays that are neighbours keep their place, and any others come first."""
        if indexer.is_dynamic_size:
            raise UnsupportedError("a slice of a size that is not static")
        shape = indexer.get_indexer_shape()
        is_slice = [hasattr(index, "stride") for index in indexer.indices]
        arrays = [dim for dim, sliced in enumerate(is_slice) if not sliced]
        first = arrays[0] if arrays and arrays[-1] - arrays[0] == len(arrays) - 1 else 0
        indexed = range(first, first + len(indexer.int_indexer_shape))

        def step(at: Coordinates, whole: Shape) -> Coordinates:
            along = iter(coordinate for dim, coordinate in enumerate(at) if dim not in indexed)

            def coordinate(index: Any, sliced: bool, extent: int) -> jax.Array:
                if sliced:
                    return next(along) * index.stride + index.start
                if not np.ndim(index):
                    return _spread(index + extent if _is_static(index) and index < 0 else index, whole)
                index = jnp.broadcast_to(index, indexer.int_indexer_shape)
                return (
                    lax.broadcast_in_dim(index, whole, indexed) if is_last else index[tuple(at[dim] for dim in indexed)]
                )

            return list(map(coordinate, indexer.indices, is_slice, self.shape))

        return self._derive(shape, step, is_fixed=self.is_fixed and all(map(_is_static, jax.tree.leaves(indexer))))

    def load(self, mask: Any = None) -> jax.Array:
        """Zero where the mask is false."""
        self.memory.is_read = True
        return self._access("load", mask, ())[0]

    def store(self, value: Any, mask: Any = None) -> None:
        self.memory.is_written = True
        self.memory.is_overwritten |= self.is_fixed and mask is None
        self._access("store", mask, [value])

    def atomic(self, kind: str, values: Iterable[Any], mask: Any = None) -> jax.Array:
        self.memory.is_written = self.memory.has_atomics = True
        return self._access(kind, mask, values)[0]

    def _access(self, kind: str, mask: Any, values: Iterable[Any]) -> list[jax.Array]:
        shape, stored = self.shape, self.memory.aval.dtype
        if any(map(jax.export.is_symbolic_dim, shape)):
            raise UnsupportedError("a block of a symbolic size")
        if not math.prod(shape):
            return [jnp.zeros(shape, self.dtype)]
        at = [lax.broadcasted_iota(np.int32, shape, dim) for dim in range(len(shape))]
        mask, coordinates = _spread(True if mask is None else mask, shape).astype(bool), self.locate(at, shape)
        if self.memory.padded is not self.memory.aval:
            coordinates = coordinates or [jnp.zeros(shape, np.int32)]
            mask &= coordinates[-1] < np.int32((1, *self.memory.aval.shape)[-1])
        elements = [_reinterpret(_spread(value, shape).astype(self.dtype), stored) for value in values]
        operands = [mask, *elements, *coordinates]
        results = [] if kind == "store" else [jax.ShapeDtypeStruct(shape, stored)]
        call = jax.ffi.ffi_call(ACCESS, results, has_side_effect=True)
        return [
            _reinterpret(old, self.dtype) for old in call(*operands, kind=kind, memory=np.int32(self.memory.number))
        ]


def _is_static(value: Any) -> bool:
    return not isinstance(value, jax.core.Tracer)


def _spread(value: Any, shape: Shape) -> jax.Array:
    return jnp.broadcast_to(value, shape)


def _reinterpret(value: jax.Array, dtype: Any) -> jax.Array:
    return value if value.dtype == dtype else lax.bitcast_convert_type(value, dtype)


def _ravel(at: Coordinates, shape: Sequence[int], whole: Shape) -> jax.Array:
    position = jnp.zeros(whole, np.int32)
    for coordinate, extent in zip(at, shape, strict=True):
        position = position * extent + coordinate
    return position


def unravel(position: jax.Array, shape: Sequence[Any]) -> Coordinates:
    """Row-major, for a position that is not negative."""
    coordinates = []
    for extent in reversed(shape):
        divisor = jnp.asarray(extent, position.dtype)
        coordinates.append(lax.rem(position, divisor))
        position = lax.div(position, divisor)
    return coordinates[::-1]
