"""How hot loops are compiled, and the machine operations that they are written in.

Compiled code allocates nothing, and all of its integers are int64. The loads and stores here
skip numba's test for negative indices, and are bounds-checked under NUMBA_BOUNDSCHECK=1.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config, entrypoints
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from opdock.errors import FailedPreconditionError
from opdock_io._native.code_cache import build_id, cache_of
from opdock_io._native.notice import noticing

if config.DISABLE_JIT:
    raise FailedPreconditionError("opdock's loops run only compiled. Unset NUMBA_DISABLE_JIT.")

# numba scans once for its extensions, which we do not use, and any malformed distribution stops it.
with suppress(Exception):
    entrypoints.init_all()

F = TypeVar("F", bound=Callable[..., Any])
Bytes: TypeAlias = NDArray[np.uint8]
Ints: TypeAlias = NDArray[np.int64]

# The argument types of `compiled` functions. BYTES takes read-only and writable arrays alike.
INT = types.int64
BYTES = types.Array(types.uint8, 1, "C", readonly=True)
OUT_BYTES = types.uint8[::1]
INTS = types.int64[::1]
TABLE = types.int64[:, ::1]

_features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
CPU_FEATURES = frozenset(_features.split(","))
_TARGET = f"{numba.__version__} {config.BOUNDSCHECK} {config.CPU_NAME} {_features}"

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def compiled(*argument_types: Any, nogil: bool = True) -> Callable[[F], F]:
    """Compiles a function that Python calls, or loads it from numba's cache, at import.

    Compiling at import keeps numba's global lock off pool threads, where a fork would strand it.
    One that takes microseconds should keep the GIL, since getting that back costs far more.
    """

    def compile_now(function: F) -> F:
        # numba names cache files after this, and knows nothing of what the function imports.
        function.__qualname__ += f"_{build_id(function.__module__, _TARGET)}"
        dispatcher: Any = numba.njit(nogil=nogil, **_OPTIONS)(function)
        try:
            dispatcher._cache = cache_of(function)
            with noticing():
                dispatcher.compile(argument_types)
        except (RuntimeError, OSError):  # No cache folder can be written, or the disk is full.
            with noticing():
                dispatcher = numba.njit(argument_types, nogil=nogil, **_OPTIONS)(function)
        dispatcher.disable_compile()
        return dispatcher  # type: ignore[no-any-return]

    return compile_now


def undispatched(function: F) -> F:
    """A `compiled` function without its test of the arguments' types, which must be exact."""
    dispatcher: Any = function
    return dispatcher.get_overload(dispatcher.signatures[0])  # type: ignore[no-any-return]


def inlined(function: F) -> F:
    """A function that compiled code calls, and that becomes part of its caller."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)  # type: ignore[no-any-return]


def outlined(function: F) -> F:
    """A function that compiled code calls, too large or too rare to copy into each caller."""
    return register_jitable(forceinline=False, **_OPTIONS)(function)  # type: ignore[no-any-return]


def primitive(result: Any, *argument_types: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a numba intrinsic of `emit(context, builder, *arguments)`, which builds LLVM IR.

    An argument whose type is given as None is a byte array, and arrives as a `Memory`.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = [
                Memory(context, builder, kind, value) if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            value = emit(context, builder, *arguments)
            return context.get_dummy_value() if result is types.void else value

        def resolve(*given: Any) -> Any:
            pairs = zip(argument_types, given, strict=True)
            return result(*(wanted or actual for wanted, actual in pairs)), generate

        # numba reads the number of arguments from the signature of the typing function.
        typer = {
            0: lambda _: resolve(),
            1: lambda _, a: resolve(a),
            2: lambda _, a, b: resolve(a, b),
            3: lambda _, a, b, c: resolve(a, b, c),
            5: lambda _, a, b, c, d, e: resolve(a, b, c, d, e),
        }[len(argument_types)]
        typer.__name__, typer.__module__ = emit.__name__, emit.__module__
        return intrinsic(typer)

    return define


class Memory:
    """A contiguous array of any dtype, addressed by the byte while IR is built."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder = context, builder
        self._array = context.make_array(kind)(context, builder, value)

    def pointer(self, offset: Any, size: Any, pointee: Any = I8) -> Any:
        builder = self._builder
        if config.BOUNDSCHECK:
            limit = builder.add(builder.mul(self._array.nitems, self._array.itemsize), I64(1))
            for bound in (offset, size, builder.add(offset, size)):
                cgutils.do_boundscheck(self._context, builder, bound, limit)
        start = builder.bitcast(self._array.data, I8.as_pointer())
        return builder.bitcast(builder.gep(start, [offset]), pointee.as_pointer())


def _load(size: int) -> Any:
    def load(context: Any, builder: Any, data: Memory, offset: Any) -> Any:
        value = builder.load(data.pointer(offset, I64(size), ir.IntType(8 * size)), align=1)
        return builder.zext(value, I64)

    return primitive(INT, None, INT)(load)


def _store(size: int) -> Any:
    def store(context: Any, builder: Any, data: Memory, offset: Any, value: Any) -> None:
        kind = ir.IntType(8 * size)
        builder.store(builder.trunc(value, kind), data.pointer(offset, I64(size), kind), align=1)

    return primitive(types.void, None, INT, INT)(store)


# load(data, byte_offset) and store(data, byte_offset, value): little-endian, and unaligned.
load8, load32, load64 = _load(1), _load(4), _load(8)
store8, store32, store64 = _store(1), _store(4), _store(8)


@primitive(types.void, None, INT, None, INT, INT)
def copy_bytes(
    context: Any, builder: Any, target: Memory, to: Any, source: Memory, start: Any, size: Any
) -> None:
    """copy_bytes(target, to, source, start, size), between ranges that do not overlap."""
    cgutils.raw_memcpy(builder, target.pointer(to, size), source.pointer(start, size), size, 1)


@primitive(INT, None)
def address_of(context: Any, builder: Any, data: Memory) -> Any:
    return builder.ptrtoint(data.pointer(I64(0), I64(0)), I64)


@primitive(OUT_BYTES, INT, INT)
def memory_at(context: Any, builder: Any, address: Any, size: Any) -> Any:
    """The `size` bytes at `address`, as an array. The caller keeps their owner alive."""
    array = context.make_array(OUT_BYTES)(context, builder)
    data = builder.inttoptr(address, I8.as_pointer())
    layout = {"shape": [size], "strides": [I64(1)], "itemsize": I64(1)}
    context.populate_array(array, data=data, meminfo=None, **layout)
    return array._getvalue()


@primitive(types.void, INT)
def prefetch(context: Any, builder: Any, address: Any) -> None:
    """Starts to bring the cache line at `address` in. Any address is safe."""
    pointer = builder.inttoptr(address, I8.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


@primitive(INT, INT, INT)
def shift_right(context: Any, builder: Any, word: Any, bits: Any) -> Any:
    """Shifts zeros in, where `>>` would copy the sign. `bits` is below 64."""
    return builder.lshr(word, bits)


@primitive(INT, INT)
def trailing_zeros(context: Any, builder: Any, word: Any) -> Any:
    return builder.cttz(word, ir.IntType(1)(0))


@primitive(INT, INT)
def leading_zeros(context: Any, builder: Any, word: Any) -> Any:
    return builder.ctlz(word, ir.IntType(1)(0))


@primitive(INT, INT)
def count_ones(context: Any, builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


def _compare_64_bytes(operator: str) -> Any:
    def compare(context: Any, builder: Any, data: Memory, offset: Any, byte: Any) -> Any:
        vector = ir.VectorType(I8, 64)
        block = builder.load(data.pointer(offset, I64(64), vector), align=1)
        first = builder.insert_element(vector(None), builder.trunc(byte, I8), I32(0))
        splat = builder.shuffle_vector(first, first, ir.VectorType(I32, 64)(None))
        return builder.bitcast(builder.icmp_unsigned(operator, block, splat), I64)

    return primitive(INT, None, INT, INT)(compare)


# compare(data, offset, byte): bit `i` of the result is the answer for `data[offset + i]`.
bytes_equal, bytes_below = _compare_64_bytes("=="), _compare_64_bytes("<")


def _advice(*attributes: str) -> Any:
    def advise(context: Any, builder: Any) -> None:
        for attribute in attributes:
            builder.function.attributes.add(attribute)

    return primitive(types.void)(advise)


# Call one first in a function. LLVM would otherwise inline, unroll and vectorise all that it can,
# which starves the hot path of registers when loops are only a few turns long.
is_not_inlined = _advice("noinline")
is_rarely_called = _advice("noinline", "optsize", "cold")


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emits a call to an LLVM intrinsic."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
