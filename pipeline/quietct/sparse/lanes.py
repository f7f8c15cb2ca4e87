"""Fixed-width float32 vectors for numba kernels.

LLVM does not vectorise an argmax, and keeps to 256 bits where 512 exist. A `Lanes` value is
an explicit vector that it splits into whatever registers the processor has, so one kernel serves
all. It takes + - * / with its like or with a number. Nothing here checks bounds, and numba's
cache does not notice a change to this file: delete `__pycache__` after one.
"""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from quietct.dtypes import Floats
from quietct.jit import inlined

type Lanes = Any

# Four AVX-512 registers or eight AVX2 ones: enough independent sums to hide their latency.
BLOCK = 64
_CACHE_LINE_BYTES = 64
_INT = ir.IntType(32)


def aligned_zeros(*shape: int) -> Floats:
    """An array that starts on a cache line, because a load across two lines costs double."""
    buffer = np.zeros(prod(shape) + _CACHE_LINE_BYTES // 4, np.float32)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // 4
    return buffer[start : start + prod(shape)].reshape(shape)


def in_blocks(rows: NDArray[Any]) -> Floats:
    """An aligned copy whose last axis is filled up with zeros to a whole number of blocks."""
    *leading, length = rows.shape
    padded = aligned_zeros(*leading, length + -length % BLOCK)
    padded[..., :length] = rows
    return padded


class _LanesType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.vector = ir.VectorType(ir.FloatType(), width)
        types.Type.__init__(self, name=f"Lanes{width}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        super().__init__(manager, lanes, lanes.vector)  # type: ignore[no-untyped-call]


def _primitive(define: Callable[..., Any]) -> Callable[..., Any]:
    """`define` takes argument types, and returns a signature and the code for it."""
    defined: Callable[..., Any] = intrinsic(prefer_literal=True)(define)
    return defined


def _shuffle(builder: Any, vector: Any, picks: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INT, len(picks)), picks)
    return builder.shuffle_vector(vector, vector, mask)


def _broadcast(context: Any, builder: Any, lanes: _LanesType, kind: Any, value: Any) -> Any:
    if isinstance(kind, _LanesType):
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.Constant(lanes.vector, ir.Undefined), number, _INT(0))
    return _shuffle(builder, first, [0] * lanes.width)


def _address(context: Any, builder: Any, signature: Any, args: Any, lanes: _LanesType) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    ]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, lanes.vector.as_pointer())


def _is_plain(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


@_primitive
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """The `width` values that start at the tuple `index` of a C-ordered float32 array."""
    if not (isinstance(width, types.IntegerLiteral) and _is_plain(array)):
        return None
    lanes = _LanesType(width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, signature, args, lanes)
        return builder.load(pointer, align=4, typ=lanes.vector)

    return lanes(array, index, width), emit


@_primitive
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write `lanes` from the tuple `index` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, lanes), align=4)

    return (types.void(array, index, lanes), emit) if _is_plain(array) else None


@_primitive
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring the cache line at the tuple `index` in. It may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, _LanesType(1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        # For reading, into every level, as data.
        builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), _INT(0), _INT(3), _INT(1)])

    return types.void(array, index), emit


@_primitive
def filled(_: Any, value: Any, width: Any) -> Any:
    """`width` lanes that all hold `value`."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    lanes = _LanesType(width.literal_value)
    return lanes(value, width), lambda c, b, _, args: _broadcast(c, b, lanes, value, args[0])


@_primitive
def where_above(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if left > right else otherwise`. Only `left` has to be lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, yes, no = (
            _broadcast(context, builder, left, kind, value)
            for kind, value in zip(signature.args, args, strict=True)
        )
        return builder.select(builder.fcmp_ordered(">", a, b), yes, no)

    return left(left, right, then, otherwise), emit


@inlined
def larger(left: Lanes, right: Lanes) -> Lanes:
    """Lane by lane, `max(left, right)`. Only `left` has to be lanes."""
    return where_above(left, right, left, right)


@_primitive
def first_equal(_: Any, lanes: Any, value: Any) -> Any:
    """The first lane that holds `value`, or the width if none does."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        wanted = _broadcast(context, builder, lanes, value, args[1])
        bits = builder.bitcast(builder.fcmp_ordered("==", args[0], wanted), ir.IntType(lanes.width))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), ir.IntType(64))

    return types.int64(lanes, value), emit


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """A primitive that combines halves, in a fixed order, until one number is left."""

    def define(_: Any, lanes: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            vector, width = args[0], lanes.width
            while width := width // 2:
                low = _shuffle(builder, vector, list(range(width)))
                high = _shuffle(builder, vector, list(range(width, 2 * width)))
                vector = combine(builder, low, high)
            return builder.extract_element(vector, _INT(0))

        return types.float32(lanes), emit

    return _primitive(define)


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _define_operator(operation: Any, instruction: str) -> None:
    def result_type(left: Any, right: Any) -> _LanesType | None:
        return next((kind for kind in (left, right) if isinstance(kind, _LanesType)), None)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (
            _broadcast(context, builder, signature.return_type, kind, value)
            for kind, value in zip(signature.args, args, strict=True)
        )
        return getattr(builder, instruction)(left, right, flags=["contract"])

    type_callable(operation)(lambda _: result_type)
    for pair in (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType):
        lower_builtin(operation, *pair)(emit)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)
