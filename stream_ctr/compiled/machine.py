"""Machine operations that Numba has no words for.

Each is defined in plain Python, which says what it means and runs when compiling is off, and then
given its LLVM instructions. Every integer is a signed 64-bit one: mixing in unsigned ones makes
Numba compute in floats.
"""

import struct
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

LANE = 32  # bytes that `bytes_between` looks at

_I8, _I32, _I64, _I128 = (ir.IntType(bits) for bits in (8, 32, 64, 128))


def signed(value: int) -> int:
    """The low 64 bits of a Python integer, as a signed one."""
    return ((value + (1 << 63)) & ((1 << 64) - 1)) - (1 << 63)


def _instructions(function: Any, result: Any, *parameters: Any) -> Callable[[Any], None]:
    """Register what `function` compiles to. Arguments arrive cast to `parameters`."""

    def register(build: Any) -> None:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = [
                context.make_array(given)(context, builder, value)
                if wanted is types.Array
                else context.cast(builder, value, given, wanted)
                for value, given, wanted in zip(values, signature.args, parameters, strict=True)
            ]
            return build(context, builder, *arguments)

        def typer(*_: Any) -> Any:
            return result

        typer.pysig = numba.core.utils.pysignature(function)  # type: ignore[attr-defined]
        type_callable(function)(lambda _: typer)
        lower_builtin(function, *[types.Any] * len(parameters))(generate)

    return register


def _address(context: Any, builder: Any, data: Any, at: Any, kind: Any, size: int) -> Any:
    if numba.config.BOUNDSCHECK:
        for index in (at, builder.add(at, _I64(size - 1))):
            cgutils.do_boundscheck(context, builder, index, data.nitems)
    return builder.bitcast(builder.gep(data.data, [at]), kind.as_pointer())


def _load(context: Any, builder: Any, data: Any, at: Any, kind: Any, size: int) -> Any:
    return builder.load(_address(context, builder, data, at, kind, size), align=1)


def byte_at(data: Bytes, at: int) -> int:
    return int(data[at])


@_instructions(byte_at, types.int64, types.Array, types.int64)
def _(context: Any, builder: Any, data: Any, at: Any) -> Any:
    return builder.zext(_load(context, builder, data, at, _I8, 1), _I64)


def word_at(data: Bytes, at: int) -> int:
    """Eight bytes, little-endian."""
    return int(struct.unpack_from("<q", data.data, at)[0])


@_instructions(word_at, types.int64, types.Array, types.int64)
def _(context: Any, builder: Any, data: Any, at: Any) -> Any:
    return _load(context, builder, data, at, _I64, 8)


def bytes_between(data: Bytes, at: int, low: int, high: int) -> int:
    """A bit for each of the next LANE bytes, set if it is from `low` to `high`, wrapping at 256."""
    lane = struct.unpack_from(f"{LANE}B", data.data, at)
    return sum(
        1 << index for index, byte in enumerate(lane) if (byte - low) % 256 <= (high - low) % 256
    )


@_instructions(bytes_between, types.int64, types.Array, types.int64, types.uint8, types.uint8)
def _(context: Any, builder: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    vector = ir.VectorType(_I8, LANE)

    def spread(byte: Any) -> Any:
        first = builder.insert_element(vector(ir.Undefined), byte, _I32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_I32, LANE)(None))

    above_low = builder.sub(_load(context, builder, data, at, vector, LANE), spread(low))
    inside = builder.icmp_unsigned("<=", above_low, spread(builder.sub(high, low)))
    return builder.zext(builder.bitcast(inside, ir.IntType(LANE)), _I64)


def same_bytes(data: Bytes, at: int, lane: Bytes) -> int:
    """A bit for each of the next LANE bytes, set if `lane` has the same there."""
    pairs = zip(data[at : at + LANE], lane, strict=True)
    return sum(1 << index for index, (one, other) in enumerate(pairs) if one == other)


@_instructions(same_bytes, types.int64, types.Array, types.int64, types.Array)
def _(context: Any, builder: Any, data: Any, at: Any, lane: Any) -> Any:
    vector = ir.VectorType(_I8, LANE)
    one = _load(context, builder, data, at, vector, LANE)
    same = builder.icmp_unsigned("==", one, _load(context, builder, lane, _I64(0), vector, LANE))
    return builder.zext(builder.bitcast(same, ir.IntType(LANE)), _I64)


def copy_lane(source: Bytes, start: int, target: Bytes, at: int) -> None:
    target[at : at + LANE] = source[start : start + LANE]


@_instructions(copy_lane, types.none, types.Array, types.int64, types.Array, types.int64)
def _(context: Any, builder: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    vector = ir.VectorType(_I8, LANE)
    lane = _load(context, builder, source, start, vector, LANE)
    builder.store(lane, _address(context, builder, target, at, vector, LANE), align=1)
    return context.get_dummy_value()


def lowest_bit(value: int) -> int:
    """The index of the lowest set bit, or 64 if there is none."""
    return (int(value) & -int(value)).bit_length() - 1 if value else 64


@_instructions(lowest_bit, types.int64, types.int64)
def _(context: Any, builder: Any, value: Any) -> Any:
    return builder.cttz(value, cgutils.false_bit)


def product(left: int, right: int) -> int:
    """The low 64 bits of the product."""
    return signed(int(left) * int(right))


@_instructions(product, types.int64, types.int64, types.int64)
def _(context: Any, builder: Any, left: Any, right: Any) -> Any:
    return builder.mul(left, right)


def folded_product(left: int, right: int) -> int:
    """The two halves of the unsigned 128-bit product, combined by exclusive or."""
    whole = (int(left) % (1 << 64)) * (int(right) % (1 << 64))
    return signed(whole ^ (whole >> 64))


@_instructions(folded_product, types.int64, types.int64, types.int64)
def _(context: Any, builder: Any, left: Any, right: Any) -> Any:
    whole = builder.mul(builder.zext(left, _I128), builder.zext(right, _I128))
    return builder.trunc(builder.xor(whole, builder.lshr(whole, _I128(64))), _I64)


def float_bits(value: float) -> int:
    return int(struct.unpack("<q", struct.pack("<d", value))[0])


@_instructions(float_bits, types.int64, types.float64)
def _(context: Any, builder: Any, value: Any) -> Any:
    return builder.bitcast(value, _I64)


def prefetch(array: NDArray[Any], index: int) -> None:
    """Start bringing `array[index]` into the cache."""


@_instructions(prefetch, types.none, types.Array, types.int64)
def _(context: Any, builder: Any, array: Any, index: Any) -> Any:
    stride = builder.extract_value(array.strides, 0)
    pointer = _I8.as_pointer()
    address = builder.gep(builder.bitcast(array.data, pointer), [builder.mul(index, stride)])
    kind = ir.FunctionType(ir.VoidType(), [pointer, _I32, _I32, _I32])
    instruction = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for_reading, keep_in_cache, data_cache = _I32(0), _I32(3), _I32(1)
    builder.call(instruction, [address, for_reading, keep_in_cache, data_cache])
    return context.get_dummy_value()


def rarely(condition: Any) -> bool:
    """Tells the compiler to keep registers and the straight path for when it is false."""
    return bool(condition)


@_instructions(rarely, types.boolean, types.boolean)
def _(context: Any, builder: Any, condition: Any) -> Any:
    kind = ir.FunctionType(condition.type, [condition.type] * 2)
    expect = cgutils.get_or_insert_function(builder.module, kind, "llvm.expect.i1")
    return builder.call(expect, [condition, cgutils.false_bit])


def unsigned(index: int) -> int:
    """An index known not to be negative, which spares Numba's test for counting from the end."""
    return index


@_instructions(unsigned, types.uint64, types.int64)
def _(context: Any, builder: Any, index: Any) -> Any:
    return index
